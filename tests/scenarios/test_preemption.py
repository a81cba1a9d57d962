"""Waiting tasks that preempt running ones."""

from collections import Counter

import pytest

from moorage import Client
from moorage_core.model.lifecycle import STOPPING, WAITING
from tests.support import specs
from tests.support.specs import DAEMON, member, queue

TWO = {"cpu": 2048}


@pytest.fixture
async def world(world):
    """Capacity for four tasks of 1024."""
    await world.join("a")
    await world.quota(queue("shop"), queue("lab"))
    return world


def lost(world):
    return Counter(task.service for task in world.victims)


async def test_the_capacity_is_kept_for_the_task_that_preempted(world):
    """Without the reservation, a third task of even higher priority would take the capacity."""
    await world.deploy(member("low", 4, 1024, of="shop"))
    await world.deploy(member("rival", 1, 512, of="lab", priority=99))
    event = member("high", 1, 2048, of="shop", priority=1)
    plan = await world.plan(event)

    assert await world.deploy(event) == plan.result == "completed"

    assert (lost(world), len(plan.forecast.preempt)) == ({"low": 2}, 2)
    assert world.victims[0].reason == (
        "Preempted in queue root.shop for service high, which has the higher priority 1"
    )
    assert (world.tasks("rival"), len(world.tasks("low", WAITING))) == ([], 2)


async def test_a_task_with_a_hold_evicts_no_more_until_its_victim_is_overdue(world):
    await world.deploy(member("low", 4, 1024, of="shop"))
    world.forget()
    world.slow = lambda task: task in world.victims[:1]
    await world.publish(member("high", 1, 1024, of="shop", priority=1))

    await world.wait(40)
    assert (lost(world), world.tasks("high")) == ({"low": 1}, [])

    await world.settle()
    assert (lost(world), len(world.tasks("high"))) == ({"low": 2}, 1)


async def test_a_task_that_is_stopping_anyway_counts_as_relief(world):
    await world.deploy(member("low", 4, 1024, of="shop"))
    world.slow = lambda task: task.state is STOPPING
    await world.deploy(member("low", 3, 1024, of="shop"))
    position = await world.publish(member("high", 1, 1024, of="shop", priority=1))
    await world.wait(5)

    world.slow = lambda task: False
    await world.settle()

    assert (world.result(position), world.victims) == ("completed", [])


async def test_nothing_is_evicted_for_a_task_that_would_still_not_fit(world):
    await world.deploy(member("peer", 1, 1024, of="shop", priority=1))
    await world.deploy(member("logs", None, 1024, of="shop", fields=DAEMON))
    await world.deploy(member("low", 2, 1024, of="shop"))

    assert await world.deploy(member("high", 1, 3072, of="shop", priority=1)) == "blocked"

    assert world.victims == []


