-- Merges copied entries into the ledger, or drops those that have ended since.
--
-- ARGV[4..5]  see shared_writer.lua
-- ARGV[6..7]  "install" or "drop"; the floor for tokens
-- then, for each key: an entry whose times are the ms that it has left and has lasted

--include guard report full grant message ledger merge writer

local node, token = guard(), ARGV[5]
-- Rule late-drop: it would take a hold from a node that votes by now.
if not follows(node) then
  return report(node, 'refused')
end
writeEvenIfFull()
raiseFloor(node, ARGV[7])

local function install(record, entry)
  entry.expires = node.now + entry.expires
  entry.since = digits(math.max(node.now - entry.since, 0))
  entry.base = node.top
  entry.copy = token
  if entry.kind == 'e' then
    mergeMarker(node, record, entry)
  elseif entry.kind == 'v' then
    mergeReservation(node, record, entry)
  elseif entry.kind == 'w' then
    keep(node, record, 'w', '0', entry.expires)
  else
    mergeHold(node, record, entry)
  end
end

local function drop(record, entry)
  local old = entry.kind == 'v' and find(record, 'v', entry.id) or entry.kind ~= 'v' and holdOf(record, entry.id)
  -- Rule drop-only-copies: a voter's own vote would be taken back. A copied reservation may have replaced its own.
  if old and (node.voter == '' or (old.copy == token and old.kind ~= 'v')) then
    removeHold(record, old)
  end
end

for i = 1, #KEYS - 1 do
  local record, apply = load(node, KEYS[i + 1]), ARGV[6] == 'drop' and drop or install
  apply(record, parse(ARGV[7 + i]))
  settle(node, record)
end
return result(node)
