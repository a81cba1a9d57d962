"""Runs one command in a container, for a client at the other end of a stream."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import msgspec

from moorage_agent.errors import CannotStart, HostFault
from moorage_agent.runtimes.execution import Execution
from moorage_controller import exec_stream
from moorage_controller.exec_stream import IdleTimer, Socket
from moorage_core.errors import MoorageError
from moorage_core.model.exec_protocol import (
    INPUT_WINDOW,
    Consumed,
    Ended,
    Input,
    Output,
    Size,
    Start,
    from_client,
)

CANNOT_RUN = 127
"""The exit code of a command that could not be run, as in a shell."""
END_OF_FILE = b"\x04"
"""Ctrl-D. A terminal has no other way to end its input."""


class ExecSession:
    def __init__(
        self, socket: Socket, execute: Callable[[Start], Awaitable[Execution]], idle_seconds: float
    ) -> None:
        self._socket = socket
        self._execute = execute
        self._idle = IdleTimer(idle_seconds)
        self._start: asyncio.Future[Start] = asyncio.get_running_loop().create_future()
        self._input: asyncio.Queue[Input] = asyncio.Queue()
        self._size: Size | None = None
        self._resized = asyncio.Event()

    async def run(self) -> None:
        """Returns when the stream has ended, and the command with it."""
        try:
            await exec_stream.until_first(self._read(), self._serve(), self._idle.watch())
        except MoorageError as error:
            await exec_stream.fail(self._socket, error)

    async def _read(self) -> None:
        async for frame in exec_stream.frames(self._socket):
            try:
                message = from_client(frame)
            except (msgspec.DecodeError, RecursionError) as error:
                raise MoorageError(f"The client sent a bad message: {error}") from None
            match message:
                case Start() if not self._start.done():
                    self._start.set_result(message)
                case Input() if self._input.qsize() < INPUT_WINDOW:
                    self._input.put_nowait(message)
                case Size():
                    self._size = message
                    self._resized.set()
                case _:
                    raise MoorageError("The client sent a second command, or too much input")

    async def _serve(self) -> None:
        try:
            await self._run_command(await self._start)
        except CannotStart as cause:
            await exec_stream.send(self._socket, Ended(CANNOT_RUN, str(cause)))
        except (HostFault, OSError) as error:
            failure = Ended(error=f"The command failed on its host: {error}")
            await exec_stream.send(self._socket, failure)
        # The client closes the stream. Doing it here could discard output that is on its way.
        await asyncio.Event().wait()

    async def _run_command(self, start: Start) -> None:
        execution = await self._execute(start)
        try:
            await exec_stream.until_first(
                self._report(execution),
                self._copy_input(execution, start),
                self._follow_size(execution),
            )
        finally:
            await execution.close()

    async def _report(self, execution: Execution) -> None:
        """A command may close its output, and go on reading its input."""
        await execution.copy_output(self._send_output)
        await exec_stream.send(self._socket, Ended(await execution.wait()))

    async def _send_output(self, output: Output) -> None:
        await exec_stream.send(self._socket, output)
        self._idle.reset()

    async def _copy_input(self, execution: Execution, start: Start) -> None:
        is_open = True
        while True:
            data = (await self._input.get()).data
            self._idle.reset()
            with contextlib.suppress(OSError):  # The command has closed its input.
                if is_open and (data or start.terminal):
                    await execution.write(data or END_OF_FILE)
                elif is_open:
                    is_open = False
                    execution.end_input()
            await exec_stream.send(self._socket, Consumed())

    async def _follow_size(self, execution: Execution) -> None:
        while await self._resized.wait():
            self._resized.clear()
            if self._size:
                await execution.resize(self._size)
