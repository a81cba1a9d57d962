"""Explains one task."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage_core.explain import remedies
from moorage_core.explain.checked_advice import checked, in_cluster
from moorage_core.explain.diagnosis import Finding, diagnose, waiting_without_blocker
from moorage_core.explain.funnel import Funnel
from moorage_core.explain.holders import full_queues, short_queues
from moorage_core.explain.of_gang import why_gang_waits
from moorage_core.explain.situation import Situation
from moorage_core.explain.traffic import traffic_to
from moorage_core.explain.why_here import why_here
from moorage_core.explain.why_stopped import stopped_by
from moorage_core.model import task_visibility, volumes, words
from moorage_core.model.explanation import Explanation, FullQueue, TimelineEntry, when
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import (
    ASSIGNED,
    STARTING,
    STOPPED,
    STOPPING,
    WAITING,
    Instant,
)
from moorage_core.model.other_names import told_to
from moorage_core.model.task import FALLBACK, Task
from moorage_core.model.task_history import earlier_versions
from moorage_core.schedules.time_limits import limit_ends


def explain_task(task: Task, situation: Situation) -> Explanation:
    """`task` may be a stopped one that the cluster no longer has."""
    cluster, now, control_plane = situation.cluster, situation.now, situation.control_plane
    host = cluster.instances.get(task.instance)
    funnel, full = None, list[FullQueue]()
    if task.state is WAITING:
        funnel = Funnel(situation.fleet, task, situation.caller)
        full = full_queues(situation.fleet, task, situation.caller)
        finding = _why_waiting(funnel, full, situation)
        finding = finding._replace(cause=told_to(situation.caller, finding.cause))
    else:
        finding = diagnose(task, host, control_plane, now)
    deadline, at_deadline = _deadline(task, host)
    outages = control_plane.outages(now)
    explanation = Explanation(
        kind="task",
        cluster=cluster.name,
        name=task.id,
        service=task.service,
        definition=task.definition,
        at=when(now),
        state=task.state.value,
        unknown=task_visibility.why_unknown(task, situation.hosts),
        since=when(task.since),
        stuck=situation.is_stuck(task),
        code=finding.code,
        cause=in_cluster(finding.cause, cluster.name),
        advice=tuple(in_cluster(each, cluster.name) for each in finding.advice),
        outages=tuple(each for name, each in outages.items() if name != finding.blames),
        owner=task.owner or None,
        stopped_by=None if task.live else stopped_by(task),
        fault=task.fault.value if task.fault and not task.live else None,
        deadline=when(deadline) if deadline else None,
        at_deadline=at_deadline if deadline else None,
        timeline=tuple(TimelineEntry(when(at), what) for at, what in _timeline(task, situation)),
        instance=task.instance or None,
        host=host.hostname if host else None,
        simulated=task.simulated,
        traffic=traffic_to(task, cluster),
        trace_url=situation.link(f"trace/{task.id}"),
        why_here=tuple(why_here(task, host, situation)) if host and task.live else (),
    )
    if funnel is None:
        return explanation
    return replace(
        explanation,
        instances=int(funnel.registered.sum()),
        funnel=funnel.steps(),
        misses=() if funnel.feasible else tuple(map(funnel.near_miss, funnel.nearest_rows())),
        full_queue=full[0] if full else None,
    )


def _why_waiting(funnel: Funnel, full: list[FullQueue], situation: Situation) -> Finding:
    """From the capacity as it is now, not from the task's blocker: placement may be down."""
    task = funnel.task
    service = situation.cluster.services.get(task.service)
    if service and service.status.held_until_deployed and not task.blocker:
        # Placement leaves out a task that its service would stop, and a held service stops none.
        return Finding("SERVICE_HELD", f"Its service is held: {service.status.blocker}")
    if task.gang and (finding := why_gang_waits(task, situation)):
        return finding
    if funnel.feasible and not full:
        return _fits_but_unplaced(task, funnel.feasible, situation)
    if task.held_until > situation.now:
        return Finding("HELD", task.reason)
    advice = _advice(funnel, situation)
    if not full:
        blocker = funnel.capacity_blocker()
        return Finding(str(blocker.code), str(blocker), advice)
    blocker = funnel.fit.blocker()
    also = "" if funnel.feasible else f". Also, {funnel.capacity_blocker()}"
    return Finding(blocker.code, f"{blocker}{also}", advice)


