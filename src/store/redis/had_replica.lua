#!lua flags=allow-oom
-- Marks this server as one that has had a replica. The mark outlasts a restart, and is deleted on
-- the replicas, so that one that is promoted can go on by itself.

redis.set_repl(redis.REPL_REPLICA)
local was_marked = redis.call('DEL', KEYS[1]) == 1
redis.set_repl(was_marked and redis.REPL_NONE or redis.REPL_AOF)
redis.call('SET', KEYS[1], '')
