"""Grace periods: what a new quota file does to the tree of queues, and what time then does.

Lowering a queue's `max` holds back new tasks at once. Running tasks are stopped only when the
queue's `preemption.delay` has passed. Until then the lower limit is a `LimitReduction`, stored with
the time at which it was made, so no restart can move its deadline.
"""

from collections.abc import Iterator, Sequence

from moorage_core import ecs
from moorage_core.errors import Invalid
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change
from moorage_core.model.events import QuotaChange
from moorage_core.model.lifecycle import Instant
from moorage_core.model.queue import Amounts, LimitReduction, Queue, Tree, exceeded, in_words
from moorage_core.model.service import ServiceState

MAX_REDUCTIONS = 16
"""For one queue. Beyond that the newest two become one, with the later deadline."""


def update_queue(old: Queue, new: Queue, now: Instant) -> Queue:
    """The queue with the limits of `new`, and the grace periods that follow from them.

    Each reduction keeps its own deadline. Raising `max` raises the pending reductions to at least
    the new value, and starts no grace period.
    """

    def at_least_new_max(limit: Amounts) -> Amounts:
        return tuple(map(max, limit, new.max))

    # While the delay was `never`, no grace period was running. So it starts now.
    restarted = old.delay is None and new.delay is not None
    pending = [
        LimitReduction(now if restarted else each.made_at, at_least_new_max(each.limit))
        for each in old.reductions
    ]
    previous_limit = enforced = at_least_new_max(old.enforced)
    reductions = []
    for reduction in (*pending, LimitReduction(now, new.max)):
        if reduction.limit != previous_limit:
            reductions.append(reduction)
            previous_limit = reduction.limit
    if len(reductions) > MAX_REDUCTIONS:
        del reductions[-2]
    return new.amend(
        enforced=enforced, reductions=tuple(reductions), overdue_since=old.overdue_since
    )


def replace_tree(cluster: Cluster, wanted: Sequence[Queue], now: Instant) -> Change:
    """The change to the wanted queues, which is empty if nothing differs. Raises `Invalid`."""
    old = cluster.queues
    queues = [
        update_queue(old[new.name], new, now) if new.name in old else new.amend(enforced=new.max)
        for new in wanted
    ]
    if tuple(queues) == cluster.tree.queues:
        return Change()
    tree = cluster.tree
    change = Change(
        tree=Tree(
            version=tree.version + 1, spec_generation=tree.spec_generation + 1, queues=tuple(queues)
        )
    )
    for name in sorted(old.keys() - {each.name for each in queues}):
        _check_unused(cluster, name)
        change.remove_queues.append(cluster.usage[name])
        change.announce(_event(cluster, Queue(name=name), "QUEUE_REMOVED", "the queue is removed"))
    for queue in queues:
        if (before := old.get(queue.name)) is None:
            change.announce(_event(cluster, queue, "QUEUE_CREATED", "the queue is created"))
        elif before != queue:
            lowered = exceeded(before.max, queue.max)
            name = "QUOTA_LOWERED" if lowered else "QUOTA_CHANGED"
            reason = _changed_rules(before, queue) + _consequences(cluster, queue)
            change.announce(_event(cluster, queue, name, reason))
    return change


def _check_unused(cluster: Cluster, name: str) -> None:
    for service in cluster.services.values():
        used = {target.queue for target in service.targets}
        if service.state is not ServiceState.INACTIVE and name in used:
            raise Invalid(f"queues: {name} is left out, but service {service.name} uses it")
    if any(cluster.usage_of(name).used):
        raise Invalid(f"queues: {name} is left out, but some of its tasks have yet to stop")


def _changed_rules(before: Queue, queue: Queue) -> str:
    words = ""
    if gained := [each for each in queue.grants if each not in before.grants]:
        words += f"it is granted {', '.join(gained)}; "
    if lost := [each for each in before.grants if each not in queue.grants]:
        words += f"it is no longer granted {', '.join(lost)}, which stops no task; "
    if (cap := queue.max_priority) != before.max_priority:
        words += "it has no maxPriority; " if cap is None else f"its maxPriority is {cap}; "
    return words


def _consequences(cluster: Cluster, queue: Queue) -> str:
    live = cluster.usage_of(queue.name).live
    if not (over := exceeded(live, queue.max)):
        return "it is within its max, so no task need stop"
    excess = f"it uses {in_words(live, over)}, and its max is {in_words(queue.max, over)}"
    if queue.delay is None:
        return f"{excess}. New tasks wait; with preemption.delay never, none is stopped"
    steps = [
        f"to {in_words(each.limit, over)} at {ecs.timestamp(each.made_at + queue.delay)}"
        for each in queue.reductions
        if (over := exceeded(live, each.limit))
    ]
    when = f"to bring it down {', then '.join(steps)}" if steps else "now"
    return f"{excess}. New tasks wait, and running tasks are stopped {when}"


def _event(cluster: Cluster, queue: Queue, name: str, reason: str) -> QuotaChange:
    return QuotaChange(queue=queue, usage=cluster.usage_of(queue.name), name=name, reason=reason)


def with_due_reductions(queue: Queue, live: Amounts, now: Instant) -> Queue:
    """The queue once every reduction whose deadline has passed is enforced.

    A queue that is within its max needs no grace period, since placement keeps it there.
    """
    if not exceeded(live, queue.max):
        return queue.amend(enforced=queue.max, reductions=(), overdue_since=None)
    while (deadline := queue.next_deadline) and deadline <= now:
        due, *later = queue.reductions
        queue = queue.amend(enforced=due.limit, reductions=tuple(later), overdue_since=deadline)
    return queue if exceeded(live, queue.enforced) else queue.amend(overdue_since=None)


def advance(cluster: Cluster, now: Instant) -> Change | None:
    """What the quota service commits as deadlines pass and queues come within their limits."""
    change, queues = Change(), dict(cluster.queues)
    for before in in_grace_or_overdue(cluster):
        live = cluster.usage_of(before.name).live
        if (queue := with_due_reductions(before, live, now)) == before:
            continue
        queues[queue.name] = queue
        if queue.overdue_since and queue.overdue_since > (before.overdue_since or 0):
            change.requires.not_before = max(change.requires.not_before, queue.overdue_since)
            over = exceeded(live, queue.enforced)
            reason = (
                f"its deadline has passed with {in_words(live, over)} in use; "
                f"tasks are stopped to bring it down to {in_words(queue.enforced, over)}"
            )
            change.announce(_event(cluster, queue, "QUOTA_OVERDUE", reason))
        elif not queue.reductions and not queue.overdue_since:
            change.announce(_event(cluster, queue, "QUOTA_MET", "it is within its max"))
    if queues == cluster.queues:
        return None
    tree = cluster.tree
    change.tree = Tree(
        version=tree.version + 1,
        spec_generation=tree.spec_generation,
        queues=tuple(queues.values()),
    )
    return change


def in_grace_or_overdue(cluster: Cluster) -> Iterator[Queue]:
    return (queue for queue in cluster.tree.queues if queue.reductions or queue.overdue_since)
