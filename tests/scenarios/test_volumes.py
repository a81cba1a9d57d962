"""A task with a shared volume stays with its data, and is that volume's only writer."""

import json
import os
import random

import pytest
from msgspec.structs import replace

from moorage_api.extensions.volumes import set_tie
from moorage_core.errors import Invalid
from moorage_core.explain import Situation, explain_service, explain_task
from moorage_core.explain.of_drain import data_warning
from moorage_core.model.commit import ReservationRequest, Verdict, decode_commit
from moorage_core.model.lifecycle import ASSIGNED, STOPPED, WAITING, Fault, after
from moorage_core.model.resources import Demand
from moorage_core.model.volumes import predates_volumes
from moorage_core.recovery.garbage_collection import Written, expired
from tests.support.records import assigned, waiting
from tests.support.recovery import reopen
from tests.support.specs import DAEMON, affinity, deletion, mounting, service, with_breaker
from tests.support.volumes import come_back, join, report, still_running

EFS = {"efsVolumeConfiguration": {"fileSystemId": "fs-1"}}


@pytest.fixture
async def db(world):
    """The service db runs on a, and two emptier instances have joined since."""
    await join(world, "a")
    assert await world.deploy(mounting()) == "completed"
    await join(world, "b", "b", cpu=8192)
    await join(world, "c", "c", cpu=8192)
    yield world.tasks("db")[0]
    assert await world.audit() == []


async def tie(world, volume, instance):
    await set_tie(world.ledger, world.name, volume, instance)
    await world.reload()
    await world.settle()


def situation(world):
    return Situation(world.cluster, world.now)


async def rejection(world, event):
    answer = world.answer(await world.publish(event))
    assert answer.result == "rejected"
    return answer.reason


async def test_a_release_stops_the_old_task_first_and_stays_with_the_data(world, db):
    release = mounting(image="app:2", fields=affinity("attribute:ecs.availability-zone == b", 100))
    plan = await world.plan(release)
    assert plan.result == "completed"
    assert "the old task stops before the new one starts" in plan.warnings[0]
    assert [task.instance for task in plan.forecast.stop + plan.forecast.start] == ["a", "a"]

    world.slow = lambda task: task.id == db.id
    assert await world.deploy(release) == "blocked"
    assert (len(world.stopped), world.started) == (1, [])
    world.slow = lambda task: False
    await world.settle()
    assert [task.instance for task in world.started] == ["a"]
    assert world.service("db").status.steady


async def test_it_returns_after_a_crash_a_rollback_a_count_of_0_and_a_deletion(world, db):
    await report(world, db, STOPPED, fault=Fault.PLATFORM)
    await world.settle()
    assert world.layout("db") == {}  # Its host is quarantined.
    await world.drain("a", draining=False)
    await world.settle()
    assert world.layout("db") == {"a": 1}

    world.crashes = lambda task: task.definition == "db:2"
    assert await world.deploy(with_breaker(mounting(image="bad"))) == "failed"
    assert {task.instance for task in world.started} == {"a"}
    assert [task.definition for task in world.tasks("db")] == ["db:1"]

    for away in mounting(count=0), deletion("db"):
        assert await world.deploy(away) == "completed"
        assert await world.deploy(mounting()) == "completed"
        assert world.layout("db") == {"a": 1}


async def test_a_failed_release_without_rollback_brings_the_last_good_task_back(world, db):
    world.crashes = lambda task: task.definition == "db:2"
    assert await world.deploy(with_breaker(mounting(image="bad"), rollback=False)) == "failed"
    assert [(task.definition, task.instance) for task in world.tasks("db")] == [("db:1", "a")]


async def test_a_release_that_does_not_fit_beside_the_data_stops_nothing(world, db):
    assert await world.deploy(mounting("db", 1, 6000)) == "blocked"
    assert world.stopped == []
    assert "on a, which holds the shared volume data, but that host lacks" in world.errors()[-1]


async def test_a_lost_task_waits_for_its_host_and_then_for_its_own_stop(world, db):
    await world.lose("a")
    await world.settle()
    [replacement] = world.tasks("db", WAITING)
    assert replacement.blocker == "VOLUME"
    explained = explain_task(replacement, situation(world))
    assert "holds the shared volume data, but its agent is disconnected" in explained.cause
    assert explained.advice == ("Start the agent on a again",)
    assert "data, on a" in explain_service(world.service("db"), situation(world)).why_here[0]

    await come_back(world, "a", still_running(db))
    assert world.tasks("db", WAITING)[0].blocker == "VOLUME_IN_USE"
    await report(world, db, STOPPED)
    await world.settle()
    assert world.layout("db") == {"a": 1}


async def test_a_host_with_data_is_never_forgotten(world, db):
    await world.deploy(mounting(count=0))
    for name in "ab":
        await world.lose(name)
    records = [Written(world.cluster.instances[name], 0) for name in "ab"]
    assert [each.name for each in expired(world.cluster, records, after(world.now, 9), 1)] == ["b"]


