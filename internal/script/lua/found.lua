-- The steps that found a set, or found it again.
--
-- ARGV[4]     see shared_writer.lua
-- ARGV[5..7]  the floor for tokens; the step; a record
--
--   claim   promise a node that is in no set to the record, once
--   erase   make the node blank, if its stamp is still ARGV[1]
--   stall   note that no voting majority could be found
--
-- It returns the node's report.

--include guard report examine writer

local node, step, record = guard(), ARGV[6], ARGV[7]
if not isMeant(node) then
  return report(node, 'refused')
end
local claim, stalled, lease = unpack(redis.call('HMGET', KEYS[1], 'claim', 'stalled', 'lease'))
-- Rule claim-once: two founders would both get their sets.
local unclaimed = claim == '' and node.stamp == '' and (lease or 0) + 0 <= node.now
if step == 'claim' and (unclaimed or claim == record) then
  redis.call('HSET', KEYS[1], 'claim', record, 'claimed', digits(node.now))
  -- Rule claim-clears-promise: one to a writer of the lost set would fence the new record for ever.
  redis.call('HDEL', KEYS[1], 'promise', 'writer', 'lease')
  raiseFloor(node, ARGV[5])
elseif step == 'erase' and node.stamp == ARGV[1] then
  incarnate(node, 'blank', node.now)
  redis.call('HDEL', KEYS[1], 'stamp', 'record', 'place', 'promise', 'writer', 'lease')
  node.stamp = ''
elseif step ~= 'stall' then
  return report(node, 'refused')
elseif stalled == '' or stalled + 0 > node.now then
  redis.call('HSET', KEYS[1], 'stalled', digits(node.now))
end
return report(node, 'report')
