-- Commits a batch of transactions to one shard, each only if nothing that it read has changed.
--
-- KEYS: the sender's receipt, the shard's log, format marker and snapshot, and the hashes and streams that are read or written.
-- ARGV: the batch's number, the sender's format, and then for each transaction its number of checks (or
-- "F" to refuse it), its number of writes, its events, and four values for each check and write:
-- operation, key, field and value.
-- Returns "1", "0" or "F" for each transaction, or nil if the batch must be sent again in a moment.

local format, marked = tonumber(ARGV[2]), tonumber(redis.call('GET', KEYS[3])) or 0
if marked > format then
  return redis.error_reply('the store is now in format ' .. marked .. '; run a newer banditd')
elseif marked < format then
  redis.call('SET', KEYS[3], format)
end

local snapshot = redis.call('HGET', KEYS[4], 'state')
if snapshot == 'frozen' then return nil end

local batch = tonumber(ARGV[1])
local receipt = redis.call('HMGET', KEYS[1], 'batch', 'results')
local last, results = tonumber(receipt[1]) or 0, receipt[2]
if batch < last then
  return redis.error_reply('a later batch has overtaken this one')
end

-- A batch whose reply was lost comes again under the same number, and only gets the same answer.
if batch > last then
  local outcomes, events, at = {}, {}, 3
  while at <= #ARGV do
    local checks, writes, event = tonumber(ARGV[at]), tonumber(ARGV[at + 1]), ARGV[at + 2]
    local holds, size = true, 4 * ((checks or 0) + writes)
    for i = at + 3, at + size, 4 do
      local operation, key, field, value = ARGV[i], KEYS[tonumber(ARGV[i + 1])], ARGV[i + 2], ARGV[i + 3]
      if operation == 'is' then
        holds = (redis.call('HGET', key, field) or '') == value
      elseif operation == 'size' then
        holds = redis.call('HLEN', key) == tonumber(value)
      elseif operation == 'append' then
        -- A snapshot ends before the first entry that is appended after it.
        local id = redis.call('XADD', key, '*', 'e', value)
        if snapshot then redis.call('HSETNX', KEYS[4], key, id) end
      elseif operation == 'erase' then
        redis.call('XDEL', key, field)
        if redis.call('XLEN', key) == 0 then redis.call('DEL', key) end
      else
        if snapshot then redis.call('HSETNX', KEYS[4], key .. field, redis.call('HGET', key, field) or '') end
        if operation == 'set' then redis.call('HSET', key, field, value) else redis.call('HDEL', key, field) end
      end
      if not holds then break end
    end
    outcomes[#outcomes + 1] = not checks and 'F' or holds and '1' or '0'
    if holds and event ~= '' then events[#events + 1] = event end
    at = at + 3 + size
  end
  if #events > 0 then
    -- A follower that has read nothing yet looks for this entry, to tell whether the log was trimmed.
    if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('XADD', KEYS[2], '0-1', 'events', '') end
    redis.call('XADD', KEYS[2], '*', 'events', table.concat(events))
  end
  results = table.concat(outcomes)
end

-- Written every time, so that the WAIT that follows covers all that this batch has read.
redis.call('HSET', KEYS[1], 'batch', ARGV[1], 'results', results)
redis.call('EXPIRE', KEYS[1], 3600)
return results
