"""Creates the engine's volumes, and checks the shared ones. Nothing here removes a volume."""

import asyncio
import json
from collections.abc import Collection, Mapping
from http import HTTPStatus
from weakref import WeakValueDictionary

from moorage_agent.errors import CannotStart
from moorage_agent.runtimes.docker.engine import Engine, Json, Refused, unless
from moorage_agent.runtimes.docker.monitor import EngineMonitor
from moorage_agent.runtimes.docker.names import ATTEMPT_LABEL, TEAM_VOLUME_LABEL
from moorage_core.spec.volume_fields import DockerVolumeConfiguration, shared_volume_fault

_creating: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
"""By name. Podman fails one of two requests that create the same volume at once."""


def volume_request(
    name: str, stated: DockerVolumeConfiguration, own_labels: Mapping[str, str]
) -> Json:
    return {
        "Name": name,
        "Driver": stated.driver,
        "DriverOpts": stated.driver_opts,
        "Labels": {**stated.labels, **own_labels},
    }


async def create_volume(engine: Engine, request: Json) -> None:
    """Does nothing if it exists. A refusal of the user's driver or options is the user's fault."""
    try:
        async with _creating.setdefault(request["Name"], asyncio.Lock()):
            with unless(HTTPStatus.CONFLICT):
                await engine.call("POST", "/volumes/create", request)
    except Refused as refusal:
        if request["Driver"] == "local" and not request["DriverOpts"]:
            raise
        raise CannotStart(
            f"the engine refuses the driver or driverOpts of a volume: {refusal}"
        ) from None


class SharedVolumes:
    def __init__(self, engine: Engine, monitor: EngineMonitor) -> None:
        self._engine, self._monitor = engine, monitor

    async def provide(
        self, name: str, stated: DockerVolumeConfiguration, *, was_here: bool, for_team_of: str = ""
    ) -> None:
        """One that `was_here` is never created again: the task would start without its data.

        `for_team_of` is the cluster, if a team named it. It must then have been made for that.
        """
        labels = {TEAM_VOLUME_LABEL: for_team_of} if for_team_of else {}
        if fault := shared_volume_fault(name, stated):
            raise CannotStart(f"volume {name[:64]!r}: {fault}")
        async with self._monitor.while_up():
            if found := await self._engine.find(f"/volumes/{name}"):
                if not labels.items() <= (found.get("Labels") or {}).items():
                    raise CannotStart(
                        f"The name of the shared volume {name} is not available on this host"
                    )
                _check_existing(name, stated, found)
            elif was_here:
                raise CannotStart(
                    f"The shared volume {name} is gone from this host's engine, and is not "
                    "replaced with an empty one"
                )
            elif not stated.autoprovision:
                raise CannotStart(
                    f"The shared volume {name} is not on this host, and autoprovision is not true"
                )
            else:
                await create_volume(self._engine, volume_request(name, stated, labels))

    async def check_not_written(self, names: Collection[str]) -> None:
        """Another agent may share this engine, or have lost its state and left a task running."""
        filters = json.dumps({"label": [ATTEMPT_LABEL]})
        async with self._monitor.while_up():
            running = await self._engine.call("GET", "/containers/json", filters=filters)
        for container in running or ():
            for mount in container["Mounts"] or ():
                if mount.get("Name") in names and mount["RW"]:
                    raise CannotStart(
                        f"The shared volume {mount['Name']} is written by the container "
                        f"{container['Names'][0].lstrip('/')}, which this agent does not manage. "
                        "Stop that container first"
                    )


def _check_existing(name: str, stated: DockerVolumeConfiguration, found: Json) -> None:
    """An engine cannot change a volume, so new options would silently have no effect."""
    if not stated.autoprovision:
        return
    options = found.get("Options") or {}
    differing = [key for key, value in stated.driver_opts.items() if options.get(key) != value]
    if found["Driver"].removesuffix(":latest") != stated.driver.removesuffix(":latest"):
        raise CannotStart(f"The shared volume {name} exists with the driver {found['Driver']}")
    if differing:
        raise CannotStart(
            f"The shared volume {name} exists with other driverOpts ({', '.join(differing)}), "
            "which cannot be changed"
        )
