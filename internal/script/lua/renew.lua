-- Extends holds, past any queue, and puts back those that are missing.
--
-- ARGV[4..7]  the TTL in ms; "1" for readers; about; "1" if the tokens are offered anew
-- then, for each key: the owner, its token, the field of the name's mark
--
-- Replies: {'behind', token}, 'broken', 'data', or {'taken', ms left, the rival}.

--include guard report full grant message waiters ledger take queue

local node = guard()
if not votes(node) then
  return report(node, 'refused')
end
writeEvenIfFull()
local claim = {ttl = ARGV[4], shared = ARGV[5] == '1', about = ARGV[6], offers = ARGV[7] == '1', renews = true}
for i = 1, #KEYS - 1 do
  local record, owner, token, mark = load(node, KEYS[i + 1]), unpack(ARGV, 5 + 3 * i, 7 + 3 * i)
  claim.owner = owner
  claim.token = token
  claim.mark = mark
  -- Rule renewal-repairs: a hold on a bare majority would be lost with one node.
  local reply = refusal(node, record, claim)
  if not reply then
    if not holdOf(record, owner) then
      markTaken(record)
    end
    reply = take(node, record, claim)
    announce(record, 'renewed ' .. owner .. ' ' .. node.voter .. ' ' .. claim.ttl)
    settle(node, record)
  end
  if reply then
    answer(node, i, reply)
  end
end
return result(node)
