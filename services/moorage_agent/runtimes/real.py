"""What the process and Docker runtimes share: reading a task's logs and its use of resources."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from moorage_agent.cgroups.enforcer import Enforcer
from moorage_agent.runtimes.logs import LogFiles
from moorage_agent.runtimes.meters import Meter, Running, of_cgroups
from moorage_core.model.agent_protocol import Excerpt, TaskUsage


class RealRuntime(ABC):
    def __init__(self, logs: LogFiles, enforcer: Enforcer) -> None:
        self._logs = logs
        self._enforcer = enforcer
        self._on_impairment: Callable[[str], None] = lambda reason: None

    def watch_impairment(self, listener: Callable[[str], None]) -> None:
        self._on_impairment = listener

    async def logs(
        self, task: str, container: str, lines: int, after: Mapping[str, int] | None, since: int
    ) -> dict[str, Excerpt]:
        return await asyncio.to_thread(self._logs.read, task, container, lines, after, since)

    async def usage(self, attempt_id: str) -> TaskUsage:
        return await self._enforcer.usage(attempt_id)

    def has_meter(self, attempt_id: str) -> bool:
        return True

    async def read_meters(self, running: Running) -> dict[str, Meter]:
        found = await asyncio.to_thread(of_cgroups, self._enforcer.task_groups(running))
        if rest := {name: ids for name, ids in running.items() if ids and name not in found}:
            found |= await self._read_meters_without_cgroups(rest)
        return found

    @abstractmethod
    async def _read_meters_without_cgroups(self, running: Running) -> dict[str, Meter]: ...
