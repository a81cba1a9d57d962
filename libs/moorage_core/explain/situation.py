"""The input of an explanation: the cluster, the time, and the health of the control plane."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from moorage_core.model.caller import UNBOUND, Caller
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import NOT_YET_RUNNING, STOPPING, Instant, after
from moorage_core.model.service import Revision
from moorage_core.model.task import Task
from moorage_core.model.task_visibility import Hosts, current_hosts
from moorage_core.model.words import duration
from moorage_core.recovery.generation import LEDGER_CLOSED
from moorage_core.scheduler.cache import SchedulerCache
from moorage_core.scheduler.fleet import Fleet

MAX_OUTBOX_MILLIS = 2000
"""If a commit has waited this long to be published, the relay is reported as a cause."""

LEDGER = "ledger"
SERVICES = {
    "deployment": "no deployment is accepted, and no task is replaced",
    "placement": "no task is placed",
    "agent-gateway": "no agent gets tasks or reports on them",
    "relay": "no event is published, and the services learn of changes late",
    "quota": "no quota change is applied, and no grace period ends",
    "preemption": "no task is preempted",
    "watchdog": "no trace is written, and no stuck task is reported",
    "ingress": "routes and names stay as they were, and releases of routed services wait",
}
"""Moorage's own services, each with what happens while it is down."""


def is_stuck(task: Task, now: Instant, stuck_after: float) -> bool:
    """Whether it is not running `stuck_after` seconds after its creation, or is late to stop."""
    if task.state in NOT_YET_RUNNING:
        return after(task.created_at, stuck_after) <= now
    return task.state is STOPPING and task.deadline <= now


@dataclass(frozen=True, slots=True)
class ControlPlaneHealth:
    """The health of the control plane, as the ledger shows it."""

    down: frozenset[str] = frozenset()
    """The services that have no replica with a live lease."""
    outbox_since: Instant | None = None
    """When the oldest commit that the relay has not published was made."""
    stuck_after: float = 30
    ledger_closed: bool = False
    """Whether the ledger has lost its last commits, and has yet to be repaired."""

    def outages(self, now: Instant) -> Mapping[str, str]:
        """A sentence for each service that is down or behind, and for a ledger under repair."""
        found = {
            name: f"The {name} service is not running, so {effect}"
            for name, effect in SERVICES.items()
            if name in self.down
        }
        if self.outbox_since and (age := now - self.outbox_since) >= MAX_OUTBOX_MILLIS:
            waited = f"a commit has waited {duration(age)}"
            if "relay" in found:
                found["relay"] += f"; {waited}"
            else:
                found["relay"] = f"The relay is not publishing: {waited}. Check the relay and Kafka"
        if self.ledger_closed:
            found[LEDGER] = LEDGER_CLOSED.removesuffix(".")
        return found


Verdicts = dict[tuple[str, int, str], bool | None]
"""Whether a piece of advice is enough, by the service's name and version, and its text."""


@dataclass(slots=True)
class DryRunBudget:
    """Bounds the dry runs that check advice, since the dashboard asks again every few seconds."""

    work_left: int = 60_000
    """See `MAX_WORK` in plan/dry_run.py."""
    verdicts: Verdicts = field(default_factory=dict)
    """Those of the dry runs so far. A caller may pass recent ones in."""


@dataclass(frozen=True)
class Situation:
    """Use one for all the explanations of one instant, so that the fleet is built only once."""

    cluster: Cluster
    now: Instant
    control_plane: ControlPlaneHealth = field(default_factory=ControlPlaneHealth)
    jaeger_url: str = ""
    get_fleet: Callable[[], Fleet] | None = None
    """For a caller that has a scheduler cache already."""
    definitions: Mapping[str, Revision] = field(default_factory=dict)
    """Those of waiting tasks and stalled services, by name. They show what may have host data."""
    dry_runs: DryRunBudget = field(default_factory=DryRunBudget)
    caller: Caller = UNBOUND
    """Who will read it. What is outside its queues is counted, but not named."""

    @cached_property
    def fleet(self) -> Fleet:
        return (self.get_fleet or SchedulerCache(self.cluster).fleet)()

    @cached_property
    def hosts(self) -> Hosts:
        gateway_down = "agent-gateway" in self.control_plane.down
        return current_hosts(self.cluster.instances, gateway_down=gateway_down)

    def is_stuck(self, task: Task) -> bool:
        return is_stuck(task, self.now, self.control_plane.stuck_after)

    def link(self, path: str) -> str | None:
        return f"{self.jaeger_url.rstrip('/')}/{path}" if self.jaeger_url else None
