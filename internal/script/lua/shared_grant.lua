-- What every grant writes: an entry in the ledger, and the token's marks.
--
-- An entry is  <kind> <id> <token> <base> <expires> <since> <copy> <about>
--   kind     h a hold, r a reader; H, R the same, broken; v a reservation;
--            e an end marker; s the first reader; q a link to a queue; w a watch
--   base     the name's mark when the hold was made
--   expires, since   by the node's clock, in ms
--   copy     the token of the writer that copied it here, until its owner confirms it; else 0
--   about    the holder's label and value, escaped

local function entryTail(expires, since, copy, about)
  return ' ' .. digits(expires) .. ' ' .. since .. ' ' .. copy .. ' ' .. about
end

local function entryText(kind, id, token, base, tail)
  return kind .. ' ' .. id .. ' ' .. token .. ' ' .. base .. tail
end

-- recordFields returns the field in meta of each lock key's record.
local function recordFields()
  local keys, fields = KEYS, {false}
  for i = 2, #keys do
    fields[i - 1] = '=' .. keys[i]
  end
  return fields
end

-- newGrants returns what commit stores in meta with one command: fields and their
-- values, the marks among them, and the highest token.
local function newGrants(node)
  local top = node.top + 0
  return {'top', node.top, nil, nil, nil, nil, n = 2, raised = {}, known = top, highest = top}
end

local function addField(grants, field, value)
  local n = grants.n
  grants[n + 1] = field
  grants[n + 2] = value
  grants.n = n + 2
end

-- offer raises the mark to the token if that is above the hold's base and the
-- floor. It returns the base, and the token to exceed if it refuses.
local function offer(node, grants, field, token, base)
  -- Rule raised-mark: the writes of this batch are not in meta yet.
  local mark = grants.raised[field]
  local value = token + 0
  if mark or base or value <= grants.known then
    local stored = redis.call('HMGET', KEYS[1], field, 'floor')
    local floor = stored[2] or '0'
    mark = mark or stored[1] or '0'
    -- Rule compare-with-base: the live mark moves with every name that shares it, and a
    -- busy one would keep a distant client behind for ever.
    base = base or mark
    if value <= base + 0 or value <= floor + 0 then
      return base, base + 0 > floor + 0 and base or floor
    elseif value <= mark + 0 then
      return base
    end
  end
  addField(grants, field, token)
  grants.raised[field] = token
  if value > grants.highest then
    grants.highest = value
    -- Rule tokens-are-text: a number would be rounded.
    grants[2] = token
  end
  return base or node.top -- no mark or floor is above top, so they were not read
end

-- commit also remembers the longest TTL granted lately, for a set that loses its
-- majority. The extra eighth saves most calls that write.
local function commit(node, grants, ttl)
  if grants.n > 2 then
    node.top = grants[2]
    redis.call('HSET', KEYS[1], unpack(grants, 1, grants.n))
  end
  if node.now + ttl > node.horizon + 0 then
    node.horizon = digits(node.now + ttl * 1.125)
    -- Rule remember-ttl: a lock longer than the founder's MaxTTL would outlast the wait.
    redis.call('HSET', KEYS[1], 'horizon', node.horizon, 'longest', ttl)
  end
end
