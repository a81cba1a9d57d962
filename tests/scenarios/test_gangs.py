"""Gangs: all of their tasks are placed, or none."""

import pytest
from msgspec.structs import replace

from moorage import Client
from moorage_agent_gateway.instance_change import InstanceChange
from moorage_controller.api_client import call
from moorage_core.errors import Invalid
from moorage_core.explain.of_service import explain_service
from moorage_core.explain.situation import Situation
from moorage_core.model.agent_protocol import Report
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.lifecycle import (
    ASSIGNED,
    RUNNING,
    STOPPED,
    WAITING,
    Fault,
    Health,
    StopCode,
)
from moorage_core.model.task import ContainerStatus
from moorage_core.rollout.gang_run import end_broken_runs
from moorage_core.scheduler.pending_queue import PendingQueue
from tests.support import specs
from tests.support.specs import DAEMON, member, queue
from tests.support.world import GATEWAY_POLICY, World

SCALE = {"action": "update", "serviceName": "web"}
TAG = {"tags": [{"key": "moorage:gang", "value": "true"}]}


@pytest.fixture
async def world(world):
    """Capacity for eight tasks of 1024."""
    for name in "ab":
        await world.join(name)
    await world.quota(queue("shop"), queue("lab"))
    return world


def gang(count, cpu=1024, name="web", of="lab", fields=None, **options):
    return member(name, count, cpu, of=of, fields={"gang": True} | (fields or {}), **options)


def small(count, of="shop", **options):
    return member("small", count, 1024, of=of, **options)


async def send(world, event, seconds=10):
    """A waiting gang always has a next turn, so the world never settles."""
    position = await world.publish(event)
    await world.wait(seconds)
    return world.answer(position)


def ids(world, name="web"):
    return {task.id for task in world.tasks(name)}


def holds(world, name="web"):
    return sum(bool(task.nominated_instance) for task in world.tasks(name, WAITING))


async def report(world, task, state, **fields):
    host = world.cluster.instances[task.instance]
    change = InstanceChange(world.cluster, host, world.now, GATEWAY_POLICY)
    change.apply_report(Report(task=task.id, attempt=task.attempt, state=state, **fields))
    outcomes = world.cluster_ledger.commit([change.change()])
    if task.service:
        await world.follow(outcomes)
    else:
        assert [each.verdicts async for each in outcomes] == [[Verdict.DONE]]
        await world.reload()


# The ledger


async def decided(world, event):
    """The scheduler's request, which the ledger has yet to see."""
    await world.publish(event)
    await world._deployer()
    [request] = world.placement().reservation_requests
    return request


@pytest.mark.parametrize(
    ("b", "limits", "verdict"),
    [
        ({"cpu": 1024}, {}, Verdict.NO_CAPACITY),
        ({"eni": 1}, {}, Verdict.NO_CAPACITY),
        ({}, {"tasks": 3}, Verdict.NO_QUOTA),
    ],
)
async def test_the_ledger_reserves_none_if_the_last_does_not_fit(world, b, limits, verdict):
    request = await decided(world, gang(4))
    await world.amend("b", capacity=replace(world.cluster.instances["b"].capacity, **b))
    await world.quota(queue("shop"), queue("lab", **limits))
    before = await world.cluster_ledger.sequence()

    assert await world.follow(world.cluster_ledger.reserve([request])) == [verdict] * 4
    assert await world.cluster_ledger.sequence() == before


async def test_the_ledger_refuses_members_that_share_a_port_or_are_too_few(world):
    request = await decided(world, gang(2, **specs.on_port(8080)))
    first, second = request.tasks
    for tasks, verdicts in [
        ([first, replace(second, instance=first.instance)], [Verdict.NO_CAPACITY] * 2),
        ([first], [Verdict.STALE]),
        ([first, second], [Verdict.DONE] * 2),
    ]:
        request.tasks = tasks
        assert await world.follow(world.cluster_ledger.reserve([request])) == verdicts
    assert not await world.audit()


async def test_of_two_gangs_that_race_one_gets_all_and_the_other_nothing(world):
    first = await decided(world, gang(5))
    await world.publish(gang(5, name="other"))
    await world._deployer()
    world.cluster.services.pop("web")  # As for a replica that has yet to hear of it.
    [second] = world.placement().reservation_requests
    await world.reload()

    verdicts = await world.follow(world.cluster_ledger.reserve([first, second]))

    assert verdicts == [Verdict.DONE] * 5 + [Verdict.NO_CAPACITY] * 5
    assert not await world.audit()


# Waiting


