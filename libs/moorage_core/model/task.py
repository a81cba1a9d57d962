"""The record of one task."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from moorage_core.model.before_release import MAX_LAST_LINES, OneRun
from moorage_core.model.deactivation import DEACTIVATING, DEACTIVATION_OWNER, Deactivation
from moorage_core.model.gang import GANG, Gang
from moorage_core.model.image_pins import Digest
from moorage_core.model.lifecycle import (
    ASSIGNED,
    ENDING,
    LIFECYCLE,
    STARTING,
    STOPPED,
    STOPPING,
    WAITING,
    Fault,
    Health,
    Instant,
    Listening,
    State,
    StopCode,
    after,
)
from moorage_core.model.placement_rules import Rules
from moorage_core.model.resources import Demand
from moorage_core.model.routes import TargetCheck
from moorage_core.model.runtimes import TaskRuntime

STOP_GRACE = 15
"""Seconds that a stop may take beyond the containers' own timeouts before it counts as stuck."""
PREEMPTION = "preemption"
"""The `cause` of the stop of a task that is preempted."""
FALLBACK = "standby"
"""The `cause` of a task of the last good revision, started while a deployment is stuck."""
HEALTH_CHECK = "healthCheck"
"""The `cause` of the stop of a task that fails its health check."""
TIME_LIMIT = "timeLimit"
"""The `cause` of the stop of a task that has run for too long."""

UNKNOWN_GROUP = "moorage:unknown"
"""The group of tasks that were found running after a recovery, and whose service was lost."""

MAX_REASON = 1024

# What an agent says is bounded, since an event too large for Kafka would hold up the relay.
Text = Annotated[str, Meta(max_length=255)]
Reason = Annotated[str, Meta(max_length=MAX_REASON)]
LastLines = Annotated[str, Meta(max_length=MAX_LAST_LINES)]


class Binding(msgspec.Struct, frozen=True, gc=False):
    container_port: int
    host_port: int
    protocol: Annotated[str, Meta(max_length=8)]


