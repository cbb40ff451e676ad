-- Returns a page of the ledger.
--
-- ARGV[4..5]  see shared_writer.lua; with no nonce it is only a look
-- ARGV[6..7]  the cursor; what the lock keys must start with
--
-- Reply: {'page', the next cursor, top, {field, value, ...}}.

--include guard report writer

local node, prefix = guard(), ARGV[7]
if node.error or (ARGV[4] ~= '' and not follows(node)) then
  return report(node, 'refused')
end
local page, found = redis.call('HSCAN', KEYS[1], ARGV[6], 'COUNT', '1000'), {}
local cursor, fields = page[1], page[2]
for i = 1, #fields, 2 do
  local field = fields[i]
  if string.find(field, '^[=+!]') and (prefix == '' or string.sub(field, 1, #prefix + 1) == '=' .. prefix) then
    found[#found + 1] = field
    found[#found + 1] = fields[i + 1]
  end
end
answer(node, 1, {'page', cursor, node.top, found})
return result(node)
