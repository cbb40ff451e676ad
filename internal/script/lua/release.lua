-- Ends holds, and passes the names on. It does so even on a node that does not vote.
--
-- For each key: the owner, and the token for a hand-off or 0
-- then, if any has one, the waiter of each
--
-- Reply: 'broken'. If no name is contended, the header has only "<voter> <stamp>".

local count, argv, keys, search = #KEYS - 1, ARGV, KEYS, string.find
local function operation(i)
  return argv[2 + 2 * i], argv[3 + 2 * i], argv[3 + 2 * count + i] or ''
end

-- Most records have nothing but the hold. These need no guard, and go together.
local fields = {false}
for i = 1, count do
  fields[i] = '=' .. keys[i + 1]
end
local meta, values = redis.call('HMGET', keys[1], 'voter', 'stamp', unpack(fields)), redis.call('MGET', unpack(keys, 2))
local voter, stamp, doomed, others = meta[1], meta[2], 0, nil
for i = 1, count do
  local record, owner, _, waiter = meta[i + 2], operation(i)
  -- Rule only-own-hold: a late release would end the next holder's.
  local mine = values[i] == owner and record and search(record, owner, 1, true) == #'h ' + 1 and search(record, '^h')
  if mine and waiter == '' and not search(record, '\n', 1, true) then
    doomed = doomed + 1 -- the two lists are reused for what is to go
    values[doomed] = keys[i + 1]
    fields[doomed] = fields[i]
  else
    others = others or {}
    others[#others + 1] = {number = i, hadKey = mine}
  end
end
-- This write changes nothing. After a deletion, a full node would let it pass.
local isFull = others and type(redis.pcall('SET', keys[1] .. ':none', '', 'XX')) == 'table'
if doomed > 0 then
  redis.call('DEL', unpack(values, 1, doomed))
  redis.call('HDEL', keys[1], unpack(fields, 1, doomed))
end
if not others and stamp == ARGV[1] and voter ~= '' then
  return voter .. ' ' .. stamp
end

--include guard report grant message waiters handoff

local node = guard()
if node.error or node.older then
  return report(node, 'refused')
end

-- passOn hands off a contended name that only writers wait for. That is most of what a
-- node does for a hot name, and twice as fast without the ledger's functions.
local function passOn(key, owner, token, waiter)
  -- Rule hand-off-once: a release that came twice in one call would give the name away twice.
  local text = redis.call('HGET', KEYS[1], '=' .. key)
  local _, holder, _, link = contended(text)
  if holder ~= owner or token == '0' or isFull or (waiter and (waiter.kept or waiter.group ~= '0')) then
    return false
  end
  local queue = ownKey('queue:' .. key)
  if waiter then
    removePlace(queue, waiter.place)
  end
  local front = redis.call('ZRANGE', queue, '0', '1') -- readers sort first
  if not front[1] or not handOff(node, key, link, front[1], token) then
    return false
  end
  remind(node, front[2])
  return true
end

local rest = {}
for _, other in ipairs(others or {}) do
  local owner, token, waiter = operation(other.number)
  if not (other.hadKey and passOn(keys[other.number + 1], owner, token, waiterOf(waiter))) then
    rest[#rest + 1] = other.number
  end
end
if #rest == 0 and votes(node) then
  return result(node)
end

--include full ledger queue

local function handOffRecord(record, member, token)
  if foreignKey(record) then
    return false
  end
  save(record)
  record.settled = handOff(node, record.key, record.text, member, token)
  return record.settled
end

local function release(record, owner, token, waiter)
  local hold = holdOf(record, owner)
  if hold then
    removeHold(record, hold)
    announce(record, 'changed')
  end
  local left = false
  if waiter and waiter.kept then
    join(node, record, waiter)
  elseif waiter then
    left = leave(record, waiter)
  end
  if left and waiter.group ~= '0' then
    wakeForLastFree(record, waiter.group, waiter)
  end
  local holder = find(record, 'hH')
  if (hold or left) and not holder then
    local byReader = (hold and hold.next) or (waiter and string.sub(waiter.place, 1, 1) == 'r')
    advance(node, record, waiter, byReader, token, hold and token ~= '0' and not isFull and handOffRecord)
  elseif left and holder.expires - node.now < lapse then -- only the first waiter times the expiry
    wake(first(node, queueKey(record, '0'), 'w') or first(node, queueKey(record, '0'), 'r'))
  end
  if record.settled then
    remind(node, (first(node, queueKey(record, '0'), 'w')))
  else
    settle(node, record)
  end
  return hold and string.find('HR', hold.kind, 1, true)
end

if isFull then
  writeEvenIfFull()
end
for _, i in ipairs(rest) do
  local owner, token, waiter = operation(i)
  if release(load(node, KEYS[i + 1]), owner, token, waiterOf(waiter)) then
    answer(node, i, 'broken')
  end
end
return votes(node) and result(node) or report(node, 'refused')
