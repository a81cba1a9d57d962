"""Gateways give hosts their subnets. The hosts here are sockets that speak the agents' protocol."""

import asyncio
import contextlib
import secrets

import aiohttp
import pytest

from moorage_core.model import agent_protocol
from moorage_core.model.agent_headers import CLUSTER_HEADER, KEY_HEADER
from moorage_core.model.agent_protocol import (
    Hello,
    Inventory,
    Orders,
    Report,
    Reports,
    Subnets,
    Welcome,
)
from moorage_core.model.lifecycle import RUNNING, STARTING
from moorage_core.model.resources import Resources
from moorage_core.model.task_network import NetworkState
from moorage_ledger.task_subnets import KEY
from tests.host.commands import printed
from tests.support.plane import until
from tests.support.scripted_gateway import container

SUBNET = "10.208.1.0/24"


class Host:
    """With `released`, its agent is of the release that knew nothing of `Subnets`."""

    def __init__(self, name, cluster="default", *, released=False):
        self.name, self.cluster, self.key = name, cluster, secrets.token_hex(32)
        self.instance_id = agent_protocol.instance_id(self.key)
        self._network = None if released else NetworkState(wants_subnet=True, subnet=SUBNET)
        self.heard = []

    def _inventory(self, **fields):
        return Inventory(capacity=Resources(1024, 1024, eni=9), network=self._network, **fields)

    async def join(self, plane, session, url=None):
        self.heard.clear()
        headers = {CLUSTER_HEADER: self.cluster, KEY_HEADER: self.key}
        self.socket = await session.ws_connect(
            (url or plane.endpoints.gateway_url) + agent_protocol.AGENT_ROUTE,
            headers=headers | {"Authorization": f"Bearer {plane.endpoints.join_token}"},
        )
        hello = Hello(
            protocol=agent_protocol.PROTOCOL,
            key=self.key,
            cluster=self.cluster,
            hostname=self.name,
            agent_version="1",
            attributes={"moorage.task-subnet": SUBNET},
            inventory=self._inventory(),
        )
        await self.socket.send_bytes(agent_protocol.encode(hello))
        plane.in_background(self._read())
        await until(lambda: self.said(Welcome))
        return self

    async def _read(self):
        with contextlib.suppress(ConnectionError):
            async for frame in self.socket:
                self.heard.append(agent_protocol.from_gateway(frame.data))

    async def lose_firewall(self):
        self._network = NetworkState(wants_subnet=True, subnet=SUBNET, fixed=True, problem="locked")
        await self.socket.send_bytes(agent_protocol.encode(self._inventory()))

    async def run_assigned(self):
        """Reports that its next task runs."""
        (orders,) = await until(lambda: self.said(Orders))
        self.heard.remove(orders)
        (order,) = orders.assign
        reports = (
            Report(task=order.task, attempt=order.attempt, state=state)
            for state in (STARTING, RUNNING)
        )
        await self.socket.send_bytes(agent_protocol.encode(Reports(tuple(reports))))

    async def leave(self):
        await self.socket.send_bytes(agent_protocol.encode(self._inventory(leaving=True)))
        await self.socket.close()

    def said(self, kind):
        return [each for each in self.heard if isinstance(each, kind)]


@pytest.fixture
async def session():
    async with aiohttp.ClientSession() as opened:
        yield opened


async def test_hosts_of_two_clusters_and_two_gateways_never_share_a_subnet(plane, session):
    await plane.up("relay", "agent-gateway")
    await plane.up("agent-gateway")
    await plane.join()
    assert (await plane.ledger.task_subnets.read()).entries == {}

    hosts = [Host(f"host-{n}", ("default", "other")[n // 6]) for n in range(12)]
    await asyncio.gather(
        *(host.join(plane, session, plane.gateway_urls[n % 2]) for n, host in enumerate(hosts))
    )
    given = {host.said(Subnets)[0].subnet for host in hosts}
    assert len(given) == 12
    await until(lambda: all({p.subnet for p in h.said(Subnets)[-1].peers} == given for h in hosts))

    await hosts[0].leave()
    await until(lambda: len(hosts[-1].said(Subnets)[-1].peers) == 11)

    away = hosts[1]
    await away.socket.close()
    await plane.until_ledger(lambda cluster: not cluster.instances[away.instance_id].connected)
    await plane.ledger._redis.call("DEL", KEY)

    async def entered_again():
        entries = (await plane.ledger.task_subnets.read()).entries.values()
        return {each.subnet for each in entries} == given - {hosts[0].said(Subnets)[0].subnet}

    await until(entered_again)


async def test_a_released_agents_subnet_is_kept_and_a_collision_closes_its_slots(plane, session):
    await plane.up()
    first = await Host("first", "other", released=True).join(plane, session)
    second = await Host("second", released=True).join(plane, session)
    new = await Host("new", "other").join(plane, session)
    assert new.said(Subnets)[0].subnet != SUBNET
    instance = await plane.instance(second)
    assert instance.capacity.eni == 0
    assert f"{SUBNET} of first" in instance.network_problem

    definition = {"family": "web", "networkMode": "awsvpc", "containerDefinitions": [container()]}
    await plane.publish({"serviceName": "web", "desiredCount": 1, "taskDefinition": definition})
    await until(plane.blocked)
    await first.leave()
    await until(lambda: second.said(Orders))
    assert (await plane.instance(second)).network_problem == ""
    assert second.said(Subnets) == []


async def test_a_host_without_slots_keeps_its_awsvpc_tasks_and_takes_others(plane, session):
    async def deploy(name, mode, **fields):
        definition = {"family": name, "networkMode": mode, "containerDefinitions": [container()]}
        position = await plane.publish({"serviceName": name, "taskDefinition": definition} | fields)
        await host.run_assigned()
        assert (await plane.answer(position))["result"] == "completed"

    await plane.up()
    await plane.up("api")
    host = await Host("host").join(plane, session)
    await deploy("web", "awsvpc", desiredCount=1)
    await deploy("daemon", "awsvpc", schedulingStrategy="DAEMON")
    await host.lose_firewall()
    await plane.until_ledger(lambda cluster: cluster.instances[host.instance_id].network_problem)
    await plane.publish({"serviceName": "web", "action": "update", "desiredCount": 2})
    await until(plane.blocked)
    await deploy("other", "bridge", desiredCount=1)
    assert len(plane.tasks("RUNNING")) == 3
    assert "no new awsvpc tasks: locked" in await printed(plane, "instances")
