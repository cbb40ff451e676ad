-- Handing a free name to a waiter, which saves that a round trip.

-- handOff grants the name to a member of its queue, with the token. rest is the name's
-- record, which has no hold or reservation. If it returns false, it has changed nothing.
local function handOff(node, key, rest, member, token)
  local heard, attempt, owner, ttl, mark, theirs, about = string.match(member, '^w%w+ %d+ %d+ (%d+) ([1-9]%d*) (%w+) (%d+) (%d+) (%S+) (%S*)')
  -- Rule hand-off-is-a-vote: a node that is out would give away a name that it may have forgotten.
  if not heard or node.voter == '' or not accepts(node.stamp, theirs) then
    return false
  end
  -- Rule heard-lately: a frozen waiter would keep the name for a whole TTL.
  if node.now - heard > 100 then
    return false
  end
  -- Rule hand-off-needs-listener: a waiter that was just killed would keep it too. The vote itself
  -- cannot be the probe, as replicas and a cluster pass it on to listeners that are not counted.
  if not tell(idOf(member), 'probe') then
    return false
  end
  local grants = newGrants(node)
  local base, behind = offer(node, grants, mark, token)
  -- Rule hand-off-needs-token: the vote would stand for a token that the node refused.
  if behind then
    return false
  end
  addField(grants, '=' .. key, entryText('h', owner, token, base, entryTail(node.now + ttl, digits(node.now), '0', about)) .. '\n' .. rest)
  commit(node, grants, ttl)
  redis.call('SET', key, owner, 'PX', ttl)
  redis.call('ZREM', ownKey('queue:' .. key), member)
  tell(idOf(member), 'vote', ' ' .. owner .. ' ' .. attempt .. ' ' .. token .. ' ' .. node.voter .. ' ' .. node.stamp)
  return true
end

-- remind has the next waiter speak up if it would soon be too quiet for a hand-off.
local function remind(node, member)
  if member and node.now - string.match(member, '^%w+ %d+ %d+ (%d+)') > 50 then
    tell(idOf(member), 'wake')
  end
end
