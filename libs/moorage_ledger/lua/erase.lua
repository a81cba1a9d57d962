-- Removes the ledger, but for the leases of the replicas that are running.
--
-- Invariant  it touches no key that is not Moorage's

for _, key in ipairs(redis.call('KEYS', 'moorage:*')) do
  if not string.find(key, '^moorage:replicas:') then
    redis.call('UNLINK', key)
  end
end
