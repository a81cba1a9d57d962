"""A release proves itself before it costs a good task. Every timing is the default."""

import pytest

from moorage_core.admission.revisions import next_revision
from moorage_core.ecs.summaries import describe_countdown
from moorage_core.model.lifecycle import WAITING
from moorage_core.model.service import ServiceState
from moorage_core.spec.deployment_event import parse_event
from tests.support import specs
from tests.support.specs import service, with_breaker
from tests.support.timed_world import CHECK, TimedWorld


@pytest.fixture
async def world(ledger):
    world = await TimedWorld.create(ledger)
    await world.join("a")
    return world


def second_revision_exits(after, code=1):
    return lambda task: (after, code) if task.definition == "web:2" else None


def scaling(count, name="web"):
    return {"action": "update", "serviceName": name, "desiredCount": count}


async def register(world, definition):
    stated = parse_event({"serviceName": "any", "taskDefinition": definition}).task_definition
    lookup = await world.ledger.task_definitions.lookup([], [stated.family])
    revision = next_revision(lookup, stated, world.now)
    assert await world.ledger.task_definitions.add(revision)
    return revision.name


@pytest.mark.parametrize("code", [0, 1])
@pytest.mark.parametrize("options", [{}, {"healthCheck": CHECK}])
@pytest.mark.parametrize("lifetime", [10, 39])
async def test_a_late_crash_fails_the_release_and_costs_no_old_task(world, code, options, lifetime):
    await world.release(service("web", 3, **options), 5)
    old = world.running(1)
    world.exits = second_revision_exits(lifetime, code)

    bad = with_breaker(service("web", 3, image="app:2", **options))

    assert await world.release(bad) == "failed"
    assert (world.running(1), world.running(2)) == (old, set())
    assert world.service().status.last_good.definition == "web:1"


@pytest.mark.parametrize("rollback", [True, False])
@pytest.mark.parametrize(
    ("bounds", "untouched"), [((100, 125), 4), ((50, 150), 4), ((50, 100), 2), ((0, 100), 0)]
)
async def test_a_bad_release_stops_only_what_the_bounds_require(world, bounds, untouched, rollback):
    await world.release(service("web", 4, bounds=bounds), 5)
    old = world.running(1)
    world.exits = second_revision_exits(10)

    bad = with_breaker(service("web", 4, bounds=bounds, image="app:2"), rollback=rollback)

    assert await world.release(bad) == "failed"
    assert (len(world.running(1) & old), len(world.running(1))) == (untouched, 4)


async def test_without_a_breaker_a_bad_release_waits_and_says_why(world):
    await world.release(service("web", 3), 5)
    old = world.running(1)
    world.exits = second_revision_exits(10, code=0)

    assert await world.release(service("web", 3, image="app:2")) == "blocked"

    assert world.running(1) == old
    assert "exit with 0 before they have run for 40 s" in world.service().status.blocker


async def test_the_first_wave_waits_for_40_s_and_later_waves_do_not(world):
    await world.release(service("web", 4, bounds=(100, 125)), 5)

    position = await world.publish(service("web", 4, bounds=(100, 125), image="app:2"))
    await world.wait(39)

    assert (len(world.running(1)), len(world.running(2))) == (4, 1)
    assert describe_countdown(world.service(), world.now).endswith("for 5 s more")
    await world.wait(16)
    assert world.result(position) == "completed"


async def test_a_new_service_a_scale_out_and_a_move_do_not_wait(world):
    assert await world.release(service("web", 2), 5) == "completed"
    assert await world.release(service("web", 4), 5) == "completed"
    await world.join("b", "b")
    moved = service("web", 4, fields=specs.member_of(f"attribute:{specs.ZONE} == b"))
    assert await world.release(moved, 15) == "completed"


async def test_a_release_that_replaces_no_running_task_does_not_wait(world):
    await world.release(service("web", 2), 5)
    await world.release(scaling(0), 5)

    assert await world.release(service("web", 2, image="app:2"), 5) == "completed"


@pytest.mark.parametrize(("stated", "seconds"), [("2m", 120), (10, 10), ("3s", 3)])
async def test_a_service_states_its_own_time_and_keeps_it_through_an_update(world, stated, seconds):
    first = service("web", 2, fields={"minHealthyTime": stated})
    assert await world.release(first, 5) == "completed"
    update = scaling(2) | {"taskDefinition": specs.definition("web", image="app:2")}

    position = await world.publish(update)
    await world.wait(seconds - 1)
    assert len(world.running(1)) == 2
    await world.wait(3)

    assert world.result(position) == "completed"