def _advice(funnel: Funnel, situation: Situation) -> tuple[str, ...]:
    """For all the tasks that its service lacks, and not for this one alone."""
    task, cluster = funnel.task, situation.cluster
    service, missing, placed = cluster.services.get(task.service), 1, 0
    if service and (
        service.spec.target.template_hash != task.template_hash
        or service.deployment.failure
        or service.status.hold
    ):
        service = None  # Placing this task would finish no deployment.
    if service and not service.spec.daemon:
        own = (each for each in cluster.tasks_of(task.group) if each.live and each.instance)
        placed = sum(each.template_hash == task.template_hash for each in own)
        missing = max(service.spec.desired - placed, 1)

    options = remedies.for_capacity(funnel, situation.definitions.get(task.definition), missing)
    if short := short_queues(situation.fleet, task, missing):
        first = remedies.raise_quota(short)
        options = [[each.after(first) for each in sizes] for sizes in options]
        if funnel.feasible:
            adding = [sizes for sizes in options[-1:] if not funnel.ties and funnel.only is None]
            options = [[first, *(each for s in adding for each in s)], remedies.free_quota(short)]
    if service and 0 < placed < service.spec.desired and not task.demand.written_volumes:
        options.append(remedies.lower_count(placed)[:1])
    return tuple(checked(situation, service, options))


def _fits_but_unplaced(task: Task, feasible: int, situation: Situation) -> Finding:
    if (
        task.template_hash != situation.cluster.owner_of(task).spec.target.template_hash
        and task.cause != FALLBACK
    ):
        return Finding("OUTDATED", "Its service no longer wants its revision, and will stop it")
    could_take_it = f"{words.count(feasible, 'instance')} could take it"
    if (finding := waiting_without_blocker(task, situation.control_plane, situation.now)).blames:
        return finding._replace(cause=f"{finding.cause}. {could_take_it}")
    advice = ("Read the placement service's log. `moorage status` shows where it is",)
    cause = f"{could_take_it}, and placement has yet to choose one"
    return Finding("UNPLACED", cause, advice if situation.is_stuck(task) else ())


def _deadline(task: Task, host: Instance | None) -> tuple[Instant, str]:
    """The task's next deadline, or 0 if it has none, and what happens then."""
    replaced = ", and its service replaces it" if task.service and task.live else ""
    if replaced and task.demand.tied_volumes:
        replaced += (
            f", but only on this host, which holds {volumes.named(task.demand.tied_volumes)}"
        )
    lease = host.lease_ends if host and task.state is not STOPPED else 0
    if lease and not (task.state in (ASSIGNED, STARTING) and task.deadline < lease):
        return lease, f"it is declared lost{replaced}"
    if task.state is WAITING:
        if task.held_until:
            return task.held_until, "capacity is no longer kept for it, and it may go anywhere"
        waits = "it is reported as stuck, and goes on waiting"
        return task.deadline, waits if task.service or task.one_run or task.schedule else "it stops"
    if ends := limit_ends(task):
        return ends, "it is stopped, for its time limit"
    if step := task.deactivating:
        return step.due_at, "it leaves the rotation" if task.still_serves else "it gets SIGTERM"
    if task.state is STOPPING:
        return task.deadline, "it is reported as stuck, and its capacity stays reserved"
    return task.deadline, f"it is stopped{replaced}"


def _timeline(task: Task, situation: Situation) -> Iterator[tuple[Instant, str]]:
    """The record keeps only the last attempt. The task's trace has every attempt."""
    instances = situation.cluster.instances
    yield task.created_at, f"created by {task.deployment}" if task.deployment else "created"
    for each in (*earlier_versions(task), task)[1:]:
        what = each.last_status if each.deactivating else each.state.value
        if each.state is WAITING:
            what = "refused, and WAITING again"
        elif each.state is ASSIGNED and each.instance in instances:
            what += f" to {instances[each.instance].hostname}"
            if each.attempt > 1:
                what += f", at attempt {each.attempt}"
        elif each.since == task.stopping_at and not each.live:
            what += f": {task.reason}"
        yield each.since, what
