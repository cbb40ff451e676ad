-- Reserves names for the bearer of a receipt, on behalf of their holder.
--
-- ARGV[4..8]  the time in ms; the reservation's id; its token; about; and for how many
--             ms to void its earlier versions, or 0
-- then, for each key: the holder
--
-- Replies: 'absent' if the node lacks the hold, 'broken', or {'taken', ms left, the rival}.

--include guard report full grant message ledger take merge

local ms, id, token, about, void = unpack(ARGV, 4, 8)
local node = guard()
if not votes(node) then
  return report(node, 'refused')
end

local function version(kind, lasts)
  local entry = newEntry(node, kind, id, node.now + lasts)
  entry.token = token
  entry.about = about
  return entry
end

local function reserve(record, owner)
  -- Rule reserve-needs-hold: one that came late would block a name that others have had since.
  local refused = refusal(node, record, {owner = owner, renews = true}) or (not holdOf(record, owner) and 'absent')
  if refused then
    return refused
  end
  local old = find(record, 'v')
  if old and old.token + 0 > token + 0 then -- a later version stands for this one; a later holder's does not
    return old.id ~= id and {'taken', old.expires - node.now, format(old)}
  elseif not mergeReservation(node, record, version('v', ms)) then
    return 'broken'
  elseif void ~= '0' then
    -- Rule shortened-stays-short: a node that missed this would bring back the longer time.
    mergeMarker(node, record, version('e', void))
  end
  announce(record, 'changed')
  settle(node, record)
end

writeEvenIfFull()
for i = 1, #KEYS - 1 do
  local reply = reserve(load(node, KEYS[i + 1]), ARGV[8 + i])
  if reply then
    answer(node, i, reply)
  end
end
return result(node)
