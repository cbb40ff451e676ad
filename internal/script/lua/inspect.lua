-- Reports on names.
--
-- ARGV[4..5]  for how many ms to tell watchers of changes, or 0; the id whose marker to report
--
-- Reply: {'found', {entries}, {members of its queues}, the hash of a key that is not ours, its PTTL}.

--include guard report full grant message waiters ledger queue

local MOST = 10000 -- readers, and waiters of one queue
local node, watch, id = guard(), ARGV[4], ARGV[5]
if not votes(node) then
  return report(node, 'refused')
end

local function inspect(record)
  local entries, waiters = {}, {}
  for _, entry in ipairs(record.entries) do
    table.insert(entries, format(entry))
  end
  local head, ended = find(record, 's'), id ~= '' and marker(node, record, id)
  local entry = head and reader(record, head.id)
  while entry and #entries < MOST do
    table.insert(entries, format(entry))
    entry = reader(record, entry.next)
  end
  if ended then
    table.insert(entries, format(ended))
  end
  for _, group in ipairs(links(record)) do
    for _, member in ipairs(redis.call('ZRANGE', queueKey(record, group), '0', digits(MOST))) do
      table.insert(waiters, member)
    end
  end
  local foreign, left = foreignKey(record)
  return {'found', entries, waiters, foreign and redis.sha1hex(foreign) or '', left}
end

for i = 1, #KEYS - 1 do
  local record = load(node, KEYS[i + 1])
  if watch ~= '0' then
    writeEvenIfFull()
    keep(node, record, 'w', '0', node.now + watch)
    save(record)
  end
  answer(node, i, inspect(record))
end
return result(node)
