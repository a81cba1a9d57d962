"""Starts a container's command as a process, and runs its health checks beside it."""

import asyncio
import errno
import os
import resource
import shutil
import signal
from collections.abc import AsyncIterator, Collection, Sequence
from pathlib import Path
from typing import IO

from moorage_agent import health_check
from moorage_agent.cgroups.enforcer import Enforcer
from moorage_agent.errors import SECRETS_LOST, CannotStart, HostFault
from moorage_agent.listening import ListeningProbe, is_listening
from moorage_agent.network.probes import PortProbe
from moorage_agent.runtimes.container_log import ContainerLog
from moorage_agent.runtimes.interface import Launch, environment_of
from moorage_agent.runtimes.log_copier import RAW
from moorage_agent.runtimes.logs import LogFiles
from moorage_agent.runtimes.meters import Meter, Running, of_sessions
from moorage_agent.runtimes.process.execution import RECORD_SUFFIX, ProcessExecution
from moorage_agent.runtimes.process.group import (
    ProcessGroup,
    ProcessSettings,
    StepFailed,
    copy_shim,
)
from moorage_agent.runtimes.process.user import User, names_of
from moorage_agent.runtimes.real import RealRuntime
from moorage_agent.slug import slug
from moorage_agent.target_checks import Probe, Target
from moorage_core.model.container_secrets import NO_SECRETS
from moorage_core.model.exec_protocol import Start
from moorage_core.model.lifecycle import Health
from moorage_core.spec.task_definition import HealthCheck, Ulimit

SHIM_RECORDS = "keepers"
"""The folder of the state directory that has each shim's record. Earlier agents use this name."""
LAST_OUTPUT_SECONDS = 2
"""A process that has left the container's session may keep its output open for ever."""
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DEFINITION_ERRORS = frozenset(
    {
        errno.E2BIG,
        errno.EACCES,
        errno.EINVAL,
        errno.ELOOP,
        errno.ENAMETOOLONG,
        errno.ENOENT,
        errno.ENOEXEC,
        errno.ENOTDIR,
    }
)
"""What `exec` says of a bad command or directory. Its other errors are the host's fault."""


class ProcessContainer:
    lost_because = None

    def __init__(
        self,
        group: ProcessGroup,
        settings: ProcessSettings,
        record: Path,
        launch: Launch,
        log: ContainerLog,
    ) -> None:
        self.runtime_id = str(group.pid)
        self.out_of_memory = False
        self._group = group
        self._settings = settings
        self._record = record
        self._probe_record = record.with_suffix(".check")
        self._launch = launch
        self._log = log

    async def wait(self) -> int:
        code = await self._group.wait()
        self.out_of_memory = bool(code and self._launch.was_oom_killed())
        await self._log.wait_until_copied(LAST_OUTPUT_SECONDS)
        return code

    async def send(self, number: signal.Signals) -> None:
        self._group.send(number)

    async def execute(self, start: Start) -> ProcessExecution:
        return await ProcessExecution.start(
            start,
            self._settings,
            self._record,
            lambda settings, record: _start(start.command, settings, record, None),
        )

    def health(self, check: HealthCheck) -> AsyncIterator[Health]:
        return health_check.verdicts(check, self._probe, self._group.wait)

    def target_probe(self, target: Target) -> Probe:
        return PortProbe(target, lambda: int(self.runtime_id))

    def listening_probe(self, container_port: int, host_port: int) -> ListeningProbe:
        return lambda: is_listening(int(self.runtime_id), host_port)

    async def _probe(self, argv: Sequence[str], timeout: float) -> bool:
        try:
            probe = await _start(argv, self._settings, self._probe_record, None)
        except CannotStart:
            return False
        try:
            return await health_check.within(timeout, probe.wait()) == 0
        finally:
            await probe.kill()


