-- A name's queues (see shared_waiters.lua). It has one of its own, the group '0'. The
-- names of a LockAny share another. A record links to those that may have waiters for it.
--
--   free:<id>     the group's lock keys that seem free, by the token of their release
--   looked:<id>   exists while the group's names need no look

local function queueKey(record, group)
  return ownKey(group == '0' and 'queue:' .. record.key or 'group:' .. group)
end

local function turnOf(member)
  return string.match(member, '^.(%w+)')
end

-- first returns the earliest live member of a mode, and the ms it has left.
local function first(node, key, mode)
  while true do
    local member = redis.call('ZRANGEBYLEX', key, '[' .. mode, '(' .. mode .. ':', 'LIMIT', '0', '1')[1]
    local left = member and string.match(member, '^%w+ %d+ (%d+)') - node.now
    -- Rule places-lapse: a dead waiter would block the queue.
    if not member or left > 0 then
      return member, left
    end
    redis.call('ZREM', key, member)
  end
end

local function leave(record, waiter)
  return waiter and removePlace(queueKey(record, waiter.group), waiter.place)
end

-- join enqueues the waiter. The link outlasts it, so that most who follow need not touch the record.
local function join(node, record, waiter, ...)
  enqueue(node, queueKey(record, waiter.group), waiter, ...)
  if waiter.group == '0' then
    keep(node, record, 'q', '0', node.now + 2 * lapse)
  end
end

-- rank returns how many conflicting waiters are before this one, and when the first lapses.
local function rank(node, key, waiter, shared)
  local count, soonest = 0, nil
  -- Rule writer-holds-back-readers: a stream of readers would starve it.
  local modes = shared and {'w'} or {'w', 'r'}
  for _, mode in ipairs(modes) do
    local member, left = first(node, key, mode)
    local before = member and countBefore(key, mode, waiter and waiter.place) or 0
    if before > 0 then
      count = count + before
      soonest = soonest or left
    end
  end
  return count, soonest
end

local function links(record)
  local groups = {}
  for _, entry in ipairs(record.entries) do
    if entry.kind == 'q' then
      table.insert(groups, entry.id)
    end
  end
  return groups
end

-- ahead returns when to ask again, and their number, if earlier waiters come first. As many of a
-- group may go at once as it has free names.
local function ahead(node, record, waiter, shared)
  local groups, own = links(record), waiter and waiter.group
  if own and own ~= '0' and not find(record, 'q', own) then
    table.insert(groups, own)
  end
  for _, group in ipairs(groups) do
    local key, pointed = queueKey(record, group), group == own and waiter.pointed -- the nodes would disagree on a rank that is changing
    local room = (group == '0' or pointed) and 1 or math.max(redis.call('ZCARD', ownKey('free:' .. group)), 1)
    if not pointed and (room == 1 or redis.call('ZCARD', key) >= room) then
      local count, left = rank(node, key, waiter, shared)
      if count >= room then
        return (group == '0' or group == own) and left or 25, count -- another group may take another name, and say nothing
      end
    end
  end
end

local function nth(key, index)
  return redis.call('ZRANGE', key, digits(index), digits(index))[1]
end

-- advice returns a name for a group's waiter to try, and the ms until it should look through all.
local function advice(node, record, waiter)
  local count = rank(node, queueKey(record, waiter.group), waiter, false)
  local look = count > 0 and lapse or math.max(redis.call('PTTL', ownKey('looked:' .. waiter.group)), 0)
  return nth(ownKey('free:' .. waiter.group), count) or '', look
end

-- markTaken takes the name off the free lists.
local function markTaken(record)
  for _, group in ipairs(links(record)) do
    if group ~= '0' then
      redis.call('ZREM', ownKey('free:' .. group), record.key)
    end
  end
end

local function wake(member, caller, hint)
  -- Rule never-wake-caller: it would spin on a name that it cannot get.
  if member and not (caller and idOf(member) == idOf(caller.place)) then
    tell(idOf(member), 'wake', hint and ' ' .. hint)
  end
end

-- wakeForLastFree wakes the waiter of a group to whom the last free name falls.
local function wakeForLastFree(record, group, caller)
  local free = ownKey('free:' .. group)
  local count = redis.call('ZCARD', free)
  local member = count > 0 and nth(queueKey(record, group), count - 1)
  if member then
    wake(member, caller, nth(free, count - 1))
  end
end

local function markFree(node, record, group, order)
  local free = ownKey('free:' .. group)
  local added = redis.call('ZADD', free, 'NX', order, record.key) == 1
  outlast(free, find(record, 'q', group).expires - node.now)
  return added
end

-- advance wakes whoever is next for a name that no writer has. With handOff, it
-- first offers the name's own first writer to that function.
local function advance(node, record, caller, byReader, token, handOff)
  local read = liveReader(node, record)
  local open = not read and not find(record, 'v')
  for _, group in ipairs(links(record)) do
    local key = queueKey(record, group)
    local writer, firstReader = first(node, key, 'w'), first(node, key, 'r')
    if firstReader and (not writer or turnOf(firstReader) < turnOf(writer)) then
      -- Rule readers-wake-no-readers: two that both fail would wake each other for ever.
      if not byReader then
        for _, member in ipairs(redis.call('ZRANGEBYLEX', key, '[r', writer and '(r' .. turnOf(writer) or '(r:')) do
          wake(member, caller, group ~= '0' and record.key)
        end
      end
    elseif group ~= '0' then
      if open and markFree(node, record, group, token) then
        wakeForLastFree(record, group, caller)
      end
    elseif not writer then
      remove(record, find(record, 'q', group))
    elseif not read and not (handOff and open and #links(record) == 1 and handOff(record, writer, token)) then
      wake(writer, caller)
    end
  end
end