async def test_a_waiting_gang_says_how_many_would_fit_and_what_is_missing(world):
    await world.deploy(small(5))
    plan = await world.plan(gang(4))
    await send(world, gang(4))

    reason = (
        "RESOURCE:CPU: 3 of the gang's 4 tasks would fit, so none is placed. "
        "For the other 1, no instance that could run it has 1024 CPU units free"
    )
    explained = explain_service(world.service(), Situation(world.cluster, world.now))
    assert (plan.result, plan.reason, plan.forecast.start) == ("blocked", reason, [])
    assert world.errors() == [reason]
    assert reason in explained.cause
    assert "Lower desiredCount to 3" in explained.advice

    await send(world, small(4))
    assert len(world.tasks()) == 4


async def test_a_parked_gang_is_woken_when_all_of_it_fits_and_not_before(world):
    await world.deploy(small(6))
    await send(world, gang(4))
    pending, group = PendingQueue(), world.service().group
    pending.add(group, (0, 0))
    pending.park(group, world.placement().waits[group])

    for count, due in (5, []), (4, [group]):
        await world.publish(small(count))
        while await world._deployer() or await world._agents():
            pass
        pending.wake_those_that_fit(world.scheduler_cache.fleet())
        assert pending.due() == due


async def test_a_gang_that_can_never_fit_says_so_at_once_and_keeps_nothing(world):
    await world.quota(queue("shop", cpu=3072), queue("lab"))
    answer = await send(world, gang(4, of="shop"), 0)
    assert (answer.result, "web" in world.cluster.services) == ("rejected", False)
    assert answer.reason.startswith("desiredCount: a gang of 4 can never fit queue root.shop")

    await send(world, gang(9), 0)
    assert world.errors() == [
        "GANG_TOO_LARGE: a gang of 9 can never fit: the instances that it may use would hold 8 of "
        "its tasks if they ran nothing else"
    ]
    await world.wait(60)
    assert holds(world) == 0
    await world.join("c")
    await world.settle()
    assert len(world.tasks()) == 9


@pytest.mark.parametrize("limits", [{}, {"cpu": 6144}])
async def test_small_tasks_do_not_starve_it(world, limits):
    """Each small task that ends is replaced at once by one that wants the same capacity."""
    await world.quota(queue("shop"), queue("lab", **limits))
    await world.deploy(small(12, of="lab"))
    await send(world, gang(2, 2048), 31)
    assert "It has its turn" in world.service().status.blocker

    for task in world.tasks("small"):
        await world.commit(
            Change(tasks=[task.stop(world.now, "done", stop_code=StopCode.USER_INITIATED)])
        )
        await world.wait(1)

    assert (len(world.tasks()), world.victims) == (2, [])


async def test_a_turn_ends_and_its_queue_then_rests_while_another_has_one(world):
    await world.deploy(small(6))
    await send(world, gang(4), 31)
    await send(world, gang(4, name="second"))
    await send(world, small(7), 40)
    assert (holds(world), holds(world, "second"), len(world.tasks("small"))) == (4, 0, 6)

    await world.wait(260)
    assert (holds(world), holds(world, "second"), len(world.tasks("small"))) == (0, 0, 7)

    await send(world, gang(4, name="theirs", of="shop"), 31)
    assert [holds(world, name) for name in ("web", "second", "theirs")] == [0, 0, 4]
    await world.wait(340)
    assert [holds(world, name) for name in ("web", "second", "theirs")] == [0, 4, 0]


@pytest.mark.parametrize(("priority", "guaranteed"), [(1, None), (0, {"cpu": 2048})])
async def test_a_turn_gives_way_to_a_higher_priority_or_a_guarantee(world, priority, guaranteed):
    await world.quota(queue("shop", None, guaranteed), queue("lab"))
    await world.deploy(small(6, of="lab"))
    await send(world, gang(4), 31)
    world.enforcing = False
    assert holds(world) == 4

    await send(world, member("urgent", 2, 1024, of="shop", priority=priority))

    assert len(world.tasks("urgent")) == 2


# Preemption


async def test_it_preempts_only_if_all_of_it_will_fit(world):
    await world.deploy(member("peer", 5, 1024, of="lab", priority=5))
    await world.deploy(small(3, of="lab"))
    await send(world, gang(4, priority=5), 60)
    assert (world.victims, world.tasks()) == ([], [])

    plan = await world.plan(gang(3, priority=5))
    commits = []
    world.on_eviction = commits.append
    await send(world, gang(3, priority=5))

    assert (len(world.victims), len(plan.forecast.preempt), len(commits)) == (3, 3, 1)
    assert len(world.tasks()) == 3


