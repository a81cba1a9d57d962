"""Queues: what each uses, and when tasks will be stopped."""

from collections import Counter
from collections.abc import Callable

from moorage_core.ecs import Json
from moorage_core.ecs.listings import queue_figures
from moorage_core.model.backlog import waiting_by_queue
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import STOPPING
from moorage_core.model.queue import NO_LIMIT, NOTHING, Queue, lineage
from moorage_core.model.task import PREEMPTION


def row_maker(cluster: Cluster) -> Callable[[Queue], Json]:
    """A row is as `moorage quota show --json` has it, with how many tasks are being preempted."""
    waiting = waiting_by_queue(cluster)
    preempted = Counter(
        name
        for task in cluster.tasks.values()
        if task.cause == PREEMPTION and task.state is STOPPING
        for name in lineage(task.queue)
    )
    return lambda queue: (
        queue_figures(cluster, queue, waiting) | {"preempted": preempted[queue.name]}
    )


def with_quotas(cluster: Cluster) -> list[Queue]:
    """Those with a deadline first."""
    stated = (q for q in cluster.tree.queues if q.max != NO_LIMIT or q.guaranteed != NOTHING)
    return sorted(stated, key=lambda queue: not (queue.reductions or queue.overdue_since))
