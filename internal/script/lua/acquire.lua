-- Takes names, or queues for them.
--
-- ARGV[4..7]  the TTL in ms; "1" for readers; about; the reservation that may be passed
-- then, for each key: the owner, its token, the field of the name's mark, its waiter
--
-- Replies: {'behind', token}, 'broken', 'data', or {'taken', ms left, the rival, 1 if
-- earlier waiters are ahead, a name to try instead, ms until a look is due}.

--include guard grant

local ttl, shared, about, pass = ARGV[4], ARGV[5] == '1', ARGV[6], ARGV[7]
local function operation(i)
  return unpack(ARGV, 4 + 4 * i, 7 + 4 * i)
end

local fields = {}
for i = 2, #KEYS do
  fields[i - 1] = '=' .. KEYS[i]
end
local node, records = guard(fields)
if not votes(node) then
  return report(node, 'refused')
end

-- Most names have no record, and so no waiters. Serving them here, before the rest is
-- even defined, is what makes a lone caller fast.
local expires, since, others = digits(node.now + ttl), digits(node.now), nil
for i = 1, #fields do
  local owner, token, mark, waiter = operation(i)
  -- Rule ledger-decides: the lock key may have been evicted.
  local unknown = not records[i]
  local grouped = waiter ~= '' and not string.find(waiter, ' 0 0$')
  if unknown and not shared and not grouped and redis.call('SET', KEYS[i + 1], owner, 'NX', 'PX', ttl) then
    local base, behind = offer(node, mark, token)
    write(node, fields[i], entryText('h', owner, behind and '0' or token, base, expires, since, '0', about))
    noteTTL(node, ttl)
    if behind then
      answer(node, i, {'behind', behind})
    end
  else
    others = others or {}
    others[#others + 1] = i
  end
end
commit(node)
if not others then
  return result(node)
end

--include ledger take queue

local function acquire(record, claim, waiter)
  local refused = refusal(node, record, claim)
  if type(refused) == 'string' then
    return refused
  end
  -- Rule no-barging: a newcomer would pass those who wait.
  local wait = pass == '' and not holdOf(record, claim.owner) and ahead(node, record, waiter, shared)
  if not refused and not wait then
    local behind = take(node, record, claim)
    leave(record, waiter)
    markTaken(record)
    announce(record, 'changed')
    settle(node, record)
    return behind
  end
  local reply = {'taken', math.max(refused and refused[2] or 0, wait or 0), refused and refused[3] or '', wait and 1 or 0}
  if refused then
    markTaken(record)
  end
  if waiter and waiter.kept then
    join(node, record, waiter, claim)
  end
  if waiter and waiter.group ~= '0' then
    local hint, look = advice(node, record, waiter)
    reply[5] = hint
    reply[6] = look
  end
  save(record)
  return reply
end

-- Rule full-node-refuses: a deletion would come first, and let the grants past maxmemory.
redis.call('HSET', KEYS[1], 'format', '2')
for _, i in ipairs(others) do
  local owner, token, mark, waiter = operation(i)
  local claim = {owner = owner, shared = shared, ttl = ttl, about = about, token = token, mark = mark, offers = true, pass = pass}
  local reply = acquire(load(node, KEYS[i + 1]), claim, waiterOf(waiter))
  if reply then
    answer(node, i, reply)
  end
end
return result(node)
