"""The records of a service, and of the task definitions that services run."""

from enum import StrEnum
from typing import Any

import msgspec

from moorage_core.lifecycle import Instant
from moorage_core.resources import Demand
from moorage_core.task import group_of


class Revision(msgspec.Struct, frozen=True, kw_only=True):
    """One revision of a task definition. It never changes, so anyone may cache it."""

    family: str
    number: int
    digest: str
    text: str
    """The definition, as JSON."""

    @property
    def name(self) -> str:
        return f"{self.family}:{self.number}"


class Target(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What each of a service's tasks should be."""

    definition: str
    template: str
    demand: Demand
    stop_timeout: int
    health_checked: bool = False
    queue: str
    priority: int = 0


class Request(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A deployment event that is owed an answer."""

    id: str
    position: str
    """"partition:offset" on `moorage.deployments`. Unlike an id, no two events share one."""
    digest: str = ""
    """Of the event's content. Set only if the publisher chose the id, which may then repeat."""
    warnings: tuple[str, ...] = ()
    traceparent: str = ""


class Backoff(msgspec.Struct, frozen=True, omit_defaults=True):
    """How long to wait before replacing tasks that keep failing."""

    rounds: int = 0
    failed_at: Instant = 0
    retry_at: Instant = 0
    cause: str = ""


class Status(StrEnum):
    ACTIVE = "ACTIVE"
    DRAINING = "DRAINING"
    INACTIVE = "INACTIVE"


class Service(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Creating or stopping a service's tasks raises its version, so no two replicas both do it."""

    name: str
    version: int
    status: Status
    created_at: Instant

    desired: int
    target: Target
    minimum_healthy_percent: int
    maximum_percent: int
    stored: str = "{}"
    """The fields of its event that are kept and not acted on, as JSON."""

    deployment: str
    deployed_at: Instant
    rolling_out: bool
    pending: tuple[Request, ...] = ()

    steady: bool = False
    steady_at: Instant = 0
    blocker: str = ""
    """What was last announced as keeping it from its desired state."""
    backoff: Backoff = Backoff()
    failed_tasks: int = 0
    avoid: str = ""
    """The instance that last failed one of its tasks, until it is steady again."""

    @property
    def group(self) -> str:
        return group_of(self.name)

    def amend(self, **changes: Any) -> "Service":
        """A copy at the same version, for building up one change in several steps."""
        return msgspec.structs.replace(self, **changes)