async def test_the_tie_survives_a_restore_from_before_it(world):
    await join(world, "a")
    backup = await world.ledger.back_up()
    await world.deploy(mounting())
    await world.deploy(mounting(count=0))
    commits = [decode_commit(entry.commit) for entry in await world.cluster_ledger.outbox.entries()]
    await world.ledger.restore(backup)
    await reopen(world.ledger, world.now, published=commits)
    await world.reload()
    await join(world, "b")
    assert await world.deploy(mounting()) == "blocked"
    await come_back(world, "a")
    assert world.layout("db") == {"a": 1}


async def test_an_operator_releases_the_volume_of_a_host_that_is_gone(world, db):
    with pytest.raises(Invalid, match="Scale db to 0"):
        await tie(world, "data", None)
    with pytest.raises(Invalid, match="No instance holds dta"):
        await tie(world, "dta", None)
    await world.lose("a")
    await tie(world, "data", None)
    [moved] = world.tasks("db")
    assert moved.instance != "a"

    await come_back(world, "a", still_running(db))
    holders = [each.id for each in world.cluster.instances.values() if each.volumes]
    assert holders == [moved.instance]
    assert world.cluster.remaining_resources["a"].tied_volumes == ()


async def test_an_operator_moves_the_tie_after_the_data(world, db):
    await world.deploy(mounting(count=0))
    await tie(world, "data", "c")
    await world.deploy(mounting())
    assert world.layout("db") == {"c": 1}
    assert world.cluster.instances["a"].volumes == ()


async def test_a_drain_leaves_the_task_with_its_data_and_says_so(world, db):
    await world.drain("a")
    await world.settle()
    assert [task.id for task in world.tasks("db")] == [db.id]
    assert "holds the data of the shared volume data" in world.errors()[-1]
    assert "a drain does not move" in data_warning(world.cluster, world.cluster.instances["a"])
    assert data_warning(world.cluster, world.cluster.instances["b"]) is None
    assert await world.deploy(mounting(image="app:2")) == "blocked"
    assert world.stopped == []


async def test_a_second_writer_is_refused_and_readers_join_the_first(world, db):
    assert "desiredCount: must be 0 or 1" in await rejection(world, mounting(count=2))
    assert "service db writes" in await rejection(world, mounting("staging"))
    for image in "app:1", "app:2":
        assert await world.deploy(mounting("web", 3, read_only=True, image=image)) == "completed"
        assert world.layout() == {"a": 3}
    assert world.fewest_running["web"] == 3
    renamed = await world.plan(mounting(volume="other"))
    assert "The data in the shared volume data is kept, but is not copied" in renamed.warnings[1]


async def test_a_release_that_loses_the_scope_is_told_that_it_leaves_the_data(world, db):
    plan = await world.plan(mounting(kind={"dockerVolumeConfiguration": {"autoprovision": True}}))
    assert any("do not mount the shared volume data" in each for each in plan.warnings)
    assert any("deleted when its task stops" in each for each in plan.warnings)


async def test_the_first_readers_of_a_volume_agree_on_its_host(world):
    for name in "abc":
        await join(world, name, name)
    assert await world.deploy(mounting("web", 3, read_only=True)) == "completed"
    assert list(world.layout().values()) == [3]


async def test_a_start_that_found_no_volume_ties_nothing(world):
    await join(world, "a")
    world.slow = lambda task: True
    await world.deploy(mounting())
    await report(world, world.tasks("db", ASSIGNED)[0], STOPPED, fault=Fault.USER)
    assert world.cluster.remaining_resources["a"].tied_volumes == ()


async def test_a_first_task_that_ran_unheard_ties_its_host_when_the_agent_returns(world):
    await join(world, "a")
    world.slow = lambda task: True
    await world.deploy(mounting())
    [first] = world.tasks("db", ASSIGNED)
    await world.lose("a")
    await join(world, "b")
    await world.settle()
    assert world.tasks("db", WAITING)[0].blocker == "VOLUME"
    await come_back(world, "a", still_running(first))
    assert world.cluster.instances["a"].volumes == ("data",)


async def test_a_daemon_has_a_volume_on_each_host(world):
    for name in "ab":
        await join(world, name)
    for image in "app:1", "app:2":
        assert await world.deploy(mounting(fields=DAEMON, image=image)) == "completed"
        assert world.layout("db") == {"a": 1, "b": 1}
    assert not any(each.volumes for each in world.cluster.instances.values())
    assert "data" in data_warning(world.cluster, world.cluster.instances["a"])
    [warning] = (await world.plan(service("db", 1, fields=DAEMON))).warnings
    assert "do not mount the shared volume data" in warning


async def test_it_preempts_only_beside_its_data_and_waits_there_if_preempted(world):
    await join(world, "a", cpu=1024)
    await world.deploy(mounting("db", 1, 1024))
    await world.deploy(service("urgent", 1, 1024, fields={"priority": 5}))
    assert [task.service for task in world.victims] == ["db"]
    await join(world, "b", cpu=1024)
    await world.deploy(service("batch", 1, 1024, fields={"priority": -5}))
    assert (world.layout("db"), world.layout("batch")) == ({}, {"b": 1})
    await world.deploy(mounting("db", 1, 1024, fields={"priority": 9}))
    assert world.layout("db") == {"a": 1}


