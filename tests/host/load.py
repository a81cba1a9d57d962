"""A steady load through the proxy, on services that do nothing to help: see `APP`."""

import asyncio
import contextlib
import random
import time
from typing import NamedTuple

import aiohttp

from tests.host import stand_in_images
from tests.support.plane import until

PER_SECOND = 20
SLOW_SECONDS = 5
TIMEOUT = 15

APP = """
import http.client, os, signal, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        time.sleep(float(self.headers.get("Wait", 0)))
        said = os.environ["VERSION"].encode()
        if self.path == "/api":
            api = http.client.HTTPConnection("api", 8080, timeout=10)
            api.request("POST", "/")
            said += b" " + api.getresponse().read()
            api.close()
        status = b"500 Broken" if said == b"broken" else b"200 OK"
        head = b"HTTP/1.1 %s\\r\\nContent-Length: %d\\r\\n\\r\\n" % (status, len(said))
        self.wfile.write(head + said)

signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
time.sleep(1)
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("", 8080), Handler).serve_forever()
"""
"""It listens only a second after it starts, keeps connections open, and dies at once on SIGTERM.

The version "broken" answers 500."""


def app(name, count, version, *, network, cpu, **fields):
    container = {
        "name": name,
        "image": stand_in_images.PYTHON,
        "command": ["python", "-c", APP],
        "cpu": cpu,
        "memory": 64,
        "environment": [{"name": "VERSION", "value": str(version)}],
        "portMappings": [{"containerPort": 8080, "name": "http"}],
    }
    definition = {"family": name, "networkMode": network, "containerDefinitions": [container]}
    return {"serviceName": name, "desiredCount": count, "taskDefinition": definition} | fields


class Outcome(NamedTuple):
    sent: float
    path: str
    slow: bool
    said: str
    error: str


class Load:
    """Sends POSTs, which no client or proxy repeats. Half go on from `web` to `api`, by name.

    One in ten takes 5 s, so that every stop finds some in flight.
    """

    def __init__(self, port, paths=("/", "/api")):
        self._url, self._paths = f"http://127.0.0.1:{port}", paths
        self.outcomes = []

    @contextlib.asynccontextmanager
    async def running(self):
        """It ends once every request has been answered."""
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(TIMEOUT)
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            asyncio.TaskGroup() as requests,
        ):
            sending = requests.create_task(self._keep_sending(session, requests))
            yield self
            sending.cancel()

    async def _keep_sending(self, session, requests):
        chance = random.Random(0)  # A fixed order would fall in step with the proxy's round robin.
        while True:
            path, slow = chance.choice(self._paths), chance.random() < 0.1
            requests.create_task(self._send(session, path, slow))
            await asyncio.sleep(1 / PER_SECOND)

    async def _send(self, session, path, slow):
        sent, said, error = time.time(), "", ""
        try:
            headers = {"Wait": str(SLOW_SECONDS * slow)}
            async with session.post(self._url + path, headers=headers) as reply:
                said = await reply.text()
                error = "" if reply.status == 200 else f"status {reply.status}"
        except (aiohttp.ClientError, TimeoutError) as failure:
            error = repr(failure)
        self.outcomes.append(Outcome(sent, path, slow, said, error))

    @property
    def failures(self):
        return [each for each in self.outcomes if each.error]

    async def next(self, count):
        """Waits for the outcomes of that many requests that have yet to be sent."""
        since = time.time()

        def later():
            found = [each for each in self.outcomes if each.sent > since]
            return len(found) >= count and found

        return await until(later, 60)
