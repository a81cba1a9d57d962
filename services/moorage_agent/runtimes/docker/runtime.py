"""Creates, finds and removes this instance's containers, which it knows by their labels."""

import asyncio
import contextlib
import json
import logging
from collections import defaultdict
from collections.abc import Collection, Coroutine
from http import HTTPStatus
from typing import Any, Self

from moorage_agent.cgroups.enforcer import Enforcer
from moorage_agent.errors import HostFault
from moorage_agent.runtimes.container_log import ContainerLog
from moorage_agent.runtimes.docker import faults, isolation, mounts, output, pause, request
from moorage_agent.runtimes.docker.container import RETRY_SECONDS, EngineContainer
from moorage_agent.runtimes.docker.engine import UNREACHABLE, Engine, Json, Refused, unless
from moorage_agent.runtimes.docker.monitor import EngineMonitor
from moorage_agent.runtimes.docker.names import (
    ATTEMPT_LABEL,
    INSTANCE_LABEL,
    NAMESPACES_PAUSE,
    container_name,
    name_of,
)
from moorage_agent.runtimes.docker.pause_image import PauseImage
from moorage_agent.runtimes.docker.surroundings import find_container, look_up
from moorage_agent.runtimes.docker.volumes import create_volume
from moorage_agent.runtimes.interface import Launch
from moorage_agent.runtimes.logs import LogFiles
from moorage_agent.runtimes.meters import Meter, Running, of_engine_stats, together
from moorage_agent.runtimes.real import RealRuntime

log = logging.getLogger(__name__)

STATS_AT_ONCE = 8
STATS_SECONDS = 4
"""Tasks that the engine has not told of by then have no figures this time."""


