"""Canary and blue/green releases under load, on two Docker hosts, with every time at its default.

The deployment service is killed each time that a release reaches another stage.
"""

import asyncio
import contextlib
import time

import pytest

from tests.host import stand_in_images
from tests.host.commands import printed
from tests.host.load import Load, app
from tests.host.two_hosts import two_hosts
from tests.support.plane import SERVICES, until

CONTROL_PLANE = (*SERVICES, "preemption", "api", "ingress")
CANARY = {
    "strategy": "CANARY",
    "bakeTimeInMinutes": 0,
    "canaryConfiguration": {"canaryPercent": 20, "canaryBakeTimeInMinutes": 1},
}
BLUE_GREEN = {
    "strategy": "BLUE_GREEN",
    "bakeTimeInMinutes": 1,
    "lifecycleHooks": [{"targetType": "PAUSE", "lifecycleStages": ["POST_SCALE_UP"]}],
}


class Web:
    def __init__(self, plane):
        self.plane, self.port = plane, plane.reserve_port()
        self.killed_at = []

    async def publish(self, version, configuration, **options):
        route = {"port": self.port, "containerPort": 8080}
        fields = {"ingress": [route], "deploymentConfiguration": configuration} | options
        return await self.plane.publish(app("web", 2, version, network="bridge", cpu=128, **fields))

    async def answer(self, position):
        [answer] = await until(lambda: self.plane.answers(position), 300)
        return answer

    async def record(self):
        return (await self.plane.cluster()).services["web"]

    async def until_staged(self, condition):
        async def holds():
            staged = (await self.record()).deployment.staged
            return staged and condition(staged)

        await until(holds, 200)

    async def until_steady(self):
        async def holds():
            return (await self.record()).status.steady

        await until(holds, 200)

    def running(self):
        return {each["taskArn"] for each in self.plane.tasks("RUNNING", service="web")}

    @contextlib.asynccontextmanager
    async def killing_the_deployment_service(self):
        async def new_place():
            deployment = (await self.record()).deployment
            staged = deployment.staged
            place = deployment.id, staged and (staged.stage, staged.step)
            return deployment.in_progress and place not in self.killed_at and place

        async def keep_killing():
            while True:
                self.killed_at.append(await until(new_place, 600))
                await self.plane.stop("deployment")
                await self.plane.up("deployment", process=True)

        async with asyncio.TaskGroup() as group:
            killing = group.create_task(keep_killing())
            yield
            killing.cancel()


async def said(load, count):
    return [each.said for each in await load.next(count)]


async def a_canary_gets_a_fifth(web, load):
    position = await web.publish("canary", CANARY)
    await web.until_staged(lambda staged: staged.percent == 20)
    await until(lambda: any(each.said == "canary" for each in load.outcomes))
    versions = await said(load, 500)
    print(f"The canary got {versions.count('canary')} of {len(versions)} requests")
    assert versions.count("canary") / len(versions) == pytest.approx(0.2, abs=0.02)
    assert (await web.answer(position))["result"] == "completed"
    assert set(await said(load, 40)) == {"canary"}


async def green_is_promoted(web, load):
    position = await web.publish("green", BLUE_GREEN)
    await web.until_staged(lambda staged: staged.pause)
    assert set(await said(load, 40)) == {"canary"}
    await printed(web.plane, "promote", "web")
    assert (await web.answer(position))["result"] == "completed"
    assert set(await said(load, 40)) == {"green"}


async def another_is_rolled_back(web, load):
    blue, position = web.running(), await web.publish("unwanted", BLUE_GREEN)
    await web.until_staged(lambda staged: staged.pause)
    await printed(web.plane, "promote", "web")
    await until(lambda: any(each.said == "unwanted" for each in load.outcomes), 60)
    await printed(web.plane, "rollback", "web")
    assert (await web.answer(position))["result"] == "failed"
    await web.until_steady()
    assert set(await said(load, 40)) == {"green"}
    assert web.running() == blue


async def a_failing_canary_is_rolled_back(web):
    good = web.running()
    async with Load(web.port, paths=["/"]).running() as load:
        answer = await web.answer(await web.publish("broken", CANARY))
        await web.until_steady()
        assert set(await said(load, 40)) == {"green"}
    assert (answer["result"], web.running()) == ("failed", good)
    assert {(each.said, each.error) for each in load.failures} == {("broken", "status 500")}
    times = [each.sent for each in load.failures]
    print(f"{len(times)} requests failed over {max(times) - min(times):.1f} s: {answer['reason']}")


@pytest.mark.soak
@pytest.mark.timeout(1200)
async def test_staged_releases_under_load(plane, tmp_path):
    plane.settings.clear()
    web, began = Web(plane), time.time()
    async with two_hosts(plane, tmp_path) as hosts:
        await plane.up(*CONTROL_PLANE, "proxy", process=True)
        await hosts.start()
        await asyncio.gather(*(asyncio.to_thread(stand_in_images.python, h.dockerd) for h in hosts))
        assert (await web.answer(await web.publish("first", CANARY)))["result"] == "completed"

        async with web.killing_the_deployment_service():
            async with Load(web.port, paths=["/"]).running() as load:
                await a_canary_gets_a_fifth(web, load)
                await green_is_promoted(web, load)
                await another_is_rolled_back(web, load)
            print(f"{len(load.failures)} of {len(load.outcomes)} requests failed")
            assert load.failures == []
            await a_failing_canary_is_rolled_back(web)

        stages = {place[0] for _, place in web.killed_at if place}
        print(f"{len(web.killed_at)} kills in {time.time() - began:.0f} s, at {sorted(stages)}")
        assert stages >= {"SCALE_UP", "POST_SCALE_UP", "BAKE_TIME"}
        print(await printed(plane, "history", "web"))