async def test_a_crash_counts_for_as_long_as_the_service_says(world):
    await world.release(service("web", 3), 5)
    world.exits = second_revision_exits(200)

    bad = service("web", 3, image="app:2", fields={"minHealthyTime": "5m"})

    assert await world.release(with_breaker(bad)) == "failed"


async def test_a_release_on_top_of_an_unproven_one_keeps_the_good_tasks(world):
    await world.release(service("web", 3), 5)
    old = world.running(1)
    await world.release(service("web", 3, image="app:2"), 20)
    world.exits = lambda task: None if task.definition == "web:1" else (30, 1)

    assert await world.release(with_breaker(service("web", 3, image="app:3"))) == "failed"

    assert world.running(1) == old


async def test_going_back_to_the_last_good_revision_needs_no_proof(world):
    await world.release(service("web", 4, bounds=(50, 100)), 5)
    await world.release(service("web", 4, bounds=(50, 100), image="app:2"), 20)

    assert await world.release(service("web", 4, bounds=(50, 100)), 10) == "completed"


async def test_tasks_on_a_silent_host_prove_nothing(world):
    await world.release(service("web", 2), 5)
    position = await world.publish(service("web", 2, image="app:2"))
    await world.wait(10)

    await world.amend("a", gateway="")
    await world.wait(50)
    assert (world.result(position), len(world.running(1))) == ("blocked", 2)

    await world.amend("a", gateway="gateway")
    await world.wait(2)
    assert world.result(position) == "completed"


@pytest.mark.parametrize("loss", ["crash", "host"])
async def test_old_tasks_that_are_lost_before_the_proof_are_replaced(world, loss):
    await world.release(service("web", 2), 5)
    old = world.running(1)
    await world.join("b")
    world.slow = lambda task: task.definition == "web:2"
    position = await world.publish(service("web", 5, image="app:2"))
    await world.wait(5)

    if loss == "crash":
        world.exits = lambda task: (1, 1) if task.id in old else None
    else:
        await world.lose("a")
    await world.wait(5)

    assert len(world.running(1) - old) == 2
    world.slow = lambda task: False
    await world.wait(60)
    assert (world.result(position), world.running(1)) == ("completed", set())


async def test_a_daemons_first_wave_proves_itself_too(world):
    for name in "bcd":
        await world.join(name)
    daemon = {"bounds": (50, 100), "fields": specs.DAEMON}
    await world.release(service("web", 0, **daemon), 5)
    old = world.running(1)
    world.exits = second_revision_exits(10)

    assert await world.release(with_breaker(service("web", 0, image="app:2", **daemon))) == "failed"

    assert (len(world.running(1) & old), len(world.running(1))) == (2, 4)


@pytest.mark.parametrize("bounds", [(0, 100), (50, 100)])
async def test_a_failed_daemon_with_no_rollback_is_kept_up_by_its_last_revision(world, bounds):
    for name in "bcd":
        await world.join(name)
    daemon = {"bounds": bounds, "fields": specs.DAEMON}
    await world.release(service("web", 0, **daemon), 5)
    world.exits = second_revision_exits(10)
    bad = with_breaker(service("web", 0, image="app:2", **daemon), rollback=False)

    assert await world.release(bad) == "failed"
    await world.join("e")
    await world.wait(5)

    assert (len(world.running(1)), world.layout()) == (5, dict.fromkeys("abcde", 1))
    assert await world.release(service("web", 0, image="app:3", **daemon)) == "completed"


@pytest.mark.parametrize("first_release", [True, False])
async def test_the_breaker_trips_on_a_health_check_with_default_timings(world, first_release):
    if not first_release:
        await world.release(service("web", 3), 5)
    old = world.running(1)
    world.passes = lambda task, age: False

    bad = with_breaker(service("web", 3, healthCheck=CHECK))

    assert await world.release(bad, 100) == "failed"
    assert {task.reason for task in world.ended()} == {"Task failed container health checks"}
    assert {task.id for task in world.tasks()} == old


# Equal revisions


