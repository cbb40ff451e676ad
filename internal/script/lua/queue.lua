-- The queue of a name. Only a batch that meets contention builds this module.
--
-- A place is  <w|r><ticket, 16 digits><waiter, 26 characters>  for a writer or
-- a reader; the waiter starts with its client's 16 characters. A seat is a
-- place followed by the number of callers it stands for. With none it gives
-- the caller's turn but is not kept, and an empty seat comes after everyone.
--
-- queue:<key>    sorted set of the places, all with score 0
-- places:<key>   hash: place -> "<when it lapses> <callers>"
-- queued         sorted set: lock key -> when its last place lapses

local function newQueue()
  local PLACE, QUEUED = 43, ARGV[1] .. 'queued'
  local queue = {}

  local function keysOf(key)
    return ARGV[1] .. 'queue:' .. key, ARGV[1] .. 'places:' .. key
  end

  local function before(place, other)
    local a, b = tonumber(string.sub(place, 2, 17)), tonumber(string.sub(other, 2, 17))
    return a < b or (a == b and string.sub(place, 18) < string.sub(other, 18))
  end

  local function remove(key, place)
    local order, places = keysOf(key)
    if redis.call('ZREM', order, place) == 0 then
      return false
    end
    redis.call('HDEL', places, place)
    if redis.call('EXISTS', order) == 0 then
      redis.call('ZREM', QUEUED, key)
      queued[key] = nil
    end
    return true
  end

  -- first returns the earliest live place of a mode, and the ms it has left.
  local function first(key, mode)
    local order, places = keysOf(key)
    while true do
      local place = redis.call('ZRANGEBYLEX', order, '[' .. mode, '(' .. mode .. ':', 'LIMIT', '0', '1')[1]
      if not place then
        return nil
      end
      local left = string.match(redis.call('HGET', places, place) or '0', '^%d+') - now()
      if left > 0 then
        return place, left
      end
      remove(key, place)
    end
  end

  -- ahead returns the ms left to a conflicting place before the seat, if any.
  function queue.ahead(key, seat, shared)
    local mine = string.sub(seat, 1, PLACE)
    for _, mode in ipairs(shared and {'w'} or {'w', 'r'}) do
      local place, left = first(key, mode)
      if place and (seat == '' or before(place, mine)) then
        return left
      end
    end
  end

  -- join takes or refreshes the seat's place, and says whether it is one to keep.
  function queue.join(key, seat)
    local place, callers = string.sub(seat, 1, PLACE), string.sub(seat, PLACE + 1)
    if callers == '' then
      return false
    end
    local order, places = keysOf(key)
    local lapses = digits(now() + ARGV[2])
    redis.call('ZADD', order, '0', place)
    redis.call('HSET', places, place, lapses .. ' ' .. callers)
    if not queued[key] then
      redis.call('ZREMRANGEBYSCORE', QUEUED, '-inf', digits(now()))
    end
    redis.call('ZADD', QUEUED, 'GT', lapses, key)
    for _, k in ipairs({order, places, QUEUED}) do
      if redis.call('PTTL', k) < tonumber(ARGV[2]) then
        redis.call('PEXPIRE', k, ARGV[2])
      end
    end
    queued[key] = true
    return true
  end

  function queue.leave(key, seat)
    return seat ~= '' and queued[key] and remove(key, string.sub(seat, 1, PLACE))
  end

  -- A user without channel rights must still be able to release, hence pcall.
  local function wake(place, seat)
    if place ~= string.sub(seat, 1, PLACE) then
      redis.pcall('PUBLISH', ARGV[1] .. 'client:' .. string.sub(place, 18, 33), 'w' .. string.sub(place, 18))
    end
  end

  -- advance wakes whoever is next, unless that is the caller, who would spin.
  -- Nor does a reader wake readers: it was not in their way, and two that both
  -- fail would wake each other for ever.
  local function advance(key, seat, shared)
    local writer, reader = first(key, 'w'), first(key, 'r')
    if reader and (not writer or before(reader, writer)) then
      if not shared then
        local limit = writer and '(r' .. string.sub(writer, 2) or '(r:'
        for _, place in ipairs(redis.call('ZRANGEBYLEX', (keysOf(key)), '[r', limit)) do
          wake(place, seat)
        end
      end
    elseif writer and get(key) ~= MARKER then
      wake(writer, seat)
    end
  end

  -- dropped follows a release, which ended a hold or not, and found the key shared
  -- or not. Only a change that may let someone in wakes anyone. That includes a
  -- waiter leaving a key that is about to expire, since only the first one times that.
  function queue.dropped(key, seat, ended, shared)
    local left = not queue.join(key, seat) and queue.leave(key, seat)
    if queued[key] and (ended or (left and (shared or redis.call('PTTL', key) < tonumber(ARGV[2])))) then
      advance(key, seat, (ended and shared) or string.sub(seat, 1, 1) == 'r')
    end
  end

  function queue.callers(key)
    local _, places = keysOf(key)
    local total = 0
    for _, entry in ipairs(redis.call('HVALS', places)) do
      local lapses, callers = string.match(entry, '^(%d+) (%d+)')
      if tonumber(lapses) > now() then
        total = total + callers
      end
    end
    return total
  end

  return queue
end

local queueModule
local function queue()
  queueModule = queueModule or newQueue()
  return queueModule
end
