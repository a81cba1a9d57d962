"""Containers' output, kept as TASK/CONTAINER/current and, once that has overflowed, previous.

A process writes straight to its file, so that it neither waits for the agent nor dies with it.
The price is that a file can only be cut back in place, now and then.
"""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO

from moorage_core.protocol import MAX_LOG_BYTES

MAX_FILE_BYTES = 5 * 2**20
KEEP_SECONDS = 24 * 3600
KEEP_TASKS = 200


class LogFiles:
    def __init__(self, root: Path) -> None:
        self._root = root
        # Two trims of one file would have the second overwrite `previous` with nothing.
        self._trimming = threading.Lock()
        root.mkdir(mode=0o700, exist_ok=True)

    def open(self, task: str, container: str) -> IO[bytes]:
        directory = self._root / task / container
        directory.mkdir(parents=True, exist_ok=True)
        return (directory / "current").open("ab")

    def close(self, task: str) -> None:
        """Starts the time for which a stopped task's logs are kept."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._root / task)
        self.trim([task])

    def read(self, task: str, container: str, lines: int) -> dict[str, bytes]:
        found = [each for each in (self._root / task).glob("*") if container in ("", each.name)]
        return {
            each.name: _last_lines(each, lines, MAX_LOG_BYTES // len(found))
            for each in sorted(found)
        }

    def trim(self, tasks: Collection[str]) -> None:
        for task in tasks:
            for current in (self._root / task).glob("*/current"):
                with self._trimming:
                    if current.stat().st_size > MAX_FILE_BYTES:
                        kept = _tail(current, MAX_FILE_BYTES)
                        os.truncate(current, 0)  # First, since the disk may be full.
                        current.with_name("previous").write_bytes(kept)

    def expire(self, running: Collection[str]) -> None:
        stopped = [
            (each.stat().st_mtime, each)
            for each in self._root.iterdir()
            if each.name not in running
        ]
        for rank, (stopped_at, directory) in enumerate(sorted(stopped, reverse=True)):
            if rank >= KEEP_TASKS or stopped_at < time.time() - KEEP_SECONDS:
                shutil.rmtree(directory, ignore_errors=True)


def _last_lines(directory: Path, lines: int, most_bytes: int) -> bytes:
    text = _tail(directory / "current", most_bytes)
    text = _tail(directory / "previous", most_bytes - len(text)) + text
    return b"".join(text.splitlines(keepends=True)[-lines:]) if lines > 0 else b""


def _tail(path: Path, size: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size)
    return b""
