"""An explanation, as data. The field names are public: they are those of `moorage explain --json`.

Any text in it may quote a user's input, so escape it before showing it.
"""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import msgspec

from moorage_core.model.lifecycle import Instant

_EPOCH = datetime.fromtimestamp(0, UTC)


def when(instant: Instant) -> datetime:
    return _EPOCH + timedelta(milliseconds=instant)


class _Part(msgspec.Struct, frozen=True, rename="camel"):
    pass


class TimelineEntry(_Part, frozen=True):
    at: datetime
    what: str


class FunnelStep(_Part, frozen=True):
    """One rule, applied to the instances that the rules before it left."""

    code: str
    rule: str
    """What an instance must be or have, such as "has 512 MiB of memory free"."""
    removed: int
    left: int


class Holder(_Part, frozen=True):
    """The tasks of one service, or of one group of standalone tasks, that hold something."""

    name: str
    tasks: int
    amount: int
    task_ids: tuple[str, ...] = ()
    """The first few."""


class FailedRule(_Part, frozen=True):
    """Why one instance fails one rule, and whose tasks hold what is lacking there."""

    code: str
    words: str
    holders: tuple[Holder, ...] = ()


class NearMiss(_Part, frozen=True):
    """One of the instances that come closest to fitting the task."""

    instance: str
    host: str
    zone: str
    simulated: bool
    lacks: tuple[FailedRule, ...]


class FullQueue(_Part, frozen=True):
    """A queue whose max of one resource the task would exceed."""

    queue: str
    resource: str
    max: int
    used: int
    needed: int
    holders: tuple[Holder, ...]


class HeldUpTasks(_Part, frozen=True):
    """Tasks of a service that are held up in the same way."""

    count: int
    example: "Explanation"


class RouteView(_Part, frozen=True):
    """One address that leads to a service."""

    address: str | None
    """None for a target group whose listeners are not known."""
    container_port: int
    target_group: str | None
    served: bool
    """Whether the ingress service has reported that the proxies serve it."""


class TargetView(_Part, frozen=True, kw_only=True):
    task: str
    host: str | None
    addresses: tuple[str, ...]
    """ADDRESS:PORT for each port that it maps, or the address alone if it maps none."""
    health: str
    """ELB's words: initial, healthy, unhealthy, draining or unavailable."""
    in_rotation: bool
    why: str | None
    """Why it gets no traffic, or gets it although it is not healthy."""


class RevisionWeight(_Part, frozen=True, kw_only=True):
    definition: str
    is_new: bool
    """Whether it is the one that the service is to run."""
    percent: float
    """Its share of the requests at the proxies."""
    ready: int
    """How many of its tasks could take them."""


class Traffic(_Part, frozen=True, kw_only=True):
    """How a service is reached."""

    service: str
    names: tuple[str, ...]
    """In DNS."""
    aliases: tuple[str, ...]
    """NAME:PORT, which work inside tasks."""
    routes: tuple[RouteView, ...]
    problems: tuple[str, ...]
    tasks: int
    in_rotation: int
    targets: tuple[TargetView, ...]
    """Those that are out of rotation come first. It may have only some of the `tasks`."""
    weights: tuple[RevisionWeight, ...] = ()
    """The new revision's first. Empty unless tasks of another revision are live too."""


class Explanation(_Part, frozen=True, kw_only=True):
    kind: Literal["task", "service", "schedule"]
    cluster: str
    name: str
    """The task's id, or the name of the service or the schedule."""
    service: str
    definition: str
    at: datetime
    """When this was worked out."""

    state: str
    unknown: str | None = None
    """Set if `state` is only what was last reported. It says why nothing newer is known."""
    since: datetime
    stuck: bool
    code: str
    """The cause as a code, for programs."""
    cause: str
    advice: tuple[str, ...] = ()
    """Each would help by itself. The smallest change comes first."""
    outages: tuple[str, ...] = ()
    """What is wrong with Moorage itself, besides the cause."""

    owner: str | None = None
    deadline: datetime | None = None
    at_deadline: str | None = None
    """What happens then."""
    stopped_by: str | None = None
    fault: str | None = None

    timeline: tuple[TimelineEntry, ...] = ()
    instance: str | None = None
    host: str | None = None
    simulated: bool = False
    why_here: tuple[str, ...] = ()
    instances: int | None = None
    """How many instances the funnel begins with."""
    funnel: tuple[FunnelStep, ...] = ()
    misses: tuple[NearMiss, ...] = ()
    full_queue: FullQueue | None = None
    troubles: tuple[HeldUpTasks, ...] = ()
    traffic: Traffic | None = None
    """For a service that maps a port. For a task of one, its only target is that task."""
    autoscaling: tuple[str, ...] = ()
    """Its limits and targets, its last change, and what holds it back."""
    trace_url: str | None = None

    def as_json(self) -> dict[str, Any]:
        shape: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return shape