class DockerRuntime(RealRuntime):
    def __init__(
        self,
        engine: Engine,
        instance: str,
        logs: LogFiles,
        enforcer: Enforcer,
        monitor: EngineMonitor,
        pause_image: PauseImage,
    ) -> None:
        super().__init__(logs, enforcer)
        self._engine = engine
        self.monitor = monitor
        self._instance = instance
        self._pause_image = pause_image
        self._watched: defaultdict[str, dict[str, EngineContainer]] = defaultdict(dict)
        self._creations: defaultdict[str, set[asyncio.Task[str]]] = defaultdict(set)
        """By attempt id. The engine finishes a call even if it is cancelled, so removal waits."""
        self._holding: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._background: set[asyncio.Task[None]] = set()
        self._removals: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._background = {
            asyncio.create_task(self.monitor.run()),
            asyncio.create_task(self._report_impairment()),
        }
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in (*self._background, *self._removals):
            task.cancel()
        for attempt_id in list(self._watched):
            self._forget(attempt_id)

    async def start(self, launch: Launch) -> EngineContainer:
        image, name = request.checked_image(launch.container.image), launch.container.name
        async with self.monitor.while_up():
            surroundings = await look_up(self._engine, self._instance, launch, image)
            body = request.container_request(self._instance, launch, surroundings)
            volumes = mounts.task_volumes(self._instance, launch)
            if isolation.shares_namespaces(launch.definition):
                await self._hold_namespaces(launch)
            try:
                identifier = await self._run(
                    launch.attempt_id,
                    container_name(launch, name),
                    body,
                    volumes,
                    self._log(launch),
                )
            except Refused as refusal:
                secrets = launch.secrets.log_options.values()
                raise faults.start_failure(refusal, body, secrets) from None
        return self._watch(launch, identifier)

    async def restart(self, launch: Launch) -> EngineContainer:
        async with self.monitor.while_up():
            if (found := await self._find(launch)) is None:
                raise HostFault("it was removed from the container engine")
            settings = found["Config"] | {"HostConfig": found["HostConfig"]}
            starting = self._start(found["Id"], settings, self._log(launch))
            try:
                await self._before_removal(launch.attempt_id, starting)
            except Refused as refusal:
                secrets = launch.secrets.log_options.values()
                raise faults.restart_failure(refusal, secrets) from None
        return self._watch(launch, found["Id"])

    async def _hold_namespaces(self, launch: Launch) -> None:
        """Starts the pause container whose process and IPC namespaces the task shares."""
        name = name_of(self._instance, launch.attempt_id, NAMESPACES_PAUSE)
        async with self._holding[launch.attempt_id]:
            if found := await self._engine.find(f"/containers/{name}/json"):
                if found["State"]["Running"]:
                    return
                await self._delete(found["Id"])
            image = await self._pause_image.provide()
            body = pause.namespaces_request(self._instance, launch, image)
            await self._run(launch.attempt_id, name, body)

    async def start_pause(self, attempt_id: str, address: str) -> int:
        """Starts an attempt's pause container, and gives its process id."""
        async with self.monitor.while_up():
            image = await self._pause_image.provide()
            body = pause.pause_request(self._instance, attempt_id, image, address)
            name = name_of(self._instance, attempt_id, "pause")
            identifier = await self._run(attempt_id, name, body)
            found = await self._engine.find(f"/containers/{identifier}/json")
        if not (found and found["State"]["Pid"]):
            raise OSError(f"the pause image {image} exited")
        return int(found["State"]["Pid"])

    async def adopt(self, launch: Launch) -> EngineContainer | None:
        if (found := await self._find(launch)) is None:
            return None
        if found["State"]["Status"] in ("created", "configured", "initialized"):
            await self._delete(found["Id"])
            return None
        return self._watch(launch, found["Id"])

    async def _find(self, launch: Launch) -> Json | None:
        return await find_container(self._engine, self._instance, launch, launch.container.name)

    async def _read_meters_without_cgroups(self, running: Running) -> dict[str, Meter]:
        found: dict[str, Meter] = {}
        turns = asyncio.Semaphore(STATS_AT_ONCE)

        async def read(attempt_id: str) -> None:
            with contextlib.suppress(*UNREACHABLE, Refused):
                async with turns:
                    meters = [
                        of_engine_stats(await self._engine.stats(each, at_once=True) or {})
                        for each in running[attempt_id]
                    ]
                if all(meters):
                    found[attempt_id] = together(filter(None, meters))

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STATS_SECONDS):
                await asyncio.gather(*map(read, running))
        return found

    async def _report_impairment(self) -> None:
        while True:
            await self.monitor.down.wait()
            self._on_impairment(self.monitor.reason)
            await self.monitor.up.wait()
            while self._removals:  # Their capacity was released, so they must be gone first.
                await asyncio.wait(self._removals)
            self._on_impairment("")

    async def _run(
        self,
        attempt_id: str,
        name: str,
        body: Json,
        volumes: Collection[Json] = (),
        container_log: ContainerLog | None = None,
    ) -> str:
        async def create_and_start() -> str:
            for volume in volumes:
                await create_volume(self._engine, volume)
            made = await self._engine.call("POST", "/containers/create", body, name=name)
            return await self._start(made["Id"], body, container_log)

        return await self._before_removal(attempt_id, create_and_start())

    async def _start(
        self, identifier: str, settings: Json, container_log: ContainerLog | None
    ) -> str:
        if container_log:
            await output.attach(self._engine, container_log, identifier, settings)
        await self._engine.call("POST", f"/containers/{identifier}/start")
        return identifier

    def _log(self, launch: Launch) -> ContainerLog:
        return self._logs.open(launch.task, launch.container.name)

    async def _before_removal(self, attempt_id: str, calls: Coroutine[Any, Any, str]) -> str:
        """Makes calls that the removal of the attempt waits for, even if this is cancelled."""
        creations = self._creations[attempt_id]
        creations.add(creation := asyncio.create_task(calls))
        creation.add_done_callback(creations.discard)
        return await asyncio.shield(creation)

    def _watch(self, launch: Launch, identifier: str) -> EngineContainer:
        container = EngineContainer(
            self._engine, self.monitor, identifier, self._log(launch), launch
        )
        if earlier := self._watched[launch.attempt_id].get(identifier):
            earlier.forget()
        self._watched[launch.attempt_id][identifier] = container
        return container

    def _forget(self, attempt_id: str) -> None:
        self._holding.pop(attempt_id, None)
        for container in self._watched.pop(attempt_id, {}).values():
            container.forget()

    async def release(self, task: str, attempt_id: str) -> None:
        """If the engine is down, this returns, and the removal follows when the engine is back."""
        self._forget(attempt_id)
        removal = asyncio.create_task(self._remove_eventually(attempt_id))
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)
        with contextlib.suppress(HostFault):
            async with self.monitor.while_up():
                await asyncio.shield(removal)

    async def _remove_eventually(self, attempt_id: str) -> None:
        await asyncio.gather(*self._creations.pop(attempt_id, ()), return_exceptions=True)
        while True:
            await self.monitor.up.wait()
            try:
                return await self._remove_labelled(f"{ATTEMPT_LABEL}={attempt_id}", ())
            except Refused as error:
                log.warning("Cannot remove the containers of %s: %s", attempt_id, error)
                return None
            except UNREACHABLE:
                await asyncio.sleep(RETRY_SECONDS)

    async def sweep(self, keep: Collection[str]) -> None:
        await self._remove_labelled(f"{INSTANCE_LABEL}={self._instance}", keep)

    async def _remove_labelled(self, label: str, keep: Collection[str]) -> None:
        def unwanted(found: list[Json] | None) -> list[Json]:
            mine = (
                each for each in found or () if each["Labels"][INSTANCE_LABEL] == self._instance
            )
            return [each for each in mine if each["Labels"][ATTEMPT_LABEL] not in keep]

        filters = json.dumps({"label": [label]})
        listed = await self._engine.call("GET", "/containers/json", all="1", filters=filters)
        # Podman will not remove a pause container before those that share its namespaces.
        for each in sorted(unwanted(listed), key=lambda each: each["Names"][0].endswith("pause")):
            await self._delete(each["Id"])
        volumes = await self._engine.call("GET", "/volumes", filters=filters)
        for each in unwanted(volumes["Volumes"]):
            with unless(HTTPStatus.NOT_FOUND):
                await self._engine.call("DELETE", f"/volumes/{each['Name']}")

    async def _delete(self, identifier: str) -> None:
        # Podman's `force` would first wait out a stop timeout.
        with unless(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.INTERNAL_SERVER_ERROR):
            await self._engine.call("POST", f"/containers/{identifier}/kill")
        with unless(HTTPStatus.NOT_FOUND):
            await self._engine.call("DELETE", f"/containers/{identifier}", force="1", v="1")
