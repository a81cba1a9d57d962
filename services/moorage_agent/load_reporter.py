"""Tells the gateway what the running tasks use, in one message every few seconds."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from moorage_agent.connection import Connection
from moorage_agent.runtimes.interface import Runtime
from moorage_agent.runtimes.meters import Meter
from moorage_core.model.agent_protocol import Loads, Report, TaskLoad
from moorage_core.model.lifecycle import RUNNING
from moorage_core.model.service_usage import USAGE_SECONDS

log = logging.getLogger(__name__)


class LoadReporter:
    """With no task to measure it has no timer, so simulated tasks with no load cost nothing."""

    def __init__(
        self,
        runtime: Runtime,
        connection: Connection,
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._runtime, self._connection, self._spawn = runtime, connection, spawn
        self._reports: dict[str, Report] = {}
        """Of the attempts to measure."""
        self._meters: dict[str, Meter] = {}
        self._is_running = False

    def on_report(self, report: Report) -> None:
        if report.state is RUNNING and self._runtime.has_meter(report.attempt_id):
            self._reports[report.attempt_id] = report
            if not self._is_running:
                self._is_running = True
                self._spawn(self._run())
        elif self._reports:
            self._reports.pop(report.attempt_id, None)

    async def _run(self) -> None:
        while self._reports:
            try:
                await self._measure()
            except Exception:
                log.exception("Cannot measure what the tasks use")
            await asyncio.sleep(USAGE_SECONDS)
        self._is_running, self._meters = False, {}

    async def _measure(self) -> None:
        earlier, self._meters = self._meters, {}
        welcome = self._connection.welcome
        if not (self._connection.joined.is_set() and welcome and welcome.takes_loads):
            return
        running = {
            name: [each.runtime_id for each in report.containers if each.status == "RUNNING"]
            for name, report in self._reports.items()
        }
        self._meters = await self._runtime.read_meters(running)
        loads = (
            load_of(self._reports[name], earlier[name], meter)
            for name, meter in self._meters.items()
            if name in earlier and name in self._reports
        )
        if self._connection.welcome is welcome and self._connection.joined.is_set():
            self._connection.send(Loads(tuple(filter(None, loads))))


def load_of(report: Report, before: Meter, now: Meter) -> TaskLoad | None:
    """None if the count of CPU has fallen, as it does with no cgroup when a container restarts."""
    used, seconds = round(now.cpu_seconds - before.cpu_seconds, 6), now.at - before.at
    if used < 0 or seconds <= 0:
        return None
    return TaskLoad(report.task, report.attempt, 1024 * used / seconds, now.memory_bytes / 2**20)
