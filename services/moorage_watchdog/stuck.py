"""What to say of a stuck task, and when to say it again."""

from dataclasses import dataclass, replace
from functools import cached_property

from moorage_core import ecs
from moorage_core.ecs import eventbridge
from moorage_core.explain import ControlPlaneHealth, Finding, diagnose
from moorage_core.explain.checked_advice import in_cluster
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import NOT_YET_RUNNING, STOPPING, Instant
from moorage_core.model.task import Task
from moorage_core.model.words import duration
from moorage_watchdog import task_spans
from moorage_watchdog.span import Span, Step, span_id

REPORTER = "watchdog"
"""Jaeger searches one service at a time, so every report has this service name."""

# In milliseconds.
MIN_INTERVAL = 1000
MAX_INTERVAL = 600_000
RETRY_INTERVAL = 2000


def is_stuck(task: Task, now: Instant) -> bool:
    """For a task whose alarm is due. It may have changed state since the alarm was set."""
    return task.state in NOT_YET_RUNNING or (task.state is STOPPING and task.deadline <= now)


@dataclass(frozen=True)
class Report:
    cluster: str
    task: Task
    at: Instant
    control_plane: ControlPlaneHealth
    instance: Instance | None = None
    first: bool = False
    """Whether its sink has had no report of this task lately."""

    @property
    def owner(self) -> str:
        return self.task.owner

    @property
    def repeat_at(self) -> Instant:
        """The interval is the time that the task has spent starting or stopping, so it doubles."""
        so_far = self.at - (self.task.stopping_at or self.task.created_at)
        return self.at + min(max(so_far, MIN_INTERVAL), MAX_INTERVAL)

    @cached_property
    def finding(self) -> Finding:
        return diagnose(self.task, self.instance, self.control_plane, self.at)

    @property
    def reason(self) -> str:
        """In the words of `moorage explain`, with any outage of its owner or of the relay."""
        task, outages = self.task, self.control_plane.outages(self.at)
        others = (name for name in (self.owner, "relay") if name != self.finding.blames)
        parts = self.finding.cause, *(outages[name] for name in others if name in outages)
        waited = duration(self.at - task.since)
        state = task.last_status if task.deactivating else task.state
        return f"{state} for {waited} with {self.owner}: {'. '.join(parts)}"

    def spans(self) -> list[Span]:
        task = self.task
        advice = next(iter(self.finding.advice), f"Run `moorage explain {task.id[:8]}`")
        span = Span(
            trace=task_spans.trace_id(task),
            id=span_id(task.attempt, Step.STUCK, self.at),
            service=REPORTER,
            name="task.stuck",
            # Jaeger finds a span by its start, so one that began hours ago would be missed.
            start=max(task.since, self.at - MAX_INTERVAL),
            end=self.at,
            tags=task_spans.state_tags(self.cluster, task, task_spans.OpenState.of(task))
            | {
                "stuck": True,
                "reason": self.reason,
                "state": task.state.value,
                "owner": self.owner,
                "code": self.finding.code,
                "advice": in_cluster(advice, self.cluster),
            },
            error=True,
        )
        # The task may have no root span: it was not sampled, or the relay is down.
        return [task_spans.root(self.cluster, task), span] if self.first else [span]

    def event(self) -> ecs.Json:
        task = self.task
        arn = ecs.task_arn(self.cluster, task.id)
        detail = {
            "taskArn": arn,
            "clusterArn": ecs.cluster_arn(self.cluster),
            "group": task.group,
            "serviceName": task.service,
            "state": task.state.value,
            "lastStatus": task.last_status,
            "owner": self.owner,
            "reason": self.reason,
            "code": self.finding.code,
            "blocker": task.blocker or None,
            "since": ecs.timestamp(task.since),
            "version": task.version,
            "createdAt": ecs.timestamp(task.created_at),
            "updatedAt": ecs.timestamp(self.at),
        }
        return eventbridge.envelope(eventbridge.TASK_STUCK, arn, self.at, self.at, detail)


class ReportSchedule:
    """When one sink is next due a report of each task.

    An alarm is due again soon if any sink missed its report. The others must not get it a
    second time, or an outage of Jaeger would flood Kafka's subscribers, and the reverse.
    """

    def __init__(self) -> None:
        self._due_at: dict[tuple[str, bool], Instant] = {}
        self._next_sweep: Instant = 0

    def is_due(self, report: Report) -> bool:
        return self._due_at.get(_key(report), 0) <= report.at

    def marked_if_first(self, report: Report) -> Report:
        return report if _key(report) in self._due_at else replace(report, first=True)

    def record_delivery(self, report: Report) -> None:
        self._due_at[_key(report)] = report.repeat_at
        if report.at >= self._next_sweep:
            self._due_at = {
                key: due_at for key, due_at in self._due_at.items() if due_at > report.at
            }
            self._next_sweep = report.at + MAX_INTERVAL

    def next_due_at(self, report: Report) -> Instant:
        return report.at + RETRY_INTERVAL if self.is_due(report) else self._due_at[_key(report)]


def _key(report: Report) -> tuple[str, bool]:
    """A task that fails to stop is reported at once, even if it has just failed to start."""
    return report.task.id, report.task.live
