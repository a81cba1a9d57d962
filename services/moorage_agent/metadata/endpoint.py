"""The HTTP server. Each container has a URL that only it is told, and that shows only its task."""

import asyncio
import contextlib
import hmac
from dataclasses import dataclass, field
from ipaddress import IPv4Interface
from pathlib import Path
from typing import Self

from aiohttp import web

from moorage_agent.hooks.interface import Attempt
from moorage_agent.host import Host
from moorage_agent.metadata import documents
from moorage_agent.metadata.documents import status_of
from moorage_agent.metadata.inspection import Details, Inspector
from moorage_agent.metadata.listeners import Listeners
from moorage_agent.metadata.protection import ProtectionRequests, rate_limit
from moorage_agent.runtimes.docker.engine import UNREACHABLE, Json, Refused
from moorage_agent.runtimes.interface import Launch
from moorage_controller.token_bucket import TokenBucket
from moorage_core.ecs.arns import as_uuid

START_SECONDS = 2.5
"""How long a request waits for the agent to learn of its container's start, or to adopt it."""
DETAILS_SECONDS = 2
"""How long it waits for the engine. OpenTelemetry gives up after 5 s in all."""


@dataclass(slots=True)
class ServedTask:
    attempt: Attempt
    inspector: Inspector
    launches: dict[str, Launch] = field(default_factory=dict)
    """By container, for those that have been given a URL."""
    details: dict[str, Details] = field(default_factory=dict)
    """By container: the last that were found. They are used while the engine does not answer."""
    protection_limit: TokenBucket = field(default_factory=rate_limit)


class MetadataEndpoint:
    def __init__(self, host: Host, state_dir: Path) -> None:
        self.protection = ProtectionRequests(host.cluster)
        self._host = host
        self._containers: dict[str, tuple[ServedTask, str]] = {}
        """Each one's task and name, by the token in its URL."""
        app = web.Application()
        app.router.add_get("/v4/{token}", self._container)
        app.router.add_get("/v4/{token}/", self._container)
        app.router.add_get("/v4/{token}/task", self._task)
        app.router.add_get("/v4/{token}/taskWithTags", self._task_with_tags)
        app.router.add_get("/v4/{token}/stats", self._container_stats)
        app.router.add_get("/v4/{token}/task/stats", self._task_stats)
        app.router.add_get("/api/{token}/task-protection/v1/state", self._protection)
        app.router.add_put("/api/{token}/task-protection/v1/state", self._protection)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._listeners = Listeners(self._runner, state_dir / "metadata-ports")

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await self._listeners.reopen()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def add(self, task: ServedTask) -> None:
        for each in task.attempt.definition.container_definitions:
            self._containers[self._token(task.attempt.id, each.name)] = task, each.name

    def remove(self, attempt: Attempt) -> None:
        for each in attempt.definition.container_definitions:
            self._containers.pop(self._token(attempt.id, each.name), None)

    async def url(self, launch: Launch, interface: IPv4Interface) -> str:
        """Raises OSError if it cannot listen there."""
        token = self._token(launch.attempt_id, launch.container.name)
        return f"{await self._listeners.origin(interface)}/v4/{token}"

    def _token(self, attempt_id: str, container: str) -> str:
        """It follows from the instance's secret key, so the next agent arrives at the same."""
        subject = f"metadata {attempt_id} {container}".encode()
        return as_uuid(hmac.digest(self._host.key.encode(), subject, "sha256").hex()[:32])

    async def _container(self, request: web.Request) -> web.Response:
        task, name = await self._caller(request)
        container = next(
            each for each in task.attempt.definition.container_definitions if each.name == name
        )
        details = await _details(task, name)
        return web.json_response(
            documents.container_document(self._host, task.attempt, container, details)
        )

    async def _task(self, request: web.Request) -> web.Response:
        task, _ = await self._caller(request)
        return web.json_response(await self._describe(task))

    async def _task_with_tags(self, request: web.Request) -> web.Response:
        task, _ = await self._caller(request)
        return web.json_response(await self._describe(task) | documents.tags_document(task.attempt))

    async def _container_stats(self, request: web.Request) -> web.Response:
        return web.json_response(await _stats(*await self._caller(request)))

    async def _task_stats(self, request: web.Request) -> web.Response:
        task, _ = await self._caller(request)
        ids = {name: status_of(task.attempt, name).runtime_id for name in task.launches}
        started = {name: runtime_id for name, runtime_id in ids.items() if runtime_id}
        found = await asyncio.gather(*(_stats(task, name) for name in started))
        return web.json_response(dict(zip(started.values(), found, strict=True)))

    async def _protection(self, request: web.Request) -> web.Response:
        task, _ = await self._caller(request)
        return await self.protection.serve(request, task.attempt.assignment, task.protection_limit)

    async def _describe(self, task: ServedTask) -> Json:
        names = [each.name for each in task.attempt.definition.container_definitions]
        found = await asyncio.gather(*(_details(task, name) for name in names))
        return documents.task_document(
            self._host, task.attempt, dict(zip(names, found, strict=True))
        )

    async def _caller(self, request: web.Request) -> tuple[ServedTask, str]:
        local, _ = request.get_extra_info("sockname", ("", 0))
        if not (request.remote and self._listeners.admits(local, request.remote)):
            raise web.HTTPForbidden(text="Only this host's tasks may ask\n")
        token = request.match_info["token"]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                while not self._has_started(token):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        if token not in self._containers:
            raise web.HTTPNotFound(text="No container has this URL\n")
        return self._containers[token]

    def _has_started(self, token: str) -> bool:
        if token not in self._containers:
            return False
        task, name = self._containers[token]
        return status_of(task.attempt, name).status != "PENDING"


async def _details(task: ServedTask, container: str) -> Details:
    if runtime_id := status_of(task.attempt, container).runtime_id:
        with contextlib.suppress(Refused, *UNREACHABLE):
            async with asyncio.timeout(DETAILS_SECONDS):
                task.details[container] = await task.inspector.details(runtime_id)
    return task.details.get(container, Details())


async def _stats(task: ServedTask, container: str) -> Json | None:
    status = status_of(task.attempt, container)
    if status.status != "RUNNING" or container not in task.launches:
        return None
    try:
        return await task.inspector.stats(status.runtime_id, task.launches[container])
    except Refused:  # It has just exited.
        return None
    except UNREACHABLE:
        raise web.HTTPServiceUnavailable(text="The container engine does not answer\n") from None
