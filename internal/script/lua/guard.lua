-- The guard: a node that may have forgotten a lock does not vote. It runs in the
-- same script as the vote, since a client reconnects without noticing a restart
-- and an old file brings back a meta hash that looks sound.
--
-- Arguments: the client's label; its MaxTTL in ms; "1" if it trusts a node that
-- denies INFO; random text to make a nonce from.
--
-- The meta hash holds the marks, under numbers, and:
--   format         of everything stored
--   identity       the replication id and the evictions when last seen
--   out            when the quarantine began, in ms; empty while the node votes
--   why, nonce     of that quarantine
--   stalled        when a client first found no majority to reseed it from
--   floor, top     tokens: none up to floor is accepted, none above top was
--   maxttl, lapses the largest MaxTTL in use, and when to forget it

local label, maxTTL, trusting, salt = unpack(ARGV, at, at + 3)
at = at + 4

local META = ARGV[1] .. 'meta'
local format, identity, out, floor, top, longest, lapses =
  unpack(redis.call('HMGET', META, 'format', 'identity', 'out', 'floor', 'top', 'maxttl', 'lapses'))
if format and format ~= '1' then
  return {{'newer format'}}
end

local server -- the replication id, or nil without INFO
do
  local info
  if redis.REDIS_VERSION_NUM then -- since 7.0, which takes both sections in one call
    info = redis.pcall('INFO', 'stats', 'replication')
  else
    info = redis.pcall('INFO', 'replication')
    info = info.err and info or redis.call('INFO', 'stats') .. info
  end
  local miniredis = info.err == 'section (replication) is not supported'
  local evicted, replication
  if not info.err then
    local evictions = string.find(info, 'evicted_keys:', 1, true)
    evicted = evictions and string.match(info, '%d+', evictions)
    replication = evicted and string.find(info, '# Replication', evictions, true)
    local id = replication and string.find(info, 'master_replid:', replication, true)
    server = id and string.sub(info, id + 14, id + 53)
  end

  local why = not format and 'blank'
  -- Without INFO a stored identity is neither compared nor overwritten: clients
  -- with and without it would take turns to put the node out.
  if server then
    if not string.find(info, 'role:master', replication, true) then
      return {{'replica'}}
    end
    local current = server .. ':' .. evicted
    if current ~= identity then
      if string.find(redis.call('INFO', 'cluster'), 'cluster_enabled:1', 1, true) then
        return {{'cluster'}}
      end
      why = why or (string.find(identity or '', server, 1, true) and 'evicted' or 'restarted')
      identity = current
    end
  elseif not miniredis and trusting ~= '1' then
    return {{'no info'}}
  end

  local clock = now()
  if not why and out ~= '' and tonumber(out) > clock then
    why = redis.call('HGET', META, 'why') -- the clock stepped back; do not wait for it to catch up
  end
  if why then
    out = miniredis and '' or digits(clock)
    floor = floor or '0'
    top = top or '0'
    redis.call('HSET', META, 'format', '1', 'identity', identity or '', 'out', out, 'why', why, 'stalled', '',
      'nonce', salt .. time[1] .. '.' .. time[2], 'floor', floor, 'top', top)
  end

  -- The largest MaxTTL in use sets the quarantine of the other nodes. It lapses
  -- once unused for twice its length; the extra eighth saves a write per batch.
  -- A full node refuses the write, and must still renew.
  local mine, known, left = tonumber(maxTTL), tonumber(longest or 0), (lapses or 0) - clock
  if mine > known or left < 0 or (mine == known and left < 2 * mine) then
    longest = maxTTL
    local noted = redis.pcall('HSET', META, 'maxttl', maxTTL, 'lapses', digits(clock + 2.125 * mine))
    if type(noted) == 'table' and mine > known then
      return noted
    end
  end
end
