-- Looks a server over, once for each connection. It changes nothing.
--
-- KEYS[1]  meta
--
-- Returns {its version, 1 in cluster mode, each command that the user's ACL denies...}.

local function info(section, pattern)
  local text = redis.pcall('INFO', section)
  return not text.err and string.match(text, pattern)
end

local reply = {info('server', 'redis_version:([%d.]+)') or '', info('cluster', 'cluster_enabled:1') and 1 or 0}
local none = KEYS[1] .. ':none'
for _, call in ipairs({
  {'time'}, {'set', none, '', 'XX'}, {'mget', none}, {'del', none}, {'pttl', none}, {'pexpire', none, '1'},
  {'hget', none, ''}, {'hmget', none, ''}, {'hdel', none, ''}, {'hset', none, '', '', ''}, {'hscan', none, '0'},
  {'zadd', none, 'XX', '0', ''}, {'zrem', none, ''}, {'zcard', none}, {'zrange', none, '0', '0'},
  {'zlexcount', none, '-', '+'}, {'zrangebylex', none, '-', '+'}, {'zremrangebylex', none, '-', '+'},
}) do
  local outcome = redis.pcall(unpack(call))
  local problem = type(outcome) == 'table' and outcome.err or ''
  if string.find(problem, "can't run this command", 1, true) or string.find(problem, 'no permissions to run', 1, true) then
    table.insert(reply, call[1])
  end
end
return reply
