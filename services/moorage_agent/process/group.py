"""A process and all that it starts, which live and die together.

The first process leads a Unix session of its own, so the group is known by that process's id. A
file names each group while it lives, for the agent that follows one that was killed.
"""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from moorage_agent.process.user import User

TASK_VARIABLE = "MOORAGE_TASK_ID"


class Surroundings(NamedTuple):
    """What a container's process and its health checks share."""

    directory: Path
    environment: Mapping[str, str]
    user: User | None
    records: Path


class ProcessGroup:
    def __init__(self, argv: Sequence[str], within: Surroundings, output: IO[bytes] | None) -> None:
        user = within.user
        self._process = subprocess.Popen(
            argv,
            cwd=within.directory,
            env=within.environment,
            stdin=subprocess.DEVNULL,
            stdout=output or subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            user=user.pw_uid if user else None,
            group=user.pw_gid if user else None,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid) if user else None,
        )
        self.pid = self._process.pid
        self._record = within.records / str(self.pid)
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()
        try:
            self._record.write_text(
                json.dumps([_birth(self.pid), within.environment[TASK_VARIABLE]])
            )
            threading.Thread(target=self._watch, daemon=True).start()
        except (OSError, RuntimeError):
            _kill_members(self.pid)
            self._reap()
            raise

    async def wait(self) -> int:
        """The leader's exit code, once the whole group is gone."""
        await self._ended.wait()
        code = self._process.returncode
        return code if code >= 0 else 128 - code

    def send(self, number: signal.Signals) -> None:
        if not self._ended.is_set():
            os.killpg(self.pid, number)

    def _watch(self) -> None:
        # The leader stays a zombie until `_reap`, so its id is not reused while we signal it.
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        _kill_members(self.pid)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._reap)

    def _reap(self) -> None:
        self._process.wait()
        self._ended.set()
        self._record.unlink(missing_ok=True)


def kill_leftovers(records: Path) -> int:
    """Kills the groups that an earlier agent left running, and says how many there were."""
    killed = 0
    for record in records.iterdir():
        with contextlib.suppress(ValueError):  # That agent died while it wrote the record.
            leader = int(record.name)
            birth, task = json.loads(record.read_bytes())
            # Ids are reused. A leader is known by its birth, and orphans by their environment.
            if _birth(leader) == birth or any(_task_of(each) == task for each in _members(leader)):
                _kill_members(leader)
                killed += 1
        record.unlink(missing_ok=True)
    return killed


def _birth(pid: int) -> str:
    """The boot, and the tick of it, at which a process began. Setting the clock changes neither."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
    except (FileNotFoundError, ProcessLookupError):
        return ""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{int(ticks)}"


def _task_of(process: psutil.Process) -> str | None:
    with contextlib.suppress(psutil.Error):
        return process.environ().get(TASK_VARIABLE)
    return None


def _members(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(ProcessLookupError, PermissionError, psutil.Error):
            if os.getsid(pid) == leader:
                process = psutil.Process(pid)
                # A zombie holds no ports, unless only its first thread has ended so far.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    members.append(process)
    return members


def _kill_members(leader: int) -> None:
    """Returns when they are gone: a port is free only then, not once the signal is sent."""
    pause = 0.002
    while True:
        # One signal to the group also catches a member that forks while the others are listed.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
        if not (members := _members(leader)):
            return
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()
        time.sleep(pause)
        pause = min(2 * pause, 1)