class ProcessRuntime(RealRuntime):
    def __init__(
        self, state_dir: Path, user: User | None, logs: LogFiles, enforcer: Enforcer
    ) -> None:
        super().__init__(logs, enforcer)
        self._user = user
        self._shim = copy_shim(state_dir)
        self._records = state_dir / SHIM_RECORDS
        self._records.mkdir(mode=0o700, exist_ok=True)
        self._ulimits: tuple[Ulimit, ...] = ()

    def keep_file_limit(self) -> None:
        """Tasks get the agent's limit on open files as it is now, though the agent raises it."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        stated = {"name": "nofile", "softLimit": soft, "hardLimit": hard}
        self._ulimits = (Ulimit.model_validate(stated),)

    async def start(self, launch: Launch) -> ProcessContainer:
        container = launch.container
        _refuse_what_needs_an_engine(launch, self._user)
        settings, record = self._settings_of(launch), self._record(launch)
        log = self._logs.open(launch.task, container.name)
        reading, writing = os.pipe()
        with os.fdopen(writing, "wb") as output:
            with os.fdopen(reading, "rb"):
                log.copy_from(reading, RAW)
            if self._user:  # Or it could not open /dev/stdout.
                os.fchown(output.fileno(), self._user.pw_uid, self._user.pw_gid)
            argv = (*container.entry_point, *container.command)
            group = await _start(argv, settings, record, output)
        return ProcessContainer(group, settings, record, launch, log)

    async def restart(self, launch: Launch) -> ProcessContainer:
        container = launch.container
        if (container.secrets or container.environment_files) and launch.secrets is NO_SECRETS:
            raise HostFault(SECRETS_LOST)
        return await self.start(launch)

    async def adopt(self, launch: Launch) -> ProcessContainer | None:
        record = self._record(launch)
        commands = record.parent.glob(f"{record.name}{RECORD_SUFFIX}*")
        await _kill([record.with_suffix(".check"), *commands])
        if (group := await ProcessGroup.find(record)) is None:
            return None
        log = self._logs.adopt(launch.task, launch.container.name)
        return ProcessContainer(group, self._settings_of(launch), record, launch, log)

    async def release(self, task: str, attempt_id: str) -> None:
        await self._remove_named(slug(attempt_id))

    async def sweep(self, keep: Collection[str]) -> None:
        for name in {each.name for each in self._records.iterdir()} - set(map(slug, keep)):
            await self._remove_named(name)

    async def _read_meters_without_cgroups(self, running: Running) -> dict[str, Meter]:
        return await asyncio.to_thread(of_sessions, running)

    async def _remove_named(self, name: str) -> None:
        await _kill(list((self._records / name).glob("*")))
        shutil.rmtree(self._records / name, ignore_errors=True)

    def _record(self, launch: Launch) -> Path:
        return self._records / slug(launch.attempt_id) / str(launch.position)

    def _settings_of(self, launch: Launch) -> ProcessSettings:
        home = launch.home
        assert home, "the scratch hook has not run"
        # What is on the agent's PATH may be closed to another user.
        path = SYSTEM_PATH if self._user else os.environ.get("PATH", SYSTEM_PATH)
        return ProcessSettings(
            self._shim,
            home / launch.container.working_directory,
            _process_environment(launch, home, path),
            self._user,
            launch.cgroup.procs_files if launch.cgroup else (),
            launch.attachment.namespace,
            launch.attachment.resolver,
            (*self._ulimits, *launch.container.ulimits),
        )


def _process_environment(launch: Launch, home: Path, path: str) -> dict[str, str]:
    variables = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8"}
    variables |= environment_of(launch, [each.host_port for each in launch.bindings])
    return variables | {"CUDA_VISIBLE_DEVICES": ",".join(launch.gpu_ids)}


def _refuse_what_needs_an_engine(launch: Launch, user: User | None) -> None:
    container = launch.container
    if not (container.entry_point or container.command):
        raise CannotStart(
            "it has no command or entryPoint, and the process runtime does not use `image`"
        )
    if container.mount_points:
        raise CannotStart("it has mountPoints, which need an `image` and a container engine")
    if container.user and container.user not in names_of(user):
        raise CannotStart(
            f"it names the user {container.user}, but the process runtime runs every task as "
            "the agent's --task-user"
        )
    if launch.definition.network_mode in ("awsvpc", "none") and not launch.attachment.namespace:
        raise CannotStart(
            f"networkMode {launch.definition.network_mode} needs a network namespace, "
            "which this agent cannot make"
        )


async def _kill(records: Sequence[Path]) -> None:
    for record in records:
        if group := await ProcessGroup.find(record):
            await group.kill()


async def _start(
    argv: Sequence[str], settings: ProcessSettings, record: Path, output: IO[bytes] | None
) -> ProcessGroup:
    try:
        return await ProcessGroup.start(argv, settings, record, output)
    except StepFailed as error:
        step, users_fault = error.filename, error.errno in DEFINITION_ERRORS
        if step.startswith("ulimit"):
            raise CannotStart(f"{step} is more than this host allows, or is not valid") from None
        if users_fault and step == "command":
            who = f" as the user {settings.user.pw_name}" if settings.user else ""
            raise CannotStart(f"cannot run {argv[0]}{who}: {error.strerror}") from None
        if users_fault and step == "directory":
            raise CannotStart(f"workingDirectory {settings.directory}: {error.strerror}") from None
        raise
