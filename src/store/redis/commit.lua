-- Commits a batch of transactions, each only if nothing that it read has changed. Each is within one shard.
--
-- KEYS: the sender's receipt, the log, format marker and snapshot of each shard that is used, and the
-- hash or stream of each operation.
-- ARGV: the batch's number, the sender's format, the number of shards, and then for each transaction its
-- shard's log as an index in KEYS, its number of operations (or "F" to refuse it), its events, and each
-- operation's name, field and value. The operations that can fail come before all that write.
-- Returns "1", "0" or "F" for each transaction, or nil if the batch must be sent again in a moment.

local call, tonumber, KEYS, ARGV = redis.call, tonumber, KEYS, ARGV
local format, snapshots, events = tonumber(ARGV[2]), {}, {}
local last_log = 3 * tonumber(ARGV[3]) - 1
for log = 2, last_log, 3 do
  local marked = tonumber(call('GET', KEYS[log + 1])) or 0
  if marked > format then
    return redis.error_reply('the store is now in format ' .. marked .. '; run a newer banditd')
  elseif marked < format then
    call('SET', KEYS[log + 1], format)
  end
  local state = call('HGET', KEYS[log + 2], 'state')
  if state == 'frozen' then return nil end
  snapshots[log], events[log] = state and KEYS[log + 2], {}
end

local batch = tonumber(ARGV[1])
local receipt = call('HMGET', KEYS[1], 'batch', 'results')
local last, results = tonumber(receipt[1]) or 0, receipt[2]
if batch < last then
  return redis.error_reply('a later batch has overtaken this one')
end

-- A batch whose reply was lost comes again under the same number, and only gets the same answer.
if batch > last then
  local outcomes, at, arguments, last_key = {}, 4, #ARGV, last_log + 2
  while at <= arguments do
    local log, operations, event = tonumber(ARGV[at]), tonumber(ARGV[at + 1]), ARGV[at + 2]
    local holds, size, snapshot = true, operations or 0, snapshots[log]
    for n = 1, size do
      local i = at + 3 * n
      local operation, key, field, value = ARGV[i], KEYS[last_key + n], ARGV[i + 1], ARGV[i + 2]
      if operation == 'create' then
        holds = call('HSETNX', key, field, value) == 1
        if holds and snapshot then call('HSETNX', snapshot, key .. field, '') end
      elseif operation == 'is' then
        holds = (call('HGET', key, field) or '') == value
      elseif operation == 'size' then
        holds = call('HLEN', key) == tonumber(value)
      elseif operation == 'append' then
        -- A snapshot ends before the first entry that is appended after it.
        local id = call('XADD', key, '*', 'e', value)
        if snapshot then call('HSETNX', snapshot, key, id) end
      elseif operation == 'erase' then
        call('XDEL', key, field)
        if call('XLEN', key) == 0 then call('DEL', key) end
      else
        if snapshot then call('HSETNX', snapshot, key .. field, call('HGET', key, field) or '') end
        if operation == 'set' then call('HSET', key, field, value) else call('HDEL', key, field) end
      end
      if not holds then break end
    end
    outcomes[#outcomes + 1] = not operations and 'F' or holds and '1' or '0'
    if holds and event ~= '' then table.insert(events[log], event) end
    at, last_key = at + 3 + 3 * size, last_key + size
  end
  for log = 2, last_log, 3 do
    if #events[log] > 0 then
      -- A follower that has read nothing yet looks for this entry, to tell whether the log was trimmed.
      if call('EXISTS', KEYS[log]) == 0 then call('XADD', KEYS[log], '0-1', 'events', '') end
      call('XADD', KEYS[log], '*', 'events', table.concat(events[log]))
    end
  end
  results = table.concat(outcomes)
end

-- Written every time, so that the WAIT that follows covers all that this batch has read.
call('HSET', KEYS[1], 'batch', ARGV[1], 'results', results)
call('EXPIRE', KEYS[1], 3600)
return results
