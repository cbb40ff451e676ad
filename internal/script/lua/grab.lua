-- Taking and renewing. Each function returns nothing if it simply succeeds.

local signature = ':' .. time[1] .. '.' .. time[2] .. ':' .. label

local function above(token, other)
  return #token == #other and token > other or #token > #other
end

-- holders lists the holds behind a key's value, and for readers the time left to
-- each. A value that is not ours may be somebody's data, so only its hash leaves
-- the node.
local function holders(key, value, limit)
  if value == MARKER then
    return readers().list(key, limit)
  elseif value and not string.find(value, '^redlock:[xb]:') then
    return {redis.sha1hex(value)}
  end
  return {value or nil}
end

-- obstacle refuses a newcomer, if it must, and then seats it. A renewal does not
-- queue: it repairs a hold that exists.
local function obstacle(key, value, seat, shared, renewal)
  local held = value and not (shared and value == MARKER)
  local ahead = queued[key] and not renewal and queue().ahead(key, seat, shared)
  if not held and not ahead then
    return nil
  end
  local left = held and redis.call('PTTL', key) or 0
  if left == -1 then
    return 'data'
  end
  if seat ~= '' then
    queue().join(key, seat)
  end
  return {'taken', math.max(left, ahead or 0), ahead and 1 or 0, (holders(key, value, '1'))}
end

-- take gets or keeps the key. Unless it is refused, it returns the hold's base:
-- the name's mark when the key was set. The live mark would not do, as it moves
-- with every name that shares it, and a busy one would keep a distant client
-- behind for ever.
local function take(key, owner, seat, ttl, mark, kind)
  local renewal = kind ~= 'grab'
  local hold = 'redlock:x:' .. owner .. ':' .. mark .. signature
  if not renewal and not queued[key] and redis.call('SET', key, hold, 'NX', 'PX', ttl) then
    return nil, mark
  end
  local value = get(key)
  local mine = ownership(owner, value)
  if mine == 'b' then
    return 'broken'
  elseif mine then
    mark = string.match(value, '^%d+', 38)
    -- Never shorten: the expiry may be a MinHold. Only miniredis lets a key
    -- expire between the two calls.
    if redis.call('PTTL', key) < tonumber(ttl) and redis.call('PEXPIRE', key, ttl) == 0 then
      redis.call('SET', key, value, 'PX', ttl)
    end
  else
    local refusal = obstacle(key, value, seat, false, renewal)
    if refusal then
      return refusal
    end
    -- A MinHold is set only on a key that is ours already: a renewal that came
    -- after its release would block the name for all of it. The next one sets it,
    -- but not for a hold that may never be granted: that may be a repeat of this one.
    local pins = tonumber(ttl) > tonumber(maxTTL)
    if pins and kind == 'pin' then
      return 'absent'
    end
    local set = redis.pcall('SET', key, hold, 'NX', 'PX', pins and maxTTL or ttl)
    if not set or set.err then -- a full node must still renew the others
      return set and {'failed', set.err} or 'data'
    elseif pins then
      return 'absent'
    end
  end
  if queued[key] then
    queue().leave(key, seat)
  end
  return nil, mark
end

-- grab does a run of exclusive operations: each takes the key and offers a token,
-- which is accepted if it is above both the base and the floor.
local function grab(kind, ttl, count, first, owners, seats)
  local tokens, fields = owners + count, owners + 2 * count
  local raised, writes, n, highest, marks = {}, {'top', top}, 2, top, nil
  for i = 1, count do
    local token, field = ARGV[tokens + i], ARGV[fields + i]
    -- No mark or floor is above top. So for a token that is, as most are, top
    -- can stand in for the mark, which then need not be read.
    local mark = raised[field] -- as if each write were made at once
    local clear = not mark and above(token, top)
    if clear then
      mark = top
    elseif not mark then
      marks = marks or redis.call('HMGET', META, unpack(ARGV, fields + 1, fields + count))
      mark = marks[i] or '0'
    end
    local refusal, base = take(KEYS[first + i], ARGV[owners + i], seats and ARGV[seats + i] or '', ttl, mark, kind)
    if refusal then
      answer(i, refusal)
    elseif not clear and not (above(token, base) and above(token, floor)) then
      if kind == 'grab' or token ~= '' then -- a plain renewal offers none
        answer(i, {'behind', above(base, floor) and base or floor})
      end
    elseif clear or above(token, mark) then
      raised[field] = token
      writes[n + 1] = field
      writes[n + 2] = token
      n = n + 2
      highest = above(token, highest) and token or highest
    end
  end
  if n > 2 then
    writes[2] = highest
    redis.call('HSET', META, unpack(writes))
    top = highest
  end
end
