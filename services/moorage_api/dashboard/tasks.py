"""Tasks, and the stuck ones grouped by cause."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from moorage_api.dashboard.query import MAX_CHOICES, Query, queue_choices, without_ids
from moorage_core.ecs import Json
from moorage_core.explain import Situation, diagnose, explain_task, is_stuck
from moorage_core.model import task_visibility
from moorage_core.model.lifecycle import RUNNING, STOPPED, WAITING, Health, State, after
from moorage_core.model.task import PREEMPTION, Task
from moorage_core.model.task_visibility import Hosts

CAUSES_ON_A_PAGE = 10
ALIKE_SHOWN = 3


def row(task: Task, situation: Situation) -> Json:
    host = situation.cluster.instances.get(task.instance)
    unknown = task_visibility.why_unknown(task, situation.hosts)
    return {
        "id": task.id,
        "service": task.service,
        "group": task.group,
        "definition": task.definition,
        "state": task.state,
        "since": task.since,
        "reason": task.reason,
        "stuck": situation.is_stuck(task),
        "unknown": unknown,
        "health": Health.UNKNOWN if unknown else task.overall_health,
        "fault": task.fault,
        "preempted": _is_preempted(task),
        "instance": task.instance,
        "hostname": host.hostname if host else "",
        "zone": task.zone,
        "simulated": task.simulated,
    }


def details(task: Task, situation: Situation) -> Json:
    own = ("demand", "queue", "priority", "address", "containers")
    return {
        "task": row(task, situation) | {name: getattr(task, name) for name in own},
        "explanation": explain_task(task, situation),
    }


def states(tasks: Iterable[Task], hosts: Hosts) -> dict[State, int]:
    """How many tasks are in each state. Those whose state is unknown are not counted."""
    counts = Counter([task.state for task in tasks if not task_visibility.why_unknown(task, hosts)])
    return {state: counts[state] for state in State if state is not STOPPED}


def listing(
    tasks: Collection[Task], stopped: Sequence[Task], situation: Situation, query: Query
) -> Json:
    """`stopped` are listed with the others if the search is for an id."""
    hosts = situation.hosts

    def passes_filters(task: Task) -> bool:
        return query.service in (None, task.service) and query.includes_queue(task.queue)

    def is_in_state(task: Task) -> bool:
        if query.state is None:
            return task.state is not STOPPED
        return task.state is query.state and not task_visibility.why_unknown(task, hosts)

    own = list(filter(passes_filters, tasks))
    wanted = {task.id: task for task in own if is_in_state(task)}
    wanted |= {task.id: task for task in stopped if task.state is STOPPED and passes_filters(task)}
    found = query.matching(
        wanted.values(),
        lambda task: _search_text(task, situation),
        lambda task: (task.id, task.instance),
    )
    return {
        "tasks": query.paged(
            found, lambda task: _sort_key(task, situation), lambda task: row(task, situation)
        ),
        "states": states(own, hosts),
        "unknown": sum(bool(task_visibility.why_unknown(task, hosts)) for task in own),
        "choices": {
            "service": sorted({task.service for task in tasks} - {""})[:MAX_CHOICES],
            "queue": queue_choices(task.queue for task in tasks),
        },
    }


def _search_text(task: Task, situation: Situation) -> str:
    """The words that its row shows."""
    host = situation.hosts.get(task.instance)
    unknown = task_visibility.why_unknown(task, situation.hosts)
    words = (
        task.service or task.group,
        task.definition,
        f"unknown {unknown}" if unknown else f"{task.state} {without_ids(task.reason)}",
        task_visibility.concern(task, situation.hosts),
        "stuck" if situation.is_stuck(task) else "",
        "preempted" if _is_preempted(task) else f"{task.fault} fault" if task.fault else "",
        host.hostname if host else "",
        task.zone,
        "simulated" if task.simulated else "",
    )
    return " ".join(filter(None, words))


def _is_preempted(task: Task) -> bool:
    return task.cause == PREEMPTION and not task.live


def _sort_key(task: Task, situation: Situation) -> str:
    """The stuck first, then the others that are not fine. Stopped ones come last, newest first.

    It does not depend on the time, so a task keeps its place for as long as it does not change.
    """
    if task.state is STOPPED:
        return f"3 {10**15 - task.since:015} {task.id}"
    if task.state is RUNNING:
        rank = 1 if task_visibility.concern(task, situation.hosts) else 2
        return f"{rank} {task.group} {task.id}"
    stuck_at = (
        after(task.created_at, situation.control_plane.stuck_after) if task.live else task.deadline
    )
    return f"0 {stuck_at:015} {task.id}"


def stuck_among(tasks: Iterable[Task], situation: Situation) -> list[Task]:
    now, after = situation.now, situation.control_plane.stuck_after
    return [task for task in tasks if task.state is not RUNNING and is_stuck(task, now, after)]


def causes(
    stuck: Sequence[Task], situation: Situation, query: Query, size: int = CAUSES_ON_A_PAGE
) -> Json:
    """One row for the tasks of a revision that share a cause, explained by the oldest of them."""
    instances, health, now = situation.cluster.instances, situation.control_plane, situation.now
    kinds: dict[tuple[str, ...], list[Task]] = {}
    for task in sorted(stuck, key=lambda task: (task.created_at, task.id)):
        host = instances.get(task.instance)
        code = task.blocker if task.state is WAITING else diagnose(task, host, health, now).code
        kinds.setdefault((task.group, task.template_hash, task.state, code), []).append(task)

    def cause(alike: list[Task]) -> Json:
        return {
            "count": len(alike),
            "task": row(alike[0], situation),
            "others": [task.id for task in alike[1:ALIKE_SHOWN]],
            "explanation": explain_task(alike[0], situation),
        }

    def key(alike: list[Task]) -> str:
        return f"{alike[0].created_at:015} {alike[0].id}"

    return query.paged(kinds.values(), key, cause, size) | {"tasks": len(stuck)}
