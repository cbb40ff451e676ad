-- Extends holds, past any queue, and puts back those that are missing.
--
-- ARGV[4..7]  the TTL in ms; "1" for readers; about; "1" if the tokens are offered anew
-- then, for each key: the owner, its token, the field of the name's mark
--
-- Replies: {'behind', token}, 'broken', 'data', or {'taken', ms left, the rival}.

--include guard report full grant

local ttl, shared, about, offers = ARGV[4], ARGV[5] == '1', ARGV[6], ARGV[7] == '1'
local function operation(i)
  return unpack(ARGV, 5 + 3 * i, 7 + 3 * i)
end

local fields = recordFields()
local node, meta, records = guard(unpack(fields))
if not votes(node) then
  return report(node, 'refused')
end
writeEvenIfFull()

-- Most records have nothing but the hold, which is then three times as fast to extend.
local values, grants, others = redis.call('MGET', unpack(KEYS, 2)), newGrants(node), {}
for i = 1, #fields do
  local owner, token = operation(i)
  local holder, base, expires, since = string.match(meta[records + i] or '', '^h (%w+) %d+ (%d+) (%d+) (%d+) %d+ %S*$')
  local left = holder == owner and values[i] == owner and expires - node.now
  if left and left > 0 and left <= ttl + 0 and not offers then -- a copy may last longer than the TTL
    redis.call('PEXPIRE', KEYS[i + 1], ttl)
    addField(grants, fields[i], entryText('h', owner, token, base, entryTail(node.now + ttl, since, '0', about)))
  else
    others[#others + 1] = i
  end
end
if grants.n > 2 then
  commit(node, grants, ttl)
end
if #others == 0 then
  return result(node)
end

--include message waiters ledger take queue

local claim = {ttl = ttl, shared = shared, about = about, offers = offers, renews = true}
for _, i in ipairs(others) do
  local record, owner, token, mark = load(node, KEYS[i + 1]), operation(i)
  claim.owner = owner
  claim.token = token
  claim.mark = mark
  -- Rule renewal-repairs: a hold on a bare majority would be lost with one node.
  local reply = refusal(node, record, claim)
  if not reply then
    if not holdOf(record, owner) then
      markTaken(record)
    end
    reply = take(node, record, claim)
    announce(record, 'renewed ' .. owner .. ' ' .. node.voter .. ' ' .. claim.ttl)
    settle(node, record)
  end
  if reply then
    answer(node, i, reply)
  end
end
return result(node)
