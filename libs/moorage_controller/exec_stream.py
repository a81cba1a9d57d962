"""One hop of an exec stream: how it is opened, relayed and closed. See `model/exec_protocol.py`."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from typing import Any

import aiohttp
from aiohttp import WSMsgType, web

from moorage_core.errors import MoorageError, Unavailable
from moorage_core.model.exec_protocol import MAX_MESSAGE_BYTES, Ended, Message, encode

CONNECT_SECONDS = 10
CLOSE_SECONDS = 2
IDLE_GRACE_SECONDS = 10
"""How much longer than the agent a relay waits, so that the agent can say why the stream ends."""

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


@contextlib.asynccontextmanager
async def accept(request: web.Request) -> AsyncIterator[web.WebSocketResponse]:
    socket = web.WebSocketResponse(max_msg_size=MAX_MESSAGE_BYTES, compress=False)
    transport = request.transport
    await socket.prepare(request)
    try:
        yield socket
    finally:
        await _close(socket)
        if transport and transport.get_write_buffer_size():
            transport.abort()  # It would stay open for as long as the peer does not read.


@contextlib.asynccontextmanager
async def connect(
    urls: Sequence[str], headers: Mapping[str, str], trust: ssl.SSLContext | bool
) -> AsyncIterator[Socket]:
    """To the first that answers."""
    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout()) as session:
        for url in urls:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    socket = await session.ws_connect(
                        url, ssl=trust, max_msg_size=MAX_MESSAGE_BYTES
                    )
                break
            except aiohttp.WSServerHandshakeError as error:
                failure = (
                    f"Cannot open a stream to {url}: it answered with status {error.status}. "
                    "A proxy in between must pass WebSockets"
                )
            except (aiohttp.ClientError, OSError) as error:
                failure = f"Cannot open a stream to {url}: {str(error) or 'it did not answer'}"
        else:
            raise Unavailable(failure)
        try:
            yield socket
        finally:
            await _close(socket)


async def _close(socket: Socket) -> None:
    with contextlib.suppress(OSError):
        async with asyncio.timeout(CLOSE_SECONDS):
            await socket.close()


async def frames(socket: Socket) -> AsyncIterator[bytes]:
    """Until it is closed or breaks."""
    with contextlib.suppress(ConnectionError):
        while (frame := await socket.receive()).type is WSMsgType.BINARY:
            yield frame.data


async def send(socket: Socket, message: Message) -> None:
    """It waits while the peer does not read. Raises ConnectionError."""
    await socket.send_bytes(encode(message))


async def fail(socket: Socket, error: MoorageError) -> None:
    """Tells the client why the stream ends, if it still reads."""
    with contextlib.suppress(OSError):
        async with asyncio.timeout(CLOSE_SECONDS):
            await send(socket, Ended(error=str(error)))


async def until_first(*work: Coroutine[Any, Any, object]) -> None:
    """Runs them until one ends, and cancels the others. A broken connection is such an end."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not isinstance(outcome, ConnectionError):
            raise outcome


class IdleTimer:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._due = asyncio.get_running_loop().time() + self._seconds

    async def watch(self) -> None:
        """Raises once it has not been reset in time."""
        while (left := self._due - asyncio.get_running_loop().time()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        raise MoorageError(
            f"The command was ended after {self._seconds:g} s without input or output "
            "(MOORAGE_EXEC_IDLE_TIMEOUT)"
        )


async def relay(one: Socket, other: Socket, idle_seconds: float) -> None:
    """Copies both ways, one message at a time, until either is closed or both are idle."""
    idle = IdleTimer(idle_seconds + IDLE_GRACE_SECONDS)

    async def copy(source: Socket, target: Socket) -> None:
        async for frame in frames(source):
            await target.send_bytes(frame)
            idle.reset()

    await until_first(copy(one, other), copy(other, one), idle.watch())
