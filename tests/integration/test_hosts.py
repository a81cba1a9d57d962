"""Hosts that freeze, vanish, come back, or say things in the wrong order."""

import asyncio
import itertools

import aiohttp
import pytest

from moorage_agent.connection import Gateway
from moorage_agent.simulated import simulated_agent
from moorage_agent_gateway import commit_parts
from moorage_controller.gateway_client import GatewayClient
from moorage_core.ecs import describe_task
from moorage_core.errors import MoorageError
from moorage_core.model import agent_protocol
from moorage_core.model.agent_protocol import (
    Hello,
    Holding,
    Inventory,
    Orders,
    Report,
    Reports,
    Welcome,
)
from moorage_core.model.instance import HelloNumber
from moorage_core.model.lifecycle import RUNNING, STOPPED
from moorage_core.model.resources import Resources
from moorage_core.spec.task_definition import parse_definition
from tests.support.cable import Cable
from tests.support.plane import Hanging, until
from tests.support.specs import service


async def test_a_task_sent_to_a_frozen_agent_stops_and_is_replaced_elsewhere(plane):
    await plane.up(assign_timeout=1, agent_heartbeat=600)
    async with Cable(plane.gateway_port) as cable:
        a = await plane.join(url=cable.url)
        cable.freeze()
        position = await plane.publish(service("web", 1))
        await until(lambda: plane.tasks("ASSIGNED", on=a))
        b = await plane.join()

        assert (await plane.answer(position))["result"] == "completed"
        [stopped] = plane.tasks("STOPPED")
        assert (stopped["stopCode"], stopped["moorage"]["fault"]) == (
            "TaskFailedToStart",
            "platform",
        )
        assert "did not take it within 1 s" in stopped["stoppedReason"]
        await until(lambda: plane.tasks("RUNNING", on=b))
        assert (await plane.remaining(a)).eni == 2, "the room is held until the agent lets it go"

        cable.mend()

        await plane.until_ledger(
            lambda cluster: cluster.remaining_resources[a.instance_id].eni == 3
        )
        await until(lambda: a.census().inventory.holdings == ())
        assert len(plane.tasks()) == 2


async def test_a_blip_restarts_nothing_and_the_host_gets_nothing_new_during_it(plane):
    await plane.up(agent_lease=600)
    async with Cable(plane.gateway_port) as cable:
        a, b = await plane.join(url=cable.url, trunking=True), await plane.join(trunking=True)
        await plane.complete(service("web", 4))

        cable.cut()
        await plane.until_ledger(lambda cluster: not cluster.instances[a.instance_id].connected)
        await plane.complete(service("other", 2))
        cable.mend()
        await plane.until_ledger(lambda cluster: cluster.remaining_resources[a.instance_id].open)

        await until(lambda: len(plane.tasks("RUNNING", service="other", on=b)) == 2)
        assert len(plane.tasks("RUNNING", on=a)) == a.census().assignments == 2
        assert len(plane.tasks()) == len((await plane.cluster()).tasks) == 6


@pytest.mark.parametrize("commit_bytes", [commit_parts.BATCH_BYTES, 1], ids=["whole", "in parts"])
async def test_a_silent_hosts_tasks_are_lost_and_are_stopped_when_it_returns(
    plane, monkeypatch, commit_bytes
):
    """The host falls silent without closing its socket."""
    monkeypatch.setattr(commit_parts, "BATCH_BYTES", commit_bytes)
    await plane.up(agent_lease=1, agent_heartbeat=1)
    async with Cable(plane.gateway_port) as cable:
        a, b = await plane.join(url=cable.url, trunking=True), await plane.join(trunking=True)
        await plane.complete(service("web", 4))

        cable.freeze()

        await until(lambda: len(plane.tasks("RUNNING", on=b)) == 4)
        stopped = plane.tasks("STOPPED", on=a)
        assert [task["moorage"]["fault"] for task in stopped] == ["platform"] * 2
        assert all("out of reach" in task["stoppedReason"] for task in stopped)
        remaining = await plane.remaining(a)
        assert (remaining.open, remaining.eni, a.resources.held.eni) == (False, 18, 2)

        cable.mend()

        await plane.until_ledger(
            lambda cluster: cluster.remaining_resources[a.instance_id].eni == 20
        )
        assert a.resources.held == Resources()


