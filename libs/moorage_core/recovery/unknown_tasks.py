"""Tasks that an agent runs and the ledger has lost. They are recorded, and not stopped."""

from collections.abc import Collection
from typing import NamedTuple

from moorage_core.model.agent_protocol import Hello, Holding
from moorage_core.model.cluster import Cluster
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import ASSIGNED, RUNNING, STARTING, WAITING, Instant, after
from moorage_core.model.queue import DEFAULT_QUEUE
from moorage_core.model.task import STOP_GRACE, UNKNOWN_GROUP, Task

UNKNOWN_DEFINITION = "unknown:0"
LONGEST_START = 2 * 3600
"""In seconds. Such a task's definition is unknown, so only its agent has the real deadlines."""
ABOVE_ANY_PRIORITY = 10**9
"""So that nothing preempts such a task: it may be all that runs of a service that was lost."""


class LostTask(NamedTuple):
    generation: int
    """The ledger's, which the task's version must be above."""
    record: Task | None
    """If the repair declared it lost: the record that it left."""


def unknown_task(holding: Holding, host: Instance, lost: LostTask, now: Instant) -> Task:
    """A record for the task, in the state that its agent reports: STARTING or RUNNING."""
    running = holding.report.state is RUNNING
    return Task(
        id=holding.report.task,
        version=lost.generation + 1,
        group=UNKNOWN_GROUP,
        definition=UNKNOWN_DEFINITION,
        template_hash="",
        deployment="",
        demand=holding.demand,
        queue=DEFAULT_QUEUE,
        priority=ABOVE_ANY_PRIORITY,
        state=holding.report.state,
        since=now,
        reason=f"found on {host.hostname}, after the ledger had lost its record",
        deadline=0 if running else after(now, LONGEST_START),
        attempt=holding.report.attempt,
        instance=host.id,
        zone=host.zone,
        simulated=host.simulated,
        created_at=now,
        started_at=now if running else 0,
        time_limit=lost.record.time_limit if lost.record else None,
    )


def found_on(task: Task, host: Instance, attempt: int, now: Instant) -> Task:
    """Places a task that is WAITING only because the commit that placed it was lost."""
    reason = f"found on {host.hostname}, after the ledger had lost its placement"
    return task.enter(
        ASSIGNED,
        now,
        reason,
        after(now, STOP_GRACE),
        attempt=attempt,
        instance=host.id,
        zone=host.zone,
        simulated=host.simulated,
    )


def may_be_lost(hello: Hello, cluster: Cluster, reserved: Collection[str]) -> list[str]:
    """The ids of tasks that an agent runs without a reservation, and that are placed nowhere."""
    found = []
    for holding in hello.inventory.holdings:
        report = holding.report
        if report.attempt_id in reserved:
            continue  # It is known, or was declared lost and must stop.
        task = cluster.tasks.get(report.task)
        unplaced = task is not None and task.state is WAITING
        unknown = task is None and report.state in (STARTING, RUNNING)
        if unplaced or unknown:
            found.append(report.task)
    return found
