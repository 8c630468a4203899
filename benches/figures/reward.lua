-- Credits the decision in KEYS[2] to the counts in KEYS[1], once.

local variant = redis.call('GETDEL', KEYS[2])
if not variant then return 0 end
redis.call('HINCRBY', KEYS[1], 'c' .. variant, 1)
return 1