class ContainerStatus(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    name: Text
    status: Literal["PENDING", "RUNNING", "STOPPED"]
    exit_code: int | None = None
    reason: Reason = ""
    health: Health = Health.UNKNOWN
    runtime_id: Text = ""
    bindings: Annotated[tuple[Binding, ...], Meta(max_length=100)] = ()
    gpu_ids: Annotated[tuple[Annotated[str, Meta(max_length=64)], ...], Meta(max_length=1024)] = ()
    restart_count: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    """How often its `restartPolicy` has restarted it."""
    image_digest: Digest | None = None

    @property
    def how_often_restarted(self) -> str:
        return "once" if self.restart_count == 1 else f"{self.restart_count} times"


class Task(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """A task at one version. An empty string or an instant of 0 means "none", or "not yet"."""

    id: str
    version: int
    group: str
    definition: str
    """"family:revision"."""
    template_hash: str = msgspec.field(name="template")
    """Tasks with equal hashes are interchangeable."""
    deployment: str
    """ECS's `startedBy`."""
    demand: Demand
    runtime: TaskRuntime | None = None
    capabilities: tuple[str, ...] = ()
    """Those that its agent must have. See `spec/capabilities.py`."""
    stop_timeout: int = 30
    health_checked: bool = False
    """Whether a container has a health check."""
    ports: tuple[int, ...] = ()
    """The TCP container ports that its definition maps."""
    target_checks: tuple[TargetCheck, ...] = ()
    deregistration_delay: float = 0
    """Its service's, when it was created. It counts only once a release removes its route."""
    exec_enabled: bool = False
    """ECS's `enableExecuteCommand`."""
    queue: str
    priority: int = 0
    tags: str = ""
    """A JSON object."""
    rules: Rules | None = None
    """A standalone task's placement rules. A service's tasks follow the service's."""
    overrides: str = ""
    """A standalone task's `overrides`, as JSON."""
    warnings: tuple[str, ...] = ()
    """The parts of its RunTask or StartTask request that were not acted on."""
    one_run: OneRun | None = None
    """Set if it runs a service's `beforeRelease`."""
    gang: Gang | None = None
    last_lines: str = ""
    """If such a task has failed: the end of its output, with its secrets masked."""
    schedule: str = ""
    """The name of the schedule that started it."""
    may_have_run: bool = False
    """It is a schedule's, and was ASSIGNED when the ledger or its agent lost track of it. So it is
    not sent to its agent again."""
    time_limit: int | None = None
    """For how many milliseconds a standalone task may be RUNNING."""

    unconfirmed: bool = False
    """It was recovered from before a gap in the commit log. Its state may have changed since, so
    no event is published for this version."""
    state: State
    since: Instant
    reason: str
    """Why it is in this state. Once it is ending, this is ECS's `stoppedReason`."""
    deadline: Instant = 0
    blocker: str = ""
    """While it waits: what keeps it from being placed, such as "RESOURCE:ENI"."""

    attempt: int = 1
    instance: str = ""
    zone: str = ""
    simulated: bool = False
    avoid: str = ""
    """An instance that failed this task or the one that it replaces."""
    nominated_instance: str = msgspec.field(default="", name="seat")
    """The instance that was chosen for it. Capacity is set aside there while it waits."""
    held_until: Instant = 0
    """If it has preempted others: until when it waits for their capacity, and is placed nowhere
    else."""
    replaces: str = ""
    """If this is a move to another instance: the id of the task that it replaces."""
    reserved_for_replacement: str = msgspec.field(default="", name="heir_seat")
    """The instance on which its capacity is set aside when it stops, for its replacement."""
    cause: str = ""
    """Why Moorage started it as a move, or is stopping it: a changed field, a drain, and so on."""
    deactivation: Deactivation | None = None
    """Set if it had to leave the proxies and DNS before its SIGTERM."""

    containers: tuple[ContainerStatus, ...] = ()
    health: Health = Health.UNKNOWN
    """That of its containers: ECS's `healthStatus`."""
    target_health: Health = Health.UNKNOWN
    """The result of its `target_checks`."""
    listening: Listening = Listening.UNKNOWN
    target_failure: str = ""
    """Why one of them does not pass, such as "GET /up on port 80 answered 503"."""
    address: str = ""
    """Its own, with `awsvpc`."""
    host_address: str = ""
    """If it has ports but no address of its own: its instance's, when it started."""
    stop_code: StopCode | None = None
    fault: Fault | None = None
    undecryptable: bool = False
    """It did not start because the gateway could not decrypt a secret. No host would do better."""
    clean_exit: bool = False
    """Whether it ended because an essential container exited with 0."""

    created_at: Instant
    assigned_at: Instant = 0
    starting_at: Instant = 0
    """This and `assigned_at` are set when the task leaves the state. Until then, see `since`."""
    started_at: Instant = 0
    stopping_at: Instant = 0
    healthy_at: Instant = 0
    """When its health checks first passed."""
    protected_until: Instant = 0
    """When its scale-in protection ends."""

    @property
    def service(self) -> str:
        """The name of its service. Empty for a standalone task."""
        return service_of(self.group)

    @property
    def is_standalone(self) -> bool:
        """Whether RunTask, StartTask or a schedule created it, or it runs a `beforeRelease`."""
        return self.rules is not None

    @property
    def attempt_id(self) -> str:
        return attempt_id(self.id, self.attempt)

    @property
    def is_checked(self) -> bool:
        return self.health_checked or bool(self.target_checks)

    @property
    def overall_health(self) -> Health:
        """The worse of its containers' health and its target health, of those that are checked."""
        if not self.target_checks:
            return self.health
        if not self.health_checked or self.health is Health.HEALTHY:
            return self.target_health
        return Health.UNHEALTHY if self.target_health is Health.UNHEALTHY else self.health

    @property
    def live(self) -> bool:
        """Whether it is running or meant to run."""
        return self.state not in ENDING

    @property
    def deactivating(self) -> Deactivation | None:
        """The wait that holds back its SIGTERM, while that lasts."""
        step = self.deactivation
        return step if step and not step.ended_at and self.state is STOPPING else None

    @property
    def still_serves(self) -> bool:
        """Whether it is to stop, but stays in rotation until its replacement is ready."""
        step = self.deactivating
        return bool(step and step.serves_until)

    @property
    def last_status(self) -> str:
        """What ECS calls its state."""
        return DEACTIVATING if self.deactivating else LIFECYCLE[self.state].last_status

    @property
    def owner(self) -> str:
        """The service that must move it on. Empty once it has stopped."""
        return DEACTIVATION_OWNER if self.deactivating else LIFECYCLE[self.state].owner

    @property
    def stopped_by(self) -> Instant:
        """While it is STOPPING: the deadline of the whole stop, with any deactivation."""
        return after(self.deadline, self.stop_timeout) if self.deactivating else self.deadline

    @property
    def reserves_capacity_on(self) -> str:
        """The instance on which capacity is set aside for it or its replacement, if any."""
        if self.state is WAITING:
            return self.nominated_instance
        return "" if self.live else self.reserved_for_replacement

    @property
    def awaits_its_service(self) -> bool:
        """Whether, once stopped, it must stay in view of its service: to have its failure counted,
        to pass its capacity to its replacement, to tell how a `beforeRelease` ended, or to have the
        rest of its run's gang stopped."""
        if self.one_run:
            return True
        if self.gang and not self.service:
            return not self.clean_exit and self.cause != GANG
        return bool((self.fault or self.reserved_for_replacement) and self.service)

    def is_protected(self, now: Instant) -> bool:
        return now < self.protected_until and self.live and self.state is not WAITING

    def revise(self, **changes: Any) -> "Task":
        """The next version of this task."""
        return msgspec.structs.replace(self, version=self.version + 1, **changes)

    def enter(
        self, state: State, now: Instant, reason: str, deadline: Instant = 0, **changes: Any
    ) -> "Task":
        """Its next version, in that state."""
        if self.unconfirmed:
            changes["unconfirmed"] = False
        if self.state is ASSIGNED:
            changes["assigned_at"] = self.since
        elif self.state is STARTING:
            changes["starting_at"] = self.since
        if state in ENDING and not self.stopping_at:
            changes["stopping_at"] = now
            if changes.get("stop_code") is StopCode.ESSENTIAL_CONTAINER_EXITED:
                changes["clean_exit"] = self._exits_cleanly(changes.get("containers", ()))
                if changes["clean_exit"] and not self.service:
                    changes["fault"] = None  # It is meant to end.
        return self.revise(
            state=state, since=now, reason=reason, deadline=deadline, blocker="", **changes
        )

    def _exits_cleanly(self, containers: Iterable[ContainerStatus]) -> bool:
        """A container that had stopped before, while the task went on, was not essential."""
        earlier = {each.name for each in self.containers if each.status == "STOPPED"}
        return not any(each.exit_code for each in containers if each.name not in earlier)

    def stop(self, now: Instant, reason: str, **changes: Any) -> "Task":
        """Its next version, asked to stop. One that is not placed stops at once.

        This does not wait for traffic to leave it. `routing.draining.stop` does.
        """
        changes = {"stop_code": StopCode.SCHEDULER_INITIATED, "fault": None} | changes
        if self.state is WAITING:
            return self.enter(STOPPED, now, reason, **changes)
        deadline = after(now, self.stop_timeout + STOP_GRACE)
        return self.enter(STOPPING, now, reason, deadline, **changes)

    @property
    def blameless_stop_code(self) -> StopCode:
        return StopCode.INFRASTRUCTURE_HEALTH if self.started_at else StopCode.FAILED_TO_START

    def as_lost(self, now: Instant, reason: str) -> "Task":
        """Its next version, STOPPED although its agent has not confirmed that."""
        if self.state is STOPPING:
            return self.enter(STOPPED, now, f"{self.reason}; {reason}")
        code = self.blameless_stop_code
        return self.enter(STOPPED, now, reason, fault=Fault.PLATFORM, stop_code=code)


def attempt_id(task: str, attempt: int) -> str:
    """Names one attempt of one task: what a reservation is for, and what an agent runs."""
    return f"{task}/{attempt}"


def group_of(service: str) -> str:
    return f"service:{service}"


def service_of(group: str) -> str:
    return group.removeprefix("service:") if group.startswith("service:") else ""
