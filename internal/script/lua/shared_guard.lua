-- The guard: a node that may have forgotten a lock does not vote. It runs in the
-- same script as the vote, since a client reconnects without noticing a restart
-- and an old file brings back a meta hash that looks sound.
--
-- Every script but audit.lua and fence.lua is called with
--   KEYS[1]  meta, followed by the lock keys of its operations
--   ARGV[1]  the stamp of the client's record: "<set>.<token>.<step>"
--   ARGV[2]  "trust=<0|1> lapse=<ms>": see Settings in runner.go
--   ARGV[3]  a random number to make a nonce from
-- and returns a header, "<voter> <stamp> <seconds> <microseconds>". If there is more
-- to say, it returns {header, number, reply, ...} for each operation that did not
-- simply succeed; number 0 is the node's report. Each is safe to run twice.
--
-- Tokens are written as the text that they came in: a real server prints only 14
-- of a number's 16 digits. Assignments have one target, for miniredis.

local function digits(number)
  return string.format('%.0f', number)
end

-- A full node checks only a script's first write, and lets a deletion pass. After
-- this one, which deletes nothing, what exists can be renewed or ended.
local function writeEvenIfFull()
  redis.call('HDEL', KEYS[1], '')
end

local function answer(node, number, reply)
  local replies = node.replies or {''}
  replies[#replies + 1] = number
  replies[#replies + 1] = reply
  node.replies = replies
end

local function result(node)
  local header = node.voter .. ' ' .. node.stamp .. ' ' .. node.seconds .. ' ' .. node.micros
  if not node.replies then
    return header
  end
  node.replies[1] = header
  return node.replies
end

-- report returns the node's state in place of the operations' replies.
local function report(node, word, ...)
  if node.error then
    return redis.error_reply(node.error)
  end
  local state = redis.call('HMGET', KEYS[1], 'nonce', 'why', 'out', 'stalled', 'record', 'place', 'claim', 'claimed',
    'server', 'top', 'promise', 'lease', 'longest', 'horizon')
  if node.older then
    state[2] = 'older'
    state[3] = node.older
  end
  for i = 1, #state do
    state[i] = state[i] or ''
  end
  answer(node, 0, {word, state, ...})
  return result(node)
end

-- accepts says whether a node's stamp is of the client's set, and no newer than the client's.
local function accepts(stamp, clients)
  return stamp == clients or stamp == '' or (string.match(stamp, '^%w+') == string.match(clients, '^%w+') and stamp < clients)
end

-- incarnate puts the node out, under a nonce that no record names.
local function incarnate(node, why, since)
  local nonce = string.sub(redis.sha1hex(ARGV[3] .. node.seconds .. node.micros), 1, 20)
  -- Rule new-nonce: the old one is named in the record, and would vote without a copy.
  redis.call('HSET', KEYS[1], 'nonce', nonce)
  redis.call('HSET', KEYS[1], 'format', '2', 'voter', '', 'why', why, 'out', digits(since), 'stalled', '', 'claim', '', 'top', node.top)
  node.voter = ''
end

-- examine finds out what has happened to a node that is not plainly a voter.
local function examine(node, info, format, known)
  local run, input, out, why, lapses, identity = unpack(redis.call('HMGET', KEYS[1], 'run', 'input', 'out', 'why', 'lapses', 'identity'))
  local miniredis = info.err == 'section (replication) is not supported'
  local server = not info.err and string.match(info, 'master_replid:(%w+)')
  if format and format ~= '1' and format ~= '2' then
    return 'REDLOCK newer format'
  elseif server and not string.find(info, 'role:master', 1, true) then
    return 'READONLY it is a replica' -- on this word go-redis drops the connection
  elseif not server and not miniredis and not string.find(ARGV[2], 'trust=1', 1, true) then
    return 'REDLOCK no info'
  -- Rule older-clients: they know no records, and would count this node as theirs.
  elseif format == '1' and tonumber(lapses or 0) > node.now then
    node.older = lapses
    return
  end

  local function fact(section, name)
    local text = redis.pcall('INFO', section)
    return not text.err and string.match(text, name .. ':(%w+)') or ''
  end
  local changed = server and server ~= known
  local runNow, inputNow = changed and fact('server', 'run_id'), changed and fact('stats', 'total_net_repl_input_bytes')
  -- A backup or a first replica changes the replication id too. Then it is the
  -- same process, it was never promoted, and no master has sent it anything.
  -- Rule backup-is-no-loss: without each of these, a real loss would pass for one.
  local harmless = changed and runNow == run and inputNow == input and input ~= '' and string.find(info, 'master_replid2:0+%s')
  if not format then
    -- Rule blank-waits: it may have forgotten a lock that is still held.
    local since = miniredis and 0 or node.now
    incarnate(node, 'blank', since)
  elseif format == '1' then -- its locks have expired, so it need not wait unless it has lost data
    local intact = out == '' and (not server or string.find(identity or '', server, 1, true))
    incarnate(node, 'migrated', intact and 0 or node.now)
    redis.call('HDEL', KEYS[1], 'identity', 'maxttl', 'lapses')
  -- Rule notice-restart: an old file lacks the locks that were granted since.
  elseif changed and not harmless then
    incarnate(node, 'restarted', node.now)
  elseif node.voter == '' and tonumber(out) > node.now then -- the clock stepped back
    incarnate(node, why, node.now)
  end
  -- Rule keep-identity: clients with and without INFO would take turns to put the node out.
  if changed then
    writeEvenIfFull()
    redis.call('HSET', KEYS[1], 'server', server, 'run', runNow, 'input', inputNow)
  end
end

-- guard returns the node as this call finds it. It reads any further fields of meta in
-- the same command, and returns a list and the index after which their values follow.
local function guard(...)
  local meta = redis.call('HMGET', KEYS[1], 'format', 'server', 'voter', 'stamp', 'top', 'horizon', ...)
  local format, known, voter, stamp, top, horizon = meta[1], meta[2], meta[3], meta[4], meta[5], meta[6]
  local time, info = redis.call('TIME'), redis.pcall('INFO', 'replication')
  local node = {
    voter = voter or '', stamp = stamp or '', top = top or '0', horizon = horizon or '0',
    seconds = time[1], micros = time[2], now = time[1] * 1000 + math.floor(time[2] / 1000),
  }
  -- Rule current-id: a promoted replica shows its master's id too, as master_replid2.
  local unchanged = known and not info.err and string.find(info, 'master_replid:' .. known, 1, true)
  if format ~= '2' or voter == '' or not unchanged or not string.find(info, 'role:master', 1, true) then
    node.error = examine(node, info, format, known)
  end
  return node, meta, 6
end

local function votes(node)
  -- Rule out-does-not-vote: not even for a renewal, as it may have forgotten a rival.
  if node.error or node.voter == '' then
    return false
  end
  -- Rule refuse-old-record: the round could be completed by an incarnation that was struck since.
  return accepts(node.stamp, ARGV[1])
end
