package main

var rules = []rule{
	// Holds.
	{"Every attempt has a fresh owner", "TestLateDropSparesTheNextAttempt", []change{skip("fresh-owner"), use("released-owner", "false")}},
	{"Only Unlock releases a granted hold", "TestMaxHold", []change{also("loss-does-not-release", "h.startRelease(nil, 0)")}},
	{"Unlock first brings Until back to now", "TestUnlockEndsValidityFirst", []change{use("unlock-ends-validity", "false")}},
	{"Reentrant handles are released by the last Unlock", "TestReentrant", []change{use("last-unlock-releases", "false")}},
	{"Validity ends when the wall clock says so", "TestValidityEndsByEitherClock", []change{use("wall-clock", "0")}},
	{"Validity ends when the monotonic clock says so", "TestValidityEndsByEitherClock", []change{use("monotonic-clock", "0")}},
	{"Validity allows for drift", "TestValidityAllowsForDrift", []change{skip("drift")}},
	{"A late grant is renewed before it is returned", "TestLateGrantIsRenewedFirst", []change{skip("renew-late-grant")}},
	{"A release follows its owner's attempts", "TestReleaseWaitsForItsAttempt", []change{skip("release-follows-attempt")}},

	// Tokens.
	{"A token is issued only when a majority accepts it", "TestTokensRiseAcrossChangingMajorities", []change{use("token-needs-majority", "$ && g.token == 0")}},
	{"The token estimate follows the clocks back", "internal/members/TestClockNeverRunsAheadOfAMajority", []change{use("follow-clocks", "cmp.Or(c.samples[node], $)")}},
	{"The token estimate never runs ahead of a majority", "internal/members/TestClockNeverRunsAheadOfAMajority", []change{use("majority-clock", "0")}},
	{"The token estimate ignores clocks past 2^52", "internal/members/TestClockNeverRunsAheadOfAMajority", []change{skip("credible-clock")}},
	{"LockAll raises every name to one token", "TestLockAllRaisesEveryName", []change{skip("one-token-for-all")}},
	{"In LockAll's token, behind does not count", "TestLockAllRaisesEveryName", []change{use("token-needs-majority", "$ && kind != script.Renew")}},
	{"A fence claims its token at the read", "TestFenceClaimsAtTheRead", []change{skip("fence-claims-at-read"), use("fence-still-claimed", "false"), also("fence-always-commits", "w.Set(ctx, f.key, f.token, 0)")}},

	// Nodes that forget.
	{"Admission reseeds the node from a voting majority", "TestReturningNodeIsReseeded", []change{use("reseed", "clock")}},
	{"Admission reads the majority after the node has given its nonce", "TestReseedUsesOnlyASurveyTakenAfterTheQuarantine", []change{also("survey-after-quarantine", "candidates = s.health.states()")}},
	{"Admission waits out the largest MaxTTL", "TestQuarantineLastsForTheLargestMaxTTL", []change{skip("largest-max-ttl")}},
	{"Admission trusts the clocks only when nodes answer that they are out", "TestSilenceIsNoReasonToTrustTheClocks", []change{use("silence-is-no-loss", "false")}},
	{"One server counts once", "TestOneServerCountsOnce", []change{skip("one-vote-a-server")}},

	// Waiting, and the other kinds of lock.
	{"Waiters are served in the order of their tickets", "TestWaitersAreServedInArrivalOrder", []change{use("arrival-order", "1")}},
	{"A waiter without a majority leaves the queues", "TestWaiterWithoutAMajorityStepsAside", []change{skip("step-aside")}},
	{"A writer behind its own client's readers has a queue entry", "TestWriterBehindItsClientsReaderHoldsBackLaterReaders", []change{skip("writer-queues")}},
	{"LockAll waits in sorted order", "TestLockAllDoesNotDeadlock", []change{skip("sorted-names")}},
	{"Attempts at a MinHold use the plain TTL", "TestMinHoldOutlivesACrashButNotALoser", []change{use("plain-ttl", "max($, r.terms.minHold)")}},
	{"A MinHold is set before Lock returns", "TestMinHoldRunsAJobOnce", []change{skip("pin-min-hold")}},
	{"Unlock leaves the rest of a MinHold", "TestMinHoldRunsAJobOnce", []change{use("unlock-keeps-min-hold", "0")}},
	{"Break succeeds only once a majority would refuse the renewal", "TestBrokenHolderCannotRepairItself", []change{also("break-everywhere", "return nil")}},
	{"Break leaves other clients' values alone", "TestWaitingForAForeignHolder", []change{skip("foreign-holds")}},

	// The script.
	{"In a batch, a mark that was read ahead gives way to one raised since", "internal/script/TestBatchBehavesAsItsOperationsOneByOne", []change{luaEdit("grab.lua", "local mark = raised[field]", "local mark = nil")}},
	{"In a batch, a release that others depend on is not put off", "internal/script/TestReleaseAndDepartureInOneBatchWakeTheNext", []change{luaEdit("drop.lua", "local contended = queued[key] or seats or value == MARKER", "local contended = value == MARKER")}},
	{"A key of another type is not free", "TestUserDataIsNotALock", []change{luaEdit("grab.lua", "redis.pcall('SET', key, hold, 'NX', ", "redis.pcall('SET', key, hold, ")}},
	{"A token is compared with the base in the key, not the live mark", "TestBusyNameDoesNotStarveItsNeighbour", []change{luaEdit("grab.lua", "mark = string.match(value, '^%d+', 38)", "")}},
	{"Tokens cross Lua as strings", "TestTokensKeepAllTheirDigits", []change{luaEdit("grab.lua", "writes[n + 2] = token", "writes[n + 2] = tostring(tonumber(token))")}},
	{"The guard notices a node that came back from an old file", "TestDataLossAdmitsNoSecondHolder", []change{luaEdit("guard.lua", "if current ~= identity then", "if not identity then")}},
	{"The guard notices a blank node", "TestDataLossAdmitsNoSecondHolder", []change{luaEdit("guard.lua", "out = miniredis and '' or", "out = why == 'blank' and '' or")}},
	{"The guard notices an eviction", "TestEvictionPutsANodeOut", []change{luaEdit("guard.lua", "server .. ':' .. evicted", "server")}},
	{"A node that is out does not count for a renewal", "TestNodeThatIsOutDoesNotRenew", []change{luaEdit("vote.lua", "kind ~= 'read' and", "kind ~= 'renew' and kind ~= 'read' and")}},
	{"A free key counts for a renewal", "TestRollingRestartKeepsTheLock", []change{luaEdit("grab.lua", "local refusal = obstacle(key, value, seat, false, renewal)", "local refusal = renewal and 'absent' or obstacle(key, value, seat, false, renewal)")}},
	{"Admission needs the nonce", "TestStaleAdmissionIsIgnored", []change{luaEdit("other.lua", "nonce ~= redis.call('HGET', META, 'nonce') or ", "")}},
	{"A remembered MaxTTL lapses", "TestQuarantineLastsForTheLargestMaxTTL", []change{luaEdit("guard.lua", " or left < 0", "")}},
	{"Without INFO a stored identity is left alone", "TestUserWithoutInfoNeedsTrustNodes", []change{luaEdit("guard.lua", "  local clock = now()", "  local clock = now()\n  if not server then redis.call('HSET', META, 'identity', '') end")}},
	{"A newcomer does not pass a waiter", "TestReleaserCannotBargeBackIn", []change{luaEdit("grab.lua", "if not held and not ahead then", "if not held then")}},
	{"A reader's release does not wake readers", "TestWaitersDoNotWakeEachOtherForEver", []change{luaEdit("queue.lua", "if not shared then", "if true then")}},
	{"A place lapses without heartbeats", "TestDeadWaitersCostOneLapse", []change{luaEdit("queue.lua", "      if left > 0 then", "      left = 1000\n      if true then")}},
	{"A release never wakes its caller", "TestWaitersDoNotWakeEachOtherForEver", []change{luaEdit("queue.lua", "if place ~= string.sub(seat, 1, PLACE) then", "if true then")}},
	{"A waiting writer holds back later readers", "TestReadersAndWritersTakeTurns", []change{luaEdit("queue.lua", "shared and {'w'} or", "shared and {} or")}},
	{"A reader's release changes the key only if it is the marker", "TestLateReaderDropSparesAWriter", []change{luaEdit("drop.lua", "    if mine and shared then", "    if not shared and not mine and not seats then\n      redis.call('DEL', key)\n    elseif mine and shared then")}},
	{"The marker lives as long as the longest reader", "TestMarkerLivesAsLongAsTheLongestReader", []change{luaEdit("readers.lua", "'ZREVRANGE', expiries, '0', '0'", "'ZRANGE', expiries, '0', '0'")}},
	{"A renewal never shortens a MinHold", "TestLateAttemptDoesNotShortenAMinHold", []change{luaEdit("grab.lua", "redis.call('PTTL', key) < tonumber(ttl) and ", "")}},
	{"A late renewal does not set a MinHold on a free key", "TestLateRenewalDoesNotBringBackAMinHold", []change{luaEdit("grab.lua", "tonumber(ttl) > tonumber(maxTTL)", "false")}},
	{"A repeated renewal does not set the MinHold of a failed attempt", "TestFailedMinHoldDoesNotBlockTheName", []change{luaEdit("grab.lua", "if pins and kind == 'pin' then", "if false then")}},
	{"Break leaves a tombstone instead of deleting", "TestInspectAndBreakAHungHolder", []change{luaEdit("other.lua", "    elseif not mine then", "    elseif mine then\n      redis.call('DEL', key)\n    elseif not mine then")}},
}
