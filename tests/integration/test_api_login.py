"""Logging in to the dashboard, and what is served to those who have not."""

import asyncio
import json
import os
import sys

import aiohttp
from msgspec.structs import replace

from moorage_api.dashboard import sessions
from moorage_api.dashboard.pages import PAGES
from moorage_api.dashboard.routes import STATIC
from moorage_api.dashboard.tickets import LINK_SECONDS
from tests.support.dashboard import Viewer, logged_in, ticket
from tests.support.ecs import post
from tests.support.plane import free_port, until


async def moorage_open(plane, *arguments, **environment):
    home = {"MOORAGE_HOME": str(plane.directory / "home")}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "moorage_cli", "open", *arguments),
        env=os.environ | home | environment,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    return (await process.communicate())[0].decode().strip()


async def test_moorage_open_gives_a_link_for_the_stacks_key_or_for_the_shells(plane):
    await plane.up("api")
    url, own = plane.endpoints.api_url, plane.endpoints.as_env()
    key = await plane.ledger.account.create_key("on call", read_only=True)
    shell = {"AWS_ACCESS_KEY_ID": key.id, "AWS_SECRET_ACCESS_KEY": key.secret}
    amazons = {"AWS_ACCESS_KEY_ID": "AKIAEXAMPLE", "AWS_SECRET_ACCESS_KEY": "theirs"}

    plain, proxied, bad, nowhere = await asyncio.gather(
        moorage_open(plane, **own, **amazons),
        moorage_open(plane, "--json", "--url", "https://ops.example/moorage/", **shell),
        moorage_open(plane, "--url", "ops.example", **own),
        moorage_open(plane),
    )

    for link, base, name in (
        (plain, url, "MOORTEST"),
        (json.loads(proxied)["url"], "https://ops.example/moorage", "on call"),
    ):
        address, _, text = link.partition("/#login=")
        assert address == base
        assert await (viewer := Viewer(url)).log_in(text) is None
        assert (await viewer.get("status"))["key"] == name
    assert "ops.example is not an address like https://" in bad
    assert "Moorage is not running" in nowhere


async def test_a_link_works_once_and_its_login_on_every_replica_until_it_is_ended(plane):
    await plane.up("api")
    first = Viewer(plane.endpoints.api_url)
    plane.endpoints = replace(plane.endpoints, api_url=f"http://127.0.0.1:{free_port()}")
    await plane.up("api")
    second, text = Viewer(plane.endpoints.api_url), ticket(plane)

    refusals = await asyncio.gather(first.log_in(text), second.log_in(text))

    assert set(refusals) == {None, "This link has been used: each one logs in once."}
    first.token = second.token = first.token or second.token
    assert await first.page("queues") == await second.page("queues")
    assert (await second.ask("session", "DELETE"))[0] == 200
    assert await first.ask("clusters/default/queues") == (401, {"message": "This login has ended."})


async def test_a_login_ends_with_its_time_its_key_or_its_keys_secret(plane, monkeypatch):
    await plane.up("api")
    key = await plane.ledger.account.create_key("", read_only=True)
    guest, owner = await logged_in(plane, key), await logged_in(plane)
    unused = ticket(plane, key)
    await guest.page("overview")

    await plane.ledger.account.revoke_key(key.id)

    status, body = await guest.ask("clusters/default/overview")
    assert (status, body["message"]) == (401, "The access key of this login was revoked.")
    assert "unknown, or revoked" in await guest.log_in(unused)

    monkeypatch.setattr(sessions, "SESSION_SECONDS", 1)
    brief = await logged_in(plane)

    async def ended():
        return (await brief.ask("status"))[0] == 401

    await until(ended)
    await owner.get("status")

    await plane.stop("api")
    plane.endpoints = replace(plane.endpoints, secret_access_key="replaced")
    await plane.up("api")
    assert (await owner.ask("status"))[0] == 401


async def test_an_outage_of_redis_is_told_as_that_and_ends_no_login(plane):
    await plane.up("api")
    viewer = await logged_in(plane)

    await asyncio.to_thread(plane.redis.stop)
    status, body = await viewer.ask("status")
    await asyncio.to_thread(plane.redis.start)

    assert (status, body["message"].startswith("Redis does not answer")) == (503, True)

    async def answered():
        return (await viewer.ask("status"))[0] == 200

    await until(answered)


async def test_nothing_but_the_files_is_served_without_a_good_link(plane):
    await plane.up("api")
    viewer = Viewer(url := plane.endpoints.api_url)
    key_id, made_at, rest = ticket(plane).split(".", 2)
    for text, why in (
        (ticket(plane, age=LINK_SECONDS + 5), "has expired"),
        (ticket(plane, age=-3600), "clock is ahead"),
        (f"{key_id}.{int(made_at) + 1}.{rest}", "unknown, or revoked"),
        (ticket(plane)[:-1], "not complete"),
        (b"\xff", "not complete"),
        ("x" * 10_000, "not complete"),
    ):
        assert why in await viewer.log_in(text)

    routes = ["status", *(f"clusters/default/{path.format(name='x')}" for path in PAGES)]
    for viewer.token in ("", ticket(plane), f"{key_id}.{'0' * 48}"):
        assert {(await viewer.ask(route))[0] for route in routes} == {401}

    token = (await logged_in(plane)).token
    status, body = await post(plane, "ListClusters", {}, {"Authorization": f"Bearer {token}"})
    assert (status, body["__type"]) == (400, "IncompleteSignatureException")

    kinds = {".js": "javascript", ".css": "css", ".svg": "svg+xml"}
    files = {
        f"/static/{file.relative_to(STATIC)}": kinds[file.suffix]
        for file in STATIC.rglob("*.*")
        if file.name != "index.html"
    }
    for path, kind in (files | {"/": "html"}).items():
        async with aiohttp.request("GET", url + path) as reply:
            assert (reply.status, reply.content_type.split("/")[1]) == (200, kind)
            policy = reply.headers["Content-Security-Policy"]
            assert policy.startswith("default-src 'none'; script-src 'self'; style-src 'self';")
