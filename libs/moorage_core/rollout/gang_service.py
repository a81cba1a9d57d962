"""The phases of a service with `gang: true`. It has one gang, which starts and stops whole.

Whatever would replace, add or remove one task stops them all. Once all have stopped, a new gang is
created, and the capacity of the old one is passed on to it.
"""

from collections import Counter

from moorage_core.model.gang import GANG, Gang
from moorage_core.model.lifecycle import WAITING
from moorage_core.model.service import CRASH_LOOP_ATTEMPTS, Recheck, ServiceState
from moorage_core.model.task import Task
from moorage_core.rollout import causes, deployment, health
from moorage_core.rollout.actions import (
    Actions,
    Retire,
    Stall,
    Start,
    Stop,
    UpdateService,
    WakeOnCapacity,
)
from moorage_core.rollout.gang_members import by_gang, lost_member_reason, refused
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.gang_fit import GangFit, without_what_is_kept_for


def reconcile_gang(view: ServiceView) -> Actions:
    tasks = view.tasks
    yield from health.stop_unhealthy(view)
    gangs = by_gang((*tasks.current.values(), *tasks.outdated.values()))
    for number, members in enumerate(gangs.values()):
        gang = members[0].gang
        # Only a recovery can leave a second gang, or a task that is in none.
        if number or gang is None or len(members) != gang.size or refused(members):
            yield from _stop_the_rest(view, members)
        elif cause := _cause_to_replace(view, members):
            yield from _replace(view, members, cause)
        else:
            yield from deployment.adopt_tasks(view)
    if not (gangs or tasks.stopping):
        yield from _start(view)


def _stop_the_rest(view: ServiceView, members: list[Task]) -> Actions:
    ended = (*view.tasks.stopping, *view.tasks.stopped)
    reason = lost_member_reason(members, ended)
    if task := refused(members):
        yield UpdateService(view.service.with_status(avoid=task.avoid))
    for task in members:
        yield Stop(task, GANG, _instance_to_keep(view, task), reason=reason)


def _cause_to_replace(view: ServiceView, members: list[Task]) -> str:
    service = view.service
    if service.state is not ServiceState.ACTIVE:
        return causes.DELETION
    if not service.spec.desired:
        return causes.COUNT
    if any(task.id in view.tasks.outdated for task in members):
        return causes.DEFINITION
    if len(members) != service.spec.desired:
        return causes.COUNT
    if any(map(view.is_on_draining, members)):
        return causes.DRAIN
    if Recheck.CONSTRAINTS in service.status.recheck:
        allowed = view.fit().allowed_by_constraints
        if (view.fleet.count(task for task in members if task.instance) > allowed).any():
            return causes.CONSTRAINTS
    return ""


def _replace(view: ServiceView, members: list[Task], cause: str) -> Actions:
    """A placed gang is not stopped for one that could not start in its place."""
    size = view.service.spec.desired
    if size and members[0].state is not WAITING:
        if not view.may_launch:
            return
        shrinks = cause == causes.COUNT and size < len(members)
        if not shrinks and not (fit := _fit_in_place_of(view, members)).fits:
            yield WakeOnCapacity()
            doing = "leave a draining instance" if cause == causes.DRAIN else f"apply {cause}"
            yield Stall(f"unable to {doing}, so the gang is left running: {fit.blocker()}")
            return
    # The service waits for a protected task, and so no other member may stop yet.
    for task in list(filter(view.is_protected, members)) or members:
        reason = "Its gang must leave a draining instance" if cause == causes.DRAIN else None
        yield Stop(task, cause, _instance_to_keep(view, task), reason=reason)


def _fit_in_place_of(view: ServiceView, members: list[Task]) -> GangFit:
    draft = without_what_is_kept_for(view.fleet, members)
    draft.vacate(members)
    return GangFit(draft, view.need, view.service.spec.desired, own=draft.count(()))


def _instance_to_keep(view: ServiceView, task: Task) -> str:
    return task.instance if view.service.spec.desired and not view.is_on_draining(task) else ""


def _start(view: ServiceView) -> Actions:
    service, size = view.service, view.service.spec.desired
    reserving = list(view.tasks.reserving.values())
    in_crash_loop = service.status.backoff.attempts >= CRASH_LOOP_ATTEMPTS
    if size and view.may_launch:
        gang = Gang(id=view.context.new_id(), size=size)
        kept = [task.reserved_for_replacement for task in reserving[:size]]
        for instance, count in Counter(kept + [""] * (size - len(kept))).items():
            yield Start(count=count, nominated_instance=instance, gang=gang)
    elif size and not (service.deployment.failure or in_crash_loop):
        return  # The capacity stays kept through a short backoff.
    yield from map(Retire, reserving)
