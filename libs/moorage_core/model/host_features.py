"""What a task can require of a host itself, rather than of its agent's release.

These names are stored with a task's capabilities, and placement treats both alike. A simulated
instance counts as a host with a complete Docker engine.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from moorage_core.model.instance import Instance
from moorage_core.model.runtimes import ENGINE, RUNTIME, TaskRuntime, can_run, ignores_images

ARCHITECTURE = "ecs.cpu-architecture"
TASK_USER = "moorage.task-user"
"""The ways to name the user whom host processes run as, separated by spaces."""

CONTAINERS_ONLY, SIMULATED_ONLY = "containers-only", "simulated-only"
"""One of them is required by a team's task, unless its queue has the grant `processes`."""
_GRANT_PROCESSES = "or add the grant processes to its queue and deploy it again"


class HostFeature(NamedTuple):
    has: Callable[[Instance, str], bool]
    """Takes the part of the name after its colon."""
    requirement: str
    """Completes "an instance that ...". Here and in the remedy, {} stands for that part."""
    remedy: str


def _has_engine(instance: Instance, _: str = "") -> bool:
    attributes = instance.attributes
    return (
        instance.simulated
        or attributes.get(RUNTIME) == "docker"
        or attributes.get(ENGINE) == "found"
    )


def _engine_has(instance: Instance, capability: str) -> bool:
    """An agent states what it finds in its engine, beside its own capabilities."""
    return instance.simulated or not instance.lacks([capability])


def _has_log_driver(instance: Instance, driver: str) -> bool:
    """A host that ignores images ignores log drivers too, and the user is warned of that."""
    return _engine_has(instance, f"log-driver.{driver}") or not _has_engine(instance)


def _runs_processes_as(instance: Instance, user: str) -> bool:
    """An agent that does not say is given the task, and refuses it if the user is another."""
    names = instance.attributes.get(TASK_USER)
    return names is None or user in names.split()


def _uses_images(instance: Instance, _: str) -> bool:
    needed = TaskRuntime.DOCKER
    return can_run(instance, needed) and not ignores_images(instance, needed)


HOST_FEATURES = {
    CONTAINERS_ONLY: HostFeature(
        _uses_images,
        "runs it in a container, since its queue lacks the grant processes",
        "Start an agent on a host with Docker or Podman, without --runtime process, "
        + _GRANT_PROCESSES,
    ),
    SIMULATED_ONLY: HostFeature(
        lambda instance, _: instance.simulated,
        "is simulated, since it names no image and its queue lacks the grant processes",
        f"Give each container an `image`, {_GRANT_PROCESSES}",
    ),
    "engine": HostFeature(
        _has_engine,
        "has a container engine, which its {} needs",
        "Start an agent on a host with Docker or Podman, without --runtime process",
    ),
    "architecture": HostFeature(
        lambda instance, kind: instance.attributes.get(ARCHITECTURE) == kind,
        "has the {} processor that its runtimePlatform asks for",
        "Start an agent on such a host, or change runtimePlatform",
    ),
    "security-module": HostFeature(
        _engine_has,
        "has an engine with {}, which its dockerSecurityOptions need",
        "Enable {} in a host's engine and restart its agent, or remove the option",
    ),
    "log-driver": HostFeature(
        _has_log_driver,
        "has an engine with the log driver {}",
        "Use a host whose engine has it, or change logConfiguration",
    ),
    "process-user": HostFeature(
        _runs_processes_as,
        "runs processes as the user {}",
        "Start an agent with that --task-user, or remove `user`",
    ),
    "user": HostFeature(
        lambda instance, user: _has_engine(instance) or _runs_processes_as(instance, user),
        "has a container engine, or runs processes as the user {}",
        "Start an agent on a host with Docker or Podman, without --runtime process",
    ),
}


def host_feature(name: str) -> tuple[HostFeature, str] | None:
    """For a name such as `architecture:arm64`. None for an agent's capability."""
    kind, _, detail = name.partition(":")
    return (HOST_FEATURES[kind], detail) if kind in HOST_FEATURES else None


def unmet(instance: Instance, required: Iterable[str]) -> list[str]:
    """Those of a task's capabilities and host features that the instance lacks."""
    return [name for name in required if not _meets(instance, name)]


def _meets(instance: Instance, name: str) -> bool:
    if found := host_feature(name):
        feature, detail = found
        return feature.has(instance, detail)
    return not instance.lacks([name])
