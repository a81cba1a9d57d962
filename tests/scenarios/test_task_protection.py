"""What scale-in protection holds off, and what it does not."""

import pytest

from moorage_core.model.commit import Change
from moorage_core.model.protection import protect
from tests.support import specs
from tests.support.specs import member, queue, service

WAITS = "waiting for the scale-in protection of 1 task to end"


async def set_protection(world, task, minutes=60):
    result = protect(world.cluster.tasks[task.id], minutes, world.cluster, world.now)
    await world.commit(Change(tasks=[result]))
    return task


async def soon_after(world, event):
    """The result after ten minutes. `deploy` would wait for every protection to expire."""
    position = await world.publish(event)
    await world.wait(600)
    return world.result(position)


def ids(world, name="web"):
    return {task.id for task in world.tasks(name)}


def newest(tasks):
    """The one that would stop first."""
    return max(tasks, key=lambda task: (task.created_at, task.id))


async def test_scaling_in_takes_the_other_tasks_and_then_waits_for_the_expiry(world):
    await world.join("a")
    await world.deploy(service("web", 3))
    kept = await set_protection(world, newest(world.tasks()))

    assert await soon_after(world, service("web", 1)) == "completed"
    assert ids(world) == {kept.id}

    assert await soon_after(world, service("web", 0)) == "blocked"
    assert world.service().status.blocker.startswith(WAITS)
    assert (ids(world), world.service().status.stalled) == ({kept.id}, False)

    await world.wait(3600)
    assert (ids(world), world.service().status.steady) == (set(), True)


@pytest.mark.parametrize(
    ("bounds", "slots"), [((100, 200), 8), ((100, 125), 8), ((50, 100), 8), ((50, 200), 4)]
)
async def test_a_release_replaces_the_others_and_ends_when_the_protection_does(
    world, bounds, slots
):
    await world.join("a", eni=slots)
    await world.deploy(service("web", 4))
    kept = await set_protection(world, newest(world.tasks()))

    position = await world.publish(service("web", 4, bounds=bounds, image="app:2"))
    await world.wait(600)

    assert [task.id for task in world.tasks() if task.definition == "web:1"] == [kept.id]
    assert world.service().status.blocker.startswith(WAITS)
    assert world.errors() == []

    await set_protection(world, kept, 0)
    await world.wait(600)
    assert world.result(position) == "completed"


async def test_a_drain_waits_beside_the_replacement(world):
    await world.join("a")
    await world.deploy(service("web", 2))
    kept = await set_protection(world, world.tasks()[0])
    await world.join("b")

    await world.drain("a")
    await world.wait(600)

    assert (world.layout(), kept.id in ids(world)) == ({"a": 1, "b": 2}, True)
    assert world.service().status.blocker.startswith(WAITS)
    await world.wait(3600)
    assert world.layout() == {"b": 2}


async def test_rebalancing_leaves_protected_tasks_until_the_expiry(world):
    await world.join("a", "a")
    await world.deploy(service("web", 2))
    for task in world.tasks():
        await set_protection(world, task)
    await world.join("b", "b")

    await world.wait(600)
    assert (world.zones(), world.service().status.steady) == ({"a": 2}, True)

    await world.wait(3600)
    assert world.zones() == {"a": 1, "b": 1}


async def test_a_change_of_rules_waits_for_a_protected_task_that_must_move(world):
    await world.join("a", "a")
    await world.deploy(service("web", 1))
    await world.join("b", "b")
    await set_protection(world, world.tasks()[0])

    assert await soon_after(world, service("web", 1, fields=specs.spread(a=0, b=100))) == "blocked"

    assert world.service().status.blocker.startswith(WAITS)
    await world.wait(3600)
    assert (world.zones(), world.service().status.steady) == ({"b": 1}, True)


async def test_it_does_not_hold_off_a_deletion(world):
    await world.join("a")
    await world.deploy(service("web", 1))
    await set_protection(world, world.tasks()[0])

    assert await soon_after(world, {"serviceName": "web", "action": "delete"}) == "completed"


async def test_it_does_not_hold_off_a_lowered_quota(world):
    await world.join("a")
    await world.quota(queue("shop", delay=0, tasks=1))
    await world.deploy(member("web", 1, of="shop"))
    await set_protection(world, world.tasks()[0])

    await world.quota(queue("shop", delay=0, tasks=0))
    await world.wait(60)

    assert world.tasks() == []


async def test_no_more_tasks_are_protected_than_are_desired_but_any_may_renew(world):
    await world.join("a")
    await world.deploy(service("web", 1))
    old = await set_protection(world, world.tasks()[0])
    await soon_after(world, service("web", 1, image="app:2"))
    [new] = [task for task in world.tasks() if task.id != old.id]

    assert protect(new, 5, world.cluster, world.now).reason == "DEPLOYMENT_BLOCKED"
    await set_protection(world, old, 120)
    assert world.cluster.tasks[old.id].protected_until == world.now + 120 * 60_000


async def test_a_blue_green_release_waits_to_clean_up(world):
    await world.join("a", eni=4)
    await world.deploy(service("web", 2))
    kept = await set_protection(world, world.tasks()[0])
    fields = {"deploymentConfiguration": {"strategy": "BLUE_GREEN", "bakeTimeInMinutes": 1}}

    position = await world.publish(service("web", 2, fields=fields, image="app:2"))
    await world.wait(600)

    assert [task.id for task in world.tasks() if task.definition == "web:1"] == [kept.id]
    assert world.service().status.blocker.startswith(WAITS)
    await world.wait(3600)
    assert world.result(position) == "completed"
