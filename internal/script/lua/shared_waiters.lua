-- One queue. Queues live outside meta: to lose one costs only time and order.
--
--   queue:<key>, group:<id>   sorted set, all with score 0, of
--       <w|r><ticket, 16 digits><waiter> <callers> <lapses> <heard> <attempt> <owner> <ttl> <mark> <stamp> <about>
--
-- The first word is the waiter's place: a writer or a reader, and its turn. With an
-- attempt above 0, the rest is what a hand-off needs.

local lapse = string.match(ARGV[2], 'lapse=(%d+)') + 0

-- waiterOf reads an operation's "<place> <callers> <attempt> <group> <ms between looks>".
-- With no callers it gives the turn, but is not kept. None comes after everyone. In a
-- group, an attempt above 0 says that a majority has pointed the waiter to this name.
local function waiterOf(text)
  local place, callers, attempt, group, period = string.match(text, '^(%w+) (%d+) (%d+) (%w+) (%d+)')
  return place and {
    place = place, callers = callers, attempt = attempt, group = group, period = period,
    kept = callers ~= '0', pointed = group ~= '0' and attempt ~= '0',
  }
end

local function idOf(member)
  local ID_START, ID_END = 18, 43 -- after the mode and the ticket
  return string.sub(member, ID_START, ID_END)
end

local function outlast(key, ms)
  if redis.call('PTTL', key) < ms then
    redis.call('PEXPIRE', key, digits(2 * ms))
  end
end

local function removePlace(key, place)
  return redis.call('ZREMRANGEBYLEX', key, '[' .. place .. ' ', '(' .. place .. '!') > 0
end

-- enqueue takes or refreshes the waiter's place.
local function enqueue(node, key, waiter, owner, ttl, mark, about)
  local handOff = owner and waiter.attempt .. ' ' .. owner .. ' ' .. ttl .. ' ' .. mark .. ' ' .. ARGV[1] .. ' ' .. about or '0 '
  removePlace(key, waiter.place)
  redis.call('ZADD', key, '0', waiter.place .. ' ' .. waiter.callers .. ' ' .. digits(node.now + lapse) .. ' ' .. digits(node.now) .. ' ' .. handOff)
  outlast(key, lapse)
end

-- countBefore returns how many waiters of a mode come before a place, or before none.
local function countBefore(key, mode, place)
  return redis.call('ZLEXCOUNT', key, '[' .. mode, '(' .. mode .. (place and string.sub(place, 2) or ':'))
end

-- contended reads the record of a name that has a writer, a queue of its own, and nothing
-- else. It returns the hold, its owner and its expiry, then the link and its expiry.
local function contended(text)
  return string.match(text or '', '^(h (%w+) %d+ %d+ (%d+) %d+ %d+ %S*)\n(q 0 0 0 (%d+) %d+ 0 )$')
end
