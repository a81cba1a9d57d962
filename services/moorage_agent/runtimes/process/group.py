"""A process and all that it starts, which live and die together.

The first process leads a Unix session of its own, under a `shim`. All that the agent knows of
the group is in the shim's record, so the agent that follows this one knows as much.
"""

import asyncio
import contextlib
import fcntl
import marshal
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import psutil

from moorage_agent.runtimes.interface import TASK_VARIABLE
from moorage_agent.runtimes.process import shim
from moorage_agent.runtimes.process.user import User
from moorage_core.spec.task_definition import Ulimit

KILLED = 128 + signal.SIGKILL


class ProcessSettings(NamedTuple):
    """What a container's process and its health checks share."""

    shim: Path
    directory: Path
    environment: Mapping[str, str]
    user: User | None
    procs_files: Sequence[str] = ()
    namespace: str = ""
    resolver: str = ""
    ulimits: Sequence[Ulimit] = ()
    streams: Sequence[int] = ()
    """Standard input, output and error, for a command of `moorage exec`."""


class StepFailed(OSError):
    """`filename` is the shim's name for the step."""


class ProcessGroup:
    def __init__(self, record: Path, child: subprocess.Popen[bytes] | None = None) -> None:
        """Watches the group of a record, whichever agent started it."""
        self._record = record
        self._code = KILLED
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()
        threading.Thread(target=self._watch, args=(record.open("rb"), child), daemon=True).start()

    @classmethod
    async def start(
        cls, argv: Sequence[str], settings: ProcessSettings, record: Path, output: IO[bytes] | None
    ) -> Self:
        """With no `output` it is not the container, and its exit kills no more than its session."""
        child, orders = _start_shim(argv, settings, record, output)
        group = cls(record, child)
        answer = asyncio.ensure_future(asyncio.to_thread(_send_orders, child, orders))
        try:
            failure = await asyncio.shield(answer)
        except asyncio.CancelledError:
            await answer
            await group.kill()
            raise
        if failure or not group.pid:
            await group.wait()
            number, _, step = failure.decode().partition(" ")
            if not failure:
                raise OSError("the container's shim ended before it had started the command")
            raise StepFailed(int(number), os.strerror(int(number)), step)
        return group

    @classmethod
    async def find(cls, record: Path) -> Self | None:
        """None if its command never ran."""
        try:
            group = cls(record)
        except FileNotFoundError:
            return None
        while not group.pid and not group._ended.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)  # Its shim is starting it at this moment.
        return group if group.pid else None

    @property
    def pid(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return int(_entries(self._record.read_bytes()).get("pid", 0))
        return 0

    async def wait(self) -> int:
        """The leader's exit code, once the whole group is gone."""
        await self._ended.wait()
        return self._code

    def send(self, number: signal.Signals) -> None:
        if not self._ended.is_set() and (pid := self.pid) and _shim_is_running(self._record):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, number)

    async def kill(self) -> None:
        self.send(signal.SIGKILL)
        await self.wait()

    def _watch(self, record: IO[bytes], child: subprocess.Popen[bytes] | None) -> None:
        with record:
            fcntl.flock(record, fcntl.LOCK_SH)
            entries = _entries(record.read())
        if child:
            child.wait()
        if "exit" in entries:
            self._code = int(entries["exit"])
        elif "pid" in entries:
            _kill_orphans(int(entries["pid"]), entries["task"])
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._ended.set)


def _orders(
    argv: Sequence[str], settings: ProcessSettings, output: int, record: int, owns_groups: bool
) -> "shim.Orders":
    user = settings.user
    return {
        "argv": list(argv),
        "environment": dict(settings.environment),
        "directory": str(settings.directory),
        "user": (user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid))
        if user
        else None,
        "procs_files": list(settings.procs_files),
        "owns_groups": owns_groups,
        "namespace": settings.namespace,
        "resolver": settings.resolver,
        "ulimits": [(each.name, each.soft_limit, each.hard_limit) for each in settings.ulimits],
        "output": output,
        "streams": list(settings.streams),
        "record": record,
    }


def _start_shim(
    argv: Sequence[str], settings: ProcessSettings, record: Path, output: IO[bytes] | None
) -> tuple[subprocess.Popen[bytes], bytes]:
    """The record is locked before the shim exists, so it never looks ended by mistake."""
    record.parent.mkdir(exist_ok=True)
    record.unlink(missing_ok=True)
    with record.open("ab", buffering=0) as held, Path(os.devnull).open("wb") as nowhere:
        fcntl.flock(held, fcntl.LOCK_EX)
        held.write(f"task {settings.environment[TASK_VARIABLE]}\n".encode())
        files = (output or nowhere).fileno(), held.fileno()
        orders: Any = _orders(argv, settings, *files, owns_groups=bool(output))
        return _spawn(settings.shim, (*files, *settings.streams)), marshal.dumps(orders)


def copy_shim(state_dir: Path) -> Path:
    """Shims run from this copy, so a new release can be installed while the agent is running."""
    draft = state_dir / "shim.new"
    draft.write_bytes(Path(shim.__file__).read_bytes())
    return draft.replace(state_dir / "shim.py")


def _spawn(program: Path, files: Sequence[int]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", "utf8", program],
        cwd="/",
        env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=files,
        start_new_session=True,
    )


def _send_orders(child: subprocess.Popen[bytes], orders: bytes) -> bytes:
    assert child.stdin
    assert child.stdout
    with contextlib.suppress(BrokenPipeError), child.stdin:
        child.stdin.write(orders)
    with child.stdout:
        return child.stdout.read()


def _entries(record: bytes) -> dict[str, str]:
    words = record.decode(errors="replace").split()
    return dict(zip(words[::2], words[1::2], strict=False))


def _shim_is_running(record: Path) -> bool:
    with record.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _kill_orphans(leader: int, task: str) -> None:
    """Kills what is left of a killed shim. Pids are reused, so the environment is checked."""
    if any(_task_of(pid) == task for pid in shim.members(leader)):
        shim.kill_members(leader, [])


def _task_of(pid: int) -> str | None:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).environ().get(TASK_VARIABLE)
    return None
