"""Reads the logs of a task, or of all tasks of a service, and merges them by time.

It reads in rounds. Each lists the tasks, and asks for what follows each container's last position.
So the API keeps nothing for a reader, and no restart loses or repeats a line.

A line is held until a later round has read every task, since another task may have written an
earlier one just after it was read. Tasks whose agents do not answer are not waited for.
"""

import asyncio
import bisect
import math
from collections.abc import AsyncGenerator, Callable
from typing import TypeVar

import msgspec

from moorage._log_lines import LineCutter, LogLine, Timed
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints
from moorage_core.errors import Invalid, MoorageError, Unavailable
from moorage_core.model.agent_protocol import MAX_LOG_BYTES
from moorage_core.model.lifecycle import NOT_YET_RUNNING, STOPPED, Instant, after
from moorage_core.model.log_requests import (
    MAX_RUNNING,
    MAX_STOPPED,
    TASKS_PER_READ,
    GetLogs,
    ListLogSources,
    LogRead,
    LogSource,
    LogSources,
    Outputs,
    TaskOutput,
)

ROUND_SECONDS = 0.4
CLOCK_MARGIN = 2
"""Seconds by which the API's idea of the ledger's time may be off."""
FORGET_SECONDS = 600
"""A task that has been read to its end is remembered this long, in case it is listed again."""

T = TypeVar("T")


class _Task:
    """How far one task has been read."""

    def __init__(self, source: LogSource, start: LogRead) -> None:
        self.source, self.next_read = source, start
        self.cutters: dict[str, LineCutter] = {}
        self.more_after: float = math.inf
        """If its last answer was cut short: the time up to which it has been read."""
        self.finished = False
        self.problem = ""
        self.listed_at: Instant = 0


