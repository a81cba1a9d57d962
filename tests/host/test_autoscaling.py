"""A service under a rising and falling load, on two Docker hosts, with default settings."""

import asyncio
import time

import pytest

from tests.host import stand_in_images
from tests.host.commands import printed
from tests.host.load import PER_SECOND, Load, app
from tests.host.two_hosts import two_hosts
from tests.support.plane import SERVICES, until

CONTROL_PLANE = (*SERVICES, "preemption", "api", "ingress")
TARGETS = {"requestsPerTask": PER_SECOND * 0.65, "cpu": 80}
"""One `Load` needs two tasks, and three need four or so. It scales in only if the agents'
figures on CPU arrive too."""


@pytest.mark.soak
@pytest.mark.timeout(900)
async def test_a_service_scales_out_and_in_and_no_request_fails(plane, tmp_path):
    plane.settings.clear()
    port = plane.reserve_port()
    fields = {"ingress": [{"port": port, "containerPort": 8080}]}
    fields["autoscaling"] = {"min": 2, "max": 4} | TARGETS
    event = app("web", 2, "first", network="bridge", cpu=256, **fields)

    async def deploy():
        position = await plane.publish(event)
        [answer] = await until(lambda: plane.answers(position), 150)
        return answer["result"]

    async def until_web(condition, seconds):
        async def holds():
            return condition((await plane.cluster()).services["web"])

        await until(holds, seconds)
        return time.time()

    def steady_at(count):
        return lambda web: web.status.steady and web.spec.desired == count

    async with two_hosts(plane, tmp_path) as hosts:
        await plane.up(*CONTROL_PLANE, "proxy", process=True)
        await hosts.start()
        await asyncio.gather(*(asyncio.to_thread(stand_in_images.python, h.dockerd) for h in hosts))
        assert await deploy() == "completed"

        usual, *peak = loads = [Load(port, paths=["/"]) for _ in range(3)]
        async with usual.running():
            await usual.next(40)
            async with peak[0].running(), peak[1].running():
                rose = time.time()
                scaled_out = await until_web(lambda web: web.spec.desired > 2, 90)
                await until_web(steady_at(4), 120)
                assert await deploy() == "unchanged"
                await usual.next(40)
            fell = time.time()
            scaled_in = await until_web(lambda web: web.spec.desired < 4, 400)
            # To 3 if a reading from while the load was falling is among those of the 3 minutes.
            await until_web(lambda web: steady_at(2)(web) or steady_at(3)(web), 60)
            await usual.next(40)

        failures = [each for load in loads for each in load.failures]
        print(f"{len(failures)} of {sum(len(load.outcomes) for load in loads)} requests failed")
        print(f"It scaled out after {scaled_out - rose:.0f} s, in after {scaled_in - fell:.0f} s")
        print(history := await printed(plane, "history", "web"))
        print(await printed(plane, "explain", "web"))
        assert failures == []
        assert "scaled out from 2" in history
        assert history.count("scaled in from") == 1
