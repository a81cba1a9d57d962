"""examples/terraform, as its README says, with real Terraform, dockerd and default settings."""

import asyncio
import json
import tempfile
from pathlib import Path

import aiohttp
import dns.asyncquery
import dns.message
import pytest

from tests.host.dockerd import Dockerd
from tests.host.rig import RealHost
from tests.host.terraform import Terraform, what_is_left
from tests.support.ecs import Ecs
from tests.support.plane import until

pytestmark = pytest.mark.soak

FIRST, SECOND = "localhost/moorage-page:1", "localhost/moorage-page:2"
GREETING = "Hello from Terraform\n"


@pytest.fixture
def dockerd():
    with tempfile.TemporaryDirectory(prefix="moorage") as directory:
        started = Dockerd(Path(directory)).start()
        try:
            yield started.import_image(FIRST, "ENV RELEASE=1").import_image(SECOND, "ENV RELEASE=2")
        finally:
            started.remove()


async def page(url):
    async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(5)) as reply:
        return await reply.text()


async def addresses_of(plane, name):
    query = dns.message.make_query(name, "A")
    reply = await dns.asyncquery.udp(query, "127.0.0.1", port=plane.dns_port, timeout=2)
    return {record.address for records in reply.answer for record in records}


def releases_on(dockerd):
    """The variable that each running container has from its image."""
    ids = [each["Id"] for each in json.loads(dockerd.call("GET", "/containers/json"))]
    details = (json.loads(dockerd.call("GET", f"/containers/{each}/json")) for each in ids)
    variables = (variable for each in details for variable in each["Config"]["Env"] or ())
    return [each for each in variables if each.startswith("RELEASE=")]


async def check_the_service(plane, dockerd, url, release):
    await until(lambda: releases_on(dockerd) == [f"RELEASE={release}"] * 2)
    running = plane.tasks("RUNNING", service="web")
    addresses = {each["moorage"]["address"] for each in running}
    assert (len(addresses), await addresses_of(plane, "web.shop.local")) == (2, addresses)
    assert [await page(url), await page(url)] == [GREETING] * 2


@pytest.mark.timeout(900)
async def test_the_example_is_applied_released_and_destroyed(plane, dockerd, tmp_path):
    plane.settings.clear()
    await asyncio.gather(plane.up(), plane.up("api"), plane.up_ingress())
    at, ecs = plane.endpoints, Ecs(plane.endpoints)
    terraform = Terraform(tmp_path / "module", at)
    terraform.set(image=FIRST, port=plane.reserve_port())
    await terraform.run("init")
    await terraform.apply("-target=aws_ecs_cluster.shop")

    host = RealHost(tmp_path / "agent", at.gateway_url, at.join_token, "docker", dockerd)
    await host.start("--cluster", "shop")
    try:
        await terraform.apply()
        url = await terraform.run("output", "-raw", "url")
        await check_the_service(plane, dockerd, url, release=1)
        await terraform.check_that_the_plan_is_empty()

        terraform.set(image=SECOND)
        await terraform.apply()
        await check_the_service(plane, dockerd, url, release=2)
        await terraform.check_that_the_plan_is_empty()

        await terraform.destroy("-target=aws_ecs_service.web")
        await until(lambda: host.leftovers() == [])
        await ecs.deregister_container_instance(cluster="shop", containerInstance=host.instance_id)
    finally:
        await host.close()
    await terraform.destroy()
    assert await what_is_left(at) == {}
