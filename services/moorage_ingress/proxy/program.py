"""Serves what the directory holds, and answers the ingress service on the socket there."""

import asyncio
import contextlib
import logging
import resource
import signal
import socket
import sqlite3
import sys
from collections.abc import AsyncIterator

import aiohttp
import msgspec
from aiohttp import web

from moorage_controller import logs
from moorage_controller.monitor import Monitor
from moorage_controller.settings import Settings
from moorage_core.errors import MoorageError
from moorage_ingress.directory import Certificates, Directory
from moorage_ingress.proxy import own_answers
from moorage_ingress.proxy.ports import Ports
from moorage_ingress.proxy.private_files import PrivateFiles
from moorage_names import server as name_server

log = logging.getLogger(__name__)

TICK_SECONDS = 1
LOCK_SECONDS = 10
"""For how long it waits for the program that it replaces."""


class Program:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._problem: str | None = "it is starting"

    async def problem(self) -> str | None:
        """A port's problem is its services' to show. The other ports work."""
        return self._problem

    async def run(self, stopping: asyncio.Event) -> None:
        settings, monitor = self._settings, Monitor()
        monitor.checks.append(self.problem)
        async with contextlib.AsyncExitStack() as stack:
            directory = stack.enter_context(Directory.of(settings))
            await _lock(directory)
            await stack.enter_async_context(monitor.listening(settings.metrics_listen))
            private = stack.enter_context(PrivateFiles(directory))
            own = await stack.enter_async_context(own_answers.listening())
            session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=1))
            await stack.enter_async_context(session)
            group = await stack.enter_async_context(asyncio.TaskGroup())
            ports = Ports(settings, directory, private, own, session, group)
            background = [
                group.create_task(each) for each in (ports.probes.run(), self._names(directory))
            ]
            async with _answering(directory, ports):
                while not stopping.is_set():
                    ports.read()
                    if self._problem is None:
                        settings.report_health()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(TICK_SECONDS / (10 if self._problem else 1)):
                            await stopping.wait()
            await ports.close()
            for task in background:
                task.cancel()

    async def _names(self, directory: Directory) -> None:
        """A name server that cannot start is tried again, and stops no route."""

        def ready() -> None:
            self._problem = None

        if not (address := self._settings.dns_listen):
            return ready()
        host, _, port = address.rpartition(":")
        while True:
            try:
                await name_server.serve(directory.zone, [(host.strip("[]"), int(port))], (), ready)
            except (OSError, sqlite3.Error) as error:
                if self._problem != (problem := f"it cannot serve names at {address}: {error}"):
                    log.error("The proxy runs, but %s", problem)
                self._problem = problem
                await asyncio.sleep(TICK_SECONDS)


async def _lock(directory: Directory) -> None:
    for _ in range(LOCK_SECONDS * 10):
        if directory.lock("proxy"):
            return
        await asyncio.sleep(0.1)
    raise MoorageError(f"Another proxy is using {directory.path}")


@contextlib.asynccontextmanager
async def _answering(directory: Directory, ports: Ports) -> AsyncIterator[None]:
    async def sync(_: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(await ports.sync()))

    async def certificates(request: web.Request) -> web.Response:
        ports.use(msgspec.json.decode(await request.read(), type=Certificates))
        return web.Response()

    async def requests(_: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(await ports.requests()))

    async def totals(_: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(await ports.totals()))

    async def releases(_: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(await ports.releases()))

    application = web.Application(client_max_size=2**30)
    application.router.add_post("/sync", sync)
    application.router.add_put("/certificates", certificates)
    application.router.add_get("/requests", requests)
    application.router.add_get("/totals", totals)
    application.router.add_post("/releases", releases)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    path = directory.path / "proxy.sock"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(directory.socket)
        path.chmod(0o600)
        try:
            await web.SockSite(runner, listener).start()
            yield
        finally:
            await runner.cleanup()
            path.unlink(missing_ok=True)


def main() -> None:
    logs.configure("proxy", "text")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # A probe for each host.

    async def run() -> None:
        settings, stopping = Settings.from_env(), asyncio.Event()
        logs.configure("proxy", settings.log_format)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        await Program(settings).run(stopping)

    try:
        asyncio.run(run())
    except MoorageError as error:
        log.error("%s", error)
        sys.exit(1)
