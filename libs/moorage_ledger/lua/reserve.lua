-- Reserves capacity and quota for tasks, and stores them as ASSIGNED. This is also how a standalone
-- task is created. It runs after the files in shared/.
--
-- Arguments   request.groups  a list of wire.GroupReservation
-- Result      one verdict for each task, in order: done, stale, closed, no room, no quota or
--             outbox full. shared/finish.lua says what comes with them
-- Invariants  no reservation takes a counter below zero, or a host port that is taken;
--             no two write one shared volume, and none mounts one that is tied to another instance;
--             none takes its queue, or a queue above that, over its max;
--             no task is placed by rules whose answer another reservation has since changed;
--             none takes what was set aside for another task after the commit `request.seen`;
--             the tasks of a gang are all reserved, or all get the same refusal
--
-- It checks that a task fits, and not that its instance is unchanged. So two placement replicas do not
-- conflict merely by choosing the same instance. A request is stale if another has placed tasks of
-- its group meanwhile, or has changed something else that it rests on. Run twice, the script finds
-- every task stale the second time.

local TASK_ID, TASK_INSTANCE = 1, 4 -- Indexes into a wire.TaskReservation.

-- Names that are stored, and so cannot change.
local REMAINING_RESOURCES, GROUP_VERSIONS, LAST_RESERVED_AT = 'rooms', 'rounds', 'booked'

local function fits(remaining, demand)
  for _, kind in ipairs(KINDS) do
    local wanted = demand[kind]
    if wanted and wanted > 0 and wanted > (remaining[kind] or 0) then
      return false
    end
  end
  for _, wanted in ipairs(demand.ports or EMPTY) do
    for _, taken in ipairs(remaining.ports) do
      if wanted == taken then
        return false
      end
    end
  end
  return true
end

-- It reads every instance, but only for the first task that ever mounts a volume.
local function is_tied_anywhere(volume)
  for _, remaining in pairs(changed_remainders) do
    if index_of(remaining.tied_volumes, volume) then
      return true
    end
  end
  for _, stored in ipairs(redis.call('HVALS', prefix .. REMAINING_RESOURCES)) do
    if string.find(stored, volume, 1, true) and index_of(parse_remaining(stored).tied_volumes, volume) then
      return true
    end
  end
  return false
end

local function may_mount_volumes(remaining, demand)
  for _, volume in ipairs(demand.written_volumes or EMPTY) do
    if index_of(remaining.written_volumes, volume) then
      return false
    end
  end
  for _, volume in ipairs(demand.tied_volumes or EMPTY) do
    if not index_of(remaining.tied_volumes, volume) and is_tied_anywhere(volume) then
      return false
    end
  end
  return true
end

-- Also false if there is no such queue.
local function is_within_quota(queue, charge)
  for _, usage in ipairs(lineage_of(queue)) do
    for index, limit in ipairs(usage.max or EMPTY) do
      if charge[index] > 0 and usage.used[index] + charge[index] > limit then
        return false
      end
    end
  end
  return usage_of(queue)
end

-- Returns the demand, the charge, and the charge as it is stored. Consecutive tasks are mostly
-- alike, so the last answer is kept.
local last = {}

