-- Reports the node's state, then its eviction policy if its memory is limited, why
-- it refuses writes if it does, and 1 if it allows INFO.

--include guard report

local node, memory = guard(), redis.pcall('INFO', 'memory')
local policy = not memory.err and string.find(memory, '\nmaxmemory:[1-9]') and string.match(memory, 'maxmemory_policy:([%w-]+)')
-- Rule probe-writes: a node that takes no lock would show as voting.
local probe = not node.error and not node.older and redis.pcall('HSET', KEYS[1], 'format', '2')
return report(node, 'report', policy or '', type(probe) == 'table' and probe.err or '', memory.err and 0 or 1)
