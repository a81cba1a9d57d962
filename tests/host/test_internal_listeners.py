"""The real Traefik, with clients at a public and at a private address of this network namespace."""

import asyncio
import contextlib
import subprocess

import aiohttp
import pytest
from msgspec.structs import replace

from tests.support.proxy import Proxy, fetch, table

PUBLIC, PRIVATE = "192.0.2.78", "192.168.77.78"


@pytest.fixture
def addresses():
    for address in PUBLIC, PRIVATE:
        subprocess.run(["ip", "address", "add", f"{address}/32", "dev", "lo"], check=True)
    yield
    for address in PUBLIC, PRIVATE:
        subprocess.run(["ip", "address", "del", f"{address}/32", "dev", "lo"], check=True)


@pytest.fixture
async def proxy(addresses, tmp_path):
    async with Proxy(tmp_path) as running:
        yield running


def internal(served):
    return replace(served, listeners=(replace(*served.listeners, internal=True),))


async def status_for(source, port):
    async with aiohttp.TCPConnector(local_addr=(source, 0)) as connector:
        url, forged = f"http://127.0.0.1:{port}/", {"X-Forwarded-For": PRIVATE}
        async with aiohttp.request("GET", url, connector=connector, headers=forged) as response:
            return response.status


async def greeting_for(source, port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(source, 0))
    with contextlib.closing(writer):
        return await reader.read()


async def test_an_internal_listener_serves_only_private_addresses(proxy):
    async def greet(_, writer):
        writer.write(b"hello")
        writer.close()

    web, tcp, public, empty = (proxy.port() for _ in range(4))
    servers = [await proxy.web_server("hello")]
    state = await proxy.serve(
        web=internal(table(web, "web", servers)),
        tcp=internal(table(tcp, "tcp", [await proxy.tcp_server(greet)], protocol="tcp")),
        empty=internal(table(empty, "empty", [])),
        public=table(public, "public", servers),
    )

    assert state.problems == {}
    assert await fetch(web) == (200, "hello")
    assert [await status_for(PRIVATE, port) for port in (web, empty, public)] == [200, 503, 200]
    assert [await status_for(PUBLIC, port) for port in (web, empty, public)] == [403, 403, 200]
    assert [await greeting_for(source, tcp) for source in (PRIVATE, PUBLIC)] == [b"hello", b""]
