"""Containers' output, in TASK/CONTAINER: reading it, and removing that of long stopped tasks.

A `log_copier` writes each container's files. Processes that an agent of the first release started
have none: they write straight to `current`, which can only be truncated in place, periodically.
Its last part is then kept as `previous`, and `offset` holds the position at which it begins.
"""

import asyncio
import bisect
import contextlib
import itertools
import logging
import os
import shutil
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

from moorage_agent.runtimes import log_copier
from moorage_agent.runtimes.container_log import ContainerLog
from moorage_core.model.agent_protocol import LOG_RETENTION, MAX_LOG_BYTES, Excerpt, Mark
from moorage_core.model.lifecycle import Instant

log = logging.getLogger(__name__)

TRIM_INTERVAL, EXPIRY_INTERVAL = 1, 60
MAX_FILE_BYTES = 5 * 2**20
KEEP_TASKS = 200
MAX_TASKS, MAX_BYTES = 5000, 2**30
"""More than `KEEP_TASKS` are kept within these, so a crash loop does not push a job's log out."""
BYTES_PER_MARK = 8
"""An excerpt's marks are thinned out past one for so many bytes of its limit, to fit a message."""


class LogFiles:
    """While it is entered, it removes old logs, and truncates those with no copier."""

    def __init__(self, root: Path) -> None:
        self.running: dict[str, str] = {}
        """The tasks whose logs must not expire, by attempt id."""
        self._root = root
        # Two trims of one file would have the second overwrite `previous` with nothing.
        self._trimming = threading.Lock()
        self._open: dict[str, set[Path]] = {}
        """By task: the files that processes write to with no copier."""
        root.mkdir(mode=0o700, exist_ok=True)
        # Copiers run from a copy, so a new release can be installed while the agent is running.
        draft = root.with_name("log_copier.new")
        draft.write_bytes(Path(log_copier.__file__).read_bytes())
        self._copier = draft.replace(draft.with_suffix(".py"))

    async def __aenter__(self) -> Self:
        self._rotating = asyncio.create_task(self._rotate())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._rotating.cancel()

    def open(self, task: str, container: str) -> ContainerLog:
        """For a copier to write to. It carries on after the files of the first release, if any."""
        directory = self._root / task / container
        directory.mkdir(parents=True, exist_ok=True)
        with self._trimming:
            if _has_no_copier(directory):
                self._open[task] = self._open.get(task, set()) - {directory / "current"}
                for start, path in _files(directory):
                    path.rename(newest := directory / log_copier.file_name(start))
                (directory / "current").symlink_to(newest.name)
        return ContainerLog(directory, self._copier)

    def adopt(self, task: str, container: str) -> ContainerLog:
        """For a process that is running already."""
        directory = self._root / task / container
        if _has_no_copier(directory):
            self._open[task] = self._open.get(task, set()) | {directory / "current"}
        return ContainerLog(directory, self._copier)

    def close(self, task: str) -> None:
        """Starts the time for which a stopped task's logs are kept."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._root / task)
        self.trim([task])
        self._open.pop(task, None)

    def read(
        self,
        task: str,
        container: str,
        lines: int,
        after: Mapping[str, int] | None = None,
        since: Instant = 0,
    ) -> dict[str, Excerpt]:
        found = [each for each in (self._root / task).glob("*") if container in ("", each.name)]
        most = MAX_LOG_BYTES // max(len(found), 1)

        def excerpt(directory: Path) -> Excerpt:
            if after is None:
                text, end = _last_lines(directory, lines, most)
            elif since and directory.name not in after:
                text, end = _after(directory, _position_at(directory, since), most)
            else:
                text, end = _after(directory, after.get(directory.name, 0), most)
            marks = _marks_between(directory, end - len(text), end)
            return Excerpt(text, end, tuple(marks[:: len(marks) * BYTES_PER_MARK // most + 1]))

        with self._trimming:
            return {each.name: excerpt(each) for each in sorted(found)}

    def trim(self, tasks: Collection[str]) -> None:
        for task in tasks:
            for current in self._open.get(task, ()):
                with self._trimming:
                    if (size := _size(current)) > MAX_FILE_BYTES:
                        kept = _read(current, size - MAX_FILE_BYTES, MAX_FILE_BYTES)
                        os.truncate(current, 0)  # First, since the disk may be full.
                        current.with_name("offset").write_text(str(_offset(current.parent) + size))
                        current.with_name("previous").write_bytes(kept)

    def expire(self, running: Collection[str]) -> None:
        stopped = [
            (each.stat().st_mtime, each)
            for each in self._root.iterdir()
            if each.name not in running
        ]
        size = 0
        for rank, (stopped_at, directory) in enumerate(sorted(stopped, reverse=True)):
            if len(stopped) > KEEP_TASKS:
                size += sum(_size(each) for each in directory.glob("*/*") if not each.is_symlink())
            too_many = rank >= (KEEP_TASKS if size > MAX_BYTES else MAX_TASKS)
            if too_many or stopped_at < time.time() - LOG_RETENTION:
                shutil.rmtree(directory, ignore_errors=True)

    async def _rotate(self) -> None:
        for seconds in itertools.count(TRIM_INTERVAL, TRIM_INTERVAL):
            await asyncio.sleep(TRIM_INTERVAL)
            running = set(self.running.values())
            try:
                await asyncio.to_thread(self.trim, running)
                # Not at once: the tasks that are being adopted would be taken for stopped ones.
                if seconds % EXPIRY_INTERVAL == 0:
                    await asyncio.to_thread(self.expire, running)
            except OSError as error:
                log.warning("Cannot rotate the tasks' logs: %s", error)


def _last_lines(directory: Path, lines: int, most_bytes: int) -> tuple[bytes, int]:
    text, end = _after(directory, max(_end(directory) - most_bytes, 0), most_bytes)
    return b"".join(text.splitlines(keepends=True)[-lines:]) if lines > 0 else b"", end


def _after(directory: Path, position: int, most_bytes: int) -> tuple[bytes, int]:
    """Output that has been dropped since that position is skipped."""
    text = b""
    for start, path in _files(directory):
        if text and start > position:  # It is full, or a file has been removed meanwhile.
            break
        position = max(position, start)
        more = _read(path, position - start, most_bytes - len(text))
        text, position = text + more, position + len(more)
    return text, position


def _position_at(directory: Path, since: Instant) -> int:
    """The start of the first line that was written then or later.

    Output with no marks is of an earlier release. It counts unless it is known to be older.
    """
    end = _end(directory)
    for start, path in _files(directory):
        marks = _marks(directory, start)
        if not marks:
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime * 1000 >= since:
                    return start
        elif marks[0][1] >= since:
            return _line_start(directory, start)
        elif later := [position for position, at in marks if at >= since]:
            return _line_start(directory, later[0])
    return end


def _line_start(directory: Path, position: int) -> int:
    size = min(position, 2**16)
    text, end = _after(directory, position - size, size)
    before = text[: max(len(text) - (end - position), 0)]
    return position - len(before.rpartition(b"\n")[2])


def _marks(directory: Path, start: int) -> list[Mark]:
    """Of the file that begins there."""
    size = log_copier.MARK.size
    data = _read(directory / log_copier.times_name(start), 0, log_copier.MARKS_PER_FILE * size)
    whole = data[: len(data) - len(data) % size]
    return [(start + position, at) for position, at in log_copier.MARK.iter_unpack(whole)]


def _marks_between(directory: Path, first: int, end: int) -> list[Mark]:
    """Those that give the times of the output between these positions."""
    marks: list[Mark] = []
    for start, path in _files(directory) if first < end else ():
        if start < end and start + _size(path) > first:
            marks += (mark for mark in _marks(directory, start) if mark[0] < end)
    return marks[max(bisect.bisect_right(marks, first, key=lambda mark: mark[0]) - 1, 0) :]


def _end(directory: Path) -> int:
    return max((start + _size(path) for start, path in _files(directory)), default=0)


def _files(directory: Path) -> list[tuple[int, Path]]:
    """In order, each with the position at which it begins."""
    if _has_no_copier(directory):
        offset, older = _offset(directory), _size(directory / "previous")
        previous = [(offset - older, directory / "previous")] if older else []
        return [*previous, (offset, directory / "current")]
    starts = log_copier.starts(str(directory))
    return [(start, directory / log_copier.file_name(start)) for start in starts]


def _has_no_copier(directory: Path) -> bool:
    current = directory / "current"
    return current.is_file() and not current.is_symlink()


def _offset(directory: Path) -> int:
    return int(_read(directory / "offset", 0, 32) or 0)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _read(path: Path, start: int, size: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        return file.read(size)
    return b""
