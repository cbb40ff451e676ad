-- The runs that follow the guard, and its report.
--
-- Columns: owner, token, the field of the name's mark, seat.

local others
while ARGV[at] do
  local kind = ARGV[at]
  if out ~= '' and kind ~= 'read' and kind ~= 'inspect' and kind ~= 'admit' and kind ~= 'stall' then
    -- Not even a renewal counts: the node may have forgotten a rival.
    step(function(_, _, count)
      for i = 1, count do
        answer(i, 'out')
      end
    end, 3)
  elseif kind == 'grab' or kind == 'renew' or kind == 'pin' then
    step(grab, 3)
  else
    others = others or newOthers()
    step(others, 3)
  end
end

if out == '' then
  replies[1] = {'voting', time[1], time[2], server or redis.call('HGET', META, 'nonce')}
else
  local nonce, why, stalled = unpack(redis.call('HMGET', META, 'nonce', 'why', 'stalled'))
  replies[1] = {'out', time[1], time[2], server or nonce, nonce, why, now() - out, stalled == '' and -1 or now() - stalled}
end
return replies
