import json
import logging
import re
from pathlib import Path

from moorage_controller.logs import JsonLines, TextLines
from moorage_core.model.resources import Resources
from tests.support.api import api_client
from tests.support.metrics import Watched
from tests.support.plane import until
from tests.support.specs import queue, service

ALERTS = Path(__file__).parents[2] / "deploy/alerts.yml"


async def test_metrics_and_logs_tell_of_placing_waiting_refusing_and_evicting(plane, capfd):
    await plane.up("relay", "quota", "api")
    names = ("deployment", "placement", "agent-gateway", "preemption", "watchdog")
    watched = [await Watched.start(plane, name) for name in names]
    _, placement, gateway, preemption, watchdog = watched
    agent = await plane.join(size={"memory": 1024})
    assert await placement.get("/health") == (200, '{"healthy": true, "problem": null}')

    await plane.publish(service("web", 3, 128, 512))
    await placement.reaches("waiting_tasks", 1, reason="RESOURCE:MEMORY")
    await placement.reaches("placement_seconds_count", 2)
    await placement.reaches("consumer_lag_commits", 0)

    client = api_client(plane.endpoints)
    await client.apply_quota({"queues": [queue("default", "0s", memory=512)]})
    await preemption.reaches("evictions_total", 1, queue="root.default")
    await placement.reaches("waiting_tasks", 2, reason="QUOTA:MEMORY")

    agent.resources.capacity = Resources(cpu=4096, memory=512, eni=3)
    await client.apply_quota({"queues": []})
    await until(lambda: gateway.value("refusals_total"))

    async def has_counted():
        return any(sample.name == "moorage_stuck_tasks" for sample in await watchdog.samples())

    await until(has_counted)
    exported = {sample.name for each in watched for sample in await each.samples()}
    # test_ingress.py checks those of the ingress service.
    assert set(re.findall(r"moorage_(?!ingress)\w+", ALERTS.read_text())) <= exported

    lines = [json.loads(line) for line in capfd.readouterr().err.splitlines() if line[:1] == "{"]
    told = {
        (line["service"], line["message"].partition(":")[0]) for line in lines if "task" in line
    }
    assert told == {
        ("placement", "A task is blocked"),
        ("preemption", "A task is preempted"),
        ("agent-gateway", "A task was refused"),
    }
    known = {event["detail"]["taskArn"][-32:] for event in plane.task_events}
    assert {line["task"] for line in lines if "task" in line} <= known


async def test_a_service_tells_of_a_dead_relay_and_of_a_dead_redis(plane):
    await plane.up("deployment")
    placement = await Watched.start(plane, "placement")
    assert await placement.value("outbox_age_seconds") == 0
    await plane.publish(service("web", 1))
    await until(lambda: placement.value("outbox_age_seconds"))

    async def health(status):
        found, text = await placement.get("/health")
        return found == status and json.loads(text)

    plane.redis.kill()
    assert "Redis" in (await until(lambda: health(503)))["problem"]
    assert "moorage_healthy 0" in (await placement.get("/metrics"))[1]
    plane.redis.start()
    await until(lambda: health(200))


def test_a_users_text_stays_within_its_line():
    forged = "x\n2030-01-01 ERROR forged\x1b[2J"
    record = logging.makeLogRecord({"msg": "It failed: %s", "args": (forged,), "task": "ab12"})
    assert TextLines().format(record).endswith(r"x\n2030-01-01 ERROR forged\x1b[2J task=ab12")
    [line] = JsonLines("relay").format(record).splitlines()
    assert json.loads(line)["message"] == f"It failed: {forged}"
