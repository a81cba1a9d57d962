"""A container that an engine has started: its exit, its output and its health."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import IO

import aiohttp

from moorage_agent import checkup
from moorage_agent.docker.engine import Engine, Refused, unless
from moorage_agent.limits.cgroup import Cgroup
from moorage_core.lifecycle import Health
from moorage_core.task_definition import HealthCheck

log = logging.getLogger(__name__)

KILLED = 128 + signal.SIGKILL
AWAY = (aiohttp.ClientError, TimeoutError)
RETRY_SECONDS = 1
LAST_OUTPUT_SECONDS = 5


class EngineContainer:
    """It outlasts an engine that is restarted, if the container itself does."""

    def __init__(
        self, engine: Engine, identifier: str, output: IO[bytes], cgroup: Cgroup | None
    ) -> None:
        self.runtime_id = identifier
        self.out_of_memory = False
        self._engine = engine
        self._path = f"/containers/{identifier}"
        self._cgroup = cgroup
        self._killed = False
        self._copying = asyncio.create_task(self._copy_output(output))
        self._exit = asyncio.create_task(self._await_exit())

    def forget(self) -> None:
        self._copying.cancel()
        self._exit.cancel()

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)

    async def send(self, number: signal.Signals) -> None:
        self._killed |= number is signal.SIGKILL
        while not self._exit.done():
            with contextlib.suppress(*AWAY):
                # One that has just exited is a conflict to Docker, and an error to Podman.
                with contextlib.suppress(Refused):
                    name = await self._stop_signal() if number is signal.SIGTERM else number.name
                    await self._engine.call("POST", f"{self._path}/kill", signal=name)
                return
            await asyncio.sleep(RETRY_SECONDS)

    def health(self, check: HealthCheck) -> AsyncIterator[Health]:
        return checkup.verdicts(check, self._probe, self.wait)

    async def _stop_signal(self) -> str:
        """The image's STOPSIGNAL. For nginx and PostgreSQL it is not SIGTERM."""
        found = await self._engine.call("GET", f"{self._path}/json")
        return str(found["Config"].get("StopSignal") or "SIGTERM")

    async def _await_exit(self) -> int:
        while True:
            with contextlib.suppress(*AWAY, Refused):
                with unless(HTTPStatus.NOT_FOUND):
                    await self._engine.call("POST", f"{self._path}/wait", patient=True)
                found = await self._engine.find(f"{self._path}/json")
                if found is None or not found["State"]["Running"]:
                    break
            await asyncio.sleep(RETRY_SECONDS)
        await asyncio.wait([self._copying], timeout=LAST_OUTPUT_SECONDS)
        if found is None:  # Somebody removed it.
            return KILLED
        code: int = found["State"]["ExitCode"]
        # Under cgroup v1 an engine can miss the kill, or blame each container for the task's.
        killed = code == KILLED and not self._killed
        if self._cgroup and self._cgroup.oom_kills():
            self.out_of_memory = code != 0
        elif found["State"]["OOMKilled"] or (self._cgroup and self._cgroup.ran_out_of_memory()):
            self.out_of_memory = killed
        return code

    async def _copy_output(self, output: IO[bytes]) -> None:
        with output:
            while True:
                written = os.fstat(output.fileno())
                since = written.st_mtime if _has_output(output) else 0
                try:
                    async for chunk in self._engine.output(self.runtime_id, since):
                        os.write(output.fileno(), chunk)
                    found = await self._engine.find(f"{self._path}/json")
                    if found is None or not found["State"]["Running"]:
                        return
                except AWAY:
                    pass
                except (Refused, OSError) as error:
                    log.warning("Cannot copy the output of %s: %s", self.runtime_id[:12], error)
                    return
                await asyncio.sleep(RETRY_SECONDS)

    async def _probe(self, argv: Sequence[str], timeout: float) -> bool:
        """While the engine is away nothing is known of the container, so the check waits."""
        while True:
            try:
                return await self._run_check(argv, timeout)
            except Refused:
                return False
            except AWAY:
                await asyncio.sleep(RETRY_SECONDS)

    async def _run_check(self, argv: Sequence[str], timeout: float) -> bool:
        stated = {"Cmd": argv, "AttachStdout": True, "AttachStderr": True}
        path = f"/exec/{(await self._engine.call('POST', f'{self._path}/exec', stated))['Id']}"
        if (code := await checkup.within(timeout, self._execute(path))) is None:
            self._kill_inside((await self._engine.call("GET", f"{path}/json"))["Pid"])
        return code == 0

    async def _execute(self, path: str) -> int:
        # Podman never learns the end of a command that it has started detached.
        await self._engine.drain(f"{path}/start", {"Detach": False})
        pause = 0.02
        while True:
            state = await self._engine.call("GET", f"{path}/json")
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            await asyncio.sleep(pause := min(2 * pause, 0.5))

    def _kill_inside(self, pid: int) -> None:
        """The API cannot end a command that it has started in a container."""
        with contextlib.suppress(OSError):
            if self.runtime_id in Path(f"/proc/{pid}/cgroup").read_text():
                os.kill(pid, signal.SIGKILL)


def _has_output(output: IO[bytes]) -> bool:
    path = Path(output.name)
    return bool(path.stat().st_size) or path.with_name("previous").exists()
