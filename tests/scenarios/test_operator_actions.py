"""`action: promote` and `action: rollback`."""

import json

import pytest

from moorage_core.model.commit import Change
from moorage_core.model.history import ChangeKind
from moorage_core.model.strategy import Strategy
from tests.support.image_digests import ONE, THREE, TWO, Hosts
from tests.support.specs import DAEMON, mounting, service, with_breaker

PROMOTE = {"action": "promote", "serviceName": "web"}
ROLLBACK = {"action": "rollback", "serviceName": "web"}
RESTART = {"action": "update", "serviceName": "web", "forceNewDeployment": True}
PAUSE = {"targetType": "PAUSE", "lifecycleStages": ["POST_SCALE_UP"]}
CANARY = {"strategy": "CANARY", "lifecycleHooks": [PAUSE]}


def version(number, **configuration):
    return service("web", 2, env={"V": number}, fields={"deploymentConfiguration": configuration})


@pytest.fixture
async def hosts(world):
    for name in "abc":
        await world.join(name)
    return Hosts(world)


def running(world):
    return sorted(task.definition for task in world.tasks())


async def paused(world, number=2):
    release = await world.publish(version(number, **CANARY))
    await world.settle(until=lambda: world.service().deployment.staged.pause)
    return release


async def rejection(world, event):
    before = world.cluster.services.get("web")
    answer = world.answer(await world.publish(event))
    assert (answer.result, world.cluster.services.get("web")) == ("rejected", before)
    return answer.reason


async def test_a_promotion_is_answered_with_its_release(world, hosts):
    await world.deploy(version(1))
    assert "no release that is paused" in await rejection(world, PROMOTE)
    release = await paused(world)
    assert (await rejection(world, PROMOTE | {"hookId": "old"})).startswith("hookId:")
    assert (await rejection(world, PROMOTE | {"deploymentId": "1"})).startswith("deploymentId:")
    assert (await rejection(world, PROMOTE | {"desiredCount": 9})).startswith("desiredCount:")
    assert await world.deploy(PROMOTE) == "completed"
    assert (world.result(release), running(world)) == ("completed", ["web:2"] * 2)


async def test_a_rollback_fails_the_release_and_keeps_the_old_tasks(world, hosts):
    await world.deploy(version(1))
    old = {task.id for task in world.tasks()}
    release = await paused(world)
    first = await world.publish(ROLLBACK)
    assert world.result(release) == "failed"
    assert await world.deploy(ROLLBACK) == "completed"  # It goes no further back.
    assert (world.result(first), {task.id for task in world.tasks()}) == ("completed", old)


async def test_a_rollback_ends_a_deployment_that_has_failed(world, hosts):
    await world.deploy(version(1))
    world.crashes = lambda task: task.definition == "web:2"
    assert await world.deploy(with_breaker(version(2), rollback=False)) == "failed"
    assert await world.deploy(ROLLBACK) == "completed"
    assert world.service().spec.target.definition == "web:1"


async def test_each_rollback_goes_further_back_with_the_digests_that_ran(world, hosts, ledger):
    await world.deploy(version(1))
    hosts.push(TWO)
    await world.deploy(version(2))
    await world.deploy(RESTART)
    hosts.push(THREE)
    await world.deploy(RESTART)
    world.crashes = lambda task: task.definition == "web:3"
    assert await world.deploy(with_breaker(version(3))) == "failed"
    await world.deploy({"action": "update", "serviceName": "web", "desiredCount": 3})
    assert "failed, and it already runs web:2" in await rejection(world, ROLLBACK)
    await world.deploy(RESTART)

    for definition, digest in ("web:2", TWO), ("web:1", ONE):
        assert await world.deploy(ROLLBACK) == "completed"
        assert (running(world), hosts.running()) == ([definition] * 3, [digest] * 3)
    assert "no earlier good revision" in await rejection(world, ROLLBACK)
    [latest] = await world.cluster_ledger.history.entries("web", 1)
    assert latest.kind is ChangeKind.ROLLBACK


@pytest.mark.parametrize("again", [{}, {"taskDefinition": "web:2"}, {"taskDefinition": "2"}])
async def test_repeating_a_rollback_to_an_earlier_revision_joins_it(world, hosts, again):
    for number in 1, 2, 3:
        await world.deploy(version(number))
    first = await world.publish(ROLLBACK)
    await world.wait(10)
    deployment = world.service().deployment.id

    assert await world.deploy(ROLLBACK | again) == "completed"
    assert (world.result(first), running(world)) == ("completed", ["web:2"] * 2)
    assert world.service().deployment.id == deployment


