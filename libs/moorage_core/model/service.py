"""The records of a service, and of the task definitions that services run."""

import json
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from moorage_core.model.autoscaling import Autoscaling
from moorage_core.model.before_release import OneRun
from moorage_core.model.deployment import Deployment, Proof
from moorage_core.model.durations import read_duration
from moorage_core.model.image_pins import ImagePin
from moorage_core.model.lifecycle import Instant
from moorage_core.model.placement_rules import Rules
from moorage_core.model.resources import Demand
from moorage_core.model.routes import Routing
from moorage_core.model.runtimes import TaskRuntime
from moorage_core.model.strategy import Strategy
from moorage_core.model.task import group_of

CRASH_LOOP_ATTEMPTS = 3
"""After this many failed attempts a service preempts nothing, or each retry would evict others."""

SMALL_SERVICE_TASKS = 10
"""Services of up to this many tasks go first, so that a large deployment does not delay them."""


class Revision(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One revision of a task definition. It never changes, so anyone may cache it."""

    family: str
    number: int
    digest: str
    text: str
    """The definition, as JSON."""
    registered_at: Instant
    queue: str = ""
    """Its family's owner at that time. `TaskDefinitions.queues` gives the present one."""

    @property
    def name(self) -> str:
        return f"{self.family}:{self.number}"


class DefinitionLookup(msgspec.Struct, kw_only=True):
    """The task definitions that a batch of deployment events refers to."""

    named: dict[str, Revision]
    """By "family:revision"; and by family, its latest that is ACTIVE."""
    by_digest: dict[str, Revision]
    """ACTIVE ones only."""
    numbers: dict[str, int]
    """Each family's last revision number."""
    inactive: set[str]
    queues: dict[str, str] = {}
    """The owner of each of those families that exists."""

    def add(self, revision: Revision) -> None:
        self.named[revision.name] = self.named[revision.family] = revision
        self.by_digest[revision.digest], self.numbers[revision.family] = revision, revision.number
        self.queues[revision.family] = revision.queue


class Target(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What each of a service's tasks should be."""

    definition: str
    template_hash: str = msgspec.field(name="template")
    demand: Demand
    runtime: TaskRuntime | None = None
    capabilities: tuple[str, ...] = ()
    """Those that their agents must have. See `spec/capabilities.py`."""
    stop_timeout: int
    health_checked: bool = False
    queue: str
    priority: int = 0
    rules: Rules = Rules()
    forced_by: str = ""
    """The last event with `forceNewDeployment`. The template hash covers it."""
    image_pins: tuple[ImagePin, ...] | None = None
    """One for each container whose tag is resolved once. None if it was admitted before any was."""
    follows_secrets: bool = False
    """Whether they are replaced when one of their secrets changes."""
    ports: tuple[int, ...] = ()
    """The TCP container ports that the definition maps."""
    routing: Routing = Routing()


class Breaker(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The settings of a deployment circuit breaker that is enabled."""

    rollback: bool
    reset_on_healthy_task: bool = True
    threshold_type: str = "BOUNDED_PERCENT"
    threshold_value: int = 50

    def threshold(self, desired: int) -> int:
        if self.threshold_type == "COUNT":
            return self.threshold_value
        share = -(-desired * self.threshold_value // 100)
        return (
            min(max(share, 3), 200) if self.threshold_type == "BOUNDED_PERCENT" else max(share, 1)
        )


class Recheck(StrEnum):
    """The rules against which a service's tasks must be checked before it is steady again."""

    CONSTRAINTS = "placementConstraints"
    SPREAD = "spread"
    AFFINITIES = "affinities"
    STRATEGY = "placementStrategy"
    DRIFT = "drift"
    """No rule changed, but the tasks or the attributes did. Tasks move if they can."""


class Request(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A deployment event that is owed an answer."""

    id: str
    position: str
    """Of its Kafka record: see `position_of`. Offsets start again if the topic is replaced."""
    timestamp: int | None = None
    """That of its Kafka record. None if it came through the API."""
    digest: str = ""
    """Of the event's content. Set only if the publisher chose the id, which may then repeat."""
    warnings: tuple[str, ...] = ()
    traceparent: str = ""
    by: str = ""
    """The name of the credential that sent it, if that is known."""
    topics_id: int = 0
    """That of the credential on whose own topic it came. Its own stream gets the answer."""
    adjusts: bool = False
    """Whether the event began no deployment, and changed only the count or the like."""
    only_scales: bool = False
    """Whether it also gave a count and no task definition. It need not wait for a release."""

    @property
    def key(self) -> str:
        """Unlike an id or a position, no two events share one."""
        return request_key(self.position, self.timestamp)


def request_key(position: str, timestamp: int | None) -> str:
    return position if timestamp is None else f"{position}@{timestamp}"


class Backoff(msgspec.Struct, frozen=True, omit_defaults=True):
    """How long to wait before replacing tasks that keep failing."""

    attempts: int = msgspec.field(default=0, name="rounds")
    failed_at: Instant = 0
    retry_at: Instant = 0
    cause: str = ""


class Hold(msgspec.Struct, frozen=True, omit_defaults=True):
    """A service was recovered across a gap in the log, so its spec may be out of date."""

    since: Instant
    definition_lost: bool = False


class HealthTimes(NamedTuple):
    """In seconds."""

    grace_period: int
    """`healthCheckGracePeriodSeconds`."""
    min_healthy_time: float | None


@lru_cache(maxsize=4096)
def _health_times(extra_fields: str) -> HealthTimes:
    fields = json.loads(extra_fields)
    grace = str(fields.get("healthCheckGracePeriodSeconds", 0))
    stated = read_duration(fields.get("minHealthyTime"))
    return HealthTimes(
        grace_period=int(grace) if grace.isdecimal() and len(grace) <= 10 else 0,
        min_healthy_time=None if stated is None else stated / 1000,
    )


@lru_cache(maxsize=4096)
def _exec_enabled(extra_fields: str) -> bool:
    return json.loads(extra_fields).get("enableExecuteCommand") is True


class ServiceSpec(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the user asked for. Admission writes it; a rollback and a daemon's count change it."""

    desired: int
    target: Target
    minimum_healthy_percent: int
    maximum_percent: int
    daemon: bool = False
    gang: bool = False
    breaker: Breaker | None = None
    rebalances: bool = True
    strategy: Strategy = Strategy()
    extra_fields: str = msgspec.field(default="{}", name="stored")
    """As JSON: its own rules and health times as stated, and the fields that are not acted on."""

    @property
    def health_times(self) -> HealthTimes:
        return _health_times(self.extra_fields)

    @property
    def exec_enabled(self) -> bool:
        return _exec_enabled(self.extra_fields)

    @property
    def stops_first(self) -> bool:
        """Whether its task writes a shared volume, so that no replacement can start beside it."""
        return bool(self.target.demand.written_volumes) and not self.daemon

    @property
    def floor(self) -> int:
        """The fewest healthy tasks that a change may leave."""
        return 0 if self.stops_first or self.gang else self.minimum_healthy

    @property
    def minimum_healthy(self) -> int:
        """What its `minimumHealthyPercent` comes to."""
        return -(-self.desired * self.minimum_healthy_percent // 100)

    @property
    def ceiling(self) -> int:
        """The most tasks that a change may have at once, stopping ones included."""
        if self.stops_first or self.gang:
            return self.desired
        return self.desired * self.maximum_percent // 100


class ServiceStatus(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the reconciler has observed, and must remember from one deployment to the next."""

    steady: bool = False
    steady_at: Instant = 0
    unsteady_at: Instant = 0
    """When it last ceased to be steady."""
    blocker: str = ""
    """What was last announced as keeping it from its desired state."""
    stalled: bool = False
    """Whether that is a rollout or a move which cannot go on."""
    hold: Hold | None = None
    """While it is set, no task is started or stopped."""
    pending: tuple[Request, ...] = ()
    """Deployment events that are answered when the service is steady, or has failed."""

    last_good: Target | None = None
    """The target of the last deployment that completed."""
    last_extra_fields: str = msgspec.field(default="{}", name="last_stored")
    """The spec's `extra_fields` at that time."""
    earlier_pins: tuple[tuple[str, tuple[ImagePin, ...]], ...] = ()
    """The digests that the revisions before the last good one ran, the latest first."""

    recheck: frozenset[Recheck] = frozenset()
    relabels: tuple[tuple[str, int], ...] = ()
    """For each attribute that its rules name, the count of changes when it was last checked."""

    backoff: Backoff = Backoff()
    fallback_backoff: Backoff = Backoff()
    """The same, for tasks of the last good revision that stand in for a stuck deployment."""
    counted: frozenset[str] = frozenset()
    """Failed tasks that have been counted, and are not retired because they reserve capacity."""
    avoid: str = ""
    """The instance that last failed one of its tasks, until it is steady again."""
    failing_on: tuple[tuple[str, Instant], ...] = ()
    """Instances on which this revision did not come up, and until when others are preferred."""
    unhealthy_since: Instant = 0
    """While it replaces unhealthy tasks: when it found the first."""
    secret_versions: dict[str, str] = {}
    """Of the secrets that it follows, when its tasks were last replaced. Both sides are hashes."""
    unreleased: bool = False
    """The `beforeRelease` of a new service has yet to succeed, so it may start no task."""

    @property
    def held_until_deployed(self) -> bool:
        """Whether it is held, and only a deployment can end that."""
        return self.hold is not None and self.stalled


class NextRelease(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A release that has been accepted, and begins once its `beforeRelease` has succeeded."""

    spec: ServiceSpec
    deployment: str
    """The id that its deployment will have."""
    created_at: Instant
    secret_versions: dict[str, str] = {}
    pending: tuple[Request, ...] = ()
    """The deployment events that asked for it."""

    run: OneRun
    overrides: str
    demand: Demand
    """These three are for the task that runs the command."""
    task: str = ""
    """That task's id, once it has been created."""
    blocker: str = ""
    in_doubt: bool = False
    """The ledger has lost commits, in which the task may have run."""


class ServiceState(StrEnum):
    """ECS's `status` of a service."""

    ACTIVE = "ACTIVE"
    DRAINING = "DRAINING"
    """Deleted, with tasks that have yet to stop."""
    INACTIVE = "INACTIVE"


class Service(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Creating or stopping a service's tasks raises its version, so no two processes both do it.

    `amend` and the `with_` methods return a copy at the same version.
    """

    name: str
    version: int
    state: ServiceState
    created_at: Instant
    spec: ServiceSpec
    deployment: Deployment
    status: ServiceStatus = ServiceStatus()
    next_release: NextRelease | None = None
    autoscaling: Autoscaling | None = None

    @property
    def as_asked(self) -> "Service":
        """With the spec of its next release, if it has one."""
        return replace(self, spec=self.next_release.spec) if self.next_release else self

    @property
    def targets(self) -> tuple[Target, ...]:
        """Those of which it may yet start a task."""
        following = self.next_release.spec.target if self.next_release else None
        return tuple(filter(None, (self.spec.target, self.status.last_good, following)))

    @property
    def unanswered(self) -> tuple[Request, ...]:
        return self.status.pending + (self.next_release.pending if self.next_release else ())

    @property
    def group(self) -> str:
        return group_of(self.name)

    @property
    def is_releasing(self) -> bool:
        """Whether a deployment is replacing an earlier one, rather than creating the service."""
        replaces = self.status.last_good or self.deployment.proof is not Proof.NOT_NEEDED
        return self.deployment.in_progress and bool(replaces)

    def is_last_good(self, template_hash: str) -> bool:
        last_good = self.status.last_good
        return last_good is not None and last_good.template_hash == template_hash

    def amend(self, **changes: Any) -> "Service":
        return replace(self, **changes)

    def with_spec(self, **changes: Any) -> "Service":
        return replace(self, spec=replace(self.spec, **changes))

    def with_deployment(self, **changes: Any) -> "Service":
        return replace(self, deployment=replace(self.deployment, **changes))

    def with_status(self, **changes: Any) -> "Service":
        return replace(self, status=replace(self.status, **changes))

    def scaled_to(self, count: int) -> "Service":
        """A release that has yet to begin gets the count too."""
        waiting = self.next_release
        waiting = waiting and replace(waiting, spec=replace(waiting.spec, desired=count))
        return self.with_spec(desired=count).amend(next_release=waiting)

    def unsettled(self, now: Instant) -> "Service":
        return self.with_status(steady=False, unsteady_at=now) if self.status.steady else self
