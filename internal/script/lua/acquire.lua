-- Takes names, or queues for them.
--
-- ARGV[4..7]  the TTL in ms; "1" for readers; about; the reservation that may be passed
-- then, for each key: the owner, its token, the field of the name's mark
-- then, if any has one, the waiter of each
--
-- Replies: {'behind', token}, 'broken', 'data', or {'taken', ms left, the rival, how many
-- waiters are ahead, a name to try instead, ms until a look is due}.

--include guard grant

local ttl, shared, about, pass = ARGV[4], ARGV[5] == '1', ARGV[6], ARGV[7]
local count, argv, keys = #KEYS - 1, ARGV, KEYS
local function operation(i)
  return argv[5 + 3 * i], argv[6 + 3 * i], argv[7 + 3 * i], argv[7 + 3 * count + i] or ''
end

local fields = recordFields()
local node, meta, records = guard(unpack(fields))
if not votes(node) then
  --include report
  return report(node, 'refused')
end

-- Most names have no record, and so no waiters. Serving them here, before the rest is
-- even defined, is what makes a lone caller fast.
local call, grants, tail, others = redis.call, newGrants(node), entryTail(node.now + ttl, digits(node.now), '0', about), nil
for i = 1, count do
  local owner, token, mark, waiter = operation(i)
  -- Rule ledger-decides: the lock key may have been evicted.
  local unknown = not meta[records + i]
  local grouped = waiter ~= '' and not string.find(waiter, ' 0 0$')
  if unknown and not shared and not grouped and call('SET', keys[i + 1], owner, 'NX', 'PX', ttl) then
    local base, behind = offer(node, grants, mark, token)
    addField(grants, fields[i], entryText('h', owner, behind and '0' or token, base, tail))
    if behind then
      answer(node, i, {'behind', behind})
    end
  else
    others = others or {}
    others[#others + 1] = i
  end
end
if grants.n > 2 then
  commit(node, grants, ttl)
end
if not others then
  return result(node)
end

--include message waiters

-- Rule full-node-refuses: a deletion would come first, and let the grants past maxmemory.
call('HSET', keys[1], 'format', '2')

-- A writer that finds a contended name held need only join its queue. That is most of
-- what a node does for a hot name, and three times as fast without the ledger's functions.
local rest = {}
for _, i in ipairs(others) do
  local owner, _, mark, text = operation(i)
  local hold, holder, expires, _, linked = contended(meta[records + i])
  local held = hold and holder ~= owner and expires + 0 > node.now and linked + 0 >= node.now + lapse
  local waiter = held and not shared and waiterOf(text)
  if waiter and waiter.kept and waiter.group == '0' then
    local queue = ownKey('queue:' .. keys[i + 1])
    enqueue(node, queue, waiter, owner, ttl, mark, about)
    answer(node, i, {'taken', expires - node.now, hold, countBefore(queue, 'w', waiter.place)})
  else
    rest[#rest + 1] = i
  end
end
if #rest == 0 then
  return result(node)
end

--include ledger take queue

local function acquire(record, claim, waiter)
  local refused = refusal(node, record, claim)
  if type(refused) == 'string' then
    return refused
  end
  local wait, before
  -- Rule no-barging: a newcomer would pass those who wait.
  if pass == '' and not holdOf(record, claim.owner) then
    local left, waiters = ahead(node, record, waiter, shared)
    wait = left
    before = waiters
  end
  if not refused and not wait then
    local behind = take(node, record, claim)
    leave(record, waiter)
    markTaken(record)
    if waiter and waiter.group ~= '0' then -- two wake-ups may have gone to this one waiter
      wakeForLastFree(record, waiter.group, waiter)
    end
    announce(record, 'changed')
    settle(node, record)
    return behind
  end
  local reply = {'taken', math.max(refused and refused[2] or 0, wait or 0), refused and refused[3] or '', before or 0}
  if refused then
    markTaken(record)
  elseif before > 8 then -- the name lies free. Those near the front do not say so, as they might wake each other for ever
    wake((first(node, queueKey(record, '0'), 'w')))
  end
  if waiter and waiter.kept and not waiter.pointed then
    join(node, record, waiter, claim.owner, ttl, claim.mark, about)
  end
  if waiter and waiter.group ~= '0' then
    local hint, look = advice(node, record, waiter)
    reply[5] = hint
    reply[6] = look
  end
  save(record)
  return reply
end

for _, i in ipairs(rest) do
  local owner, token, mark, waiter = operation(i)
  local claim = {owner = owner, shared = shared, ttl = ttl, about = about, token = token, mark = mark, offers = true, pass = pass}
  local reply = acquire(load(node, KEYS[i + 1]), claim, waiterOf(waiter))
  if reply then
    answer(node, i, reply)
  end
end
return result(node)
