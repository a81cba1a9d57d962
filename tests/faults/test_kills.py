"""`kill -9` of each process of a whole stack, under a stream of deployments."""

import asyncio
import contextlib
import itertools
import os
import signal

import pytest

from moorage import Unavailable
from tests.support.plane import until
from tests.support.specs import service
from tests.support.stack import stack_in, wait_until_healthy

CONTROL_PLANE = ["deployment", "placement", "agent-gateway", "relay", "watchdog", "redis", "kafka"]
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
