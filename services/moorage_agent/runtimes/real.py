"""What the process and Docker runtimes share: reading a task's logs and its use of resources."""

import asyncio
from collections.abc import Callable, Mapping

from moorage_agent.cgroups.enforcer import Enforcer
from moorage_agent.runtimes.logs import LogFiles
from moorage_core.model.agent_protocol import Excerpt, TaskUsage


class RealRuntime:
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
