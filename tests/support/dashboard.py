"""A client of the dashboard's routes, which sends the same requests as its pages."""

import time

import aiohttp

from moorage_api.dashboard.tickets import Ticket
from moorage_ledger.queries import set_stuck_after
from tests.support.plane import until


async def up(plane, *services, stuck_after=0.5):
    """Starts the services and the API, and stores `stuck_after` as a watchdog would."""
    await plane.up(*services, stuck_after=stuck_after)
    await plane.up("api")
    await set_stuck_after(plane.ledger.cluster("default"), stuck_after)


def ticket(plane, key=None, *, age=0):
    at = plane.endpoints
    key_id, secret = (key.id, key.secret) if key else (at.access_key_id, at.secret_access_key)
    return str(Ticket.make(key_id, secret, time.time() - age))


class Viewer:
    def __init__(self, url, ssl=True):
        self.url, self.token, self._ssl = url, "", ssl

    async def ask(self, path, method="GET", **options):
        headers = {"Authorization": f"Bearer {self.token}"} | options.get("headers", {})
        address = f"{self.url}/v1/dashboard/{path}"
        options |= {"headers": headers, "ssl": self._ssl}
        async with aiohttp.request(method, address, **options) as reply:
            return reply.status, await reply.json()

    async def log_in(self, text):
        """Returns the reason if the login is refused, or else None."""
        status, body = await self.ask("session", "POST", data=text)
        assert status in (200, 401), body
        self.token = body.get("token", "")
        return body.get("message")

    async def get(self, path, **query):
        status, body = await self.ask(path, params=query)
        assert status == 200, body
        return body

    async def page(self, path, cluster="default", **query):
        return await self.get(f"clusters/{cluster}/{path}", **query)

    async def until(self, path, condition, **query):
        """The page, once it meets the condition."""

        async def met():
            page = await (self.get(path) if path == "status" else self.page(path, **query))
            return condition(page) and page

        return await until(met)


async def logged_in(plane, key=None):
    viewer = Viewer(plane.endpoints.api_url)
    assert await viewer.log_in(ticket(plane, key)) is None
    return viewer
