"""A task tied to a full host gets its capacity back, and no advice leads it from its data."""

import pytest

from moorage import Client
from moorage_api.extensions.drain import host_path_warnings
from moorage_core.explain import Situation, explain_task
from moorage_core.model.lifecycle import STOPPED, WAITING, Fault
from moorage_core.model.service import CRASH_LOOP_ATTEMPTS
from tests.support.specs import (
    deletion,
    member_of,
    mounting,
    on_port,
    queue,
    service,
    with_breaker,
)
from tests.support.volumes import come_back, join, report, still_running


async def fill(world, db, rival):
    """db fills the only host, and the rival waits for it."""
    await join(world, "a", cpu=1024)
    assert await world.deploy(db) == "completed"
    assert await world.deploy(rival) == "blocked"
    return world.tasks("db")[0]


@pytest.fixture
async def db(world):
    return await fill(world, mounting("db", 1, 1024), service("web", 1, 1024))


async def crash(world):
    await report(world, world.tasks("db")[0], STOPPED, fault=Fault.USER)
    await world.act_at_once()


def running(world):
    return [name for name in world.cluster.services if world.tasks(name)]


RIVALS = {
    "for CPU": (mounting("db", 1, 1024), service("web", 1, 1024)),
    "for a port": (mounting(**on_port(80)), service("web", 1, **on_port(80))),
    "of a reader": (mounting("db", 1, 1024, read_only=True), service("web", 1, 1024)),
}


@pytest.mark.parametrize(("event", "rival"), RIVALS.values(), ids=RIVALS)
async def test_its_capacity_is_kept_through_the_backoff_and_explain_says_so(world, event, rival):
    await fill(world, event, rival)
    await crash(world)
    assert running(world) == []
    [waiting] = world.tasks("web", WAITING)
    [miss] = explain_task(waiting, Situation(world.cluster, world.now)).misses
    assert "kept for db" in str(miss)
    await world.settle()
    assert running(world) == ["db"]


@pytest.mark.parametrize("read_only", [False, True], ids=["writer", "reader"])
@pytest.mark.parametrize("survived", [False, True], ids=["rebooted", "cut off"])
async def test_its_capacity_is_kept_when_its_host_returns(world, survived, read_only):
    db = await fill(world, mounting("db", 1, 1024, read_only=read_only), service("web", 1, 1024))
    await world.lose("a")
    await world.settle()
    await come_back(world, "a", *[still_running(db)] * survived)
    if survived:
        await report(world, db, STOPPED)
        await world.settle()
    assert running(world) == ["db"]


async def test_a_tied_task_that_was_waiting_does_not_take_the_capacity_of_another(world):
    await join(world, "a", cpu=1024)
    for count in 1, 0:
        await world.deploy(mounting("cache", count, 1024, volume="other"))
    await world.deploy(mounting("db", 1, 1024))
    assert await world.deploy(mounting("cache", 1, 1024, volume="other")) == "blocked"
    await crash(world)
    await world.settle()
    assert running(world) == ["db"]
    await world.lose("a")
    await world.settle()
    await come_back(world, "a")
    assert running(world) == ["db"]


@pytest.mark.parametrize("event", [mounting("db", 0, 1024), deletion("db")], ids=["0", "deleted"])
async def test_nothing_is_kept_for_a_service_that_wants_no_task(world, db, event):
    await crash(world)
    assert running(world) == []
    await world.publish(event)
    await world.act_at_once()
    assert running(world) == ["web"]


async def test_nothing_is_kept_for_a_service_that_its_quota_blocks(world):
    in_queue = mounting("db", 1, 1024, fields={"queue": "root.data"})
    await world.quota(queue("data", cpu=1024))
    await fill(world, in_queue, service("web", 1, 1024))
    await crash(world)
    assert running(world) == []
    await world.quota(queue("data", cpu=512))
    await world.act_at_once()
    assert running(world) == ["web"]


async def test_nothing_is_kept_through_a_long_crash_loop(world, db):
    world.crashes = lambda task: task.service == "db"
    await world.settle()
    assert running(world) == ["web"]
    assert world.service("db").status.backoff.attempts == CRASH_LOOP_ATTEMPTS


async def test_a_crash_loop_that_has_ended_is_not_held_against_it(world):
    await join(world, "a", cpu=1024)
    world.crashes = lambda task: world.service("db").status.backoff.attempts < CRASH_LOOP_ATTEMPTS
    assert await world.deploy(mounting("db", 1, 1024)) == "completed"
    await world.deploy(service("web", 1, 1024))
    await world.wait(100)
    await report(world, world.tasks("db")[0], STOPPED, fault=Fault.USER)
    assert world.placement().reservation_requests == []


async def test_nothing_is_kept_for_a_failed_deployment(world):
    await join(world, "a", cpu=1024)
    world.crashes = lambda task: task.service == "db"
    once = {"thresholdConfiguration": {"type": "COUNT", "value": 1}}
    assert await world.deploy(with_breaker(mounting("db", 1, 1024), **once)) == "failed"
    assert world.cluster.instances["a"].volumes == ("data",)
    assert world.service("db").status.backoff.attempts < CRASH_LOOP_ATTEMPTS
    assert await world.deploy(service("web", 1, 1024)) == "completed"


DATA = {
    "the host path /srv/db": {"host": {"sourcePath": "/srv/db"}},
    "the shared volume data": {"dockerVolumeConfiguration": {"scope": "shared"}},
}


@pytest.mark.parametrize("data", DATA)
async def test_explain_warns_of_the_data_that_a_constraint_may_keep_a_task_with(world, api, data):
    await join(world, "a", attributes={"role": "db"})
    await join(world, "b")
    await world.drain("a")
    await world.deploy(mounting(kind=DATA[data], fields=member_of("attribute:role == db")))
    advice = (await Client().explain("db")).advice
    assert advice[0].startswith("End the drain of a")
    assert advice[1].startswith("Keep the constraint `attribute:role == db`")
    assert all(data in each for each in advice[1:])
    assert "Loosen" not in str(advice)


async def test_a_drain_warns_of_a_host_path_that_a_constraint_keeps_a_task_with(world, api):
    data = "the host path /srv/db"
    await join(world, "a", attributes={"role": "db"})
    await join(world, "b")
    await world.deploy(mounting(kind=DATA[data], fields=member_of("attribute:role == db")))
    await world.drain("a")
    await world.settle()
    explained = await Client().explain("db")
    assert "unable to drain a" in explained.cause
    assert data in explained.advice[-1]
    [warning] = await host_path_warnings(world.cluster_ledger, world.cluster, "a")
    assert warning.startswith(f"Warning: db mounts {data} on a")
    assert await host_path_warnings(world.cluster_ledger, world.cluster, "b") == []


async def test_a_rollback_to_a_writer_with_a_count_of_3_says_to_scale_to_1(world, api):
    await join(world, "a")
    await world.deploy(mounting())
    world.crashes = lambda task: task.definition == "db:2"
    assert await world.deploy(with_breaker(service("db", 3))) == "failed"
    assert len(world.tasks("db")) == 1
    assert "scale db to 1" in world.service("db").status.blocker
    assert (await Client().explain("db")).advice == ("Scale db to 1",)
    assert await world.deploy(mounting()) == "completed"
