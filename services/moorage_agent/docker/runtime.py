"""Pulls images, and creates, finds and removes the containers that bear an instance's label."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Collection
from enum import StrEnum
from http import HTTPStatus
from pathlib import Path

from moorage_agent.docker import request
from moorage_agent.docker.container import AWAY, RETRY_SECONDS, EngineContainer
from moorage_agent.docker.engine import Engine, Refused, unless
from moorage_agent.docker.request import CLAIM_LABEL, INSTANCE_LABEL, Json
from moorage_agent.hosted import HostedRuntime, refuse_unsupplied
from moorage_agent.limits.cgroup import Cgroup
from moorage_agent.limits.governor import Governor
from moorage_agent.runtime import CannotStart, Launch

log = logging.getLogger(__name__)

PULL_SHARE = 0.8
"""Of the time that a task has to start. The pull gives up first, as it can say why."""


class ImagePull(StrEnum):
    ALWAYS = "always"
    MISSING = "missing"


class DockerRuntime(HostedRuntime):
    def __init__(
        self,
        engine: Engine,
        instance: str,
        state_dir: Path,
        governor: Governor,
        image_pull: ImagePull,
        pause_image: str,
    ) -> None:
        super().__init__(state_dir, governor)
        self._engine = engine
        self._instance = instance
        self._image_pull = image_pull
        self._pause_image = pause_image
        self._watched: defaultdict[str, list[EngineContainer]] = defaultdict(list)
        self._creations: defaultdict[str, list[asyncio.Task[str]]] = defaultdict(list)
        """By claim. The engine goes on with a call that is abandoned, so none is."""

    async def __aexit__(self, *_: object) -> None:
        await super().__aexit__()
        for claim in list(self._watched):
            self._forget(claim)

    async def start(self, launch: Launch) -> EngineContainer:
        refuse_unsupplied(launch.container)
        cgroup = await self._take_on(launch)
        body = request.container_request(self._instance, launch, cgroup.name if cgroup else "")
        await self._fetch(body["Image"], self._image_pull, launch.timeout * PULL_SHARE)
        volumes = request.task_volumes(self._instance, launch)
        try:
            identifier = await self._run(launch.claim, launch.position, body, volumes)
        except Refused as error:
            if request.is_the_users_fault(error.status, str(error)):
                raise CannotStart(request.cause(str(error))) from None
            raise
        return self._watch(launch, identifier, cgroup)

    async def hold_namespace(self, claim: str, address: str) -> int:
        """Starts an attempt's pause container, and gives its process id."""
        await self._fetch(self._pause_image, ImagePull.MISSING, None)
        body = request.pause_request(self._instance, claim, self._pause_image, address)
        found = await self._engine.find(f"/containers/{await self._run(claim, 'pause', body)}/json")
        if not (found and found["State"]["Pid"]):
            raise OSError(f"the pause image {self._pause_image} exited")
        return int(found["State"]["Pid"])

    async def adopt(self, launch: Launch) -> EngineContainer | None:
        name = request.name_of(self._instance, launch.claim, launch.position)
        if (found := await self._engine.find(f"/containers/{name}/json")) is None:
            return None
        if found["State"]["Status"] in ("created", "configured", "initialized"):
            await self._delete(found["Id"])
            return None
        return self._watch(launch, found["Id"], await self._take_on(launch))

    async def _fetch(self, image: str, policy: ImagePull, timeout: float | None) -> None:
        """As on ECS, an image that the host has will do if the pull fails."""
        present = await self._engine.find(f"/images/{image}/json")
        if present and policy is ImagePull.MISSING:
            return
        try:
            async with asyncio.timeout(timeout):
                await self._engine.pull(image)
            return
        except TimeoutError:
            failure = f"it took more than {timeout:g} s"
        except Refused as error:
            failure = str(error)
        if not present:
            raise CannotStart(f"CannotPullContainerError: {image}: {failure}")
        log.warning("Using this host's copy of %s, since the pull failed: %s", image, failure)

    async def _run(
        self, claim: str, part: object, body: Json, volumes: Collection[str] = ()
    ) -> str:
        async def create_and_start() -> str:
            for volume in volumes:
                stated = {"Name": volume, "Labels": body["Labels"]}
                with unless(HTTPStatus.CONFLICT):
                    await self._engine.call("POST", "/volumes/create", stated)
            name = request.name_of(self._instance, claim, part)
            made = await self._engine.call("POST", "/containers/create", body, name=name)
            await self._engine.call("POST", f"/containers/{made['Id']}/start")
            return str(made["Id"])

        self._creations[claim].append(creation := asyncio.create_task(create_and_start()))
        return await asyncio.shield(creation)

    def _watch(self, launch: Launch, identifier: str, cgroup: Cgroup | None) -> EngineContainer:
        output = self._logs.open(launch.task, launch.container.name)
        container = EngineContainer(self._engine, identifier, output, cgroup)
        self._watched[launch.claim].append(container)
        return container

    def _forget(self, claim: str) -> None:
        for container in self._watched.pop(claim, ()):
            container.forget()

    async def _remove(self, claim: str) -> None:
        """It does not give up on an engine that is away, which may still be running them."""
        await asyncio.gather(*self._creations.pop(claim, ()), return_exceptions=True)
        self._forget(claim)
        while True:
            try:
                return await self._remove_labelled(f"{CLAIM_LABEL}={claim}", ())
            except AWAY as error:
                log.warning("Cannot remove the containers of %s yet: %s", claim, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _remove_all_but(self, claims: Collection[str]) -> None:
        await self._remove_labelled(f"{INSTANCE_LABEL}={self._instance}", claims)

    async def _remove_labelled(self, label: str, keep: Collection[str]) -> None:
        def unwanted(found: list[Json] | None) -> list[Json]:
            mine = (
                each for each in found or () if each["Labels"][INSTANCE_LABEL] == self._instance
            )
            return [each for each in mine if each["Labels"][CLAIM_LABEL] not in keep]

        filters = json.dumps({"label": [label]})
        listed = await self._engine.call("GET", "/containers/json", all="1", filters=filters)
        # Podman will not remove a pause container before those that share its network.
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
