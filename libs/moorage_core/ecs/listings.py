"""What lists of instances and queues show. Commands and the dashboard both use these."""

from collections import Counter

from moorage_core import ecs
from moorage_core.ecs import Json
from moorage_core.model.cluster import Cluster
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import STOPPED
from moorage_core.model.queue import Queue, lineage


def is_listed(cluster: Cluster, instance: Instance) -> bool:
    """One that has left is listed for as long as it has reservations."""
    return instance.registered or cluster.remaining_resources[instance.id].reservations > 0


def count_tasks_on(cluster: Cluster, instance: Instance) -> int:
    """Fewer than its reservations if it was lost: those last until its agent is back."""
    return sum(task.state is not STOPPED for task in cluster.tasks_on(instance.id))


def queue_figures(cluster: Cluster, queue: Queue, waiting: Counter[str]) -> Json:
    """`waiting` is from `waiting_by_queue`.

    `preemptedFor` is the nearest queue above that must shrink. That may stop this queue's tasks
    whatever its own delay is.
    """
    figures = _describe(cluster, queue)
    above = (cluster.queues[name] for name in lineage(queue.name)[-2::-1] if name in cluster.queues)
    shrinking = (each.name for each in above if _must_shrink(cluster, each))
    return figures | {
        "waiting": waiting[queue.name],
        "preemptedFor": next(shrinking, None) if figures["used"]["tasks"] else None,
    }


def _describe(cluster: Cluster, queue: Queue) -> Json:
    return ecs.describe_queue(queue, cluster.usage_of(queue.name))


def _must_shrink(cluster: Cluster, queue: Queue) -> bool:
    figures = _describe(cluster, queue)
    return bool(figures["deadlines"] or figures["overdue"])
