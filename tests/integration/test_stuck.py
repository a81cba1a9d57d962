"""Each way to be stuck: what `moorage explain` says, and what a search of Jaeger finds."""

import asyncio
import re

import pytest
from msgspec.structs import replace

from moorage_agent.simulated import SimulatedNetwork
from moorage_cli.commands.explain import show
from moorage_core.model.lifecycle import ASSIGNED, STARTING, STOPPING, WAITING
from tests.support.api import api_client
from tests.support.cable import Cable
from tests.support.plane import SERVICES, Hanging, until
from tests.support.specs import deletion, member, member_of, on_port, queue, service
from tests.support.traces import spans_of, traces


class OnCall:
    """An operator who has Jaeger, and a key that can only read."""

    def __init__(self, plane, jaeger, capsys):
        self.plane, self.jaeger, self._capsys = plane, jaeger, capsys
        self.client = None

    async def up(self, *, without=(), **settings):
        services = {*SERVICES, "quota", "preemption", "watchdog", "ingress", "api"}.difference(
            without
        )
        services -= self.plane.running.keys() & {"api"}  # Two cannot have one address.
        traced = {"zipkin_endpoint": self.jaeger.zipkin_endpoint, "stuck_after": 0.3}
        await self.plane.up(*services, **traced | settings)
        key = await self.plane.ledger.account.create_key("on-call", read_only=True)
        held = replace(self.plane.endpoints, access_key_id=key.id, secret_access_key=key.secret)
        self.client = api_client(held, jaeger_url=self.jaeger.url)

    async def task(self, state, name="web"):
        def find(cluster):
            tasks = cluster.tasks_of(f"service:{name}")
            return next((task for task in tasks if task.state is state), None)

        return await self.plane.until_ledger(find)

    async def check(self, state, code, *phrases, span):
        """The one task of `web` is stuck in `state`. Returns all that `explain` printed."""
        task = await self.task(state)

        async def reported():
            spans = await spans_of(self.jaeger, task.id)
            found = [each for each in spans if each["tags"].get("code") == code]
            return next((each for each in found if span in each["tags"]["reason"]), None)

        report = await until(reported)
        assert (report["operationName"], report["warnings"]) == ("task.stuck", None)
        assert (report["tags"]["error"], report["tags"]["state"]) == (True, state)
        found = await traces(self.jaeger, service="watchdog", tags='{"stuck":"true"}', limit=500)
        assert int(task.id, 16) in [int(trace["traceID"], 16) for trace in found]

        explanation = await self.client.explain(task.id[:8])
        assert (explanation.stuck, explanation.code) == (True, code)
        assert explanation.owner == report["tags"]["owner"]
        assert (await self.client.explain("web")).troubles[0].example.code == code
        self._capsys.readouterr()
        show(explanation)
        printed = self._capsys.readouterr().out
        for phrase in (f"has been {state} for", "and is stuck", *phrases):
            assert phrase in printed, printed
        assert printed.endswith(f"{self.jaeger.url}/trace/{task.id}\n")
        return printed


@pytest.fixture
def on_call(plane, jaeger, capsys):
    return OnCall(plane, jaeger, capsys)


async def crowd(on_call, hog, web, **size):
    """`hog` runs on the only instance, and `web` is left waiting."""
    await on_call.up()
    await on_call.plane.join(size={"cpu": 4096, "memory": 4096, "eni": 8} | size)
    await on_call.plane.complete(hog)
    await on_call.plane.publish(web)


async def test_no_cpu(on_call):
    await crowd(on_call, service("hog", 3, 1024), service("web", 1, 2048))
    printed = await on_call.check(
        WAITING,
        "RESOURCE:CPU",
        "0  has 2048 CPU units free (removes 1)",
        "lacks 1024 CPU units: 1024 of 4096 free; held by hog (3072, in 3 tasks)",
        "Lower the task's cpu from 2048 to 1024",
        span="no instance that could run it has 2048 CPU units free",
    )
    assert re.search(r"Make room on sim-\S+ by stopping \w{8} \(hog\)\n", printed)
    assert "Outage" not in printed


async def test_no_memory(on_call):
    await crowd(on_call, service("hog", 1), service("web", 1, 256, 8192))
    await on_call.check(
        WAITING,
        "RESOURCE:MEMORY",
        "has only 4096 MiB of memory in all",
        "Add an instance that has 256 CPU units, 8192 MiB of memory and an ENI slot",
        span="needs 8192 MiB of memory; the largest instance has 4096",
    )


async def test_no_eni_slot(on_call):
    await crowd(on_call, service("hog", 2), service("web", 1), eni=2)
    await on_call.check(
        WAITING,
        "RESOURCE:ENI",
        "lacks 1 ENI slot: 0 of 2 free; held by hog (2, in 2 tasks)",
        span="has an ENI slot free",
    )


