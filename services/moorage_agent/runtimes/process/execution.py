"""A command of `moorage exec` beside a container's process, with pipes or a terminal."""

import asyncio
import contextlib
import errno
import os
import secrets
import termios
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Self

from moorage_agent.runtimes.execution import Deliver
from moorage_agent.runtimes.process.group import ProcessGroup, ProcessSettings
from moorage_core.model.exec_protocol import CHUNK_BYTES, Output, Size, Start

RECORD_SUFFIX = ".exec-"


class ProcessExecution:
    def __init__(self, group: ProcessGroup, record: Path, ends: list[int], terminal: bool) -> None:
        """`ends` are the agent's ends of standard input, output and, with pipes, error."""
        self._group = group
        self._record = record
        self._input: int | None = ends[0]
        self._outputs = ends[1:]
        self._terminal = terminal
        self._exit = asyncio.create_task(group.wait())

    @classmethod
    async def start(
        cls,
        asked: Start,
        settings: ProcessSettings,
        container_record: Path,
        spawn: Callable[[ProcessSettings, Path], Awaitable[ProcessGroup]],
    ) -> Self:
        record = container_record.with_suffix(RECORD_SUFFIX + secrets.token_hex(8))
        own, theirs = _open_terminal(asked.terminal.size) if asked.terminal else _open_pipes()
        try:
            for each in own:
                os.set_blocking(each, False)
            for each in theirs:
                if user := settings.user:  # Or it could not open /dev/stdout, or its terminal.
                    os.fchown(each, user.pw_uid, user.pw_gid)
            variables = {"TERM": asked.terminal.kind} if asked.terminal else {}
            settings = settings._replace(
                environment={**settings.environment, **variables}, streams=theirs
            )
            return cls(await spawn(settings, record), record, own, bool(asked.terminal))
        except BaseException:
            _close(own)
            record.unlink(missing_ok=True)
            raise
        finally:
            _close(theirs)

    async def copy_output(self, deliver: Deliver) -> None:
        """A process that has left the session may hold the pipes, so the exit also ends this."""
        unfinished = list(self._outputs)
        while unfinished:
            exited = self._exit.done()
            chunks = {each: _read(each) for each in unfinished}
            for each, chunk in chunks.items():
                if chunk:
                    await deliver(Output(chunk, stderr=each != self._outputs[0]))
                elif exited or chunk is not None:
                    unfinished.remove(each)
            if any(chunks.values()):
                await asyncio.sleep(
                    0
                )  # `deliver` may not have waited, and the agent has more to do.
            elif unfinished:
                await self._until_readable_or_exit(unfinished)

    async def _until_readable_or_exit(self, files: list[int]) -> None:
        loop = asyncio.get_running_loop()
        ready: asyncio.Future[int] = loop.create_future()

        def wake(file: int) -> None:
            if not ready.done():
                ready.set_result(file)

        for each in files:
            loop.add_reader(each, wake, each)
        try:
            await asyncio.wait([ready, self._exit], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in files:
                loop.remove_reader(each)

    async def write(self, data: bytes) -> None:
        loop = asyncio.get_running_loop()
        while data and (file := self._input) is not None:
            try:
                data = data[os.write(file, data) :]
            except BlockingIOError:
                writable = asyncio.Event()
                loop.add_writer(file, writable.set)
                try:
                    await writable.wait()
                finally:
                    loop.remove_writer(file)

    def end_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None

    async def resize(self, size: Size) -> None:
        if self._terminal:
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(self._outputs[0], (size.rows, size.columns))

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)

    async def close(self) -> None:
        try:
            await self._group.kill()
            self._record.unlink(missing_ok=True)
        finally:
            self.end_input()
            _close(self._outputs)


def _open_pipes() -> tuple[list[int], list[int]]:
    """The agent's ends, and the command's."""
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    return [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]


def _open_terminal(size: Size) -> tuple[list[int], list[int]]:
    own, theirs = os.openpty()
    termios.tcsetwinsize(own, (size.rows, size.columns))
    return [own, os.dup(own)], [theirs, os.dup(theirs), os.dup(theirs)]


def _read(file: int) -> bytes | None:
    """None if there is nothing yet, and empty at the end."""
    try:
        return os.read(file, CHUNK_BYTES)
    except BlockingIOError:
        return None
    except OSError as error:
        if error.errno != errno.EIO:  # That is how a terminal ends.
            raise
        return b""


def _close(files: list[int]) -> None:
    for each in files:
        os.close(each)
