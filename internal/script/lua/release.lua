-- Ends holds, and passes the names on. It does so even on a node that does not vote.
--
-- ARGV[4]  0 for no hand-off. Otherwise a writer offers the token after its own, which is
--          the same on every node however they batch, and a reader offers this one
-- then the owner for each key, and then, if any has one, the waiter of each
--
-- Reply: 'broken'. If no name is contended, the header has only "<voter> <stamp>".

local count, argv, keys, search = #KEYS - 1, ARGV, KEYS, string.find
local function operation(i)
  return argv[4 + i], argv[4 + count + i] or ''
end

-- Most records have nothing but the hold. These need no guard, and go together.
local fields = {false}
for i = 1, count do
  fields[i] = '=' .. keys[i + 1]
end
local meta, values = redis.call('HMGET', keys[1], 'voter', 'stamp', unpack(fields)), redis.call('MGET', unpack(keys, 2))
local voter, stamp, doomed, others = meta[1], meta[2], 0, nil
for i = 1, count do
  local record, owner, waiter = meta[i + 2], operation(i)
  -- Rule only-own-hold: a late release would end the next holder's.
  local mine = values[i] == owner and record and search(record, owner, 1, true) == #'h ' + 1 and search(record, '^h')
  if mine and waiter == '' and not search(record, '\n', 1, true) then
    doomed = doomed + 1 -- the two lists are reused for what is to go
    values[doomed] = keys[i + 1]
    fields[doomed] = fields[i]
  else
    others = others or {}
    others[#others + 1] = i
  end
end
if doomed > 0 then
  redis.call('DEL', unpack(values, 1, doomed))
  redis.call('HDEL', keys[1], unpack(fields, 1, doomed))
end
if not others and stamp == ARGV[1] and voter ~= '' then
  return voter .. ' ' .. stamp
end

--include guard grant ledger take queue

local node = guard()
if node.error or node.older then
  return report(node, 'refused')
end
local isFull = others and type(redis.pcall('HSET', KEYS[1], 'format', '2')) == 'table'

-- handOff grants the name to its first waiter, which saves that a round trip.
local function handOff(record, member, token)
  local place, heard, attempt, owner, ttl, mark, theirs, about = string.match(member, '^(%w+) %d+ %d+ (%d+) ([1-9]%d*) (%w+) (%d+) (%d+) (%S+) (%S*)')
  -- Rule hand-off-is-a-vote: a node that is out would give away a name that it may have forgotten.
  if not place or node.voter == '' or not accepts(node.stamp, theirs) then
    return false
  end
  local claim = {owner = owner, ttl = ttl, about = about, token = token, mark = mark, offers = true}
  -- Rule heard-lately: a frozen waiter would keep the name for a whole TTL.
  if node.now - heard > 100 or refusal(node, record, claim) then
    return false
  end
  local behind = take(node, record, claim)
  settle(node, record)
  -- Rule hand-off-needs-token: the vote would stand for a token that the node refused.
  if behind or not tell(idOf(place), 'vote', ' ' .. table.concat({owner, attempt, token, node.voter, node.stamp}, ' ')) then
    removeHold(record, holdOf(record, owner))
    return false
  end
  removePlace(queueKey(record, '0'), place)
  record.settled = true
  return true
end

-- remind has the first waiter speak up if it would soon be too quiet for a hand-off.
local function remind(record)
  local member = first(node, queueKey(record, '0'), 'w')
  if member and node.now - string.match(member, '^%w+ %d+ %d+ (%d+)') > 50 then
    wake(member)
  end
end

local function release(record, owner, waiter)
  local hold, token = holdOf(record, owner), ARGV[4]
  if hold and hold.token ~= '0' and token ~= '0' then
    token = digits(hold.token + 1)
  end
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
    advance(node, record, waiter, byReader, token, hold and token ~= '0' and token + 0 < 2 ^ 53 and not isFull and handOff)
  elseif left and holder.expires - node.now < lapse() then -- only the first waiter times the expiry
    wake(first(node, queueKey(record, '0'), 'w') or first(node, queueKey(record, '0'), 'r'))
  end
  if record.settled then
    remind(record)
  else
    settle(node, record)
  end
  return hold and string.find('HR', hold.kind, 1, true)
end

if isFull then
  writeEvenIfFull()
end
for _, i in ipairs(others or {}) do
  local owner, waiter = operation(i)
  if release(load(node, KEYS[i + 1]), owner, waiterOf(waiter)) then
    answer(node, i, 'broken')
  end
end
return votes(node) and result(node) or report(node, 'refused')
