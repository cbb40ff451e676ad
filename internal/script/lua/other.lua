-- The operations other than exclusive locking. Each takes the key, the owner,
-- the seat, the run's time and the token, and returns nothing if it simply
-- succeeds. Only a batch that has one builds this module.

local function newOthers()
  -- A full node checks only a script's first write, and lets a deletion pass. After
  -- this one, which deletes nothing, a hold that exists can be renewed or broken.
  local function writeEvenIfFull()
    redis.call('HDEL', META, '')
  end

  local function share(key, owner, seat, ttl, renewal)
    local value = get(key)
    local hold = value == MARKER and readers().find(key, owner)
    local refusal = ownership(owner, hold) == 'b' and 'broken' or not hold and obstacle(key, value, seat, true, renewal)
    if refusal then
      return refusal
    elseif hold then
      writeEvenIfFull()
    end
    if not readers().write(key, value, owner, hold or 'redlock:x:' .. owner .. ':' .. signature, ttl) then
      return 'data'
    elseif queued[key] then
      queue().leave(key, seat)
    end
  end

  -- bury turns a hold into a tombstone, which refuses its renewal but keeps
  -- rivals out until it expires: the holder may still be at work. It lasts for at
  -- least the ttl, or a node that had missed renewals would forget it too soon.
  -- With everywhere, one is also left where the owner could get a hold.
  local function bury(key, owner, ttl, shared, everywhere)
    local value = get(key)
    local hold = value == MARKER and readers().find(key, owner) or value
    local mine = ownership(owner, hold)
    if not mine and (not everywhere or obstacle(key, value, '', shared, true)) then
      return 'absent'
    end
    writeEvenIfFull()
    local tombstone = 'redlock:b' .. (mine and string.sub(hold, 10) or ':' .. owner .. ':' .. (shared and '' or '0') .. signature)
    if shared then
      readers().write(key, value, owner, tombstone, ttl)
    elseif not mine then
      redis.call('SET', key, tombstone, 'NX', 'PX', ttl)
    elseif redis.call('SET', key, tombstone, 'XX', 'KEEPTTL') then
      local left = redis.call('PTTL', key)
      if left < tonumber(ttl) or left > tonumber(longest) then
        redis.call('PEXPIRE', key, left < tonumber(ttl) and ttl or longest)
      end
    end
    redis.pcall('PUBLISH', ARGV[1] .. 'client:' .. string.sub(owner, 1, 16), 'b' .. owner)
  end

  local function read()
    return {out == '' and 'ok' or 'out', top, tonumber(longest)}
  end

  local function inspect(key)
    local reply, memory = read(), redis.pcall('INFO', 'memory')
    reply[4] = not memory.err and string.find(memory, '\nmaxmemory:[1-9]') and string.match(memory, 'maxmemory_policy:([%w-]+)') or ''
    reply[5] = server and 1 or 0
    reply[6] = key ~= META and redis.call('PTTL', key) or -2
    reply[7] = queued[key] and queue().callers(key) or 0
    local holds, lefts = holders(key, get(key), '100000')
    reply[8] = holds
    reply[9] = lefts or {reply[6]}
    return reply
  end

  -- The nonce ties the floor to this quarantine: one that was read during an
  -- earlier quarantine misses the tokens issued since.
  local function admit(_, nonce, _, wait, token)
    if out == '' then
      return nil
    elseif nonce ~= redis.call('HGET', META, 'nonce') or now() - out < tonumber(wait) then
      return 'out'
    end
    local newFloor, newTop = above(token, floor) and token or floor, above(token, top) and token or top
    redis.call('HSET', META, 'out', '', 'floor', newFloor, 'top', newTop)
    out = ''
    floor = newFloor
    top = newTop
  end

  local function stall(_, nonce)
    local current, stalled = unpack(redis.call('HMGET', META, 'nonce', 'stalled'))
    if nonce == current and (stalled == '' or tonumber(stalled) > now()) then
      redis.call('HSET', META, 'stalled', digits(now()))
    end
    return 'out'
  end

  local operations = {
    read = read, inspect = inspect, admit = admit, stall = stall,
    grabShared = function(key, owner, seat, ttl) return share(key, owner, seat, ttl, false) end,
    renewShared = function(key, owner, seat, ttl) return share(key, owner, seat, ttl, true) end,
    peek = function(key, _, seat) return obstacle(key, get(key), seat, false, false) end,
    peekShared = function(key, _, seat) return obstacle(key, get(key), seat, true, false) end,
    bury = function(key, owner, _, ttl) return bury(key, owner, ttl, false, false) end,
    buryShared = function(key, owner, _, ttl) return bury(key, owner, ttl, true, false) end,
    bar = function(key, owner, _, ttl) return bury(key, owner, ttl, false, true) end,
    barShared = function(key, owner, _, ttl) return bury(key, owner, ttl, true, true) end,
  }

  return function(kind, ttl, count, first, owners, seats)
    for i = 1, count do
      local seat = seats and ARGV[seats + i] or ''
      local reply = operations[kind](KEYS[first + i], ARGV[owners + i], seat, ttl, ARGV[owners + count + i])
      if reply then
        answer(i, reply)
      end
    end
  end
end
