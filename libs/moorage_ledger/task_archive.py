"""Short copies of stopped tasks, by which their exit codes and logs are found days later.

No service holds them in memory, and no decision depends on them, so writing one is not a commit.
Standalone tasks are kept apart from services' tasks, so that a crash loop pushes no job out.
"""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from moorage_core.model.agent_protocol import LOG_RETENTION
from moorage_core.model.lifecycle import Instant, after
from moorage_core.model.placement_rules import Rules
from moorage_core.model.task import Task
from moorage_ledger.connection import Command, Connection
from moorage_ledger.keys import cluster_key

MAX_TASKS = 20_000
"""Of each of the two kinds, in one cluster."""

ID_PREFIX = re.compile("[0-9a-f]{1,32}")
_SERVICE = re.compile("[A-Za-z0-9_-]+")
_decode = msgspec.msgpack.Decoder(Task).decode


class TaskArchive:
    """Two sorted sets, scored by when each task stopped. A member is "ID SERVICE RECORD"."""

    def __init__(self, redis: Connection, cluster: str) -> None:
        self._redis = redis
        self._jobs = cluster_key(cluster, "stopped:archive:jobs")
        self._services = cluster_key(cluster, "stopped:archive:services")

    async def add(self, tasks: Sequence[Task]) -> None:
        """Adding one again changes nothing. Tasks that were never placed are left out."""
        commands: list[Command] = []
        for key, of_service in (self._jobs, False), (self._services, True):
            own = [each for each in tasks if each.instance and bool(each.service) == of_service]
            if own:
                commands += [
                    ("ZADD", key, *(part for each in own for part in (each.since, _member(each)))),
                    ("ZREMRANGEBYSCORE", key, "-inf", self._oldest()),
                    ("ZREMRANGEBYRANK", key, 0, -MAX_TASKS - 1),
                    ("EXPIRE", key, LOG_RETENTION),
                ]
        if commands:
            await self._redis.at_once(*commands)

    async def find(self, prefix: str) -> list[Task]:
        """By the start of their ids."""
        if not ID_PREFIX.fullmatch(prefix):
            return []
        pattern = f"{prefix}*"
        return [*await self._scan(self._jobs, pattern), *await self._scan(self._services, pattern)]

    async def of_service(self, service: str) -> list[Task]:
        if not _SERVICE.fullmatch(service):
            return []
        return await self._scan(self._services, f"{'?' * 32} {service} *")

    async def _scan(self, key: str, pattern: str) -> list[Task]:
        members: set[bytes] = set()
        cursor = None
        while cursor != 0:
            scan = "ZSCAN", key, cursor or 0, "MATCH", pattern, "COUNT", 5000
            cursor, entries = await self._redis.call(*scan)
            members.update(dict(entries))
        tasks, oldest = (_decode(each.split(b" ", 2)[2]) for each in members), self._oldest()
        return list({each.id: each for each in tasks if each.since > oldest}.values())

    def _oldest(self) -> Instant:
        return after(self._redis.now(), -LOG_RETENTION)


def _member(task: Task) -> bytes:
    """It leaves out what may be large, and is of no use once the task has stopped."""
    short = replace(
        task,
        tags="",
        overrides="",
        warnings=(),
        capabilities=(),
        target_checks=(),
        rules=Rules() if task.is_standalone else None,
        containers=tuple(
            replace(each, runtime_id="", bindings=(), gpu_ids=()) for each in task.containers
        ),
    )
    return f"{task.id} {task.service} ".encode() + msgspec.msgpack.encode(short)
