"""Starts a container's command as a process, and runs its health checks beside it."""

import asyncio
import contextlib
import errno
import itertools
import logging
import os
import signal
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import IO, Self

from moorage_agent.process.checkup import Checkup
from moorage_agent.process.group import TASK_VARIABLE, ProcessGroup, Surroundings, kill_leftovers
from moorage_agent.process.logs import LogFiles
from moorage_agent.process.scratch import Scratch
from moorage_agent.process.user import User
from moorage_agent.runtime import CannotStart, Launch
from moorage_core.lifecycle import Health
from moorage_core.task_definition import HealthCheck

log = logging.getLogger(__name__)

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TRIM_INTERVAL, EXPIRY_INTERVAL = 1, 60
DEFINITION_ERRORS = frozenset(
    {
        errno.E2BIG,
        errno.EACCES,
        errno.ELOOP,
        errno.ENAMETOOLONG,
        errno.ENOENT,
        errno.ENOEXEC,
        errno.ENOTDIR,
    }
)
"""What `exec` says of a bad command or directory. Its other errors are the host's fault."""


class ProcessContainer:
    def __init__(
        self, group: ProcessGroup, within: Surroundings, check: HealthCheck | None
    ) -> None:
        self.runtime_id = str(group.pid)
        self._group = group
        self._within = within
        self._check = check

    async def wait(self) -> int:
        return await self._group.wait()

    async def send(self, number: signal.Signals) -> None:
        self._group.send(number)

    async def health(self) -> AsyncIterator[Health]:
        assert self._check
        checkup, born = Checkup(self._check), time.monotonic()
        while await _exit_code(self._group, checkup.pause(time.monotonic() - born)) is None:
            passed = await self._probe(checkup.argv, self._check.timeout)
            checkup.record(passed, time.monotonic() - born)
            yield checkup.health

    async def _probe(self, argv: Sequence[str], timeout: float) -> bool:
        try:
            probe = _start(argv, self._within, None)
        except CannotStart:
            return False
        try:
            return await _exit_code(probe, timeout) == 0
        finally:
            probe.send(signal.SIGKILL)
            await probe.wait()


class ProcessRuntime:
    """Entering it removes what an earlier agent left, and keeps the logs bounded until it exits."""

    def __init__(self, state_dir: Path, user: User | None) -> None:
        self._user = user
        self._logs = LogFiles(state_dir / "logs")
        self._scratch = Scratch(state_dir / "scratch", user)
        self._records = state_dir / "processes"
        self._records.mkdir(mode=0o700, exist_ok=True)
        self._tasks: dict[str, str] = {}
        """The task of each attempt that has not been released, by claim."""

    async def __aenter__(self) -> Self:
        if killed := await asyncio.to_thread(kill_leftovers, self._records):
            log.warning("Killed %d containers that the previous agent left running", killed)
        await asyncio.to_thread(self._scratch.remove_all)
        self._upkeep = asyncio.create_task(self._bound_logs())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._upkeep.cancel()

    async def start(self, launch: Launch) -> ProcessContainer:
        container = launch.container
        argv = (*container.entry_point, *container.command)
        if not argv:
            raise CannotStart(
                "it has no command or entryPoint, and the process runtime does not use `image`"
            )
        self._tasks[launch.claim] = launch.task
        home = self._scratch.directory(launch.claim)
        # What is on the agent's PATH may be closed to another user.
        path = SYSTEM_PATH if self._user else os.environ.get("PATH", SYSTEM_PATH)
        within = Surroundings(
            home / container.working_directory,
            environment_of(launch, home, path),
            self._user,
            self._records,
        )
        with self._logs.open(launch.task, container.name) as output:
            if self._user:  # Or it could not open /dev/stdout.
                os.fchown(output.fileno(), self._user.pw_uid, self._user.pw_gid)
            return ProcessContainer(_start(argv, within, output), within, container.health_check)

    async def release(self, task: str, claim: str) -> None:
        if self._tasks.pop(claim, None):
            await asyncio.to_thread(self._scratch.remove, claim)
            await asyncio.to_thread(self._logs.close, task)

    async def logs(self, task: str, container: str, lines: int) -> dict[str, bytes]:
        return await asyncio.to_thread(self._logs.read, task, container, lines)

    async def _bound_logs(self) -> None:
        for seconds in itertools.count(step=TRIM_INTERVAL):
            running = set(self._tasks.values())
            try:
                await asyncio.to_thread(self._logs.trim, running)
                if seconds % EXPIRY_INTERVAL == 0:
                    await asyncio.to_thread(self._logs.expire, running)
            except OSError as error:
                log.warning("Cannot cut back the tasks' logs: %s", error)
            await asyncio.sleep(TRIM_INTERVAL)


def environment_of(launch: Launch, home: Path, path: str) -> dict[str, str]:
    """What the task was given comes last: a `PORT` of its own would not be the one reported."""
    variables = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8"}
    variables |= {each.name: each.value for each in launch.container.environment}
    variables |= {TASK_VARIABLE: launch.task, "CUDA_VISIBLE_DEVICES": ",".join(launch.gpu_ids)}
    for binding in reversed(launch.bindings):
        port = str(binding.host_port)
        variables |= {"PORT": port, f"MOORAGE_PORT_{binding.container_port}": port}
    return variables


def _start(argv: Sequence[str], within: Surroundings, output: IO[bytes] | None) -> ProcessGroup:
    try:
        return ProcessGroup(argv, within, output)
    except OSError as error:
        if error.errno not in DEFINITION_ERRORS:
            raise
        if error.filename == argv[0]:
            who = f" as the user {within.user.pw_name}" if within.user else ""
            raise CannotStart(f"cannot run {argv[0]}{who}: {error.strerror}") from None
        if error.filename in (within.directory, str(within.directory)):
            raise CannotStart(f"workingDirectory {within.directory}: {error.strerror}") from None
        raise


async def _exit_code(group: ProcessGroup, timeout: float) -> int | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            return await group.wait()
    return None
