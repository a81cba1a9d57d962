"""`kill -9` of each process of a whole stack, under a stream of deployments."""

import asyncio
import contextlib
import itertools
import os
import signal
from datetime import datetime

import pytest

from moorage import Unavailable
from moorage_stack.options import SERVICES
from tests.support.plane import until
from tests.support.specs import member, queue, service
from tests.support.stack import stack_in, wait_until_healthy

CONTROL_PLANE = [*SERVICES, "redis", "kafka"]
_names = (f"stream-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with stack_in(tmp_path_factory.mktemp("faults") / "home") as stack:
        stack.run("up", "--detach", "--no-agent", MOORAGE_HEALTHY_AFTER="0")
        with stack.simulating(200, "--zones", "a,b", "--trunking"):
            yield stack


async def keep_deploying(client, acknowledged):
    while True:
        name = next(_names)
        with contextlib.suppress(Unavailable):
            acknowledged[name] = await client.deploy(service(name, 2, 64, 64))
        await asyncio.sleep(0.2)


@pytest.mark.parametrize(
    "victims", [*([name] for name in CONTROL_PLANE), CONTROL_PLANE], ids="+".join
)
async def test_no_acknowledged_deployment_and_no_running_task_is_lost(stack, victims):
    acknowledged = {}
    async with stack.client() as client:
        stream = asyncio.create_task(keep_deploying(client, acknowledged))
        await until(lambda: len(acknowledged) >= 3)
        for row in await asyncio.to_thread(stack.status):
            if row["name"] in victims:
                os.kill(row["pid"], signal.SIGKILL)
        before = len(acknowledged)
        await until(lambda: len(acknowledged) >= before + 3)
        await asyncio.to_thread(wait_until_healthy, stack)
        stream.cancel()
        await asyncio.wait([stream])

        answers = [await handle.wait(90) for handle in acknowledged.values()]

    assert {answer.result for answer in answers} == {"completed"}
    tasks = stack.report("tasks", "--all")
    assert [task for task in tasks if task["desiredStatus"] != "RUNNING"] == []
    for name in acknowledged:
        own = [task["lastStatus"] for task in tasks if task["group"] == f"service:{name}"]
        assert own == ["RUNNING"] * 2
    [audit] = stack.report("audit")
    assert audit["misfits"] == 0


async def test_a_deadline_outlasts_a_kill_of_the_quota_and_preemption_services(stack):
    """Scenario 20."""

    def tree(cpu):
        return {"queues": [queue("shop", "8s", cpu=cpu)]}

    def tasks():
        return stack.report("tasks", "--all", "--service", "web")

    async with stack.client() as client:
        await client.apply_quota(tree(10240))
        assert (await (await client.deploy(member("web", 10, 1024, of="shop"))).wait(60)).ok
        doomed = [row["pid"] for row in stack.status() if row["name"] in ("quota", "preemption")]
        [deadline] = {victim.at for victim in (await client.apply_quota(tree(6144))).victims}
        for pid in doomed:
            os.kill(pid, signal.SIGKILL)

        await until(lambda: sum("blocker" in task["moorage"] for task in tasks()) == 4)

    stopped = [task for task in tasks() if task["desiredStatus"] == "STOPPED"]
    assert (len(stopped), len(tasks())) == (4, 14)
    assert min(datetime.fromisoformat(task["stoppingAt"]) for task in stopped) >= deadline
    assert not set(doomed) & {row["pid"] for row in stack.status()}
    stack.report("audit")
