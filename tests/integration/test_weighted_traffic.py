"""A release's weights and counts, in the real Traefik."""

import asyncio
from collections import Counter

import aiohttp
import pytest
from aiohttp import web
from msgspec.structs import replace

from moorage_core.model.ingress_status import Requests
from moorage_core.routing.table import Revision
from tests.support.plane import until
from tests.support.proxy import Proxy, fetch, server, table

pytestmark = pytest.mark.slow


@pytest.fixture
async def proxy(tmp_path):
    async with Proxy(tmp_path) as running:
        yield running


def sides(old, new, percent):
    return [
        replace(each, revision=Revision(release="r", is_new=is_new, percent=share))
        for servers, is_new, share in ((old, False, 100 - percent), (new, True, percent))
        for each in servers
        if share
    ]


async def test_shares_are_exact_and_a_shift_or_a_return_fails_no_request(proxy):
    def greeting(text):
        return lambda _, writer: (writer.write(text), writer.close())

    async def greeted():
        reader, writer = await asyncio.open_connection("127.0.0.1", tcp_port)
        text = await reader.read()
        writer.close()
        return text

    async def shift(percent):
        await proxy.serve(
            web=table(port, "web", sides(old, new, percent)),
            db=table(tcp_port, "db", sides([old_db], [new_db], percent), protocol="tcp"),
        )

    async def keep_posting():
        async with aiohttp.ClientSession() as session:
            while not done:
                async with session.post(f"http://127.0.0.1:{port}/", data=b"x") as response:
                    answers[response.status, await response.text()] += 1

    port, tcp_port = proxy.port(), proxy.port()
    old = [await proxy.web_server("old")]
    new = [await proxy.web_server("new") for _ in range(3)]
    old_db, new_db = [await proxy.tcp_server(greeting(each)) for each in (b"old", b"new")]
    await shift(20)
    assert Counter([(await fetch(port))[1] for _ in range(50)]) == {"old": 40, "new": 10}
    assert Counter([await greeted() for _ in range(20)]) == {b"old": 16, b"new": 4}

    answers, done = Counter(), False
    clients = asyncio.gather(*(keep_posting() for _ in range(3)))
    for percent, text in [(100, "new"), (0, "old")] * 3:
        await shift(percent)
        assert (await fetch(port), await greeted()) == ((200, text), text.encode())
    done = True
    await clients
    assert set(answers) == {(200, "old"), (200, "new")}


async def test_requests_are_counted_by_revision_but_not_those_that_a_dead_host_costs(proxy):
    async def as_asked(request):
        return web.Response(status=int(request.path[1:]))

    async def counted(*statuses):
        for status in statuses:
            await fetch(port, f"/{status}")
        return {each.is_new: each.requests for each in await proxy.client.releases()}

    port, old, new = proxy.port(), await proxy.web_server("old"), await proxy.web_server(as_asked)
    await proxy.serve(web=table(port, "web", sides([old], [new], 50)))
    expected = {True: Requests(4, 2), False: Requests(4, 0)}
    assert await counted(200, 200, 404, 404, 500, 500, 502, 502) == expected
    assert await counted() == {}
    assert sum(each.count for each in await proxy.client.requests()) == 8

    refusing = server(proxy.port())
    await proxy.serve(web=table(port, "web", sides([old], [refusing], 50)))
    assert (await counted(200, 200, 200))[True].share == 1

    dead, _ = proxy.silent_server("dead")
    await proxy.serve(web=table(port, "web", sides([old], [dead], 50)))

    async def is_spared():
        return True not in await counted(200, 200)

    await until(is_spared)