async def test_an_outage_of_the_gateway_does_not_count_against_a_lease(plane):
    await plane.up(agent_lease=600)
    async with Cable(plane.gateway_port) as cable:
        agent = await plane.join(url=cable.url)
        await plane.complete(service("web", 2))
        await plane.stop("agent-gateway")
        cable.cut()
        await plane.up("agent-gateway", agent_lease=2, replica_lease=1)
        await plane.until_ledger(lambda cluster: cluster.instances[agent.instance_id].lease_ends)
        await plane.stop("agent-gateway")
        lease_ends = (await plane.instance(agent)).lease_ends
        await until(lambda: plane.ledger.now() > lease_ends)

        await plane.up("agent-gateway", agent_lease=600)
        await plane.join()
        await plane.complete(service("other", 1))
        cable.mend()

        await plane.until_ledger(
            lambda cluster: cluster.remaining_resources[agent.instance_id].open
        )
        assert plane.tasks("STOPPED") == []


async def test_an_agent_that_comes_back_empty_has_its_tasks_replaced(plane):
    await plane.up()
    agent = await plane.join()
    await plane.complete(service("web", 3))

    agent.running.cancel()
    again = await plane.join(key=agent.host.key)

    await until(lambda: len(plane.tasks("STOPPED")) == len(plane.tasks("RUNNING")) == 3)
    assert again.instance_id == agent.instance_id
    assert (again.census().assignments, again.census().misfits) == (3, 0)


async def test_a_host_whose_attach_hangs_is_quarantined_and_avoided(plane):
    await plane.up(assign_timeout=1, quarantine=600)
    faulty = await plane.join(zone="a", network=Hanging())
    sound = await plane.join(zone="b")

    await plane.complete(service("web", 2))

    await until(lambda: len(plane.tasks("RUNNING", on=sound)) == 2)
    [stopped] = plane.tasks("STOPPED", on=faulty)
    assert (stopped["stopCode"], stopped["moorage"]["fault"]) == ("TaskFailedToStart", "platform")
    assert not (await plane.remaining(faulty)).open


class ScriptedAgent:
    """An agent that sends the messages that the test gives it, over the real protocol."""

    KEY = "k" * 32
    CAPACITY = Resources(cpu=4096, memory=8192)

    def __init__(self, plane):
        self._plane = plane
        self.instance_id = agent_protocol.instance_id(self.KEY)
        self.heard = []

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(headers={"Authorization": "Bearer join"})
        url = self._plane.endpoints.gateway_url + agent_protocol.AGENT_ROUTE
        self.socket = await self._session.ws_connect(url)
        self._listening = asyncio.create_task(self._listen())
        return self

    async def __aexit__(self, *_):
        await self._session.close()
        self._listening.cancel()

    async def _listen(self):
        async for frame in self.socket:
            self.heard.append(agent_protocol.from_gateway(frame.data))

    async def say(self, message):
        await self.socket.send_bytes(agent_protocol.encode(message))

    async def hello(self, *holdings, key=KEY, version=agent_protocol.PROTOCOL, **fields):
        inventory = Inventory(capacity=self.CAPACITY, holdings=holdings)
        names = {"cluster": "default", "hostname": "scripted", "agent_version": "0"}
        await self.say(
            Hello(protocol=version, key=key, attributes={}, inventory=inventory, **names | fields)
        )

    def ordered(self, kind):
        orders = [message for message in self.heard if isinstance(message, Orders)]
        return [each for message in orders for each in getattr(message, kind)]


async def test_a_hello_that_arrives_after_a_later_one_is_ignored(plane):
    await plane.up()
    async with ScriptedAgent(plane) as earlier, ScriptedAgent(plane) as later:
        await later.hello(number=HelloNumber(1.5, 2))
        await until(lambda: later.heard)
        await earlier.hello(number=HelloNumber(1.5, 1))
        await until(lambda: earlier.socket.closed)
        assert (earlier.heard, (await plane.instance(later)).epoch) == ([], 1)

    async with ScriptedAgent(plane) as restarted:
        await restarted.hello(number=HelloNumber(0.5, 1))
        await until(lambda: restarted.heard)


