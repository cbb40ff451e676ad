-- The node's side of the protocol. The files of this folder are joined, in the
-- order that script.go gives, into one script that runs a batch of operations.
--
-- KEYS     the lock key of each operation
-- ARGV[1]  the prefix of our own keys and channels
-- ARGV[2]  how long a waiter's place lasts without a heartbeat, in ms
-- then     the runs of releases (drop.lua); and if there is anything else,
--          the guard's arguments (guard.lua) and the other runs (vote.lua)
--
-- A run is operations of one kind: the kind, a time in ms, the number of
-- operations and of columns, and then each column, with one value for each
-- operation. The column of seats comes last, and is left out if there are none.
--
-- The script returns the guard's report, then the number and the reply of each
-- operation that did not simply succeed. Every operation is safe to run twice.
--
-- Tokens and tickets stay strings: a real server prints only 14 of a number's 16
-- digits. Assignments have one target, as miniredis gets some with several wrong.
-- Every function is built anew on each call, at a cost that grows with the
-- locals it uses, so rare work sits in modules that are built on demand.

local replies = {{}}
local at, done = 3, 0 -- the next run's place in ARGV, and the operations before it

local queued = {} -- lock key -> true if it may have waiters
if redis.call('EXISTS', ARGV[1] .. 'queued') == 1 then
  for i, lapses in ipairs(redis.call('ZMSCORE', ARGV[1] .. 'queued', unpack(KEYS))) do
    queued[KEYS[i]] = lapses and true
  end
end

local function answer(i, reply)
  replies[#replies + 1] = done + i
  replies[#replies + 1] = reply
end

-- step does the next run. Its failure, as on a full node, spares the others.
-- The values of a column follow the index that run is given for it.
local function step(run, withoutSeats)
  local count, columns = tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3])
  local seats = columns > withoutSeats and at + 3 + withoutSeats * count
  local ok, err = pcall(run, ARGV[at], ARGV[at + 1], count, done, at + 3, seats)
  for i = 1, ok and 0 or count do
    answer(i, {'failed', type(err) == 'table' and err.err or tostring(err)})
  end
  at = at + 4 + columns * count
  done = done + count
end

local time, millis
local function now()
  if not time then
    time = redis.call('TIME')
    millis = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return millis
end

local function digits(number)
  return string.format('%.0f', number)
end

-- A hold is written  redlock:<x|b>:<owner>:<base>:<seconds>.<microseconds>:<label>
-- where b marks a tombstone, the owner has 26 characters and a reader has no
-- base. While readers hold a name, its key has the value MARKER.
local MARKER = 'redlock:s'

-- ownership returns 'x' or 'b' if the value is the owner's hold.
local function ownership(owner, value)
  local sub = string.sub
  return value and sub(value, 11, 36) == owner and owner ~= '' and sub(value, 9, 9)
end

-- get returns false for a key of another type too; SET NX then finds it out.
local function get(key)
  return redis.call('MGET', key)[1]
end
