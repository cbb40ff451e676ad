-- A full node checks only a script's first write, and lets a deletion pass. After
-- this one, which deletes nothing, what exists can be renewed or ended.
local function writeEvenIfFull()
  redis.call('HDEL', KEYS[1], '')
end
