"""examples/shop, as its README says, with default settings, on dockerd and on Podman."""

import asyncio
import contextlib
import json
import secrets
import signal
import tempfile
from pathlib import Path

import aiohttp
import pytest

from tests.host.commands import printed
from tests.host.engine import real_engine
from tests.host.rig import RealHost, run
from tests.host.shop import BRIDGE_ADDRESS, bridged_dockerd, copy_example, edit, push_images
from tests.support.plane import until


@pytest.fixture(scope="module")
def dockerd():
    with bridged_dockerd() as started:
        yield started


@pytest.fixture(scope="module")
def pushed(dockerd, registry, tmp_path_factory):
    push_images(dockerd, registry, tmp_path_factory.mktemp("shop"))


@pytest.fixture(params=["dockerd", pytest.param("podman", marks=pytest.mark.soak)])
def restartable(request, dockerd):
    """An engine, and a function that restarts it in a way that ends its containers."""
    if request.param == "dockerd":
        yield dockerd, lambda: (dockerd.stop(), dockerd.start())
        return
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as service:
        podman = service.enter_context(real_engine(directory := Path(name)))

        def restart():
            # Podman's containers do not depend on its service, so they are ended as a reboot would.
            running = json.loads(podman.call("GET", "/containers/json"))
            pids = [inspect(podman, each["Id"])["State"]["Pid"] for each in running]
            service.close()
            run("kill", "-KILL", *map(str, pids))
            (directory / "socket").unlink(missing_ok=True)
            service.enter_context(real_engine(directory))

        yield podman, restart


def inspect(engine, container):
    return json.loads(engine.call("GET", f"/containers/{container}/json"))


@pytest.fixture
async def host(plane, restartable, tmp_path):
    plane.settings.clear()
    await asyncio.gather(plane.up(), plane.up("api"), plane.up_ingress())
    at, engine = plane.endpoints, restartable[0]
    host = RealHost(tmp_path / "agent", at.gateway_url, at.join_token, "docker", engine)
    host.options = ["--state-dir", str(host.state)]
    host.environ["DOCKER_CONFIG"] = str(tmp_path / "no-logins")
    yield await host.start()
    await host.close()


class Shop:
    def __init__(self, plane, directory):
        self.plane, self.directory, self.port = plane, directory, plane.reserve_port()

    async def store(self, name, value):
        (file := self.directory / "value").write_text(value)
        await printed(self.plane, "secret", "set", name, "--file", file)
        file.unlink()

    async def deploy(self, name):
        return await printed(self.plane, "deploy", self.directory / name, "--wait", "--timeout=90")

    def tasks(self, service):
        return self.plane.tasks("RUNNING", service=service)

    def task_ids(self):
        return {task["taskArn"][-32:] for task in self.plane.tasks("RUNNING")}

    async def answers(self, method="GET"):
        """To two requests, of which each web server gets one."""
        said = []
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(5)) as session:
            for _ in range(2):
                with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                    async with session.request(method, f"http://127.0.0.1:{self.port}") as reply:
                        said.append((await reply.text()).strip())
        return said

    async def until_both_say(self, text):
        async def both_say_it():
            return await self.answers() == [text, text] or await asyncio.sleep(0.2)

        await until(both_say_it, timeout=90)


@pytest.fixture
def shop(plane, registry, pushed, tmp_path):
    shop = Shop(plane, tmp_path / "shop")
    copy_example(shop.directory, registry, shop.port)
    return shop


@pytest.mark.timeout(400)
async def test_its_orders_outlast_releases_and_restarts(shop, host, restartable, registry):
    engine, restart_engine = restartable
    await shop.store("/shop/registry-login", registry.secret)
    await shop.store("/shop/db-password", secrets.token_hex(24) + "\n")
    *_, said = await asyncio.gather(*map(shop.deploy, ("db.yaml", "api.yaml", "web.yaml")))
    assert f"http://127.0.0.1:{shop.port}" in said
    await shop.until_both_say("The shop. Orders: 0")
    assert await shop.answers("POST") == ["The shop. Orders: 1", "The shop. Orders: 2"]

    [db] = shop.tasks("shop-db")
    db_port = db["containers"][0]["networkBindings"][0]["hostPort"]
    reader, writer = await asyncio.open_connection(BRIDGE_ADDRESS, db_port)
    writer.write(b"GET orders\r\n")
    assert (await reader.readline()).startswith(b"-NOAUTH")
    writer.close()
    containers = json.loads(engine.call("GET", "/containers/json"))
    assert len(containers) == 5
    for container in containers:
        process = Path(f"/proc/{inspect(engine, container['Id'])['State']['Pid']}")
        assert "CapBnd:\t0000000000000000" in (process / "status").read_text()
        with pytest.raises(OSError, match="Read-only file system"):
            (process / "root/new-file").touch()

    first = shop.task_ids()
    edit(shop.directory / "web.yaml", "shop/app:1", "shop/app:2")
    edit(shop.directory / "db.yaml", "memory: 256", "memory: 300")
    await asyncio.gather(shop.deploy("db.yaml"), shop.deploy("web.yaml"))
    await shop.until_both_say("The new shop. Orders: 2")
    assert await shop.answers("POST") == ["The new shop. Orders: 3", "The new shop. Orders: 4"]
    second = shop.task_ids()
    assert len(second - first) == 3

    await host.end(signal.SIGKILL)
    await host.start()
    assert await shop.answers("POST") == ["The new shop. Orders: 5", "The new shop. Orders: 6"]
    await printed(shop.plane, "logs", next(iter(second)))
    assert shop.task_ids() == second

    await asyncio.to_thread(restart_engine)
    await until(lambda: len(shop.task_ids() - second) == 5, timeout=120)
    await shop.until_both_say("The new shop. Orders: 6")

    for name in "shop-web", "shop-api", "shop-db":
        await shop.plane.publish({"action": "delete", "serviceName": name})
    await until(lambda: host.leftovers() == [], timeout=90)
    engine.call("DELETE", "/volumes/shop-data")
