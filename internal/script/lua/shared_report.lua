-- report returns the node's state in place of the operations' replies.
local function report(node, word, ...)
  if node.error then
    return redis.error_reply(node.error)
  end
  local state = redis.call('HMGET', KEYS[1], 'nonce', 'why', 'out', 'stalled', 'record', 'place', 'claim', 'claimed',
    'server', 'top', 'promise', 'lease', 'longest', 'horizon')
  if node.older then
    state[2] = 'older'
    state[3] = node.older
  end
  for i = 1, #state do
    state[i] = state[i] or ''
  end
  answer(node, 0, {word, state, ...})
  return result(node)
end
