-- Messages. A user without channel rights must still be able to lock, hence pcall.

local function ownKey(name)
  return string.sub(KEYS[1], 1, -#'meta' - 1) .. name
end

local function publish(channel, message)
  local receivers = redis.pcall('PUBLISH', ownKey(channel), message)
  return type(receivers) == 'number' and receivers > 0
end

-- tell sends a message to the client of an owner or waiter, whose id starts with the client's.
local function tell(id, word, rest)
  return publish('client:' .. string.sub(id, 1, 16), word .. ' ' .. id .. (rest or ''))
end