@pytest.mark.parametrize("field", ["taskDefinition", "deploymentId"])
async def test_a_rollback_is_undone_only_by_name(world, hosts, field):
    for number in 1, 2:
        await world.deploy(version(number))
    first = await world.publish(ROLLBACK)
    await world.wait(10)
    names = {"taskDefinition": "web:2", "deploymentId": world.service().deployment.id}

    assert await world.deploy(ROLLBACK | {field: names[field]}) == "completed"
    assert (world.result(first), running(world)) == ("failed", ["web:2"] * 2)


async def test_a_named_revision_must_have_completed_and_skips_the_hooks(world, hosts):
    for number in range(1, 9):
        await world.deploy(version(number))
        hosts.push(TWO)
    release = await paused(world, 9)
    assert "no deployment of web:9" in await rejection(world, ROLLBACK | {"taskDefinition": "9"})
    assert await world.deploy(ROLLBACK | {"taskDefinition": "web:1"}) == "completed"
    assert (running(world), hosts.running()) == (["web:1"] * 2, [ONE] * 2)
    assert world.result(release) == "failed"
    assert await world.deploy(ROLLBACK | {"taskDefinition": "1"}) == "unchanged"


async def test_a_rollback_cancels_a_release_that_migrates_and_runs_no_migration(world, hosts):
    await world.deploy(version(1))
    await world.deploy(version(2))
    migrating = {"beforeRelease": {"command": ["migrate"]}}
    release = await world.publish(version(3) | migrating)
    assert await world.deploy(ROLLBACK) == "completed"
    assert (world.result(release), running(world)) == ("failed", ["web:2"] * 2)
    entries = await world.cluster_ledger.history.entries("web", 9)
    assert all(each.ending != "in progress" for each in entries)

    await world.deploy(version(2) | migrating)
    assert await world.deploy(ROLLBACK | {"taskDefinition": "web:1"}) == "completed"
    assert (running(world), len(world.started)) == (["web:1"] * 2, 2)


async def test_there_must_be_something_to_go_back_to(world):
    assert "no service named web" in await rejection(world, ROLLBACK)
    await world.publish(version(1))
    assert "no completed deployment" in await rejection(world, ROLLBACK)


async def test_a_plan_lists_the_steps_and_passes_the_pauses(world, hosts):
    await world.deploy(version(1))
    plan = await world.plan(version(2, **CANARY, bakeTimeInMinutes=2))
    assert plan.steps == (
        "start 2 new tasks beside the old ones",
        "pause at POST_SCALE_UP until it is promoted; after 1d, roll back",
        "send 5% of the traffic to the new tasks, and wait 10m",
        "send 100% of the traffic to the new tasks",
        "keep the old tasks for 2m, for an instant rollback",
        "stop the old tasks",
    )
    assert (plan.result, len(plan.forecast.start), len(plan.forecast.stop)) == ("completed", 2, 2)
    assert (await world.plan(version(1, **CANARY))).steps == ()


@pytest.mark.parametrize(
    "gate",
    [
        {"lifecycleHooks": [{"hookTargetArn": "arn:aws:lambda:::f", "lifecycleStages": ["X"]}]},
        {"alarms": {"alarmNames": ["errors"], "enable": True, "rollback": True}},
    ],
)
async def test_a_gate_that_cannot_be_evaluated_is_refused_from_the_next_release(world, hosts, gate):
    field = f"deploymentConfiguration.{next(iter(gate))}: cannot be honoured"
    assert (await rejection(world, version(1, **gate))).startswith(field)

    await world.deploy(version(1))
    stored = json.dumps({"deploymentConfiguration": gate | {"strategy": "CANARY"}})
    earlier = world.service().with_spec(extra_fields=stored)
    await world.commit(Change(service=earlier.amend(version=earlier.version + 1)))
    scale = {"action": "update", "serviceName": "web", "desiredCount": 3}
    assert await world.deploy(scale) == "completed"
    assert world.service().spec.strategy == Strategy()
    assert (await rejection(world, RESTART)).startswith(field)
    assert await world.deploy({"action": "delete", "serviceName": "web"}) == "completed"


@pytest.mark.parametrize("event", [service("web", 1, fields=DAEMON), mounting("web")])
async def test_tasks_that_cannot_run_twice_must_roll(world, event):
    reason = await rejection(world, event | {"deploymentConfiguration": CANARY})
    assert reason.startswith("deploymentConfiguration.strategy: must be ROLLING")
