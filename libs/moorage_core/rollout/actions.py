"""What a phase of the reconciler can ask for.

A phase is a generator of these. Each action is applied to the view before the phase goes on, so a
phase that stops tasks one by one sees how many healthy ones are left.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from moorage_core.model.events import Event
from moorage_core.model.gang import Gang
from moorage_core.model.lifecycle import Fault, Instant
from moorage_core.model.service import Service, Target
from moorage_core.model.task import Task

# Writes to the ledger


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """Creates waiting tasks. The last five fields become those of each `Task`."""

    count: int = 1
    target: Target | None = None
    """By default, the service's own."""
    nominated_instance: str = ""
    reserved_for_replacement: str = ""
    replaces: str = ""
    cause: str = ""
    gang: Gang | None = None


@dataclass(frozen=True, slots=True)
class Stop:
    task: Task
    cause: str
    reserved_for_replacement: str = ""
    """The instance on which capacity is reserved for the task that will replace it."""
    reason: str | None = None
    """By default, the usual words for the cause."""
    fault: Fault | None = None


@dataclass(frozen=True, slots=True)
class UpdateTask:
    """Writes the next version of a live task."""

    task: Task


@dataclass(frozen=True, slots=True)
class Retire:
    """Moves a stopped task to the task history. That frees any capacity that it had reserved."""

    task: Task


@dataclass(frozen=True, slots=True)
class UpdateService:
    service: Service


@dataclass(frozen=True, slots=True)
class Announce:
    event: Event


# Findings that later phases read


@dataclass(frozen=True, slots=True)
class MarkForReplacement:
    """An unhealthy task keeps running, but no longer counts towards the desired ones."""

    task: Task


@dataclass(frozen=True, slots=True)
class Ignore:
    """A live task is left as it is, and counts for nothing."""

    task: Task


@dataclass(frozen=True, slots=True)
class Stall:
    """The service can get no further until someone changes something."""

    reason: str


@dataclass(frozen=True, slots=True)
class Warn:
    """The service falls short of its spec, but may still become steady."""

    reason: str


@dataclass(frozen=True, slots=True)
class Postpone:
    """Some work cannot be done yet, so the service is not steady."""


# When to reconcile the service again, besides when its records change


@dataclass(frozen=True, slots=True)
class WakeAt:
    instant: Instant


@dataclass(frozen=True, slots=True)
class WakeOnCapacity:
    """When the remaining resources of an instance, or the usage of a queue, change."""


Action: TypeAlias = (
    Start
    | Stop
    | UpdateTask
    | Retire
    | UpdateService
    | Announce
    | MarkForReplacement
    | Ignore
    | Stall
    | Warn
    | Postpone
    | WakeAt
    | WakeOnCapacity
)
Actions: TypeAlias = Iterator[Action]
