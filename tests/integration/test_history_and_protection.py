"""The history, service revisions and scale-in protection, as users and tasks reach them."""

import asyncio
import json
import os
import signal
import sys
from datetime import UTC, datetime, timedelta

import aiohttp
import psutil
import pytest

from moorage import ChangedField, Client, Invalid
from moorage_cli.commands.history import print_history
from tests.support import specs
from tests.support.plane import until
from tests.support.specs import definition, service

STATE = "/task-protection/v1/state"
PROTECTS_ITSELF = f"""
curl -s -X PUT $ECS_AGENT_URI{STATE} -d '{{"ProtectionEnabled": true, "ExpiresInMinutes": 5}}'
exec sleep 600
"""


def minutes_until(when):
    return round((when - datetime.now(UTC)) / timedelta(minutes=1))


async def test_the_history_and_the_revisions_say_what_ran(plane, ecs, monkeypatch, capsys):
    for name, value in plane.endpoints.as_env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("moorage._history._PAGE", 2)
    await plane.join(trunking=True)
    for event in service("web", 1), service("web", 1, image="app:2", env={"KEY": "hunter2"}):
        await plane.complete(event)
    await ecs.update_service(service="web", desiredCount=2)

    scale, release, create = await Client().history("web", limit=None)
    await print_history("web", "default", 2, as_json=False)

    assert (scale.changes, create.kind) == ((ChangedField("desiredCount", 1, 2),), "create")
    assert (release.result, release.images) == ("completed", {"app": "app:2"})
    printed = capsys.readouterr().out
    assert "containerDefinitions[app].image: app:1 -> app:2" in printed
    assert "environment[KEY] changed\nThere are earlier changes" in printed
    with pytest.raises(Invalid, match="no service named wbe"):
        await Client().history("wbe")

    listed = (await ecs.list_service_deployments(service="web"))["serviceDeployments"]
    arns = [each["targetServiceRevisionArn"] for each in listed]
    reply = await ecs.describe_service_revisions(serviceRevisionArns=[*arns, f"{arns[0]}0"])
    assert [
        (each["taskDefinition"][-5:], each["containerImages"][0]["image"])
        for each in reply["serviceRevisions"]
    ] == [("web:2", "app:2"), ("web:1", "app:1")]
    assert [each["reason"] for each in reply["failures"]] == ["MISSING"]


async def test_the_api_protects_a_services_tasks_but_not_from_stop_task(plane, ecs):
    await plane.join(trunking=True)
    await plane.complete(service("web", 1))
    [arn] = (await ecs.list_tasks())["taskArns"]
    await ecs.register(definition("job"))
    job = (await ecs.run_task(taskDefinition="job"))["tasks"][0]["taskArn"]

    reply = await ecs.update_task_protection(
        cluster="default", tasks=[arn, job, "0" * 32], protectionEnabled=True
    )

    assert minutes_until(reply["protectedTasks"][0]["expirationDate"]) == 120
    assert [each["reason"] for each in reply["failures"]] == ["TASK_NOT_VALID", "MISSING"]
    read = await ecs.get_task_protection(cluster="default", tasks=[arn])
    assert read["protectedTasks"] == reply["protectedTasks"]
    request = {"cluster": "default", "tasks": [arn], "protectionEnabled": True}
    refusal = await ecs.refusal("update_task_protection", **request, expiresInMinutes=2881)
    assert "expiresInMinutes: must be" in refusal

    position = await plane.publish(service("web", 0))
    await until(lambda: plane.details("ECS Service Action", eventName="SERVICE_TASKS_PROTECTED"))
    assert (await ecs.task(arn))["desiredStatus"] == "RUNNING"
    await ecs.stop_task(task=arn)
    assert (await plane.answer(position))["result"] == "completed"


@pytest.mark.slow
async def test_a_task_protects_itself_and_stops_once_it_has_ended_that(plane, tmp_path):
    await plane.up()
    agent = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "moorage_cli", "agent", "--runtime", "process"),
        env=os.environ | plane.endpoints.as_env() | {"MOORAGE_HOME": str(tmp_path / "home")},
    )

    def worker(count):
        return service("web", count, network="bridge", command=["sh", "-c", PROTECTS_ITSELF])

    def url_of_task():
        sleeping = (p for p in psutil.Process(agent.pid).children(True) if p.name() == "sleep")
        return next((each.environ()["ECS_AGENT_URI"] + STATE for each in sleeping), None)

    async def ask(method, body=None):
        async with aiohttp.request(method, url, data=body and json.dumps(body)) as reply:
            return reply.status, await reply.json()

    try:
        await plane.complete(worker(1))
        url = await until(url_of_task)
        _, reply = await ask("GET")
        assert minutes_until(datetime.fromisoformat(reply["protection"]["ExpirationDate"])) == 5
        for bad in {"ProtectionEnabled": "yes"}, {"ProtectionEnabled": True, "Minutes": 1}, [1]:
            assert (await ask("PUT", bad))[0] == 400

        position = await plane.publish(worker(0))
        await until(
            lambda: plane.details("ECS Service Action", eventName="SERVICE_TASKS_PROTECTED")
        )
        await plane.stop("deployment")
        _, reply = await ask("PUT", {"ProtectionEnabled": False})
        assert reply["protection"]["ProtectionEnabled"] is False

        await plane.stop("agent-gateway")
        assert (await ask("GET"))[0] == 503
        await plane.up("agent-gateway", "deployment")
        assert (await plane.answer(position))["result"] == "completed"
        await plane.complete(specs.deletion("web"))
    finally:
        agent.send_signal(signal.SIGINT)
        await agent.wait()
