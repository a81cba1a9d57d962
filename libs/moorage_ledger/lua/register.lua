-- Adds revisions of task definitions, in order, until one's number has been taken.
--
-- KEYS[1]    the hash of revisions. The catalogue's other keys begin the same
-- ARGV       for each revision: its family, number, digest and record
-- Returns    { now, 1 if all are now registered, or else 0 }
-- Invariant  a family's numbers rise by one, and a revision never changes

local prefix = string.sub(KEYS[1], 1, -#'revisions' - 1)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

for index = 1, #ARGV, 4 do
  local family, number, digest, record = unpack(ARGV, index, index + 3)
  if tonumber(redis.call('HGET', prefix .. 'numbers', family) or 0) ~= number - 1 then
    return { now, 0 }
  end
  redis.call('HSET', KEYS[1], family .. ':' .. number, record)
  redis.call('HSET', prefix .. 'numbers', family, number)
  redis.call('HSET', prefix .. 'digests', digest, family .. ':' .. number)
  redis.call('ZADD', prefix .. 'ACTIVE', 0, string.format('%s:%010d', family, number))
end
return { now, 1 }
