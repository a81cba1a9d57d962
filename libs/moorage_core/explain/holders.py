"""Which services hold the capacity or the quota that a waiting task lacks."""

from collections.abc import Callable, Iterable

from moorage_core.model.caller import OTHER_TEAMS, Caller
from moorage_core.model.explanation import FullQueue, Holder
from moorage_core.model.lifecycle import LIFECYCLE
from moorage_core.model.queue import RESOURCES, UNLIMITED, charge_of, lineage
from moorage_core.model.task import Task, service_of
from moorage_core.scheduler.fleet import Fleet

MAX_HOLDERS = 5
MAX_TASK_IDS = 3


def holders_of(
    tasks: Iterable[Task], held_by: Callable[[Task], int], caller: Caller
) -> tuple[Holder, ...]:
    """The groups that hold the most, where `held_by` says how much one task holds."""
    groups: dict[str, list[Task]] = {}
    for task in filter(held_by, tasks):
        groups.setdefault(task.group if caller.owns(task.queue) else OTHER_TEAMS, []).append(task)
    holders = (
        Holder(
            service_of(group) or group,
            len(own),
            sum(map(held_by, own)),
            tuple(task.id for task in own[:MAX_TASK_IDS] if caller.owns(task.queue)),
        )
        for group, own in groups.items()
    )
    return tuple(sorted(holders, key=lambda each: (-each.amount, each.name))[:MAX_HOLDERS])


def full_queues(fleet: Fleet, task: Task, caller: Caller) -> list[FullQueue]:
    """Each max that the task would exceed, from its own queue up. Only the first lists holders."""
    headroom, nominated = fleet.headroom, bool(task.nominated_instance)
    full = list[FullQueue]()
    for queue, index in headroom.limits_reached(task.queue, task.demand, nominated=nominated):
        full.append(
            FullQueue(
                queue=queue.name,
                resource=RESOURCES[index],
                max=queue.max[index],
                used=headroom.used(queue.name, nominated=nominated)[index],
                needed=charge_of(task.demand)[index],
                holders=() if full else _holders_in_queue(fleet, queue.name, index, task, caller),
            )
        )
    return full


def short_queues(fleet: Fleet, task: Task, count: int) -> list[FullQueue]:
    """Each max that this many such tasks would exceed. `needed` is for all of them."""
    nominated, short = bool(task.nominated_instance), list[FullQueue]()
    for name in reversed(lineage(task.queue)):
        used = fleet.headroom.used(name, nominated=nominated)
        limits = fleet.cluster.queues[name].max if name in fleet.cluster.queues else ()
        for resource, most, has, each in zip(
            RESOURCES, limits, used, charge_of(task.demand), strict=False
        ):
            if each and most != UNLIMITED and has + each * count > most:
                short.append(
                    FullQueue(
                        queue=name,
                        resource=resource,
                        max=most,
                        used=has,
                        needed=each * count,
                        holders=(),
                    )
                )
    return short


def _holders_in_queue(
    fleet: Fleet, queue: str, index: int, waiting: Task, caller: Caller
) -> tuple[Holder, ...]:
    holding = (
        task for task in fleet.cluster.tasks.values() if LIFECYCLE[task.state].holds_capacity
    )
    kept_for = () if waiting.nominated_instance else fleet.quota_kept_for
    members = (task for task in (*holding, *kept_for) if queue in lineage(task.queue))
    return holders_of(members, lambda task: charge_of(task.demand)[index], caller)