class LogReader:
    """`notify` is told of whatever makes the lines incomplete or late."""

    def __init__(
        self,
        endpoints: Endpoints,
        notify: Callable[[str], None],
        *,
        container: str = "",
        lines: int = 100,
        since: Instant | None = None,
        follow: bool = False,
    ) -> None:
        self.containers: set[str] = set()
        """The names of those that have been seen so far."""
        self._endpoints, self._notify = endpoints, notify
        self._container, self._lines, self._since, self._follow = container, lines, since, follow
        self._tasks: dict[str, _Task] = {}
        self._held: list[Timed] = []
        self._outage, self._omitted = "", 0
        self._warned_of_times = False

    async def open(self, name: str, cluster: str | None) -> LogSources:
        request = ListLogSources(name, cluster=cluster, stopped_since=self._since)
        self._first = self._listed = await self._call(request, LogSources)
        self._note_tasks(first=True)
        return self._first

    async def batches(self) -> AsyncGenerator[list[LogLine]]:
        """After `open`. If following, it ends only when the one task that was named has stopped."""
        released: float = 0
        while True:
            complete_until = self._held[-1].order if self._held else released
            unfinished = [each for each in self._tasks.values() if not each.finished]
            # One that is ahead of the others waits, which bounds the lines that are held.
            due = [each for each in unfinished if not released < each.more_after < math.inf]
            await self._read(due)
            cut_at = min((each.more_after for each in unfinished), default=math.inf)
            ended = all(each.finished for each in unfinished)
            ended &= not (self._follow and self._first.service)
            released = min(cut_at, complete_until) if self._follow and not ended else cut_at
            self._held.sort(key=lambda each: each.order)
            count = bisect.bisect_right(self._held, released, key=lambda each: each.order)
            ready, self._held = self._held[:count], self._held[count:]
            if ready:
                yield [each.line for each in ready]
            if ended:
                return
            if self._follow:
                await asyncio.sleep(ROUND_SECONDS if cut_at == math.inf else 0)
                await self._list_again()

    async def _list_again(self) -> None:
        """Before each read, so that the last read of a stopped task has all its output."""
        first = self._first
        request = ListLogSources(
            task=None if first.service else first.sources[0].task,
            service=first.service or None,
            cluster=first.cluster,
            stopped_since=max(after(self._listed.now, -CLOCK_MARGIN), first.now),
        )
        while True:
            try:
                self._listed = await self._call(request, LogSources)
            except Unavailable as error:
                if not self._outage:
                    self._notify(f"Waiting: {error}")
                self._outage = str(error)
                await asyncio.sleep(ROUND_SECONDS)
            else:
                self._outage = ""
                return self._note_tasks(first=False)

    def _note_tasks(self, *, first: bool) -> None:
        if (omitted := self._listed.omitted) and not self._omitted:
            self._notify(
                f"Left out the oldest {omitted} tasks: at most {MAX_RUNNING} running and "
                f"{MAX_STOPPED} stopped ones are read together."
            )
        self._omitted = omitted
        listed = {each.task: each for each in self._listed.sources}
        for task_id, source in listed.items():
            known = self._tasks.get(task_id)
            if known and known.source.instance == source.instance:
                known.source = source
            elif first and self._since is None and not self._is_new(source):
                self._tasks[task_id] = _Task(source, LogRead(task_id))
            else:
                self._tasks[task_id] = _Task(source, LogRead(task_id, {}, self._since or 0))
            self._tasks[task_id].listed_at = self._listed.now
            self.containers.update(n for n in source.containers if self._container in ("", n))
        for task_id in self._tasks.keys() - listed.keys():
            task = self._tasks[task_id]
            forgotten = task.finished and task.listed_at < after(self._listed.now, -FORGET_SECONDS)
            if forgotten or (task.source.state in NOT_YET_RUNNING and not task.cutters):
                del self._tasks[task_id]  # The latter was refused, and is listed again once placed.
            else:
                task.source = msgspec.structs.replace(task.source, state=STOPPED)

    def _is_new(self, source: LogSource) -> bool:
        return self._follow and source.state in NOT_YET_RUNNING

    async def _read(self, tasks: list[_Task]) -> None:
        for start in range(0, len(tasks), TASKS_PER_READ):
            batch = tasks[start : start + TASKS_PER_READ]
            reads = [each.next_read for each in batch]
            request = GetLogs(self._first.cluster, reads, self._container, self._lines)
            try:
                outputs = (await self._call(request, Outputs)).outputs
            except Unavailable as error:
                if not self._follow:
                    raise
                outputs = [TaskOutput(error=str(error), unavailable=True)] * len(batch)
            for task, output in zip(batch, outputs, strict=True):
                task.more_after = math.inf
                (self._on_error if output.error else self._on_output)(task, output)
                for cutter in task.cutters.values() if task.finished else ():
                    self._held += cutter.flush()
        if not self._follow and tasks and all(each.problem for each in self._tasks.values()):
            raise MoorageError(f"The logs of no task of {self._first.service} can be read.")

    def _on_error(self, task: _Task, output: TaskOutput) -> None:
        source, of_service = task.source, bool(self._first.service)
        starting = source.state in NOT_YET_RUNNING
        # A lost host may come back, with the last lines of its tasks.
        may_pass = output.unavailable and (of_service or source.state is not STOPPED)
        waits = self._follow and (may_pass or starting)
        if not (waits or of_service):
            raise (Unavailable if output.unavailable else Invalid)(output.error)
        # One of a service's tasks that has started no container has nothing to miss.
        expected = of_service and not output.unavailable and starting
        if not (task.problem or expected):
            about = f"Task {source.task[:8]}: " if of_service else ""
            self._notify(f"{'Waiting: ' if waits else ''}{about}{output.error}")
            task.problem = output.error
        if task.next_read.after is None:  # By then, its last lines may not reach back to now.
            task.next_read = LogRead(source.task, {}, self._first.now)
        task.finished = not waits

    def _on_output(self, task: _Task, output: TaskOutput) -> None:
        read, task.problem = task.next_read, ""
        for name, text in output.output.items():
            self.containers.add(name)
            cutter = task.cutters.setdefault(name, LineCutter(read.task, name))
            start = output.ends[name] - len(text)
            goes_on = read.after is not None and (name in read.after or not read.since)
            if goes_on and (skipped := start - (read.after or {}).get(name, 0)) > 0:
                self._held += cutter.flush()
                self._notify(
                    f"Skipped {skipped} bytes of the output of {name} in task "
                    f"{read.task[:8]}, which are no longer kept."
                )
            lines = cutter.feed(text, output.ends[name], output.times.get(name, ()))
            self._held += lines
            if self._since and lines and not (lines[0].line.time or self._warned_of_times):
                self._warned_of_times = True
                self._notify("Some lines have no recorded time, so they may be older than asked.")
            if read.after is not None and len(text) >= MAX_LOG_BYTES // len(output.output):
                task.more_after = min(task.more_after, cutter.latest)
        task.next_read = LogRead(read.task, output.ends, read.since)
        ends = task.source.state is STOPPED or not self._follow
        task.finished = ends and task.more_after == math.inf

    async def _call(self, request: msgspec.Struct, reply: type[T]) -> T:
        operation = f"Moorage.{type(request).__name__}"
        while True:
            try:
                answer = await call(self._endpoints, operation, msgspec.to_builtins(request))
            except Invalid as error:
                if str(error) != "Rate exceeded":
                    raise
                await asyncio.sleep(ROUND_SECONDS)
            else:
                return msgspec.convert(answer, reply)
