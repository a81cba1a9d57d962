"""A command of `moorage exec` that the engine runs in a container."""

import asyncio
import contextlib
import struct
from collections.abc import Callable, Iterator
from socket import SHUT_WR
from typing import Self

from moorage_agent.errors import CannotStart, HostFault
from moorage_agent.runtimes.docker.engine import UNREACHABLE, Engine, Refused, Stream
from moorage_agent.runtimes.execution import Deliver
from moorage_core.model.exec_protocol import CHUNK_BYTES, Output, Size, Start

FRAME_HEADER = struct.Struct(">BxxxI")
"""Without a terminal, each piece of output comes after the number of its stream and its length."""
STDOUT = 1
POLL_SECONDS = 0.05
START_POLLS = 40
"""An engine answers before it has started the command. This is how often it is then asked."""


class EngineExecution:
    def __init__(
        self,
        engine: Engine,
        path: str,
        socket: Stream,
        terminal: bool,
        kill: Callable[[int], None],
    ) -> None:
        self._engine = engine
        self._path = path
        self._socket = socket
        """Used bare, since a transport would drop unread output once a write has failed."""
        self._terminal = terminal
        self._kill = kill
        self._exited = False

    @classmethod
    async def start(
        cls, engine: Engine, container_path: str, asked: Start, kill: Callable[[int], None]
    ) -> Self:
        """`kill` ends a process of the container, given its id on the host."""
        terminal = asked.terminal
        stated = {
            "Cmd": asked.command,
            "Tty": bool(terminal),
            "Env": [f"TERM={terminal.kind}"] if terminal else [],
            **dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True),
        }
        options: dict[str, object] = {"Detach": False, "Tty": bool(terminal)}
        if terminal:  # Podman reads the first two, and Docker from version 23 the last.
            rows, columns = terminal.size.rows, terminal.size.columns
            options |= {"h": rows, "w": columns, "ConsoleSize": [rows, columns]}
        with _as_host_fault():
            try:
                path = (
                    f"/exec/{(await engine.call('POST', f'{container_path}/exec', stated))['Id']}"
                )
                socket = await engine.open_stream("POST", f"{path}/start", options)
            except Refused as refusal:
                raise CannotStart(f"cannot run {asked.command[0]}: {refusal}") from None
        socket.setblocking(False)
        return cls(engine, path, socket, bool(terminal), kill)

    async def copy_output(self, deliver: Deliver) -> None:
        while self._terminal:
            if not (chunk := await self._receive(CHUNK_BYTES)):
                return
            await deliver(Output(chunk))
        while header := await self._receive_header():
            stream, left = FRAME_HEADER.unpack(header)
            while left and (chunk := await self._receive(min(left, CHUNK_BYTES))):
                left -= len(chunk)
                await deliver(Output(chunk, stderr=stream != STDOUT))

    async def _receive_header(self) -> bytes | None:
        header = b""
        while len(header) < FRAME_HEADER.size:
            if not (more := await self._receive(FRAME_HEADER.size - len(header))):
                return None
            header += more
        return header

    async def _receive(self, most: int) -> bytes:
        await asyncio.sleep(0)  # Nothing else here has to wait, and the agent has more to do.
        try:
            return await asyncio.get_running_loop().sock_recv(self._socket, most)
        except ConnectionResetError:  # The engine has closed it, with input unread.
            return b""

    async def write(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, data)

    def end_input(self) -> None:
        self._socket.shutdown(SHUT_WR)

    async def resize(self, size: Size) -> None:
        query = {"h": str(size.rows), "w": str(size.columns)}
        for _ in range(START_POLLS if self._terminal else 0):
            with contextlib.suppress(Refused, *UNREACHABLE):
                await self._engine.call(
                    "POST", f"{self._path}/resize", None, no_timeout=False, **query
                )
                return
            await asyncio.sleep(POLL_SECONDS)

    async def wait(self) -> int:
        pause = POLL_SECONDS / 4
        with _as_host_fault():
            while True:
                state = await self._engine.call("GET", f"{self._path}/json")
                if not state["Running"] and state["ExitCode"] is not None:
                    self._exited = True
                    return int(state["ExitCode"])
                await asyncio.sleep(pause := min(2 * pause, 0.5))

    async def close(self) -> None:
        try:
            with contextlib.suppress(Refused, *UNREACHABLE):
                for _ in range(0 if self._exited else START_POLLS):
                    if pid := (await self._engine.call("GET", f"{self._path}/json"))["Pid"]:
                        await asyncio.to_thread(self._kill, pid)
                        break
                    await asyncio.sleep(POLL_SECONDS)
        finally:
            self._socket.close()


@contextlib.contextmanager
def _as_host_fault() -> Iterator[None]:
    try:
        yield
    except (Refused, *UNREACHABLE) as error:
        raise HostFault(f"the container engine did not answer for it ({error})") from None
