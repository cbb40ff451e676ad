-- Clears what has expired from the next page of the ledger.
--
-- Reply: 'more' if enough was cleared to go on at once.

--include guard report full grant message ledger

local node = guard()
if node.error or node.older then
  return report(node, 'refused')
end
writeEvenIfFull()
local page, cleared = redis.call('HSCAN', KEYS[1], redis.call('HGET', KEYS[1], 'cursor') or '0', 'COUNT', '200'), 0
local cursor, fields = page[1], page[2]
for i = 1, #fields, 2 do
  local kind, rest = string.match(fields[i], '^([=+!])(.*)')
  local entry = kind and parse(fields[i + 1])
  -- Rule sweep-only-expired: a live hold would be forgotten.
  if entry and entry.expires <= node.now then
    cleared = cleared + 1
    if kind == '!' then
      redis.call('HDEL', KEYS[1], fields[i])
    else
      local record = load(node, kind == '=' and rest or string.sub(rest, #entry.id + 1))
      if kind == '+' then
        removeReader(record, reader(record, entry.id))
      end
      save(record)
    end
  end
end
redis.call('HSET', KEYS[1], 'cursor', cursor)
if cleared * 32 > #fields then
  answer(node, 1, 'more')
end
return result(node)