async def test_a_gang_is_the_last_victim_and_is_preempted_whole(world):
    await world.deploy(gang(6))
    await world.deploy(small(2, of="lab"))
    await send(world, member("high", 2, 1024, of="lab", priority=1))
    assert {task.service for task in world.victims} == {"small"}

    await send(world, member("high", 3, 1024, of="lab", priority=1))
    assert sum(task.service == "web" for task in world.victims) == 6
    assert (len(world.tasks("high")), len(world.tasks("web", WAITING))) == (3, 6)


@pytest.mark.parametrize("rival", [small(4), gang(6, name="other", of="shop")])
async def test_a_gang_is_not_preempted_if_its_queue_would_fall_below_its_guarantee(world, rival):
    await world.quota(*(queue(name, guaranteed={"cpu": 4096}) for name in ("shop", "lab")))
    await world.deploy(gang(6))
    # At once, since two gangs would go on to preempt each other for ever.
    world.on_eviction = lambda *_: pytest.fail("the gang is preempted")
    await send(world, rival, 60)
    assert len(world.tasks()) == 6


async def test_a_gang_takes_the_place_of_a_lower_one_within_their_queues_guarantee(world):
    await world.quota(queue("shop"), queue("lab", guaranteed={"cpu": 6144}))
    await world.deploy(gang(6))
    await send(world, gang(6, name="high", priority=1))
    assert (len(world.victims), len(world.tasks("high"))) == (6, 6)


async def test_a_lowered_quota_leaves_no_part_of_a_gang(world):
    await world.deploy(gang(4))
    await world.quota(queue("shop"), queue("lab", "0s", cpu=3072))
    await world.wait(10)

    assert [task.blocker for task in world.tasks("web", WAITING)] == ["GANG_TOO_LARGE"] * 4
    assert not world.tasks()


# Losing a member


@pytest.mark.parametrize("how", ["crash", "unhealthy", "stopped", "lost"])
async def test_when_one_member_ends_all_start_again(world, how):
    await world.join("c")
    await world.deploy(gang(4))
    old, one = ids(world), world.tasks()[0]
    other = world.tasks()[-1]
    await world.commit(Change(tasks=[other.revise(protected_until=world.now + 10**7)]))

    if how == "crash":
        await report(world, one, STOPPED, fault=Fault.USER, reason="crashed")
    elif how == "unhealthy":
        sick = one.revise(health_checked=True, health=Health.UNHEALTHY)
        await world.commit(Change(tasks=[sick]))
    elif how == "stopped":
        stopped = one.stop(world.now, "by hand", stop_code=StopCode.USER_INITIATED)
        await world.commit(Change(tasks=[stopped]))
    else:
        await world.lose(one.instance)
    await world.settle()

    assert (len(ids(world) - old), len(ids(world)), world.fewest_running["web"]) == (4, 4, 0)
    assert any(task.reason.startswith("Its gang lost") for task in world.stopped)
    assert world.service().status.steady


async def test_a_member_that_its_agent_refuses_is_not_placed_alone(world):
    await world.join("c")
    await world.follow(world.cluster_ledger.reserve([await decided(world, gang(4))]))
    old = world.tasks("web", ASSIGNED)

    await report(world, old[0], WAITING, reason="no room")
    assert world.placement().reservation_requests == []
    await world.settle()

    assert len(ids(world) - {task.id for task in old}) == 4
    assert old[0].instance not in world.layout()


async def test_a_drain_moves_all_of_it_but_only_if_it_fits_elsewhere(world):
    await world.deploy(gang(6))
    old = ids(world)
    await world.drain("a")
    await world.settle()
    assert ids(world) == old
    assert "so the gang is left running: RESOURCE:CPU: 4 of the gang's 6" in world.errors()[-1]

    await world.join("c")
    await world.settle()
    assert (len(ids(world) - old), set(world.layout())) == (6, {"b", "c"})


# Scaling and releases


@pytest.mark.parametrize("event", [gang(6, image="app:2"), gang(5)])
async def test_a_change_replaces_all_of_it_on_the_capacity_that_it_had(world, event):
    await world.deploy(gang(6))
    await world.deploy(small(8))
    old = ids(world)

    answer = await send(world, event, 60)

    assert answer.result == "completed"
    assert "all its tasks stop before any new one starts" in answer.request.warnings[-1]
    assert len(ids(world) - old) == len(ids(world)) == event["desiredCount"]