@pytest.mark.parametrize(
    ("name", "labels", "field"),
    [
        ("/etc", {}, "volumes[0].name"),
        ("x", {}, "volumes[0].name"),
        ("data", {"moorage.instance": "a"}, "volumes[0].dockerVolumeConfiguration.labels"),
    ],
)
async def test_a_shared_volume_that_the_engine_would_mistake_is_rejected(
    world, name, labels, field
):
    kind = {"dockerVolumeConfiguration": {"scope": "shared", "labels": labels}}
    assert field in await rejection(world, mounting(volume=name, kind=kind))


async def test_a_task_from_before_the_upgrade_is_told_apart(world, db):
    text = json.dumps(mounting()["taskDefinition"])
    stored = replace(db, capabilities=(), demand=Demand(cpu=256))
    assert predates_volumes(stored, text)
    assert not predates_volumes(db, text)
    assert not predates_volumes(stored, json.dumps(service("web", 1)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOORAGE_TEST_SEEDS", 4))))
async def test_whatever_happens_it_runs_only_with_its_data_and_comes_back(world, db, seed):
    chance = world.chance = random.Random(seed)
    world.crashes = lambda task: task.demand.cpu == 300
    for _ in range(12):
        name = chance.choice("aabc")
        host = world.cluster.instances[name]
        match chance.choice(["deploy", "deploy", "read", "drain", "outage"]):
            case "deploy":
                count, cpu = chance.choice([0, 1, 1]), chance.choice([256, 300, 512, 6000])
                event = mounting("db", count, cpu, image=f"app:{chance.randrange(3)}")
                await world.publish(with_breaker(event, rollback=chance.random() < 0.5))
            case "read":
                await world.publish(mounting("web", chance.randrange(4), read_only=True))
            case "drain":
                await world.drain(name, draining=not host.draining)
            case "outage" if host.connected:
                await world.lose(name)
            case "outage":
                await come_back(world, name, settle=False)
        await world.wait(chance.choice([0, 2, 60]))
        assert await world.audit() == []
    assert {task.instance for task in world.started} <= {"a"}

    if not world.cluster.instances["a"].connected:
        await come_back(world, "a", settle=False)
    await world.drain("a", draining=False)
    assert await world.deploy(mounting(image="app:last")) == "completed"
    assert world.layout("db") == {"a": 1}


WRITES = {"tied_volumes": ("data",), "written_volumes": ("data",)}
READS = {"tied_volumes": ("data",)}
DAEMON_WRITES = {"written_volumes": ("data",)}


@pytest.mark.parametrize("together", [True, False], ids=["one run", "two runs"])
@pytest.mark.parametrize(
    ("first", "second", "where", "granted"),
    [
        (WRITES, WRITES, "a", False),
        (WRITES, WRITES, "b", False),
        (WRITES, READS, "a", True),
        (WRITES, READS, "b", False),
        (READS, WRITES, "a", True),
        (DAEMON_WRITES, DAEMON_WRITES, "a", False),
        (DAEMON_WRITES, DAEMON_WRITES, "b", True),
        (WRITES, {"tied_volumes": ("dat",)}, "b", True),
    ],
)
async def test_the_ledger_checks_volumes_whatever_a_scheduler_chose(
    world, together, first, second, where, granted
):
    for name in "ab":
        await join(world, name)
    tasks = assigned(waiting("one", **first), "a"), assigned(waiting("two", **second), where)
    requests = [ReservationRequest(task.group, 1, [replace(task, version=1)]) for task in tasks]
    verdicts = []
    for batch in [requests] if together else [requests[:1], requests[1:]]:
        verdicts += [v async for each in world.cluster_ledger.reserve(batch) for v in each.verdicts]
    assert verdicts == [Verdict.DONE, Verdict.DONE if granted else Verdict.NO_CAPACITY]


async def test_efs_tasks_go_only_where_the_file_system_is_and_share_it(world):
    await join(world, "none")
    await join(world, "late", attributes={"moorage.efs-missing.fs-1": "/mnt/efs"})
    assert await world.deploy(mounting("web", 4, kind=EFS)) == "blocked"
    assert "Mount it at /mnt/efs on late" in world.errors()[-1]
    assert await world.deploy(service("plain", 2)) == "completed"
    assert world.layout("plain") == {"none": 1, "late": 1}
    for name in "ab":
        await join(world, name, attributes={"moorage.efs.fs-1": "/mnt/efs"})
    await world.settle()
    assert set(world.layout()) <= {"a", "b"}
    assert await world.deploy(mounting("web", 4, kind=EFS, image="app:2")) == "completed"
    assert (world.layout(), world.fewest_running["web"]) == ({"a": 2, "b": 2}, 4)
