"""A service on dockerd and Podman at once, under a real control plane, whose tag keeps moving."""

import contextlib
import tempfile
from pathlib import Path

from tests.host.commands import printed
from tests.host.dockerd import Dockerd
from tests.host.registry import layer
from tests.host.rig import IDLE, RealHost, shell
from tests.support.plane import until
from tests.support.specs import strategy, with_breaker


async def test_a_release_keeps_its_digest_on_every_host(plane, engine, registry, tmp_path):
    await plane.up()
    await plane.up("api")
    at = plane.endpoints

    def push(program):
        return registry.push("moving/web:1", layer({"run.sh": program}), as_list=True)

    def running():
        tasks = plane.tasks("RUNNING", service="web")
        return sorted(task["containers"][0]["imageDigest"] for task in tasks)

    def web(count, **fields):
        app = shell(". /run.sh", image=registry.image("moving/web:1"))
        definition = {"family": "web", "networkMode": "host", "containerDefinitions": [app]}
        event = {"serviceName": "web", "desiredCount": count, "taskDefinition": definition}
        return with_breaker(
            event | {"minHealthyTime": "2s"} | strategy("spread instanceId") | fields
        )

    async with contextlib.AsyncExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage"))
        dockerd = Dockerd(Path(directory)).start()
        stack.callback(dockerd.remove)
        hosts = []
        for name, each in (("docker", dockerd), ("podman", engine)):
            host = RealHost(tmp_path / name, at.gateway_url, at.join_token, "docker", each)
            host.pull_as_by_default().log_in(registry)
            stack.push_async_callback(host.close)
            hosts.append(await host.start())

        good = push(IDLE)
        await plane.complete(web(2))
        await until(lambda: running() == [good] * 2)
        assert all(plane.tasks("RUNNING", on=host) for host in hosts)

        push("exit 1")
        await plane.complete(web(3))
        assert (await plane.deploy(web(3, forceNewDeployment=True)))["result"] == "failed"
        with registry.down():
            await plane.complete({"action": "update", "serviceName": "web", "desiredCount": 4})
        await until(lambda: running() == [good] * 4)
        assert "4 of 4 tasks running" in await printed(plane, "explain", "web")

        mended = push(f"true; {IDLE}")
        await plane.complete(web(1, forceNewDeployment=True))
        await until(lambda: running() == [mended])
