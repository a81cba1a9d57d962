-- Copies the ledger at one instant, for a backup. It writes nothing.
--
-- Arguments  none
-- Result     { now, a list of { key, when it expires or -1, its DUMP }, the keys of stopped tasks };
--            or nil while the ledger is closed
-- Invariant  all that decisions depend on is copied at the same instant. Stopped tasks are many and
--            never change, so the caller copies those afterwards, without stalling Redis

if redis.call('HEXISTS', 'moorage:{default}:generation', 'closed') == 1 then
  return false
end

local time = redis.call('TIME')
local entries, stopped = {}, {}
for _, key in ipairs(redis.call('KEYS', 'moorage:*')) do
  if string.find(key, '^moorage:{[^}]*}:stopped:') then
    stopped[#stopped + 1] = key
  elseif not string.find(key, '^moorage:replicas:')
    and not string.find(key, '^moorage:{the account}:requests:') then
    entries[#entries + 1] = { key, redis.call('PEXPIRETIME', key), redis.call('DUMP', key) }
  end
end
return { time[1] * 1000 + math.floor(time[2] / 1000), entries, stopped }
