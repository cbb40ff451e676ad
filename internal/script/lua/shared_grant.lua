-- What every grant writes: an entry in the ledger, and the token's marks.
--
-- An entry is  <kind> <id> <token> <base> <expires> <since> <copy> <about>
--   kind     h a hold, r a reader; H, R the same, broken; v a reservation;
--            e an end marker; s the first reader; q a link to a queue; w a watch
--   base     the name's mark when the hold was made
--   expires, since   by the node's clock, in ms
--   copy     the token of the writer that copied it here, until its owner confirms it; else 0
--   about    the holder's label and value, escaped

local function entryText(kind, id, token, base, expires, since, copy, about)
  return kind .. ' ' .. id .. ' ' .. token .. ' ' .. base .. ' ' .. expires .. ' ' .. since .. ' ' .. copy .. ' ' .. about
end

-- write adds a field to those that commit stores in meta with one command.
local function write(node, field, value)
  local writes = node.writes or {}
  local n = #writes
  writes[n + 1] = field
  writes[n + 2] = value
  node.writes = writes
end

-- offer raises the mark to the token if that is above the hold's base and the
-- floor. It returns the base, and the token to exceed if it refuses.
local function offer(node, field, token, base)
  local raised = node.raised or {}
  node.raised = raised
  -- Rule raised-mark: the writes of this batch are not in meta yet.
  local mark = raised[field]
  local value, floor = token + 0, '0'
  if not mark and value > node.top + 0 then
    mark = node.top -- no mark or floor is above top, so they need not be read
  else
    local stored = redis.call('HMGET', KEYS[1], field, 'floor')
    mark = mark or stored[1] or '0'
    floor = stored[2] or floor
  end
  -- Rule compare-with-base: the live mark moves with every name that shares it, and a
  -- busy one would keep a distant client behind for ever.
  base = base or mark
  if value <= base + 0 or value <= floor + 0 then
    return base, base + 0 > floor + 0 and base or floor
  end
  if value > mark + 0 then
    -- Rule tokens-are-text: a number would be rounded.
    raised[field] = token
    write(node, field, raised[field])
    if value > (node.highest or node.top) + 0 then
      node.highest = token
    end
  end
  return base
end

-- noteTTL remembers the longest TTL granted lately, for a set that loses its
-- majority. The extra eighth saves most calls the write.
local function noteTTL(node, ttl)
  if node.now + ttl > node.horizon + 0 then
    node.horizon = digits(node.now + ttl * 1.125)
    write(node, 'horizon', node.horizon)
    -- Rule remember-ttl: a lock longer than the founder's MaxTTL would outlast the wait.
    write(node, 'longest', ttl)
  end
end

local function commit(node)
  if node.highest then
    node.top = node.highest
    node.highest = nil
    write(node, 'top', node.top)
  end
  if node.writes then
    redis.call('HSET', KEYS[1], unpack(node.writes))
    node.writes = nil
  end
end
