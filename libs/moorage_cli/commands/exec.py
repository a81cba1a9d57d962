"""`moorage exec`: connects this process's input and output to a command in a task."""

import asyncio
import contextlib
import os
import re
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

import msgspec

from moorage_cli import terminal
from moorage_controller import api_client, exec_stream, tls
from moorage_controller.exec_stream import Socket
from moorage_controller.settings import Endpoints
from moorage_core.errors import Invalid, MoorageError, Unavailable
from moorage_core.model.exec_protocol import (
    CHUNK_BYTES,
    CLIENT_ROUTE,
    INPUT_WINDOW,
    Consumed,
    Ended,
    Input,
    Message,
    Output,
    Size,
    Terminal,
    from_agent,
)

T = TypeVar("T")

STDIN, STDOUT, STDERR = 0, 1, 2
PING_SECONDS = 30
"""So that a proxy in front of the API does not close a quiet stream."""


async def run_in_task(
    cluster: str, target: str, container: str, command: Sequence[str], with_terminal: bool | None
) -> int:
    """Returns the command's exit code."""
    if with_terminal is None:
        with_terminal = os.isatty(STDIN) and os.isatty(STDOUT)
    if any(word != word.encode(errors="replace").decode() for word in command):
        raise Invalid("COMMAND: must be valid UTF-8")
    endpoints = Endpoints.discover()
    request = {"cluster": cluster, "target": target, "container": container, "command": command}
    asked = request | {"terminal": msgspec.to_builtins(_terminal()) if with_terminal else None}
    reply = await api_client.call(endpoints, "Moorage.StartExec", asked)
    task = reply["taskArn"].rpartition("/")[2]
    if with_terminal and os.isatty(STDERR):
        terminal.say_to_stderr(f"In {reply['containerName']} of task {terminal.short(task)}")
    url = endpoints.require("api_url").rstrip("/") + CLIENT_ROUTE
    trust = tls.trusting(endpoints.ca_file, endpoints.ca_certificate)
    async with exec_stream.connect([url], {}, trust) as socket:
        await socket.send_json({"TokenValue": reply["session"]["tokenValue"]})
        with _raw_mode() if with_terminal and os.isatty(STDIN) else contextlib.nullcontext():
            ended = await _Client(socket, with_terminal).run()
    if ended.exit_code is None:
        raise MoorageError(ended.error)
    if ended.error:
        terminal.say_to_stderr(f"moorage: {ended.error}")
    return ended.exit_code


class _Client:
    def __init__(self, socket: Socket, with_terminal: bool) -> None:
        self._socket = socket
        self._with_terminal = with_terminal
        self._window = asyncio.Semaphore(INPUT_WINDOW)
        self._ended: Ended | None = None

    async def run(self) -> Ended:
        await exec_stream.until_first(
            self._copy_output(),
            self._copy_input(),
            self._follow_size(),
            self._keep_alive(),
            self._await_signal(),
        )
        if self._ended is None:
            raise Unavailable("The connection to the command was lost, so its end is not known")
        return self._ended

    async def _send(self, message: Message) -> None:
        with contextlib.suppress(ConnectionError):  # The output ends too, and says why.
            await exec_stream.send(self._socket, message)

    async def _copy_output(self) -> None:
        async for frame in exec_stream.frames(self._socket):
            match message := from_agent(frame):
                case Output(data, stderr):
                    try:
                        await _in_thread(_write, STDERR if stderr else STDOUT, data)
                    except BrokenPipeError:
                        self._ended = Ended(128 + signal.SIGPIPE)
                        return
                    except OSError as error:
                        raise MoorageError(f"Cannot write the output: {error.strerror}") from None
                case Consumed():
                    self._window.release()
                case Ended():
                    self._ended = message
                    return

    async def _copy_input(self) -> None:
        data = None
        while data != b"":
            await self._window.acquire()
            await self._send(Input(data := await _in_thread(_read, STDIN)))
        await asyncio.Event().wait()

    async def _follow_size(self) -> None:
        resized = asyncio.Event()
        if self._with_terminal:
            asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, resized.set)
            resized.set()  # Some engines take a size only once the command runs.
        while await resized.wait():
            resized.clear()
            await self._send(_terminal().size)

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS)
            with contextlib.suppress(ConnectionError):
                await self._socket.pong()  # Unlike a ping, it asks for no answer.

    async def _await_signal(self) -> None:
        """So that the terminal's mode is put back."""
        caught: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, caught.put_nowait, number)
        self._ended = Ended(128 + await caught.get())


def _terminal() -> Terminal:
    own = Terminal()
    if re.fullmatch(r"[\w.+-]{1,64}", kind := os.environ.get("TERM", "")):
        own = Terminal(kind=kind)
    for file in (STDOUT, STDIN):
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(file)
            if rows and columns:
                return Terminal(Size(rows, columns), own.kind)
    return own


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    """Each key goes to the command's terminal as it is, Ctrl-C too."""
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # It has hung up.
            termios.tcsetattr(STDIN, termios.TCSADRAIN, before)


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Unlike `asyncio.to_thread`, it does not hold up the exit while a read or a write blocks."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work(*arguments))
            except OSError as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _read(file: int) -> bytes:
    """Input that cannot be read has ended."""
    try:
        select.select([file], [], [])  # Another program may have made it non-blocking.
        return os.read(file, CHUNK_BYTES)
    except OSError:
        return b""


def _write(file: int, data: bytes) -> None:
    while data:
        select.select([], [file], [])
        with contextlib.suppress(BlockingIOError):
            data = data[os.write(file, data) :]
