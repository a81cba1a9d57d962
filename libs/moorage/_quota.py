"""A cluster's queues: reading them, and applying a new quota file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from moorage._api import call
from moorage_controller.settings import Endpoints

_LONGEST_WAIT_SECONDS = 60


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
    max_priority: int | None
    grants: tuple[str, ...]
    """What credentials that are bound to it may use on a host."""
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


async def read_queues(endpoints: Endpoints, cluster: str) -> tuple[Queue, ...]:
    reply = await call(endpoints, "Moorage.GetQueues", {"cluster": cluster})
    return tuple(map(_queue, reply["items"]))


def _queue(shape: dict[str, Any]) -> Queue:
    renamed = {"name": shape["queue"], "delay": shape["delaySeconds"], "raw": shape}
    renamed["max_priority"] = shape["maxPriority"]
    return msgspec.convert(shape | renamed, Queue)


async def apply_tree(
    endpoints: Endpoints, spec: Mapping[str, Any], dry_run: bool, timeout: float
) -> QuotaReport:
    # Not at the top, where every program that only deploys would pay for loading it.
    from moorage_core.spec.quota_file import parse_quota

    parse_quota(dict(spec) if isinstance(spec, Mapping) else spec)
    request = {"file": spec, "dryRun": dry_run, "waitSeconds": min(timeout, _LONGEST_WAIT_SECONDS)}
    raw = await call(endpoints, "Moorage.ApplyQuota", request, long=True)
    return QuotaReport(
        cluster=raw["clusterArn"].rpartition("/")[2],
        applied=raw["applied"],
        changes=raw["changes"],
        queues=tuple(map(_queue, raw["queues"])),
        victims=tuple(
            Victim(
                task_id=each["taskArn"].rpartition("/")[2],
                task_arn=each["taskArn"],
                service=each["serviceName"],
                queue=each["queue"],
                at=datetime.fromisoformat(each["at"]),
                reason=each["reason"],
            )
            for each in raw["victims"]
        ),
        unenforceable=raw["unenforceable"],
        raw=raw,
    )
