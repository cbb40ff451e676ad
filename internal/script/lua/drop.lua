-- Releasing. It needs no guard, so a batch of nothing else ends here.
--
-- Columns: owner, and the seat whose place is kept or given up. The time is how
-- long the hold must still last.

local function drop(_, keep, count, first, owners, seats)
  local values = redis.call('MGET', unpack(KEYS, first + 1, first + count))
  local doomed, n = {}, 0
  for i = 1, count do
    local key, owner, value = KEYS[first + i], ARGV[owners + i], values[i]
    local seat = seats and ARGV[seats + i] or ''
    -- Where others depend on the order of things, nothing is read ahead or put off.
    local contended = queued[key] or seats or value == MARKER
    if contended then
      value = get(key)
    end
    local shared = value == MARKER
    local mine = ownership(owner, shared and readers().find(key, owner) or value)
    if mine and shared then
      readers().remove(key, owner)
    elseif mine and keep ~= '0' then
      if redis.call('PTTL', key) > tonumber(keep) then
        redis.call('PEXPIRE', key, keep)
      end
    elseif mine and contended then
      redis.call('DEL', key)
    elseif mine then
      n = n + 1
      doomed[n] = key
    end
    if mine == 'b' then
      answer(i, 'broken')
    end
    if queued[key] or seats then
      queue().dropped(key, seat, mine, shared)
    end
  end
  if n > 0 then
    redis.call('DEL', unpack(doomed))
  end
end

while ARGV[at] == 'drop' do
  step(drop, 1)
end
if not ARGV[at] then
  return replies
end
