-- Reads the request. commit.lua and reserve.lua each run after the files of this folder, joined
-- into one script in the order that connection.py lists, so each file sees the locals before it.
--
-- Arguments  KEYS[1]  the cluster's sequence counter. Its other keys have the same prefix
--            ARGV[1]  a wire.Request, in msgpack. A field that has its default value is left out
-- Result     defines `request`, `prefix`, `now` in milliseconds, and `latest`, the number of the
--            cluster's last commit
-- Invariant  all that one run writes has the same time, by Redis's clock

local request = cmsgpack.unpack(ARGV[1])
local prefix = string.sub(KEYS[1], 1, -#'sequence' - 1)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local latest = tonumber(redis.call('GET', KEYS[1]) or 0)

-- At its `maxmemory`, Redis refuses a script only at its first write, and never for a deletion.
if request.even_if_full then
  redis.call('DEL', prefix .. 'no-such-key')
end

local EMPTY = {}

-- Iterates over a list that may have been left out.
local function each(list)
  return ipairs(list or EMPTY)
end

-- The reply of a run that commits nothing, with the reason in place of the verdicts.
local function refused(reason, ...)
  return { now, latest, '', reason, ... }
end