async def test_no_port(on_call):
    await crowd(on_call, service("hog", 1, **on_port(8080)), service("web", 1, **on_port(8080)))
    await on_call.check(
        WAITING,
        "RESOURCE:PORTS",
        "host port 8080/tcp is taken; held by hog",
        "Use another host port, or hostPort 0",
        span="has host port 8080/tcp free",
    )


async def test_a_constraint(on_call):
    await crowd(on_call, service("hog", 0), service("web", 1, fields=member_of("attribute:a == b")))
    await on_call.check(
        WAITING,
        "MemberOf",
        "0  satisfies `attribute:a == b` (removes 1)",
        "Loosen the constraint `attribute:a == b`: 1 instance would then do",
        span="no instance satisfies `attribute:a == b`",
    )


async def test_quota(on_call):
    await on_call.plane.up("quota", "api")
    await api_client(on_call.plane.endpoints).apply_quota({"queues": [queue("shop", cpu=600)]})
    await crowd(on_call, member("hog", 2, of="shop"), member("web", 1, of="shop"))
    await on_call.check(
        WAITING,
        "QUOTA:CPU",
        "root.shop uses 512 of its max of 600 CPU units; the task needs 256",
        "held by hog (512, in 2 tasks)",
        "Raise the max cpu of root.shop from 600 to 768",
        span="queue root.shop has no room under its max of 600 CPU units",
    )


async def test_a_silent_agent(on_call):
    await on_call.up(agent_heartbeat=0.5, assign_timeout=600)
    async with Cable(on_call.plane.gateway_port) as cable:
        await on_call.plane.complete(service("web", 0))
        await on_call.plane.join(url=cable.url, network=Hanging())
        await on_call.plane.publish(service("web", 1))
        await on_call.task(ASSIGNED)
        cable.freeze()
        await on_call.check(
            ASSIGNED,
            "AGENT_SILENT",
            "is up, runs `moorage agent`, and can reach the gateway",
            "it is declared lost, and its service replaces it",
            span="is disconnected, and has not taken the task",
        )


async def test_a_hung_attach(on_call):
    await on_call.up(assign_timeout=600)
    agent = await on_call.plane.join(network=Hanging())
    await on_call.plane.publish(service("web", 1))
    await on_call.check(
        ASSIGNED,
        "ATTACHING",
        f"`moorage drain {agent.instance_id[:8]}`",
        "Simulated task",
        "Owner       agent-gateway",
        "it is stopped, and its service replaces it",
        span="is connected, but has not attached the task's network interface",
    )


async def test_an_unmet_dependency(on_call):
    event = service("web", 1, dependsOn=[{"containerName": "migrate", "condition": "SUCCESS"}])
    migrate = {"name": "migrate", "image": "migrate:1", "memory": 64, "essential": False}
    event["taskDefinition"]["containerDefinitions"].append(migrate)
    await crowd(on_call, service("hog", 0), event)
    await on_call.check(
        STARTING,
        "DEPENDENCY",
        "--container migrate`",
        "If app need not wait for SUCCESS, change its dependsOn",
        span="Container app waits for migrate to reach SUCCESS",
    )


class NeverDetaching(SimulatedNetwork):
    async def detach(self, attempt_id):
        await asyncio.Event().wait()


async def test_a_stop_that_never_ends(on_call, monkeypatch):
    monkeypatch.setattr("moorage_core.model.task.STOP_GRACE", 0)
    await on_call.up()
    await on_call.plane.join(network=NeverDetaching())
    await on_call.plane.complete(service("web", 1, stopTimeout=1))
    await on_call.plane.publish(deletion("web"))
    await on_call.check(
        STOPPING,
        "STOP_OVERDUE",
        "Stopped by  the deployment service, for deletion",
        "its network may not detach",
        span="has not confirmed the stop, though the stopTimeout of 1 s has passed",
    )


async def test_placement_down(on_call):
    await on_call.up(without=["placement"])
    await on_call.plane.join()
    await on_call.plane.publish(service("web", 1))
    await on_call.check(
        WAITING,
        "DOWN:PLACEMENT",
        "so no task is placed. 1 instance could take it",
        "Start the placement service",
        span="The placement service is not running",
    )


async def test_relay_down(on_call):
    """The sweep would bring placement the task without the relay, so it is put off."""
    await on_call.up(sweep_interval=600)
    await on_call.plane.join()
    await on_call.plane.stop("relay")
    await on_call.plane.publish(service("web", 1))
    await on_call.check(
        WAITING,
        "DOWN:RELAY",
        "The relay service is not running, so no event is published",
        "Start the relay service",
        span="The relay service is not running",
    )
