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
--
-- Lua builds every function anew on each call, which costs more than most commands.
-- So the busy scripts include a shared file only at the point where they need it.

local function digits(number)
  return string.format('%.0f', number)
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

-- accepts says whether a node's stamp is of the client's set, and no newer than the client's.
local function accepts(stamp, clients)
  return stamp == clients or stamp == '' or (string.match(stamp, '^%w+') == string.match(clients, '^%w+') and stamp < clients)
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
    --include examine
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
