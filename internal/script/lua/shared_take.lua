-- Taking a name for a claim: {owner, shared, ttl, about, token, mark, offers, renews, pass}.

-- rival returns the entry that keeps the claim out, if there is one.
local function rival(node, record, claim)
  for _, entry in ipairs(record.entries) do
    -- Rule conflict-refuses-all: a copy may bring two owners, and either may be the holder.
    if (entry.kind == 'h' or entry.kind == 'H') and entry.id ~= claim.owner then
      return entry
    end
  end
  local reservation = not claim.renews and find(record, 'v')
  -- Rule reservation-keeps-out: anyone could take a reserved name.
  if reservation and reservation.id ~= claim.pass then
    return reservation
  end
  return not claim.shared and liveReader(node, record)
end

-- refusal returns {'taken', ms left, the rival's entry}, 'broken' or 'data', or
-- nothing if the claim may have the name. A value that is not ours may be
-- somebody's data, so only its hash leaves the node.
local function refusal(node, record, claim)
  local mine = holdOf(record, claim.owner)
  -- Rule broken-stays-broken: the holder could renew itself onto nodes that lacked it.
  if (mine and string.find('HR', mine.kind, 1, true)) or (claim.renews and not mine and marker(node, record, claim.owner)) then
    return 'broken'
  end
  local other = rival(node, record, claim)
  if other then
    return {'taken', other.expires - node.now, format(other)}
  elseif not mine then
    local foreign, left = foreignKey(record)
    -- Rule data-is-not-free: a key without an expiry is no lock.
    if foreign and left == -1 then
      return 'data'
    elseif foreign then
      return {'taken', left, redis.sha1hex(foreign)}
    end
  end
end

-- take gives the name to a claim that has no refusal. It returns {'behind', the
-- token to exceed} if the claim's is too low.
local function take(node, record, claim)
  local entry = holdOf(record, claim.owner)
  local grants, base, behind = newGrants(node), entry and entry.base, nil
  if claim.offers and not claim.shared then
    local offered, tooLow = offer(node, grants, claim.mark, claim.token, base)
    base = offered
    behind = tooLow
  end
  entry = entry or newEntry(node, claim.shared and 'r' or 'h', claim.owner, 0)
  entry.base = base or node.top
  entry.token = behind and entry.token or claim.token
  entry.expires = math.max(entry.expires, node.now + claim.ttl)
  entry.copy = '0'
  entry.about = claim.about
  putHold(node, record, entry)
  commit(node, grants, claim.ttl)
  return behind and {'behind', behind}
end