local function parse_demand(queue, encoded)
  if last.queue ~= queue or last.encoded ~= encoded then
    local demand, charge = cmsgpack.unpack(encoded), {}
    for index, kind in ipairs(KINDS) do
      charge[index] = demand[kind] or 0
    end
    charge[#KINDS + 1] = 1 -- The task itself.
    last = { demand, charge, cmsgpack.pack(queue, charge, false), queue = queue, encoded = encoded }
  end
  return unpack(last)
end

-- The hash `kept` has the last commit that set capacity aside for a task: on any instance, on each
-- instance, and in each queue. commit.lua writes it.
local function has_unseen_nomination(field)
  return tonumber(redis.call('HGET', prefix .. 'kept', field) or 0) > request.seen
end

local any_unseen_nomination = request.seen and has_unseen_nomination('any')

local function may_be_set_aside(instance, queue)
  for _, usage in ipairs(lineage_of(queue)) do
    if has_unseen_nomination('in:' .. usage.queue) then
      return true
    end
  end
  return has_unseen_nomination('on:' .. instance)
end

-- The verdict of a task that cannot be reserved, or nil. It changes nothing.
local function refusal(group, id, version, instance, remaining, demand, charge)
  local queue, is_new = group.queue, version == 1
  if version_of('tasks', id) ~= version - 1 then
    return 'stale'
  end
  if is_new and outbox_full then
    return 'outbox full'
  end
  if is_new and redis.call('EXISTS', prefix .. 'stopped:' .. id) == 1 then
    return 'stale'
  end
  if any_unseen_nomination and not group.all_nominated and may_be_set_aside(instance, queue) then
    return 'stale'
  end
  if not remaining or not remaining.open then
    return 'closed' -- The instance takes no new tasks.
  end
  if not fits(remaining, demand) then
    return 'no room'
  end
  if (demand.tied_volumes or demand.written_volumes) and not may_mount_volumes(remaining, demand) then
    return 'no room'
  end
  if not is_within_quota(queue, charge) then
    return 'no quota'
  end
  return nil
end

-- Tries the whole gang on copies of the counters, each task beside those before it.
local function refusal_of_gang(group)
  if #group.tasks ~= group.gang_size then
    return 'stale'
  end
  local copies, total_charge = {}, {}
  for _, task in ipairs(group.tasks) do
    local id, version, _, instance, _, encoded_demand = unpack(task)
    local demand, charge = parse_demand(group.queue, encoded_demand)
    for index, amount in ipairs(charge) do
      total_charge[index] = (total_charge[index] or 0) + amount
    end
    local remaining = copies[instance] or cmsgpack.unpack(cmsgpack.pack(remaining_on(instance)))
    local verdict = refusal(group, id, version, instance, remaining, demand, total_charge)
    if verdict then
      return verdict
    end
    add_amounts(remaining, demand, -1)
    change_names(add_names, remaining, demand)
    copies[instance] = remaining
  end
  return nil
end

-- The arguments after `group` are the fields of a wire.TaskReservation.
local function reserve(group, id, version, record, instance, attempt_id, encoded_demand)
  local queue, remaining = group.queue, remaining_on(instance)
  local demand, charge, stored_charge = parse_demand(queue, encoded_demand)
  local verdict = refusal(group, id, version, instance, remaining, demand, charge)
  if verdict then
    return verdict
  end
  take(remaining, demand)
  count_against(queue, 'used', charge, 1)
  stage_batched('HSET', 'charges', id, stored_charge)
  stage_batched('HSET', 'reservations:' .. instance, attempt_id, encoded_demand)
  store('tasks', id, version, record)
  publish('tasks', record)
  if version == 1 then
    stage('ZADD', prefix .. 'alarms', group.alarm, id)
  end
  return 'done'
end

-- Other groups' reservations matter only if the decision states what it has `seen`, and only on the
-- instances that it chose.
local function missed_a_reservation(group)
  for _, task in each(group.seen and group.tasks) do
    local remaining = remaining_on(task[TASK_INSTANCE])
    if remaining and (remaining[LAST_RESERVED_AT] or 0) > group.seen then
      return true
    end
  end
  return false
end

prefetch('tasks', request.groups, TASK_ID, versions.tasks, version_in)
prefetch(REMAINING_RESOURCES, request.groups, TASK_INSTANCE, remainders, parse_remaining)

-- A decision that allows for this run's own reservations is checked before any of them is made.
local missed = {}
for _, group in each(request.groups) do
  if group.allows_for_earlier_requests then
    missed[group] = missed_a_reservation(group)
  end
end

local verdicts = {}
for _, group in each(request.groups) do
  if not group.allows_for_earlier_requests then
    missed[group] = missed_a_reservation(group)
  end
  local current = not missed[group] and version_of(GROUP_VERSIONS, group.name) == group.version - 1
  local verdict_of_all = not current and 'stale' or group.gang_size and refusal_of_gang(group)
  local any_reserved = false
  for _, task in ipairs(group.tasks) do
    local verdict = verdict_of_all or reserve(group, unpack(task))
    verdicts[#verdicts + 1] = verdict
    any_reserved = any_reserved or verdict == 'done'
  end
  if any_reserved then
    local group_version = cmsgpack.pack({ group = group.name, number = group.version })
    store(GROUP_VERSIONS, group.name, group.version, group_version)
    publish(GROUP_VERSIONS, group_version)
  end
end
return finish(verdicts)
