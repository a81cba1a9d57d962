"""Finds the fields of a task definition that reach its host, and the grant that each needs.

A test lists every other field that Moorage acts on, and fails on one that is in neither list.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic.alias_generators import to_snake

from moorage_core.model.grants import Grant
from moorage_core.spec.container_options import AWS_LOG_DRIVERS
from moorage_core.spec.task_definition import parse_definition

_BINDS_OR_PROPAGATES = re.compile(r"r?(bind|shared|slave)|remount")
_READ_ON_HOSTS = ("com.docker.", "io.containers.", "io.podman.", "podman_", "traefik.")
"""Labels on which an engine, or a proxy that watches it, acts."""


class Use(NamedTuple):
    field: str
    grant: Grant


class _Rule(NamedTuple):
    field: str
    """A dotted path through any lists."""
    grant: Grant
    when: Callable[[Any], object] = bool


def _of_container(field: str, grant: Grant, when: Callable[[Any], object] = bool) -> _Rule:
    return _Rule(f"containerDefinitions.{field}", grant, when)


def _has_host_label(labels: dict[str, str]) -> bool:
    return any(name.lower().startswith(_READ_ON_HOSTS) for name in labels)


RULES = (
    _Rule("networkMode", Grant.HOST_NETWORK, lambda mode: mode == "host"),
    _Rule("pidMode", Grant.HOST_NAMESPACES, lambda mode: mode == "host"),
    _Rule("ipcMode", Grant.HOST_NAMESPACES, lambda mode: mode == "host"),
    _Rule("volumes.host.sourcePath", Grant.HOST_PATHS),
    # The local driver's options can mount any path, device or NFS export.
    _Rule("volumes.dockerVolumeConfiguration.driverOpts", Grant.HOST_PATHS),
    _Rule("volumes.dockerVolumeConfiguration.driver", Grant.HOST_PATHS, lambda d: d != "local"),
    _Rule("volumes.dockerVolumeConfiguration.labels", Grant.HOST_LABELS, _has_host_label),
    _Rule("volumes.efsVolumeConfiguration", Grant.FILE_SYSTEMS),
    _of_container("image", Grant.PROCESSES, lambda image: not image),
    _of_container("privileged", Grant.PRIVILEGED),
    # Every other name is one of the container's own namespaces. With a slash it is a path.
    _of_container("systemControls.namespace", Grant.PRIVILEGED, lambda name: "/" in name),
    _of_container("linuxParameters.capabilities.add", Grant.CAPABILITIES),
    # These two give what SYS_NICE does: the CPU ahead of every other task.
    _of_container("ulimits.name", Grant.CAPABILITIES, lambda name: name in ("rtprio", "nice")),
    _of_container("linuxParameters.devices", Grant.DEVICES),
    _of_container(
        "linuxParameters.tmpfs.mountOptions",
        Grant.HOST_PATHS,
        lambda options: any(map(_BINDS_OR_PROPAGATES.match, options)),
    ),
    _of_container(
        "dockerSecurityOptions",
        Grant.SECURITY_OPTIONS,
        lambda options: any(not re.fullmatch("no-new-privileges(.true)?", o) for o in options),
    ),
    _of_container("portMappings.hostPort", Grant.HOST_PORTS),
    # The engine runs these on the host, and they connect to any socket or read any certificate.
    _of_container(
        "logConfiguration.logDriver",
        Grant.LOG_DRIVERS,
        lambda driver: driver not in (*AWS_LOG_DRIVERS, "json-file"),
    ),
    _of_container("dockerLabels", Grant.HOST_LABELS, _has_host_label),
)


@lru_cache(maxsize=4096)
def host_uses(text: str) -> tuple[Use, ...]:
    """It reads the definition as an agent does, so another spelling of a value hides nothing."""
    definition = parse_definition(text)
    # Under awsvpc a hostPort is the task's own, and the host's network includes its ports.
    maps_ports = definition.network_mode not in ("awsvpc", "host")
    return tuple(
        Use(path, rule.grant)
        for rule in RULES
        if maps_ports or rule.grant is not Grant.HOST_PORTS
        for path, value in _values(definition, rule.field, "")
        if rule.when(value)
    )


def _values(data: object, field: str, path: str) -> Iterator[tuple[str, Any]]:
    if not field:
        yield path.removeprefix("."), data
    elif isinstance(data, tuple):
        for index, item in enumerate(data):
            yield from _values(item, field, f"{path}[{index}]")
    elif data is not None:
        key, _, rest = field.partition(".")
        yield from _values(getattr(data, to_snake(key)), rest, f"{path}.{key}")
