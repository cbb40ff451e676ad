-- Raises a fence to a token, and returns the token that it then holds.
--
-- KEYS[1]  the fence
-- ARGV[1]  the token, in decimal
--
-- An equal token writes nothing, so it does not disturb a watcher. Tokens are
-- compared as text because a Lua number cannot hold every 64-bit integer.

local claimed, token = redis.call('GET', KEYS[1]), ARGV[1]
if claimed and not string.find(claimed, '^[1-9]%d*$') then
  return redis.error_reply('ERR the key holds data, not a token; give the fence a key of its own')
end
if claimed and (#claimed > #token or (#claimed == #token and claimed >= token)) then
  return claimed
end
-- Rule fence-claims-at-read: an old holder could write between the new one's read and write.
redis.call('SET', KEYS[1], token)
return token
