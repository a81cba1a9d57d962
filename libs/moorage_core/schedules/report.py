"""A schedule and its runs, as `moorage schedules --json` and the dashboard have them."""

from moorage_core.ecs import Json
from moorage_core.ecs.arns import timestamp
from moorage_core.model.cluster import Cluster
from moorage_core.model.durations import duration_in_words
from moorage_core.model.lifecycle import WAITING, Instant
from moorage_core.model.schedule import Run, RunState, Schedule, ScheduleStatus


def runs_of(schedule: Schedule, cluster: Cluster) -> tuple[Run, ...]:
    status = cluster.records(ScheduleStatus).get(schedule.name)
    return status.runs_of(schedule) if status else ()


def next_firing(schedule: Schedule, cluster: Cluster) -> Instant | None:
    """It is in the past if the deployment service has yet to decide it."""
    status = cluster.records(ScheduleStatus).get(schedule.name)
    return schedule.firing_after(status.decided_until if status else 0)


def result_of(run: Run, cluster: Cluster) -> tuple[str, str]:
    """In one word, and its reason."""
    if run.state is RunState.PENDING and run.attempt:
        return "retrying", run.reason
    if run.state is RunState.PENDING:
        return "waiting", "an earlier run has yet to stop"
    if run.state is not RunState.STARTED:
        several = f" ({run.firings} firings)" if run.firings > 1 else ""
        return run.state.value, run.reason + several
    tasks = filter(None, map(cluster.tasks.get, run.tasks))
    waiting = next((task for task in tasks if task.state is WAITING), None)
    return ("waiting", waiting.reason) if waiting else ("running", "")


def describe_schedule(schedule: Schedule, cluster: Cluster, most_runs: int | None = None) -> Json:
    firing, limit = next_firing(schedule, cluster), schedule.time_limit
    newest_first = runs_of(schedule, cluster)[::-1][:most_runs]
    return {
        "name": schedule.name,
        "expression": schedule.timing.expression,
        "timezone": schedule.timing.timezone or "UTC",
        "enabled": schedule.timing.enabled,
        "nextFiring": timestamp(firing) if firing else None,
        "taskDefinition": schedule.definition,
        "count": schedule.count,
        "queue": schedule.queue,
        "overlap": schedule.overlap.value,
        "timeLimit": duration_in_words(limit) if limit else None,
        "startWithin": duration_in_words(schedule.start_within),
        "retries": schedule.retries,
        "changedAt": timestamp(schedule.modified_at),
        "changedBy": schedule.by or None,
        "warnings": schedule.warnings,
        "runs": [_describe_run(run, cluster) for run in newest_first],
    }


def _describe_run(run: Run, cluster: Cluster) -> Json:
    result, reason = result_of(run, cluster)
    return {
        "firing": timestamp(run.firing),
        "firings": run.firings,
        "result": result,
        "reason": reason,
        "attempts": run.attempt,
        "tasks": run.tasks,
        "endedAt": timestamp(run.ended_at) if run.ended_at else None,
    }
