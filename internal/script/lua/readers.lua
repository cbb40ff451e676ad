-- The readers of a name. Only a batch that meets one builds this module.
--
-- readers:<key>   sorted set: owner -> when its hold expires
-- holds:<key>     hash: owner -> its hold
--
-- Both, and the MARKER under the lock key, live as long as the longest reader,
-- and mean nothing unless the lock key is the MARKER.

local function newReaders()
  local readers = {}
  local fitted = {} -- lock key -> the expiry that this batch last gave it

  local function keysOf(key)
    return ARGV[1] .. 'readers:' .. key, ARGV[1] .. 'holds:' .. key
  end

  local function fit(key)
    local expiries, holds = keysOf(key)
    local longest = tonumber(redis.call('ZREVRANGE', expiries, '0', '0', 'WITHSCORES')[2] or 0)
    if longest == fitted[key] then
      return
    end
    local left = longest - now()
    fitted[key] = left > 0 and longest
    if left <= 0 then
      redis.call('DEL', expiries, holds, key)
      return
    end
    left = digits(left)
    redis.call('PEXPIRE', expiries, left)
    redis.call('PEXPIRE', holds, left)
    redis.call('SET', key, MARKER, 'PX', left)
  end

  function readers.find(key, owner)
    local _, holds = keysOf(key)
    return redis.call('HGET', holds, owner)
  end

  -- write records a reader's hold, for at least the ttl from now. The key
  -- must be the MARKER or look free, and then it fails if it holds another type.
  function readers.write(key, isMarker, owner, value, ttl)
    local expiries, holds = keysOf(key)
    if not isMarker then
      if not redis.call('SET', key, MARKER, 'NX', 'PX', ttl) then
        return false
      end
      redis.call('DEL', expiries, holds)
      fitted[key] = nil
    end
    local dead = fitted[key] and {} or redis.call('ZRANGEBYSCORE', expiries, '-inf', '(' .. digits(now()), 'LIMIT', '0', '512')
    if #dead > 0 then
      redis.call('ZREM', expiries, unpack(dead))
      redis.call('HDEL', holds, unpack(dead))
    end
    redis.call('ZADD', expiries, 'GT', digits(now() + ttl), owner)
    redis.call('HSET', holds, owner, value)
    if not fitted[key] or fitted[key] < now() + ttl then
      fit(key)
    end
    return true
  end

  function readers.remove(key, owner)
    local expiries, holds = keysOf(key)
    redis.call('HDEL', holds, owner)
    if redis.call('ZREM', expiries, owner) == 1 then
      fit(key)
    end
  end

  -- list returns the holds of up to limit live readers, longest first, and the
  -- ms that each has left.
  function readers.list(key, limit)
    local expiries, holds = keysOf(key)
    local live = redis.call('ZREVRANGEBYSCORE', expiries, '+inf', digits(now()), 'WITHSCORES', 'LIMIT', '0', limit)
    local list, lefts = {}, {}
    for i = 1, #live, 2 do
      local hold = redis.call('HGET', holds, live[i])
      if hold then
        list[#list + 1] = hold
        lefts[#list] = tonumber(live[i + 1]) - now()
      end
    end
    return list, lefts
  end

  return readers
end

local readersModule
local function readers()
  readersModule = readersModule or newReaders()
  return readersModule
end