async def test_the_instance_with_the_cheapest_victims_that_the_constraints_allow_is_cleared(world):
    for name in "bc":
        await world.join(name)
    for name, priority, size in (("a", -2, 1024), ("b", -1, 1024), ("c", -1, 2048)):
        pinned = specs.member_of(f"ec2InstanceId == {name}")
        await world.deploy(
            member(name, 4096 // size, size, of="shop", priority=priority, fields=pinned)
        )

    await world.deploy(
        member("high", 1, 2048, of="shop", fields=specs.member_of("ec2InstanceId != a"))
    )

    assert lost(world) == {"c": 1}


async def test_the_holder_of_a_port_is_the_victim(world):
    await world.deploy(member("idle", 1, 1, of="shop", priority=-9))
    await world.deploy(member("holder", 1, 1, of="shop", **specs.on_port(80)))
    await world.deploy(member("high", 1, 1, of="shop", priority=1, **specs.on_port(80)))
    assert lost(world) == {"holder": 1}


async def test_a_daemon_of_higher_priority_clears_its_own_instance(world):
    await world.deploy(member("low", 4, 1024, of="shop"))
    daemon = member("logs", None, 256, of="shop", priority=1, fields=DAEMON)
    assert (await world.deploy(daemon), lost(world)) == ("completed", {"low": 1})


async def test_priority_preempts_nothing_in_another_queue(world):
    await world.deploy(member("low", 4, 1024, of="lab"))
    assert await world.deploy(member("high", 1, 1024, of="shop", priority=9)) == "blocked"


async def test_a_higher_priority_takes_quota_from_a_lower(world):
    await world.quota(queue("shop", tasks=2), queue("lab"))
    await world.deploy(member("low", 2, of="shop"))
    assert await world.deploy(member("high", 1, of="shop", priority=1)) == "completed"
    assert lost(world) == {"low": 1}


async def test_no_preemption_cuts_a_grace_period_short(world):
    await world.deploy(member("low", 4, of="shop"))
    await world.quota(queue("shop", "1h", tasks=2), queue("lab"))
    await world.publish(member("high", 1, of="shop", priority=1))

    await world.wait(3000)
    assert world.victims == []

    await world.settle()
    assert (lost(world), len(world.tasks("high"))) == ({"low": 3}, 1)


async def test_a_queue_preempts_up_to_its_guarantee_and_no_more(world):
    await world.quota(queue("shop", guaranteed=TWO), queue("lab", guaranteed={"cpu": 1024}))
    await world.deploy(member("borrower", 4, 1024, of="lab", priority=9))

    await world.deploy(member("web", 4, 1024, of="shop"))

    assert (lost(world), len(world.tasks())) == ({"borrower": 2}, 2)
    assert world.victims[0].reason.endswith("which is within the guarantee of queue root.shop")


async def test_two_queues_whose_guarantees_cannot_both_be_met_do_not_evict_each_other(world):
    three = {"cpu": 3072}
    await world.quota(queue("shop", guaranteed=three), queue("lab", guaranteed=three))
    await world.deploy(member("first", 4, 1024, of="lab"))

    await world.deploy(member("web", 4, 1024, of="shop"))

    assert (lost(world), len(world.tasks())) == ({"first": 1}, 1)


async def test_a_child_takes_its_guarantee_from_a_sibling_under_their_parents_limit(world):
    await world.quota(queue("shop", cpu=3072), queue("shop.a", guaranteed=TWO), queue("shop.b"))
    await world.deploy(member("sibling", 3, 1024, of="shop.b"))
    await world.deploy(member("outsider", 1, 1024, of="default", priority=-9))

    assert await world.deploy(member("web", 2, 1024, of="shop.a")) == "completed"

    assert lost(world) == {"sibling": 2}


@pytest.mark.parametrize(("minimum", "victims"), [(100, 1), (50, 0)])
async def test_a_rollout_preempts_only_when_it_has_stalled_and_then_for_one_task(
    world, minimum, victims
):
    await world.deploy(member("web", 2, 1024, of="shop", priority=1))
    await world.deploy(member("low", 2, 1024, of="shop"))

    event = member("web", 2, 1024, of="shop", priority=1, bounds=(minimum, 200), image="app:2")

    assert (await world.deploy(event), len(world.victims)) == ("completed", victims)
    assert len(world.tasks("low")) == 2


async def test_a_guarantee_does_not_let_a_larger_task_preempt(world):
    await world.quota(queue("shop", guaranteed={"cpu": 256}), queue("lab"))
    await world.deploy(member("borrower", 4, 1024, of="lab"))
    assert await world.deploy(member("web", 1, 4096, of="shop")) == "blocked"


async def test_a_crash_loop_stops_preempting(world):
    await world.deploy(member("low", 4, 1024, of="shop"))
    world.crashes = lambda task: task.service == "high"

    await world.deploy(member("high", 1, 1024, of="shop", priority=1))

    assert (len(world.victims) <= 3, len(world.tasks("low"))) == (True, 4)


async def test_a_dry_run_lists_the_victims_that_a_guarantee_allows(world, api):
    await world.deploy(member("borrower", 4, 1024, of="lab"))
    await world.deploy(member("web", 3, 1024, of="shop"))
    tree = [queue("shop", guaranteed=TWO), queue("lab")]

    spec = {"cluster": world.name, "queues": tree}
    report = await Client().apply_quota(spec, dry_run=True)
    await world.quota(*tree)
    await world.settle()

    assert len(report.victims) == 2
    assert {each.task_id for each in report.victims} == {task.id for task in world.victims}


async def test_a_preemptor_does_not_count_on_the_capacity_of_a_daemon_that_is_being_replaced(world):
    await world.deploy(member("logs", None, 512, of="lab", fields=DAEMON))
    await world.deploy(member("low", 7, 512, of="shop"))
    world.slow = lambda task: task.service == "logs" and task.state is STOPPING
    await world.publish(member("logs", None, 512, of="lab", fields=DAEMON, image="app:2"))
    await world.act_at_once()

    await world.publish(member("high", 1, 512, of="shop", priority=1))
    await world.act_at_once()

    assert (lost(world), len(world.tasks("high"))) == ({"low": 1}, 1)
