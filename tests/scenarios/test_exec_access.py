"""Which tasks a command may be run in."""

import pytest

from moorage_core.errors import Invalid
from moorage_core.model.exec_access import check_may_exec
from moorage_core.model.exec_protocol import EXEC
from moorage_core.model.task import ContainerStatus
from tests.support.specs import service

RUNNING_APP = (ContainerStatus("app", "RUNNING"),)


def check(world, containers=RUNNING_APP):
    [task] = world.tasks()
    check_may_exec(world.cluster, task.revise(containers=containers))


def update(**fields):
    return {"action": "update", "serviceName": "web", **fields}


async def test_enabling_it_is_for_new_tasks_and_disabling_it_is_for_all(world):
    await world.join("a", capabilities=[EXEC])
    await world.deploy(service("web", 1))
    with pytest.raises(Invalid, match="enableExecuteCommand: is not set for the service web"):
        check(world)

    await world.deploy(update(enableExecuteCommand=True))
    with pytest.raises(Invalid, match=r"was created before .* moorage restart web --cluster"):
        check(world)
    await world.deploy(update(forceNewDeployment=True))
    check(world)
    with pytest.raises(Invalid, match="has no running container"):
        check(world, containers=())

    await world.deploy(update(enableExecuteCommand=False))
    with pytest.raises(Invalid, match="is not set"):
        check(world)


@pytest.mark.parametrize(
    ("host", "refusal"),
    [
        ({"capabilities": ()}, "is on a, whose agent is of an earlier release"),
        ({"simulated": True}, "is on a simulated instance"),
    ],
)
async def test_a_host_that_runs_no_commands_still_gets_the_task(world, host, refusal):
    await world.join("a", **host)
    event = service("web", 1, fields={"enableExecuteCommand": True})
    assert await world.deploy(event) == "completed"
    with pytest.raises(Invalid, match=refusal):
        check(world)


async def test_a_value_that_is_not_a_boolean_is_rejected(world):
    event = service("web", 1, fields={"enableExecuteCommand": "sometimes"})
    assert await world.deploy(event) == "rejected"