async def test_it_is_not_stopped_for_a_larger_one_that_would_not_fit(world):
    await world.deploy(gang(4))
    await world.deploy(small(3))
    old = ids(world)

    assert await world.deploy(SCALE | {"desiredCount": 6}) == "blocked"
    assert (ids(world), world.service().status.stalled) == (old, True)
    assert "5 of the gang's 6 tasks would fit" in world.errors()[-1]

    await world.deploy(small(2))
    assert len(world.tasks()) == 6
    assert await world.deploy(specs.deletion("web")) == "completed"
    assert not world.cluster.tasks_of("service:web")


async def test_a_bad_release_is_rolled_back_whole(world):
    await world.deploy(specs.with_breaker(gang(4)))
    world.crashes = lambda task: task.definition == "web:2"

    assert await world.deploy(specs.with_breaker(gang(4, image="app:2"))) == "failed"
    assert [task.definition for task in world.tasks()] == ["web:1"] * 4


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (gang(101, 1), "desiredCount: a gang has at most 100 tasks"),
        (gang(1, fields=DAEMON), "gang: must be left out"),
        (gang(1, fields={"gang": "maybe"}), "gang: "),
        (gang(1, fields=TAG | {"gang": False}), "gang: is false, but the tag moorage:gang differs"),
        (specs.mounting() | {"gang": True}, "taskDefinition.volumes: a gang cannot"),
        (gang(2, fields={"deploymentConfiguration": {"strategy": "BLUE_GREEN"}}), "deploymentConf"),
        (small(1) | {"gang": True}, "gang: is false for this service, and cannot change"),
    ],
)
async def test_what_makes_no_sense_is_refused(world, event, reason):
    await world.deploy(small(1))
    answer = await send(world, event, 0)
    assert (answer.result, answer.reason[: len(reason)]) == ("rejected", reason)


async def test_the_tag_makes_a_gang_of_the_largest_size(world):
    await send(world, specs.service("web", 100, 64, 64, network="bridge", fields=TAG), 60)
    assert [task.gang.size for task in world.tasks()] == [100] * 100
    assert await world.deploy(SCALE | {"desiredCount": 0}) == "completed"
    assert (world.service().spec.gang, world.tasks()) == (True, [])


async def test_the_tag_works_through_the_api_and_survives_an_update(ledger, api):
    world = await World.create(ledger, name="tagged")
    where = {"cluster": "tagged"}
    await call(api, "RegisterTaskDefinition", specs.definition("web"))
    create = {"serviceName": "web", "taskDefinition": "web", "desiredCount": 2}
    await call(api, "CreateService", where | TAG | create)
    await call(api, "UpdateService", where | {"service": "web", "desiredCount": 3})
    with pytest.raises(Invalid, match="a gang has at most 100"):
        await call(api, "UpdateService", where | {"service": "web", "desiredCount": 101})

    await world.reload()
    assert (world.service().spec.gang, world.service().spec.desired) == (True, 3)


# Runs


async def test_a_run_is_placed_whole_and_ends_when_a_member_fails(ledger, api):
    world = await World.create(ledger, name="batch")
    await world.join("a", cpu=12 * 256)
    request = TAG | {"cluster": "batch", "taskDefinition": specs.definition("job")}
    async with Client() as client:
        refused = await client.run_task(request | {"count": 13})
        launch = await client.run_task(request | {"count": 12})
        second = await client.run_task(request | {"count": 2})
        with pytest.raises(Invalid, match="count: must be from 1 to 100"):
            await client.run_task(request | {"count": 101})
    assert (refused.task_ids, len(launch.task_ids), second.task_ids) == ((), 12, ())
    assert refused.failures[0].startswith("GANG_TOO_LARGE: a gang of 13 can never fit")
    assert "0 of the gang's 2 tasks would fit" in second.failures[0]

    await world.reload()
    for task_id, code in zip(launch.task_ids, (0, 1), strict=False):
        assert end_broken_runs(world.cluster, "family:job", world.now) == []
        await report(world, world.cluster.tasks[task_id], RUNNING)
        exited = {"containers": (ContainerStatus("app", "STOPPED", exit_code=code),)}
        exited |= {"stop_code": StopCode.ESSENTIAL_CONTAINER_EXITED, "fault": Fault.USER}
        await report(world, world.cluster.tasks[task_id], STOPPED, **exited)

    [change] = end_broken_runs(world.cluster, "family:job", world.now)
    assert {task.id for task in change.tasks if not task.live} == set(launch.task_ids[2:])
    assert change.tasks[0].reason.startswith(f"Its gang lost task {launch.task_ids[1][:8]}")
    assert change.retire == [launch.task_ids[1]]
