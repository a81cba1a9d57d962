"""Tasks on two stock Docker hosts reach each other, with no subnet, route or rule set by hand."""

import asyncio
import contextlib
import signal
import socket
from ipaddress import ip_address, ip_network

from tests.host.commands import printed
from tests.host.rig import BUSYBOX, run, shell
from tests.host.two_hosts import two_hosts
from tests.support.plane import until

POOL = "10.77.0.0/23"
GREETERS = {
    "serviceName": "greeter",
    "desiredCount": 2,
    "placementConstraints": [{"type": "distinctInstance"}],
    "taskDefinition": {
        "family": "greeter",
        "networkMode": "awsvpc",
        "containerDefinitions": [shell("exec nc -ll -p 80 -e echo hello")],
    },
}


def address_of(task):
    details = {each["name"]: each["value"] for each in task["attachments"][0]["details"]}
    return details["privateIPv4Address"]


def greeting(address):
    with contextlib.suppress(OSError), socket.create_connection((address, 80), 1) as connection:
        return connection.recv(100)
    return None


async def is_greeted(host, address):
    """From inside the host's one task."""
    task = f"/run/netns/moorage-{host.instance_id[:12]}-*"
    call = f"nsenter --net=$(echo {task}) {BUSYBOX} nc -w 1 {address} 80 </dev/null || true"
    return await asyncio.to_thread(host.do, call) == "hello\n"


async def test_tasks_reach_each_other_through_reloads_restarts_and_a_dead_host(plane, tmp_path):
    async with two_hosts(plane, tmp_path) as hosts:
        await plane.up(task_pool=POOL, agent_heartbeat=1)
        await asyncio.gather(hosts.start(), hosts.start_edge())
        one, two = hosts
        for host in hosts:
            assert "-P FORWARD DROP" in host.do("iptables -S FORWARD")
            assert "moor" not in host.do("nft list ruleset")

        await plane.complete(GREETERS)
        subnets, addresses = {}, {}
        for host in hosts:
            (task,) = await until(lambda host=host: plane.tasks("RUNNING", on=host))
            addresses[host] = address_of(task)
            subnets[host] = (await plane.instance(host)).attributes["moorage.task-subnet"]
            assert ip_address(addresses[host]) in ip_network(subnets[host])
        assert set(subnets.values()) == {"10.77.0.0/24", "10.77.1.0/24"}

        async def connected():
            return await is_greeted(one, addresses[two]) and await is_greeted(two, addresses[one])

        await until(connected)
        for address in addresses.values():
            assert await asyncio.to_thread(greeting, address) == b"hello\n"
        await plane.up("api")
        assert "No mismatches" in await printed(plane, "audit")

        one.do("nft flush ruleset; iptables -P FORWARD DROP; ip route flush proto 208")
        two.do("iptables -F; iptables-legacy -P FORWARD DROP")
        await until(connected)
        assert "masquerade" in one.do("nft list ruleset")

        await plane.stop("agent-gateway")
        assert await one.agent.end(signal.SIGUSR1) == 0
        assert await connected()
        await plane.up("agent-gateway")
        await one.agent.start()
        assert (await plane.instance(one)).subnet == subnets[one]
        assert await connected()
        assert plane.tasks("STOPPED") == []

        await two.kill()
        await plane.until_ledger(lambda cluster: not cluster.instances[two.instance_id].connected)
        assert subnets[two] in one.do("ip route")
        await two.revive()
        assert (await plane.instance(two)).subnet == subnets[two]
        await until(lambda: plane.tasks("STOPPED", on=two))
        (task,) = await until(lambda: plane.tasks("RUNNING", on=two))
        addresses[two] = address_of(task)
        await until(connected)

        await plane.complete({"action": "delete", "serviceName": "greeter"})
        assert await two.agent.end() == 0
        await until(lambda: subnets[two] not in one.do("ip route") + run("ip", "route"))
        two.do("iptables-legacy -S > /run/rules; ! grep moor /run/rules")
