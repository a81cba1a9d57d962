"""A cluster's queues: reading them from the ledger, and reporting on a new quota file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from moorage._quota_request import request_change
from moorage_core import ecs
from moorage_core.ecs.listings import queue_figures
from moorage_core.model.backlog import waiting_by_queue
from moorage_core.model.cluster import Cluster
from moorage_core.model.queue import Queue as Record
from moorage_core.model.quota_request import QuotaAnswer, QuotaResult
from moorage_ledger import Ledger


@dataclass(frozen=True, slots=True, kw_only=True)
class Deadline:
    at: datetime
    max: dict[str, int]
    """Tasks are then stopped until the queue is within this limit."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Queue:
    """Amounts are by "cpu", "memory", "eni", "gpu" and "tasks", and include the queues beneath."""

    name: str
    max: dict[str, int]
    """Only the resources that have a limit."""
    guaranteed: dict[str, int]
    used: dict[str, int]
    stopping: dict[str, int]
    """The part of `used` that belongs to tasks which are stopping."""
    waiting: int
    """How many tasks."""
    delay: float | None
    """Seconds of grace after a lowered max. None is never."""
    deadlines: tuple[Deadline, ...]
    """Only the deadlines at which a task would have to stop."""
    overdue: bool
    raw: dict[str, Any] = field(repr=False, compare=False)
    """As `moorage quota show --json` prints it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Victim:
    task_id: str
    task_arn: str
    service: str
    queue: str
    """The queue whose quota it is stopped for: the task's own, or an ancestor."""
    at: datetime
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class QuotaReport:
    """What a file did, or in a dry run would do."""

    cluster: str
    applied: bool
    """False for a dry run, and if the tree already was as stated."""
    changes: dict[str, str]
    """For each queue that changes, what that means for it."""
    queues: tuple[Queue, ...]
    victims: tuple[Victim, ...]
    """Who is stopped, and when, if nothing else changes meanwhile."""
    unenforceable: dict[str, str]
    """The queues that would stay over their max, and why."""
    raw: dict[str, Any] = field(repr=False, compare=False)
    """As `moorage quota apply --json` prints it."""


async def read_queues(ledger: Ledger, name: str) -> tuple[Queue, ...]:
    cluster = Cluster(await (await ledger.existing_cluster(name)).snapshot())
    return _described(cluster, cluster.tree.queues)


def _described(cluster: Cluster, queues: tuple[Record, ...]) -> tuple[Queue, ...]:
    waiting = waiting_by_queue(cluster)
    shapes = (queue_figures(cluster, each, waiting) for each in queues)
    return tuple(
        msgspec.convert(
            shape | {"name": shape["queue"], "delay": shape["delaySeconds"], "raw": shape}, Queue
        )
        for shape in shapes
    )


async def apply_tree(
    ledger: Ledger, spec: Mapping[str, Any], dry_run: bool, timeout: float
) -> QuotaReport:
    # Not at the top, where every program that only deploys would pay for loading them.
    from moorage_core.quota.requests import accept_queues
    from moorage_core.spec.quota_file import parse_quota

    file = dict(spec) if isinstance(spec, Mapping) else spec
    name, queues = parse_quota(file)
    # Read first, since with no grace period the victims start to stop as soon as it is applied.
    cluster = Cluster(await (await ledger.existing_cluster(name)).snapshot())
    if dry_run:
        answer = accept_queues(cluster, queues, ledger.now()).answer
    else:
        answer = await request_change(ledger, name, file, timeout)
    return _report(cluster, answer, applied=answer.result is QuotaResult.APPLIED and not dry_run)


def _report(cluster: Cluster, answer: QuotaAnswer, *, applied: bool) -> QuotaReport:
    """The victims are forecast here, so that the quota service is never slow to keep a deadline."""
    from moorage_core.plan.quota_forecast import forecast_victims

    name, tree, changes = cluster.name, answer.tree or cluster.tree, answer.changes
    queues = _described(cluster, tree.queues)
    doomed, unmet = forecast_victims(cluster, tree, answer.decided_at)
    victims = tuple(
        Victim(
            task_id=victim.task.id,
            task_arn=ecs.task_arn(name, victim.task.id),
            service=victim.task.service,
            queue=victim.queue,
            at=datetime.fromisoformat(ecs.timestamp(at)),
            reason=victim.reason,
        )
        for at, victim in doomed
    )
    raw = {
        "clusterArn": ecs.cluster_arn(name),
        "applied": applied,
        "changes": changes,
        "queues": [queue.raw for queue in queues],
        "victims": [
            {
                "taskArn": victim.task_arn,
                "serviceName": victim.service,
                "queue": victim.queue,
                "at": ecs.timestamp(at),
                "reason": victim.reason,
            }
            for (at, _), victim in zip(doomed, victims, strict=True)
        ],
        "unenforceable": unmet,
    }
    return QuotaReport(
        cluster=name,
        applied=applied,
        changes=changes,
        queues=queues,
        victims=victims,
        unenforceable=unmet,
        raw=raw,
    )
