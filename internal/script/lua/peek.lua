-- Says which names are taken. For a waiter, it also links them to its group's queue.
--
-- ARGV[4]  "1" for readers
-- then, for each key: its waiter
--
-- Replies: 'data', or {'taken', ms left, the rival, 1 if earlier waiters are ahead}.

--include guard report grant message waiters ledger take queue

local node, claim = guard(), {owner = '-', shared = ARGV[4] == '1'}
if not votes(node) then
  return report(node, 'refused')
end
local last = waiterOf(ARGV[#ARGV])
if last then
  redis.call('SET', ownKey('looked:' .. last.group), '', 'PX', last.period)
end
for i = 1, #KEYS - 1 do
  local record, waiter = load(node, KEYS[i + 1]), waiterOf(ARGV[4 + i])
  local refused = refusal(node, record, claim)
  if waiter then
    keep(node, record, 'q', waiter.group, node.now + 2 * (waiter.period + lapse))
    save(record)
    if refused then
      markTaken(record)
    elseif not claim.shared and markFree(node, record, waiter.group, '0') then
      wakeForLastFree(record, waiter.group, waiter)
    end
  end
  local wait = not refused and ahead(node, record, waiter, claim.shared)
  if refused or wait then
    answer(node, i, refused or {'taken', wait, '', 1})
  end
end
return result(node)
