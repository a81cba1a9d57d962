"""`moorage logs` and `Client.logs`, through the API, with tasks that are real processes."""

import asyncio
import json
import os
from collections import defaultdict
from datetime import timedelta

import pytest

from moorage import Client, Invalid
from moorage_controller.api_client import call
from tests.support.plane import until
from tests.support.process_agent import process_agent, running
from tests.support.specs import definition, deletion, service
from tests.support.stack import MOORAGE

COUNT = "trap 'printf \"last $n\"; exit' TERM; n=0; while :; do echo $((n+=1)); sleep 0.05; done"


@pytest.fixture
async def host(plane, tmp_path, monkeypatch):
    await plane.up(stopped_retention=2)
    await plane.up("api")
    for name, value in (plane.endpoints.as_env() | {"MOORAGE_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    async with process_agent(plane, tmp_path):
        yield


async def as_reader(plane, *arguments):
    """The command's output, with a read-only key and no other credential."""
    key = await plane.ledger.account.create_key("", read_only=True)
    environ = {name: value for name, value in os.environ.items() if "MOORAGE" not in name} | {
        "MOORAGE_HOME": str(plane.directory),
        "MOORAGE_API_URL": plane.endpoints.api_url,
        "MOORAGE_ACCESS_KEY_ID": key.id,
        "MOORAGE_SECRET_ACCESS_KEY": key.secret,
    }
    process = await asyncio.create_subprocess_exec(
        *MOORAGE, *arguments, env=environ, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode()


@pytest.mark.slow
async def test_a_follower_gets_each_line_once_through_a_release_and_an_outage(plane, host):
    await plane.complete(service("web", 2, **running(COUNT)))
    lines = []

    async def follow():
        async for line in Client().logs("web", follow=True, lines=10_000):
            lines.append(line)

    plane.in_background(follow())
    await until(lambda: len({each.task_id for each in lines}) == 2)
    await plane.complete(service("web", 2, env={"RELEASE": 2}, **running(COUNT)))
    await until(lambda: len({each.task_id for each in lines}) == 4)
    times = [each.time for each in lines]
    assert times == sorted(times)

    await plane.stop("api")
    await plane.complete(service("web", 1, env={"RELEASE": 3}, **running(COUNT)))
    await plane.complete(deletion("web"))
    await plane.up("api")

    await until(lambda: sum(each.text.startswith("last") for each in lines) == 5)
    by_task = defaultdict(list)
    for each in lines:
        if each.text != "Terminated":  # The shell says so of its `sleep`.
            by_task[each.task_id].append(each.text)
    for *numbers, last in by_task.values():
        assert numbers == [str(number) for number in range(1, int(last.split()[1]) + 1)]

    middle = times[len(times) // 2]
    printed = await as_reader(plane, "logs", "web", "--json", "--since", middle.isoformat())
    read = [(each["task"], each["line"]) for each in map(json.loads, printed.splitlines())]
    assert sorted(read) == sorted((e.task_id, e.text) for e in lines if e.time >= middle)


@pytest.mark.slow
async def test_a_jobs_log_and_exit_code_outlast_its_record(plane, host):
    client, ledger = Client(), plane.ledger.cluster("default")
    job = definition("report", **running("seq 200000"))
    [task] = (await client.run_task({"taskDefinition": job})).task_ids
    await until(lambda: plane.tasks("STOPPED"))

    async def expired():
        return not await ledger.tasks([task])

    await until(expired)

    assert await as_reader(plane, "logs", task[:8], "--lines", "2") == "199999\n200000\n"
    whole = [line.text async for line in client.logs(task, since=timedelta(hours=1))]
    assert whole == [str(number) for number in range(1, 200_001)]
    assert "container app exited with 0" in (await client.explain(task[:8])).cause

    read = {"cluster": "default", "reads": [{"task": task}]}
    for operation, request, words in (
        ("ListLogSources", {"name": "nothing"}, "no task or service nothing"),
        ("ListLogSources", {}, "exactly one"),
        ("ListLogSources", {"name": "web", "cluster": "other"}, "no cluster named other"),
        ("GetLogs", read | {"lines": 0}, "lines: "),
        ("GetLogs", read | {"reads": [{"task": "../census"}]}, r"reads\[0\].task: "),
        ("GetTaskStats", {"task": task}, "has stopped"),
    ):
        with pytest.raises(Invalid, match=words):
            await call(plane.endpoints, f"Moorage.{operation}", request)
