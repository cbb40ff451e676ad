-- Merging an entry into a record. A merge only adds, so it may come late or twice.

local function mergeMarker(node, record, entry)
  local old = marker(node, record, entry.id)
  if old then
    entry.token = old.token + 0 > entry.token + 0 and old.token or entry.token
    -- Rule marker-outlasts: a longer reservation of the same receipt would come back.
    entry.expires = math.max(entry.expires, old.expires)
  end
  -- Rule always-a-marker: a node that missed the end would bring the reservation back.
  redis.call('HSET', KEYS[1], '!' .. entry.id .. record.key, format(entry))
  local reservation, hold = find(record, 'v', entry.id), holdOf(record, entry.id)
  if reservation and reservation.token + 0 < entry.token + 0 then
    remove(record, reservation)
  end
  if hold then
    hold.kind = string.upper(hold.kind)
    -- Rule break-keeps-others-out: the holder may still be at work.
    putHold(node, record, hold)
  end
end

-- mergeReservation returns false if the reservation has ended.
local function mergeReservation(node, record, entry)
  local ended, old = marker(node, record, entry.id), find(record, 'v')
  -- Rule marker-wins: a late or copied reservation would block the name again.
  if ended and ended.token + 0 > entry.token + 0 then
    return false
  end
  -- Rule higher-reservation-wins: an earlier time would replace the one that was asked for last.
  if not old or old.token + 0 < entry.token + 0 then
    remove(record, old)
    table.insert(record.entries, entry)
  end
  return true
end

local function mergeHold(node, record, entry)
  local old = holdOf(record, entry.id)
  local hold = old or entry
  hold.expires = math.max(hold.expires, entry.expires)
  if entry.kind == string.upper(entry.kind) or marker(node, record, entry.id) then
    hold.kind = string.upper(hold.kind)
  end
  putHold(node, record, hold)
end
