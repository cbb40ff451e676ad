-- The guard's closer look, for when something about the node has changed.

--include full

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
