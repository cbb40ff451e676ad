-- Leaves end markers, which break a hold or end a reservation. It does so even on
-- a node that does not vote.
--
-- ARGV[4..5]  how long the markers last, in ms; the token below which they void
-- then, for each key: the id of the hold or reservation

--include guard report full grant message waiters ledger queue merge

local node = guard()
if node.error or node.older then
  return report(node, 'refused')
end
writeEvenIfFull()
for i = 1, #KEYS - 1 do
  local record, entry = load(node, KEYS[i + 1]), newEntry(node, 'e', ARGV[5 + i], node.now + ARGV[4])
  local reserved = find(record, 'v')
  entry.token = ARGV[5]
  mergeMarker(node, record, entry)
  tell(entry.id, 'broken')
  announce(record, 'changed')
  if reserved and not find(record, 'vhH') then
    advance(node, record, nil, false, '0')
  end
  settle(node, record)
end
-- Rule end-is-a-vote: a node that is being copied to could count without having been read.
return votes(node) and result(node) or report(node, 'refused')
