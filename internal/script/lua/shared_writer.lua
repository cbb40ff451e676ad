-- The checks on whoever changes the set's record. Such scripts take
--   ARGV[4]  the nonce of the incarnation that they are meant for
--   ARGV[5]  the writer's token

local function isMeant(node)
  -- Rule same-incarnation: a node that has lost its data again would pass for the one that was read or copied to.
  return not node.error and not node.older and ARGV[4] == redis.call('HGET', KEYS[1], 'nonce')
end

local function isFenced(token)
  -- Rule fence-writers: a stalled writer could undo a later one's strike.
  return token + 0 < (redis.call('HGET', KEYS[1], 'promise') or 0) + 0
end

-- follows says whether the node is where the writer's last step left it.
local function follows(node)
  -- Rule shows-the-strike: a node without it could still complete a round of the old incarnation.
  local current = node.stamp == ARGV[1]
  return current and isMeant(node) and not isFenced(ARGV[5])
end

local function raiseFloor(node, token)
  local floor = redis.call('HGET', KEYS[1], 'floor') or '0'
  node.top = token + 0 > node.top + 0 and token or node.top
  redis.call('HSET', KEYS[1], 'floor', token + 0 > floor + 0 and token or floor, 'top', node.top)
end
