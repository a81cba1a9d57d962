"""A container that an engine has started: its exit, its output and its health."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from pathlib import Path

from moorage_agent import health_check
from moorage_agent.errors import HostFault
from moorage_agent.listening import ListeningProbe, is_listening
from moorage_agent.network.probes import PortProbe
from moorage_agent.runtimes.container_log import ContainerLog
from moorage_agent.runtimes.docker import output
from moorage_agent.runtimes.docker.engine import UNREACHABLE, Engine, Json, Refused, unless
from moorage_agent.runtimes.docker.execution import EngineExecution
from moorage_agent.runtimes.docker.log_driver import note_of_driver
from moorage_agent.runtimes.docker.monitor import EngineMonitor
from moorage_agent.runtimes.interface import Launch
from moorage_agent.runtimes.process.shim import members
from moorage_agent.target_checks import Probe, Target
from moorage_core.model.exec_protocol import Start
from moorage_core.model.lifecycle import Health
from moorage_core.spec.task_definition import HealthCheck

log = logging.getLogger(__name__)

KILLED = 128 + signal.SIGKILL
RETRY_SECONDS = 1
LAST_OUTPUT_SECONDS = 5
RESTART_SECONDS = 10
"""How long an engine may be silent before the exit codes that it holds are given up."""


class EngineContainer:
    """It keeps watching across a restart of the engine, if the container survives that."""

    def __init__(
        self,
        engine: Engine,
        monitor: EngineMonitor,
        identifier: str,
        container_log: ContainerLog,
        launch: Launch,
    ) -> None:
        self.runtime_id = identifier
        self.out_of_memory = False
        self.lost_because: str | None = None
        self._engine = engine
        self._monitor = monitor
        self._restarts = monitor.restarts
        self._pid: int | None = None
        """Of its first process, if this agent can see that."""
        self._stop_signal = "SIGTERM"
        """The image's STOPSIGNAL. For nginx and PostgreSQL it is not SIGTERM."""
        self._path = f"/containers/{identifier}"
        self._launch = launch
        self._killed = False
        self._log = container_log
        self._exited = asyncio.Event()
        self._copying = asyncio.create_task(self._keep_copying())
        self._exit = asyncio.create_task(self._await_exit())

    def forget(self) -> None:
        self._copying.cancel()
        self._exit.cancel()

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)

    async def send(self, number: signal.Signals) -> None:
        self._killed |= number is signal.SIGKILL
        while not self._exit.done():
            try:
                async with self._monitor.while_up():
                    await self._send_through_engine(number)
                return
            except HostFault:
                if self._send_directly(number):
                    return
            await asyncio.sleep(RETRY_SECONDS)

    async def execute(self, start: Start) -> EngineExecution:
        return await EngineExecution.start(self._engine, self._path, start, self._kill_session)

    def health(self, check: HealthCheck) -> AsyncIterator[Health]:
        return health_check.verdicts(check, self._probe, self.wait)

    def target_probe(self, target: Target) -> Probe:
        published = self._launch.definition.network_mode == "bridge"
        return PortProbe(target, lambda: self._pid, published=published)

    def listening_probe(self, container_port: int, host_port: int) -> ListeningProbe:
        return lambda: is_listening(self._pid, container_port)

    async def _send_through_engine(self, number: signal.Signals) -> None:
        # One that has just exited is a conflict to Docker, and an error to Podman.
        with contextlib.suppress(Refused):
            await self._inspect()
            name = self._stop_signal if number is signal.SIGTERM else number.name
            await self._engine.call("POST", f"{self._path}/kill", signal=name)

    def _send_directly(self, number: signal.Signals) -> bool:
        if number is signal.SIGTERM:
            number = signal.Signals.__members__.get(self._stop_signal, number)
        with contextlib.suppress(OSError):
            if self._pid and self._has_process(self._pid):
                os.kill(self._pid, number)
                return True
        return False

    async def _inspect(self) -> Json | None:
        found: Json | None = await self._engine.find(f"{self._path}/json")
        if found:
            self._stop_signal = str(found["Config"].get("StopSignal") or "SIGTERM")
            if self._has_process(found["State"]["Pid"]):
                self._pid = found["State"]["Pid"]
        return found

    async def _await_exit(self) -> int:
        while True:
            try:
                async with self._monitor.while_up():
                    found = await self._inspect()
                    if _is_running(found):
                        with unless(HTTPStatus.NOT_FOUND):
                            await self._engine.call("POST", f"{self._path}/wait", no_timeout=True)
                        found = await self._inspect()
                if not _is_running(found):
                    break
            except (HostFault, Refused):
                if self._monitor.down.is_set() and self._should_give_up():
                    return self._mark_lost(self._monitor.reason)
            await asyncio.sleep(RETRY_SECONDS)
        self._exited.set()
        await asyncio.wait([self._copying], timeout=LAST_OUTPUT_SECONDS)
        if found is None:
            return self._mark_lost("it was removed from the container engine")
        if self._monitor.restarts != self._restarts and not self._engine.keeps_containers:
            return self._mark_lost("the container engine was restarted")
        return self._exit_code(found)

    def _should_give_up(self) -> bool:
        """Whether to declare it lost while the engine is down, judging by its process alone."""
        keeps, overdue = self._engine.keeps_containers, self._monitor.silent_for > RESTART_SECONDS
        if self._pid is None:
            return overdue and not keeps
        if self._has_process(self._pid):
            return False
        # It may have ended by itself, and an engine that is being restarted will say how.
        return overdue or not keeps

    def _mark_lost(self, reason: str) -> int:
        self.lost_because = reason
        return KILLED

    def _exit_code(self, found: Json) -> int:
        code: int = found["State"]["ExitCode"]
        # Under cgroup v1 an engine can miss the kill, or blame each container for the task's.
        killed = code == KILLED and not self._killed
        cgroup = self._launch.cgroup
        if self._launch.was_oom_killed():
            self.out_of_memory = code != 0
        elif found["State"]["OOMKilled"] or (cgroup and cgroup.ran_out_of_memory()):
            self.out_of_memory = killed
        return code

    async def _keep_copying(self) -> None:
        """Starts another copier whenever one has ended before the container."""
        while True:
            while self._log.is_being_copied() and not self._exited.is_set():
                await self._pause_until_exit()
            await self._pause_until_exit()  # Output ends just before the engine notes an exit.
            await self._log.wait_until_copied(LAST_OUTPUT_SECONDS)
            try:
                if self._log.is_being_copied() or not await self._resume_copying():
                    return
            except UNREACHABLE:
                await asyncio.sleep(RETRY_SECONDS)
            except (Refused, OSError) as error:
                log.warning("Cannot copy the output of %s: %s", self.runtime_id[:12], error)
                return

    async def _pause_until_exit(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), RETRY_SECONDS)

    async def _resume_copying(self) -> bool:
        """False if there is nothing more to copy."""
        if (found := await self._inspect()) is None:
            return False
        if note := note_of_driver(self._launch.container.name, found):
            if self._log.copied_until() is None:
                self._log.write(note)
            return False
        if missed := output.has_missed_output(self._log, found):
            await output.resume(self._engine, self._log, found)
        return missed

    async def _probe(self, argv: Sequence[str], timeout: float) -> bool:
        """While the engine is down nothing is known of the container, so the check waits."""
        while True:
            try:
                async with self._monitor.while_up():
                    return await self._run_check(argv, timeout)
            except Refused:
                return False
            except HostFault:
                await asyncio.sleep(RETRY_SECONDS)

    async def _run_check(self, argv: Sequence[str], timeout: float) -> bool:
        stated = {"Cmd": argv, "AttachStdout": True, "AttachStderr": True}
        path = f"/exec/{(await self._engine.call('POST', f'{self._path}/exec', stated))['Id']}"
        if (code := await health_check.within(timeout, self._execute(path))) is None:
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
            if self._has_process(pid):
                os.kill(pid, signal.SIGKILL)

    def _kill_session(self, leader: int) -> None:
        for pid in (leader, *members(leader)):
            self._kill_inside(pid)

    def _has_process(self, pid: int) -> bool:
        with contextlib.suppress(OSError):
            return self.runtime_id in Path(f"/proc/{pid}/cgroup").read_text()
        return False


def _is_running(found: Json | None) -> bool:
    return bool(found and found["State"]["Running"])
