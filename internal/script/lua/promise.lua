-- Gives a writer the lock on the set's record, renews it, or releases it.
--
-- ARGV[4..5]  see shared_writer.lua
-- ARGV[6..7]  the writer's id; for how many ms, or 0 to release it
--
-- Reply: 'absent' if it is not given.

--include guard report full writer

local node, token, id, ms = guard(), ARGV[5], ARGV[6], ARGV[7]
if not isMeant(node) then
  return report(node, 'refused')
end
local writer, lease, promise, claim = unpack(redis.call('HMGET', KEYS[1], 'writer', 'lease', 'promise', 'claim'))
local free = (lease or 0) + 0 <= node.now and token + 0 > (promise or 0) + 0 and claim == ''
-- Rule writer-knows-record: it would build on one that has been replaced.
local informed = accepts(node.stamp, ARGV[1])
if (writer == id and promise == token) or (free and informed and ms ~= '0') then
  writeEvenIfFull()
  redis.call('HSET', KEYS[1], 'writer', id, 'promise', token, 'lease', digits(node.now + ms))
else
  answer(node, 1, 'absent')
end
return result(node)
