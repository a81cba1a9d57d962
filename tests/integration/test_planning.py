"""The SDK's plans, set against what the services then do."""

import pytest

from moorage import FieldChange, Invalid
from tests.support.api import api_client
from tests.support.plane import SERVICES, until
from tests.support.specs import service


@pytest.fixture
async def client(plane):
    await plane.up(*SERVICES, "api")
    await plane.join()
    return api_client(plane.endpoints)


async def running(plane):
    tasks = (await plane.cluster()).tasks.values()
    return {task.id: task for task in tasks if task.live and task.instance}


async def test_a_plan_changes_nothing_and_names_the_tasks_that_a_release_then_replaces(
    plane, client
):
    await plane.complete(service("web", 2, network="bridge"))
    old = await running(plane)
    release = service("web", 3, network="bridge", env={"VERSION": 2})

    plan = await client.plan(release)

    assert (await plane.cluster()).services["web"].spec.desired == 2
    assert (plan.ok, plan.cluster, plan.service) == (True, "default", "web")
    environment = "taskDefinition.containerDefinitions[0].environment"
    assert plan.changes == (
        FieldChange(field=environment, effect="replace"),
        FieldChange(field="desiredCount", effect="scale"),
    )
    assert {task.task_id for task in plan.stop} == old.keys()
    assert {(task.task_id, task.cause) for task in plan.start} == {(None, environment)}

    await plane.complete(release)
    new = await running(plane)
    assert new.keys().isdisjoint(old)
    assert [task.instance for task in plan.start] == [task.instance for task in new.values()]
    assert (await client.plan(release)).result == "unchanged"


async def test_a_plan_gives_the_reason_for_which_a_task_then_waits(plane, client):
    event = service("large", 2, 3072)

    plan = await client.plan(event)

    assert (plan.ok, plan.result, len(plan.start)) == (False, "blocked", 1)
    [reason] = plan.unfit
    assert "RESOURCE:CPU" in reason
    await plane.publish(event)
    await until(lambda: [task["moorage"]["reason"] for task in plane.tasks("WAITING")] == [reason])


async def test_a_bad_event_is_planned_as_the_rejection_that_it_then_gets(plane, client):
    for fields in ({"desiredCount": -1}, {"queue": "root.none"}, {"cluster": "none"}):
        event = service("web", 1, fields=fields)
        plan, answer = await client.plan(event), await plane.deploy(event)
        assert (plan.result, plan.reason) == ("rejected", answer["reason"])
        assert plan.reason.startswith(*fields)
    with pytest.raises(Invalid, match="event: must be a mapping"):
        await client.plan("web.json")
