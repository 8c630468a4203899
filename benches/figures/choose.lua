-- Thompson sampling over four variants. KEYS[1] holds the counts, and KEYS[2] the visitor's variant.

local kept = redis.call('GET', KEYS[2])
if kept then return tonumber(kept) end

local random, log, sqrt, cos = math.random, math.log, math.sqrt, math.cos

-- Marsaglia and Tsang's method, for a shape of 1 or more.
local function gamma(shape)
  local d = shape - 1 / 3
  local c = 1 / sqrt(9 * d)
  while true do
    local x = sqrt(-2 * log(1 - random())) * cos(6.283185307179586 * random())
    local v = (1 + c * x) ^ 3
    if v > 0 and log(1 - random()) < x * x / 2 + d - d * v + d * log(v) then return d * v end
  end
end

local counts = redis.call('HMGET', KEYS[1], 'n1', 'c1', 'n2', 'c2', 'n3', 'c3', 'n4', 'c4')
local best, highest = 1, -1
for variant = 1, 4 do
  local exposures, conversions = tonumber(counts[2 * variant - 1]) or 0, tonumber(counts[2 * variant]) or 0
  local a = gamma(1 + conversions)
  local draw = a / (a + gamma(1 + exposures - conversions))
  if draw > highest then best, highest = variant, draw end
end
redis.call('HINCRBY', KEYS[1], 'n' .. best, 1)
redis.call('SET', KEYS[2], best, 'EX', 259200)
return best
