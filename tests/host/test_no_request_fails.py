"""Every planned change, under load on two Docker hosts.

With MOORAGE_TEST_RELEASES=20, as in `make soak`, every drain takes its default time, so do the
first two releases' proofs, and at the end a host is killed. Otherwise there is one release, with a
shorter proof and delay.
"""

import asyncio
import os
import time

import pytest

from moorage_core.model.ingress_status import UnreachableHost
from tests.host import stand_in_images
from tests.host.commands import printed
from tests.host.load import SLOW_SECONDS, Load, app
from tests.host.two_hosts import two_hosts
from tests.support.plane import SERVICES, until
from tests.support.specs import strategy

RELEASES = int(os.environ.get("MOORAGE_TEST_RELEASES", "1"))
CONTROL_PLANE = (*SERVICES, "preemption", "api", "ingress")
HOST_CPU, WEB_CPU = 16384, 2048


class Shop:
    """`web` is behind the proxy, on host ports. It calls `api`, whose tasks have addresses."""

    def __init__(self, plane):
        self.plane, self.port = plane, plane.reserve_port()

    def events(self, version):
        fields = strategy("spread instanceId")
        route = {"port": self.port, "containerPort": 8080}
        if RELEASES == 1:
            route["deregistrationDelay"] = f"{SLOW_SECONDS - 1}s"  # The TTL is added to it.
        if RELEASES == 1 or version > 2:
            fields["minHealthyTime"] = "1s"
        alias = {"portName": "http", "clientAliases": [{"port": 8080, "dnsName": "api"}]}
        connect = {"enabled": True, "services": [alias]}
        api = app("api", 2, version, network="awsvpc", cpu=128, **fields)
        web = app("web", 4, version, network="bridge", cpu=WEB_CPU, ingress=[route], **fields)
        return api | {"serviceConnectConfiguration": connect}, web

    async def complete(self, event):
        position = await self.plane.publish(event)
        [answer] = await until(lambda: self.plane.answers(position), 150)
        assert answer["result"] == "completed", answer

    async def release(self, version):
        await asyncio.gather(*map(self.complete, self.events(version)))

    def running(self, service, **where):
        return [each["taskArn"] for each in self.plane.tasks("RUNNING", service=service, **where)]

    async def until_stopped(self, arns):
        await until(lambda: set(arns) <= {t["taskArn"] for t in self.plane.tasks("STOPPED")}, 90)

    async def until_steady(self):
        await self.plane.until_ledger(
            lambda cluster: all(each.status.steady for each in cluster.services.values())
        )


async def stop_a_task_of_each(shop):
    stopped = [shop.running(name)[0] for name in ("web", "api")]
    await printed(shop.plane, "stop", *stopped)
    await shop.until_stopped(stopped)
    await shop.until_steady()


async def scale_in(shop):
    await shop.complete({"action": "update", "serviceName": "web", "desiredCount": 2})


async def drain(shop, host):
    await printed(shop.plane, "drain", host.instance_id, "--wait")
    await printed(shop.plane, "drain", host.instance_id, "--undo")


async def preempt(shop):
    """It fits on neither host beside a task of `web`."""
    cpu = HOST_CPU - WEB_CPU + 1
    await shop.complete(app("urgent", 1, 0, network="bridge", cpu=cpu, priority=100))
    assert any("reempt" in each["stoppedReason"] for each in shop.plane.tasks("STOPPED"))
    await shop.complete({"action": "delete", "serviceName": "urgent"})


async def restart_everything_but_the_tasks(shop, hosts, load):
    before = shop.running("web") + shop.running("api")
    await asyncio.gather(*(host.restart_agent() for host in hosts))
    await asyncio.gather(*map(shop.plane.stop, CONTROL_PLANE))
    await load.next(40)
    await shop.plane.up(*CONTROL_PLANE, process=True)
    await shop.plane.until_ledger(
        lambda cluster: all(each.epoch > 2 and each.open for each in cluster.instances.values())
    )
    assert shop.running("web") + shop.running("api") == before


async def release(shop, version, load):
    await shop.release(version)
    said = {each.said for each in await load.next(40)}
    assert (load.failures, said) == ([], {f"{version}", f"{version} {version}"})


async def kill(shop, host):
    """Only the requests that are sent before it has left the rotation may fail."""
    assert shop.running("web", on=host)
    assert shop.running("api", on=host)

    def is_out(cluster):
        record = cluster.records(UnreachableHost).get(host.instance_id)
        return record and record.since

    async with Load(shop.port).running() as load:
        await load.next(20)
        killed_at = time.time()
        await host.kill()
        await shop.plane.until_ledger(is_out)
        await load.next(20)
        out_at = time.time()
        await load.next(100)

    later = [each for each in load.failures if each.sent > killed_at]
    print(f"A host was killed. {len(load.failures) - len(later)} requests in flight failed")
    for path in "/", "/api":
        times = [each.sent - killed_at for each in later if each.path == path]
        print(f"  and {len(times)} later ones for {path}, until {max(times, default=0):.1f} s")
    assert [each for each in later if each.sent > out_at] == []


@pytest.mark.soak
@pytest.mark.timeout(400 + 60 * RELEASES)
async def test_no_planned_change_fails_a_request(plane, tmp_path):
    plane.settings.clear()
    shop = Shop(plane)
    async with two_hosts(plane, tmp_path) as hosts:
        await plane.up(*CONTROL_PLANE, "proxy", process=True)
        await hosts.start()
        await asyncio.gather(*(asyncio.to_thread(stand_in_images.python, h.dockerd) for h in hosts))
        await shop.release(0)

        async with Load(shop.port).running() as load:
            for version in range(1, RELEASES):
                await release(shop, version, load)
            await stop_a_task_of_each(shop)
            await restart_everything_but_the_tasks(shop, hosts, load)
            await scale_in(shop)
            await preempt(shop)
            await shop.until_steady()
            await drain(shop, next(host for host in hosts if shop.running("web", on=host)))
            await release(shop, RELEASES, load)
        slow = sum(each.slow for each in load.outcomes)
        print(f"{len(load.failures)} of {len(load.outcomes)} requests failed; {slow} were slow")
        assert load.failures == []

        if RELEASES > 1:
            await kill(shop, hosts[1])