@pytest.mark.parametrize("name", ["web:2", "web"])
async def test_another_revision_that_differs_in_nothing_replaces_the_tasks(world, name):
    rules = {"placementConstraints": [{"type": "distinctInstance"}]}
    await world.join("b")
    definition = specs.definition("web", image="app:latest") | rules
    await world.release(service("web", 1) | {"taskDefinition": definition}, 5)
    old = world.running(1)
    await register(world, definition | {"taskRoleArn": ""})
    event = service("web", 1) | {"taskDefinition": name}

    assert [each.field for each in (await world.plan(event)).changes] == ["taskDefinition"]
    assert await world.release(event, 60) == "completed"
    assert (len(new := world.running(2)), new & old) == (1, set())

    for again in (event, event | {"taskDefinition": definition}):
        assert await world.release(again, 1) == "unchanged"


SSD, LINUX = "attribute:disk == ssd", "attribute:os == linux"


@pytest.mark.parametrize(
    ("own", "of_service"),
    [
        ((LINUX, SSD), ()),
        ((SSD, "attribute:os equals linux"), ()),
        ((SSD,), (LINUX,)),
    ],
    ids=["order", "spelling", "level"],
)
async def test_a_revision_that_only_restates_rules_replaces_nothing(world, own, of_service):
    await world.relabel("a", disk="ssd", os="linux")
    definition = specs.definition("web")
    first = definition | specs.member_of(SSD, LINUX)
    await world.release(service("web", 2) | {"taskDefinition": first}, 5)
    old = world.running(1)

    name = await register(world, definition | specs.member_of(*own))
    event = service("web", 2, fields=specs.member_of(*of_service)) | {"taskDefinition": name}

    assert await world.release(event, 5) == "completed"
    assert world.running(2) == old


# Updates


async def test_an_update_of_the_count_alone_scales(world):
    await world.release(service("web", 2), 5)

    assert await world.release(scaling(5), 5) == "completed"
    assert len(world.running(1)) == 5


async def test_an_update_never_creates_a_service_and_an_upsert_does(world):
    await world.release(service("gone", 1), 5)
    await world.release(specs.deletion("gone"), 5)

    for name in ("wbe", "gone"):
        position = await world.publish(service(name, 1) | {"action": "update"})
        assert f"no service named {name} to update" in world.answer(position).reason
    assert [each.state for each in world.cluster.services.values()] == [ServiceState.INACTIVE]

    assert await world.release(service("gone", 1) | {"action": "upsert"}, 5) == "completed"


@pytest.mark.parametrize(
    "scale", [scaling, lambda count: service("web", count, image="app:2")], ids=["update", "apply"]
)
@pytest.mark.parametrize("result", ["completed", "failed"])
async def test_scaling_does_not_supersede_a_release(world, scale, result):
    await world.release(with_breaker(service("web", 3)), 5)
    world.exits = second_revision_exits(20 if result == "failed" else 10_000)
    release = await world.publish(with_breaker(service("web", 3, image="app:2")))
    await world.wait(5)

    first, second = [await world.publish(with_breaker(scale(count))) for count in (5, 4)]
    await world.wait(300)

    results = [world.result(each) for each in (release, first, second)]
    assert results == [result, "superseded", result]
    assert len(world.tasks()) == 4


async def test_scaling_to_nothing_does_not_complete_an_unproven_release(world):
    await world.release(service("web", 3), 5)
    release = await world.publish(service("web", 3, image="app:2"))
    await world.wait(5)

    assert await world.release(scaling(0), 5) == "completed"
    assert (world.result(release), world.service().status.last_good.definition) == (
        "superseded",
        "web:1",
    )


async def test_scaling_does_not_relaunch_a_failed_release(world):
    await world.release(service("web", 3), 5)
    world.exits = second_revision_exits(10)
    bad = with_breaker(service("web", 3, image="app:2"), rollback=False)
    assert await world.release(bad) == "failed"

    for event, result in (
        (scaling(5), "completed"),
        (scaling(5), "completed"),
        (scaling(2), "completed"),
        (bad | {"desiredCount": 4}, "failed"),
    ):
        assert await world.release(event, 30) == result
        assert {task.definition for task in world.started} <= {"web:1"}
        assert len(world.running(1)) == event["desiredCount"]
        assert world.service().deployment.failure
    assert world.tasks(state=WAITING) == []
