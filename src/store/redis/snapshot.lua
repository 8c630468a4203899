#!lua flags=allow-oom
-- Takes one step in the life of a shard's snapshot.
--
-- KEYS: the shard's snapshot and its log. ARGV: the step, the snapshot's id, and its lifetime in milliseconds.
-- Returns nil if the snapshot is another's, and otherwise the id of the log's last entry.

local step, id = ARGV[1], redis.call('HGET', KEYS[1], 'id')
if step == 'freeze' or (step == 'claim' and not id) then
  redis.call('UNLINK', KEYS[1])
  redis.call('HSET', KEYS[1], 'id', ARGV[2], 'state', 'frozen')
elseif id ~= ARGV[2] then
  return nil
elseif step == 'end' then
  redis.call('UNLINK', KEYS[1])
else
  redis.call('HSET', KEYS[1], 'state', 'open')
end
redis.call('PEXPIRE', KEYS[1], ARGV[3])
local last = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
return last and last[1] or '0-0'
