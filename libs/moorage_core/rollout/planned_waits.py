"""The time that a deployment spends waiting because its spec says so, and not for a fault."""

from collections.abc import Collection, Iterator

from moorage_core.model.before_release import before_release_group
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import RUNNING, Instant, after
from moorage_core.model.service import Request, Service
from moorage_core.model.task import Task


def planned_until(service: Service, request: Request, cluster: Cluster) -> Instant:
    """When the planned wait that holds up this event's answer ends at the latest, or 0."""
    if service.next_release and request in service.next_release.pending:
        runs = cluster.tasks_of(before_release_group(service.name))
        return max(_ends_of_runs(runs), default=0)
    ends, latest = [0], service.deployment
    if latest.staged and latest.in_progress and not request.only_scales:
        ends += (
            latest.staged.bake_ends,
            latest.staged.pause.expires_at if latest.staged.pause else 0,
        )
    # Tasks that keep failing begin these two waits again and again.
    if not (latest.in_progress and latest.failed_tasks):
        ends.append(latest.proof_ends)
    leaving = (task for task in cluster.tasks_of(service.group) if not task.fault)
    ends += (task.deactivating.sigterm_at for task in leaving if task.deactivating)
    return max(ends)


def _ends_of_runs(tasks: Collection[Task]) -> Iterator[Instant]:
    for task in tasks:
        if task.one_run and task.state is RUNNING:
            yield after(task.assigned_at or task.since, task.one_run.timeout)
