"""The quota and preemption services, on real Kafka and Redis."""

import asyncio
from datetime import datetime

import pytest

from tests.support.api import api_client
from tests.support.plane import until
from tests.support.specs import member, queue, with_breaker

QUOTA_CHANGE = "Moorage Quota Change"


@pytest.fixture
async def apply(plane):
    await plane.up("api")
    client = api_client(plane.endpoints)
    return lambda *queues: client.apply_quota({"queues": list(queues)})


def victims(plane):
    return [task for task in plane.tasks() if task.get("stoppedReason", "").startswith("Preempted")]


def moment(task, field):
    return datetime.fromisoformat(task[field])


async def test_a_deadline_that_passes_while_both_services_are_dead_is_kept(plane, apply):
    """If restarting them restarted the delay, a later deadline would be announced."""
    await plane.up()
    await plane.up("quota", "preemption", process=True)
    await plane.join("m5.4xlarge", trunking=True)
    await apply(queue("shop", "3s", cpu=10240))
    await plane.complete(with_breaker(member("web", 10, 1024, of="shop")))

    await apply(queue("shop", "3s", cpu=6144))
    await asyncio.gather(plane.stop("quota"), plane.stop("preemption"))

    [lowered] = await until(lambda: plane.details(QUOTA_CHANGE, eventName="QUOTA_LOWERED"))
    deadline = moment(lowered, "deadline")
    await plane.publish(member("late", 1, 1, of="shop"))
    await until(lambda: plane.blocked("late") and plane.ledger.now() > deadline.timestamp() * 1000)
    await plane.up("quota", process=True)
    shop = (await plane.until_ledger(lambda c: c.queues["root.shop"].overdue_since and c)).queues
    assert shop["root.shop"].overdue_since == round(deadline.timestamp() * 1000)
    await plane.up("preemption", process=True)

    await until(lambda: len(plane.blocked("web")) == len(plane.tasks("STOPPED")) == 4)
    await until(lambda: plane.details(QUOTA_CHANGE, eventName="QUOTA_MET"))
    for task in victims(plane):
        assert "queue root.shop was lowered to 6144 CPU units" in task["stoppedReason"]
        assert (task["stopCode"], task["moorage"]["fault"]) == (
            "ServiceSchedulerInitiated",
            "platform",
        )
    assert (len(victims(plane)), len(plane.tasks(service="web"))) == (4, 14)
    assert (await plane.cluster()).services["web"].deployment.failed_tasks == 0


async def test_two_workers_stop_only_the_one_large_task_and_give_it_its_stop_timeout(
    plane, apply, monkeypatch
):
    monkeypatch.setattr("moorage_controller.replica.Replica.owns", lambda *_: True)
    await plane.up()
    await plane.up("quota", "quota", "preemption", "preemption")
    await plane.join(trunking=True)
    await apply(queue("shop"))
    stubborn = {"of": "shop", "env": {"SIM_STOP_SECONDS": 1000}, "stopTimeout": 2}
    await plane.complete(member("small", 3, 512, **stubborn))
    await plane.complete(member("large", 1, 2048, **stubborn))

    await apply(queue("shop", "0s", cpu=1536))

    [stopped] = await until(lambda: plane.tasks("STOPPED"))
    assert (victims(plane), stopped["group"]) == ([stopped], "service:large")
    assert (moment(stopped, "stoppedAt") - moment(stopped, "stoppingAt")).total_seconds() >= 2


async def test_one_eviction_frees_capacity_that_is_held_for_the_higher_priority(plane):
    await plane.up()
    await plane.up("placement", "preemption", "preemption")
    agent = await plane.join(trunking=True)
    await plane.complete(member("low", 4, 1024, of="default", env={"SIM_STOP_SECONDS": 1}))

    await plane.complete(member("high", 1, 1024, of="default", priority=1))

    await until(lambda: plane.blocked("low"))
    assert (len(victims(plane)), agent.census().assignments) == (1, 5)


async def test_without_either_service_placement_goes_on_and_no_limit_is_exceeded(plane, apply):
    await plane.up()
    await plane.up("placement", "placement", process=True)
    agent = await plane.join("m5.4xlarge", trunking=True)

    async def limit_to(tasks):
        await plane.up("quota")
        await apply(queue("shop", tasks=tasks), queue("shop.a", eni=4), queue("shop.b"))
        await plane.stop("quota")

    await limit_to(10)
    events = [member(f"{name}{n}", 5, 64, of=f"shop.{name}") for name in "ab" for n in range(3)]
    await asyncio.gather(*map(plane.publish, events))
    await plane.complete(member("outsider", 2, 64, of="default"))

    await until(lambda: len(plane.tasks("RUNNING")) == 12 and len(plane.blocked()) == 20)
    assert agent.census().peak.eni == 12

    await limit_to(100)

    await until(lambda: len(plane.tasks("RUNNING")) == 2 + 4 + 15)
    await until(lambda: {task["moorage"]["blocker"] for task in plane.blocked()} == {"QUOTA:ENI"})
    assert agent.census().peak.eni == 21


async def test_freed_capacity_is_shared_fairly_among_several_placers(plane, apply):
    await plane.up()
    await plane.up("placement", "placement", "quota")
    await apply(*(queue(name) for name in "abcd"))
    for name in "abcd":
        await plane.publish(member(name, 20, 64, of=name))
    await until(lambda: len(plane.blocked()) == 80)

    await plane.join(trunking=True)

    await until(lambda: len(plane.tasks("RUNNING")) == 20)
    assert [len(plane.tasks("RUNNING", service=name)) for name in "abcd"] == [5] * 4


async def test_a_quota_that_guarantees_keep_from_being_met_is_said_to_be(plane, apply):
    await plane.up()
    await plane.up("quota", "preemption")
    await plane.join()
    await apply(queue("shop"))
    await plane.complete(member("web", 2, 1024, of="shop"))

    report = await apply(queue("shop", "0s", guaranteed={"cpu": 1500}, cpu=1500))

    [event] = await until(lambda: plane.details(QUOTA_CHANGE, eventName="QUOTA_UNENFORCEABLE"))
    assert event["reason"] == report.unenforceable["root.shop"]
    assert victims(plane) == []
