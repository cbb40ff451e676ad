-- The ledger: what a node knows of each name, all of it in meta.
--
--   =<key>          the name's record: entries (see shared_grant.lua), one to a line
--   +<owner><key>   a reader: "<previous> <next> <entry>", in a list from the record's s entry
--   !<id><key>      an end marker: holds and reservations of that id below its token are void

local function parse(text)
  local kind, id, token, base, expires, since, copy, about = string.match(text, '(%a) (%w+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S*)$')
  return {kind = kind, id = id, token = token, base = base, expires = expires + 0, since = since, copy = copy, about = about}
end

local function format(e)
  return entryText(e.kind, e.id, e.token, e.base, entryTail(e.expires, e.since, e.copy, e.about))
end

local function newEntry(node, kind, id, expires)
  return {kind = kind, id = id, token = '0', base = '0', expires = expires, since = digits(node.now), copy = '0', about = ''}
end

-- load returns a name's record, without what has expired.
local function load(node, key)
  local text = redis.call('HGET', KEYS[1], '=' .. key) or ''
  local record = {key = key, text = text, entries = {}, ids = {}}
  for line in string.gmatch(text, '[^\n]+') do
    local entry = parse(line)
    record.ids[entry.id] = true
    if entry.expires > node.now then
      table.insert(record.entries, entry)
    end
  end
  return record
end

local function save(record)
  local lines = {}
  for i, entry in ipairs(record.entries) do
    lines[i] = format(entry)
    record.ids[entry.id] = true
  end
  local text = table.concat(lines, '\n')
  if text ~= record.text and text == '' then
    redis.call('HDEL', KEYS[1], '=' .. record.key)
  elseif text ~= record.text then
    redis.call('HSET', KEYS[1], '=' .. record.key, text)
  end
  record.text = text
end

-- find returns the first entry of one of the kinds, and of the id if one is given.
local function find(record, kinds, id)
  for _, entry in ipairs(record.entries) do
    if (not id or entry.id == id) and string.find(kinds, entry.kind, 1, true) then
      return entry
    end
  end
end

local function remove(record, entry)
  for i = #record.entries, 1, -1 do
    if record.entries[i] == entry then
      table.remove(record.entries, i)
    end
  end
end

-- keep makes sure of an entry that lasts until the given time or longer.
local function keep(node, record, kind, id, expires)
  local entry = find(record, kind, id)
  if not entry then
    entry = newEntry(node, kind, id, expires)
    table.insert(record.entries, entry)
  end
  entry.expires = math.max(entry.expires, expires)
  return entry
end

local function marker(node, record, id)
  local text = redis.call('HGET', KEYS[1], '!' .. id .. record.key)
  local entry = text and parse(text)
  return entry and entry.expires > node.now and entry
end

-- Readers.

local function reader(record, owner)
  local text = owner ~= '-' and redis.call('HGET', KEYS[1], '+' .. owner .. record.key)
  local entry = text and parse(text)
  if entry then
    entry.previous = string.match(text, '^%S+')
    entry.next = string.match(text, ' (%S+)')
  end
  return entry
end

local function saveReader(record, entry)
  redis.call('HSET', KEYS[1], '+' .. entry.id .. record.key, entry.previous .. ' ' .. entry.next .. ' ' .. format(entry))
end

local function relink(record, owner, side, to)
  local neighbour = reader(record, owner)
  if neighbour then
    neighbour[side] = to
    saveReader(record, neighbour)
  end
end

local function removeReader(record, entry)
  redis.call('HDEL', KEYS[1], '+' .. entry.id .. record.key)
  relink(record, entry.previous, 'next', entry.next)
  relink(record, entry.next, 'previous', entry.previous)
  local head = find(record, 's', entry.id)
  if head and entry.next == '-' then
    remove(record, head)
  elseif head then
    head.id = entry.next
  end
end

-- liveReader returns a reader that is still there. It clears away a bounded number
-- of expired ones, and if that is not enough, passes the next off as live.
local function liveReader(node, record)
  for cleared = 0, 200 do
    local head = find(record, 's')
    local entry = head and reader(record, head.id)
    if not entry or entry.expires > node.now or cleared == 200 then
      return entry
    end
    removeReader(record, entry)
  end
end

-- Holds, of writers and readers alike.

local function holdOf(record, owner)
  return find(record, 'hH', owner) or (find(record, 's') and reader(record, owner))
end

local function removeHold(record, entry)
  if entry.next then
    removeReader(record, entry)
  end
  remove(record, entry)
end

-- putHold stores a hold that is new or has changed. A reader goes to the front.
local function putHold(node, record, entry)
  if string.lower(entry.kind) == 'h' then
    remove(record, entry)
    table.insert(record.entries, 1, entry)
    return
  end
  local old = reader(record, entry.id)
  if old then
    removeReader(record, old)
  end
  local head = find(record, 's')
  entry.previous = '-'
  entry.next = head and head.id or '-'
  saveReader(record, entry)
  relink(record, entry.next, 'previous', entry.id)
  head = keep(node, record, 's', head and head.id or entry.id, 0)
  head.id = entry.id
  -- Rule longest-reader: a short reader's expiry would let a writer in beside a long one.
  head.expires = math.max(head.expires, entry.expires)
end

-- The lock key, which is what other Redlock clients see.

-- foreignKey returns the value of a lock key that is not the ledger's, and its PTTL.
local function foreignKey(record)
  if not record.left then
    record.left = redis.call('PTTL', record.key)
    record.value = record.left ~= -2 and (redis.call('MGET', record.key)[1] or '')
  end
  local value, left = record.value, record.left
  if value and value ~= 'redlock:readers' and not record.ids[value] then
    return value, left
  end
  return nil, left
end

-- settle saves the record, and makes the lock key last as long as the name is taken.
local function settle(node, record)
  save(record)
  local last
  for _, entry in ipairs(record.entries) do
    if string.find('hHsv', entry.kind, 1, true) and (not last or entry.expires > last.expires) then
      last = entry
    end
  end
  local foreign, left = foreignKey(record)
  -- Rule only-our-key: another client's lock would be overwritten or deleted.
  if foreign then
    return
  end
  record.left = nil
  local value = last and (last.kind == 's' and 'redlock:readers' or last.id)
  if last then
    -- Rule put-key-back: after an eviction, other Redlock clients would get in.
    redis.call('SET', record.key, value, left == -2 and 'NX' or 'XX', 'PX', digits(math.max(last.expires - node.now, 1)))
  elseif left ~= -2 then
    redis.call('DEL', record.key)
  end
end

-- announce tells the name's watchers, and forgets them once nobody listens.
local function announce(record, message)
  local watch = find(record, 'w')
  if watch and not publish('watch:' .. record.key, message) then
    remove(record, watch)
  end
end
