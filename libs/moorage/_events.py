"""The events that the SDK hands out, and how each is read from its envelope.

States and results are plain strings, so that a later release can add one without making its
events unreadable to a program that is already written.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from moorage_controller.kafka import KIND_HEADER
from moorage_core.ecs.eventbridge import DEPLOYMENT_RESULT, SERVICE_ACTION, TASK_STATE_CHANGE
from moorage_core.model.task import service_of

log = logging.getLogger("moorage")


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """The final answer to one deployment event."""

    result: str
    """"completed", "unchanged", "superseded", "failed" or "rejected"."""
    reason: str
    warnings: tuple[str, ...]
    """The event's fields that are stored, but not acted on."""
    addresses: tuple[str, ...] = ()
    """Where clients reach the service, such as "http://127.0.0.1:8080". Empty unless it is `ok`."""
    request_id: str
    """The event's `id`, or the one that Moorage gave it."""
    position: str
    """"partition:offset" of the event. Offsets start again if Kafka's data is lost."""
    record_timestamp: int | None = None
    """That of the event's Kafka record, in milliseconds. With `position`, it names one event."""
    by: str | None = None
    """The credential that sent it. None if that cannot be proved, as on the shared topic."""
    cluster: str
    service: str
    """Empty if the event named none that could be read."""
    raw: dict[str, Any] = field(repr=False, compare=False)
    """The whole envelope."""

    @property
    def ok(self) -> bool:
        """Whether the service is as the event asked: "completed" or "unchanged"."""
        return self.result in ("completed", "unchanged")


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceAction:
    """What ECS calls a service action: above all, why a service cannot reach its desired state."""

    name: str
    """Such as "SERVICE_TASK_PLACEMENT_FAILURE"."""
    level: str
    """"INFO", or for a blocker "WARN" or "ERROR"."""
    reason: str
    cluster: str
    service: str
    created_at: datetime
    raw: dict[str, Any] = field(repr=False, compare=False)
    """The whole envelope."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PortBinding:
    """The port on the host at which a container's port is reached."""

    container_port: int
    host_port: int
    protocol: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Container:
    """One of a task's containers."""

    name: str
    last_status: str
    health: str
    exit_code: int | None
    reason: str
    ports: tuple[PortBinding, ...]
    image_digest: str | None = None
    """Of the image that it runs. None for a process, or an image that is in no registry."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskChange:
    """A task's whole state after one change."""

    task_id: str
    """32 hex digits. It is also the id of the task's trace."""
    task_arn: str
    cluster: str
    service: str
    """Empty for a standalone task."""
    task_definition: str
    """"family:revision"."""
    version: int
    """Rises with every change to this task."""
    state: str
    """"WAITING", "ASSIGNED", "STARTING", "RUNNING", "STOPPING" or "STOPPED"."""
    last_status: str
    """The state, as ECS names it. A STOPPING task is "DEACTIVATING" until its SIGTERM."""
    desired_status: str
    health: str
    """"HEALTHY", "UNHEALTHY" or "UNKNOWN"."""
    reason: str
    """Why the task is in this state."""
    blocker: str | None
    """While it waits: what keeps it from being placed, such as "RESOURCE:MEMORY"."""
    fault: str | None
    """After a failure: "user" or "platform"."""
    deadline: datetime | None
    instance: str | None
    """The id of the instance that it was placed on."""
    zone: str | None
    simulated: bool
    containers: tuple[Container, ...]
    updated_at: datetime
    raw: dict[str, Any] = field(repr=False, compare=False)
    """The whole envelope, as ECS would send it."""
    address: str | None = None
    """Where its ports are reached: its own address with `awsvpc`, and otherwise its host's."""
    ports: tuple[PortBinding, ...] = ()
    """Those of all its containers. Each is reached at `address` and its `host_port`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    """The result of `Client.run_task`."""

    task_ids: tuple[str, ...]
    failures: tuple[str, ...]
    """For each task that was not placed, why; such as "RESOURCE:ENI: no instance ..."."""
    raw: dict[str, Any] = field(repr=False, compare=False)
    """RunTask's reply."""
    warnings: tuple[str, ...] = ()
    """The fields of the request, and of an inline task definition, that are not acted on."""


Event = Answer | ServiceAction | TaskChange
_Json = dict[str, Any]


def read_event(record: Any) -> Event | None:
    """None for a Kafka record of another kind, or one that cannot be read."""
    kind = dict(record.headers).get(KIND_HEADER)
    if kind is not None and kind.decode(errors="replace") not in _READERS:
        return None
    try:
        return read_envelope(msgspec.json.decode(record.value))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        log.warning("Skipped record %s of %s: %r", record.offset, record.topic, error)
        return None


def read_envelope(raw: _Json) -> Event | None:
    if raw["detail-type"] not in _READERS:
        return None
    event_type, read_fields = _READERS[raw["detail-type"]]
    detail = raw["detail"]
    fields = read_fields(detail) | {"cluster": _name_in(detail["clusterArn"]), "raw": raw}
    return msgspec.convert(fields, event_type)


def _name_in(arn: str) -> str:
    return arn.rpartition("/")[2]


def _answer(detail: _Json) -> _Json:
    return {
        "result": detail["result"],
        "reason": detail["reason"],
        "warnings": detail["warnings"],
        "addresses": detail.get("addresses", ()),
        "request_id": detail["requestId"],
        "by": detail.get("by"),
        "position": detail["position"],
        "record_timestamp": detail.get("recordTimestamp"),
        "service": detail["serviceName"],
    }


def _service_action(detail: _Json) -> _Json:
    return {
        "name": detail["eventName"],
        "level": detail["eventType"],
        "reason": detail["reason"],
        "service": detail["serviceName"],
        "created_at": detail["createdAt"],
    }


def _task_change(detail: _Json) -> _Json:
    extras = detail["moorage"]
    return {
        "task_id": _name_in(detail["taskArn"]),
        "task_arn": detail["taskArn"],
        "service": service_of(detail["group"]),
        "task_definition": _name_in(detail["taskDefinitionArn"]),
        "version": detail["version"],
        "state": extras["state"],
        "last_status": detail["lastStatus"],
        "desired_status": detail["desiredStatus"],
        "health": detail["healthStatus"],
        "reason": extras["reason"],
        "blocker": extras.get("blocker"),
        "fault": extras.get("fault"),
        "deadline": extras.get("deadline"),
        "instance": _name_in(detail.get("containerInstanceArn", "")) or None,
        "zone": detail.get("availabilityZone") or None,
        "simulated": extras["simulated"],
        "address": extras.get("address"),
        "ports": _bindings(extras.get("ports", ())),
        "containers": [_container(container) for container in detail["containers"]],
        "updated_at": detail["updatedAt"],
    }


def _container(shape: _Json) -> _Json:
    return {
        "name": shape["name"],
        "last_status": shape["lastStatus"],
        "health": shape["healthStatus"],
        "exit_code": shape.get("exitCode"),
        "reason": shape.get("reason", ""),
        "image_digest": shape.get("imageDigest"),
        "ports": _bindings(shape.get("networkBindings", ())),
    }


def _bindings(shapes: Iterable[_Json]) -> list[_Json]:
    return [
        {
            "container_port": each["containerPort"],
            "host_port": each["hostPort"],
            "protocol": each["protocol"],
        }
        for each in shapes
    ]


_READERS: dict[str, tuple[type[Event], Callable[[_Json], _Json]]] = {
    DEPLOYMENT_RESULT: (Answer, _answer),
    SERVICE_ACTION: (ServiceAction, _service_action),
    TASK_STATE_CHANGE: (TaskChange, _task_change),
}