@pytest.mark.parametrize("order", list(itertools.permutations(["hello", "heartbeat", "report"])))
async def test_reconnect_messages_in_any_order_leave_one_live_copy(plane, order):
    await plane.up(agent_lease=0.2)
    mapping = {"containerPort": 80, "hostPort": 8080}
    async with ScriptedAgent(plane) as agent:
        await agent.hello()
        await until(lambda: agent.heard)
        await plane.publish(service("web", 1, network="bridge", portMappings=[mapping]))
        [old] = await until(lambda: agent.ordered("assign"))
        running = Report(task=old.task, attempt=1, state=RUNNING)
        await agent.say(Reports((running,)))
        await until(lambda: plane.tasks("RUNNING"))
    [replacement] = await until(lambda: plane.tasks("STOPPED") and plane.blocked())
    demand = next(iter((await plane.cluster()).tasks.values())).demand

    async with ScriptedAgent(plane) as agent:
        messages = {
            "hello": lambda: agent.hello(Holding(running, demand)),
            "heartbeat": agent.socket.ping,
            "report": lambda: agent.say(Reports((running,))),
        }
        for name in order * 2:
            await messages[name]()

        await until(lambda: [stop.task for stop in agent.ordered("stop")] == [old.task])
        await until(lambda: plane.blocked()[0]["moorage"]["blocker"] == "RESOURCE:PORTS")
        assert agent.ordered("assign") == []

        stopped = Report(task=old.task, attempt=1, state=STOPPED)
        await agent.say(Reports((stopped,)))
        [new] = await until(lambda: agent.ordered("assign"))
        now_running = Report(task=new.task, attempt=1, state=RUNNING)
        await agent.say(Reports((stopped, running, now_running, now_running)))

        [live] = await until(lambda: plane.tasks("RUNNING"))
        assert live["taskArn"] == replacement["taskArn"]
        assert len(plane.tasks()) == 2
        remaining = await plane.remaining(agent)
        assert (remaining.cpu, remaining.memory, remaining.ports) == (
            4096 - 256,
            8192 - 256,
            ("8080/tcp",),
        )


async def test_a_task_that_never_ran_is_never_announced_as_running(plane):
    await plane.up(restart_backoff=600)
    await plane.join()

    await plane.publish(service("web", 1, env={"SIM_START_SECONDS": "soon"}))

    [last] = await until(lambda: plane.tasks("STOPPED"))
    for event in plane.task_events:
        assert event["detail"]["lastStatus"] != "RUNNING"
        assert "startedAt" not in event["detail"]
    assert (last["stopCode"], last["moorage"]["fault"]) == ("TaskFailedToStart", "user")
    ledger = plane.ledger.cluster("default")
    [stored] = await ledger.tasks([last["taskArn"][-32:]])
    definition = parse_definition(
        (await ledger.task_definitions.revisions(["web:1"]))["web:1"].text
    )
    assert describe_task("default", stored.record, definition, stored.updated_at) == last
    assert last["healthStatus"] == "UNKNOWN"


async def test_an_agent_cannot_speak_for_another_instance(plane):
    await plane.up()
    owner = await plane.join()
    await plane.complete(service("web", 1))
    [task] = (await plane.cluster()).tasks

    async with ScriptedAgent(plane) as other:
        await other.hello()
        await other.say(Reports((Report(task=task, attempt=1, state=STOPPED),)))
        await until(lambda: other.ordered("forget"))

    assert (await plane.cluster()).tasks[task].state is RUNNING
    assert (await plane.remaining(owner)).eni == 2


async def test_a_newer_connection_ends_the_older(plane):
    await plane.up()
    async with ScriptedAgent(plane) as older, ScriptedAgent(plane) as newer:
        await older.hello()
        await until(lambda: older.heard)
        await newer.hello()

        await until(lambda: older.socket.closed)
        welcome = Welcome(newer.instance_id, protects_tasks=True, takes_loads=True)
        await until(lambda: newer.heard == [welcome])
        assert (await plane.instance(newer)).open


async def test_a_bad_token_or_hello_is_turned_away(plane):
    await plane.up()

    with pytest.raises(MoorageError, match="token"):
        await simulated_agent(Gateway(plane.endpoints.gateway_url, "wrong"), "m5.large").run()
    with pytest.raises(MoorageError, match="operator token"):
        await GatewayClient(plane.endpoints.gateway_url, "join").census("default")
    for fault, words in (({"key": "short"}, "key"), ({"version": 99}, "protocol 99")):
        async with ScriptedAgent(plane) as agent:
            await agent.hello(**fault)
            [refusal] = await until(lambda agent=agent: agent.heard)
            assert words in refusal.reason
    assert (await plane.cluster()).instances == {}


async def test_any_gateway_replica_reaches_an_agent_that_another_holds(plane):
    await plane.up()
    await plane.up("agent-gateway")
    agent = await plane.join(url=plane.gateway_urls[1])
    await plane.complete(service("web", 1))
    [task] = (await plane.cluster()).tasks

    client = GatewayClient(plane.gateway_urls[0], plane.endpoints.operator_token)

    assert "simulated" in (await client.logs("default", task, "", 10))["app"].lower()
    assert (await client.census("default"))[agent.instance_id].assignments == 1
