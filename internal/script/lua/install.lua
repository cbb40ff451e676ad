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

-- localise turns a copied entry into one of this node.
local function localise(entry)
  entry.expires = node.now + entry.expires
  entry.since = digits(math.max(node.now - entry.since, 0))
  entry.base = node.top
  entry.copy = token
  return entry
end

local function install(record, entry)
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

-- Most copies are a writer's hold on a name that the node knows nothing of, and need no merge.
local function isNew(key, entry)
  local known = redis.call('HMGET', KEYS[1], '=' .. key, '!' .. entry.id .. key)
  return entry.kind == 'h' and not known[1] and not known[2]
end

for i = 1, #KEYS - 1 do
  local key, entry, drops = KEYS[i + 1], localise(parse(ARGV[7 + i])), ARGV[6] == 'drop'
  if not drops and isNew(key, entry) then
    redis.call('HSET', KEYS[1], '=' .. key, format(entry))
    redis.call('SET', key, entry.id, 'NX', 'PX', digits(math.max(entry.expires - node.now, 1)))
  else
    local record, apply = load(node, key), drops and drop or install
    apply(record, entry)
    settle(node, record)
  end
end
return result(node)
