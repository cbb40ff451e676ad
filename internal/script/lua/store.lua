-- Stores a record of the set. The node votes from then on if the record names it.
--
-- ARGV[4..5]  see shared_writer.lua; the token is that of the record's version
-- ARGV[6]     the record, whose stamp is ARGV[1]
--
-- It returns the node's report.

--include guard report examine writer

local node = guard()
local claim = redis.call('HGET', KEYS[1], 'claim') or ''
if not isMeant(node) or isFenced(ARGV[5]) or not accepts(node.stamp, ARGV[1]) or (claim ~= '' and not accepts(cjson.decode(claim).stamp, ARGV[1])) then
  return report(node, 'refused')
end
local place
for _, p in ipairs(cjson.decode(ARGV[6]).places) do
  place = p.nonce == ARGV[4] and p.id or place
end
writeEvenIfFull()
redis.call('HSET', KEYS[1], 'stamp', ARGV[1], 'record', ARGV[6], 'promise', ARGV[5], 'claim', '')
node.stamp = ARGV[1]
if place then
  node.voter = ARGV[4]
  redis.call('HSET', KEYS[1], 'voter', node.voter, 'place', place)
elseif node.voter ~= '' then
  incarnate(node, 'struck', node.now)
end
return report(node, 'report')
