"""Translates between AWS's Session Manager plugin and an exec stream.

Each side acknowledges every message, and sends its own again until they are acknowledged. The
plugin drops output that comes before it is ready, so only one message is on its way at a time.
"""

import asyncio
import contextlib
import time
import uuid
from collections import deque

import msgspec

from moorage_api.exec_sessions.plugin_messages import (
    ACKNOWLEDGE,
    CLOSED,
    INPUT,
    OUTPUT,
    Payload,
    PluginMessage,
)
from moorage_api.exec_sessions.token import Session
from moorage_controller import exec_stream
from moorage_controller.exec_stream import IdleTimer, Socket
from moorage_core.errors import MoorageError
from moorage_core.model.exec_protocol import (
    CHUNK_BYTES,
    INPUT_WINDOW,
    Cells,
    Consumed,
    Ended,
    Input,
    Output,
    Size,
    Terminal,
    from_agent,
)

FIRST_RESEND_SECONDS, LAST_RESEND_SECONDS = 0.2, 10
SIZE_SECONDS = 2
"""How long the command's start waits for the terminal's size."""
REMEMBERED_MESSAGES = 1024
MAX_WAITING_BYTES = 4 * 2**20
"""Of input. The plugin cannot be made to wait, since its acknowledgements come behind its input."""
HANDSHAKE = {
    "AgentVersion": "3.1.0.0",
    "RequestedClientActions": [
        {"ActionType": "SessionType", "ActionParameters": {"SessionType": "InteractiveCommands"}}
    ],
}


class _Acknowledgement(msgspec.Struct):
    sequence: int = msgspec.field(name="AcknowledgedMessageSequenceNumber")


class _Size(msgspec.Struct):
    rows: Cells
    cols: Cells


class Plugin:
    def __init__(self, socket: Socket, idle_seconds: float) -> None:
        self._socket = socket
        self._idle = IdleTimer(idle_seconds + exec_stream.IDLE_GRACE_SECONDS)
        self._session_id = ""
        self._sequence = 0
        self._acknowledged = asyncio.Event()
        self._answered_handshake = asyncio.Event()
        self._seen: deque[uuid.UUID] = deque(maxlen=REMEMBERED_MESSAGES)
        self._latest_input = 0
        self._input = bytearray()
        self._size: Size | None = None
        self._has_news = asyncio.Event()
        """Set when there is input, a size, or room in the input window."""
        self._unconsumed = 0

    async def run(self, agent: Socket, session: Session) -> None:
        self._session_id = session.id
        await exec_stream.until_first(self._read(), self._serve(agent, session), self._idle.watch())

    async def close(self, note: str) -> None:
        """The plugin prints the note, and exits with 0 whatever it says."""
        body = msgspec.json.encode({"SessionId": self._session_id, "Output": note})
        with contextlib.suppress(OSError):
            async with asyncio.timeout(exec_stream.CLOSE_SECONDS):
                await self._write(PluginMessage(CLOSED, uuid.uuid4(), 0, Payload.NONE, body))

    async def _serve(self, agent: Socket, session: Session) -> None:
        await self._deliver(Payload.HANDSHAKE_REQUEST, msgspec.json.encode(HANDSHAKE))
        await self._answered_handshake.wait()
        await self._deliver(Payload.HANDSHAKE_COMPLETE, b"{}")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_news.wait(), SIZE_SECONDS)
        terminal = Terminal(self._size) if self._size else Terminal()
        with contextlib.suppress(ConnectionError):  # If it was refused, the reason can be read.
            await exec_stream.send(agent, msgspec.structs.replace(session.start, terminal=terminal))
        await exec_stream.until_first(self._copy_output(agent), self._copy_input(agent))

    async def _copy_output(self, agent: Socket) -> None:
        async for frame in exec_stream.frames(agent):
            self._idle.reset()
            match from_agent(frame):
                case Output(data):
                    await self._deliver(Payload.DATA, data)
                case Consumed():
                    self._unconsumed -= 1
                    self._has_news.set()
                case Ended(code, error):
                    await self.close(error or (f"The command exited with {code}" if code else ""))
                    return
        raise MoorageError("The connection to the command was lost")

    async def _copy_input(self, agent: Socket) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            with contextlib.suppress(ConnectionError):  # The output ends too, and says why.
                if size := self._size:
                    self._size = None
                    await exec_stream.send(agent, size)
                while self._input and self._unconsumed < INPUT_WINDOW:
                    chunk = bytes(self._input[:CHUNK_BYTES])
                    del self._input[:CHUNK_BYTES]
                    self._unconsumed += 1
                    await exec_stream.send(agent, Input(chunk))

    async def _deliver(self, payload_type: Payload, payload: bytes) -> None:
        message = PluginMessage(OUTPUT, uuid.uuid4(), self._sequence, payload_type, payload)
        self._acknowledged.clear()
        pause = FIRST_RESEND_SECONDS
        while not self._acknowledged.is_set():
            await self._write(message)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._acknowledged.wait()
            pause = min(2 * pause, LAST_RESEND_SECONDS)
        self._sequence += 1

    async def _write(self, message: PluginMessage) -> None:
        await self._socket.send_bytes(message.encode(time.time_ns() // 10**6))

    async def _read(self) -> None:
        async for frame in exec_stream.frames(self._socket):
            try:
                message = PluginMessage.decode(frame)
                if message.kind == ACKNOWLEDGE:
                    answer = msgspec.json.decode(message.payload, type=_Acknowledgement)
                    if answer.sequence == self._sequence:
                        self._acknowledged.set()
                elif message.kind == INPUT:
                    await self._acknowledge(message)
                    if not self._is_repeat(message):
                        self._take(message)
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise MoorageError(f"The plugin sent a bad message: {error}") from None

    async def _acknowledge(self, message: PluginMessage) -> None:
        body = {
            "AcknowledgedMessageType": message.kind,
            "AcknowledgedMessageId": str(message.id),
            "AcknowledgedMessageSequenceNumber": message.sequence,
            "IsSequentialMessage": True,
        }
        payload = msgspec.json.encode(body)
        await self._write(PluginMessage(ACKNOWLEDGE, uuid.uuid4(), 0, Payload.NONE, payload))

    def _is_repeat(self, message: PluginMessage) -> bool:
        """By its id if it is recent, since the plugin can give a size and input the same number."""
        if message.sequence < self._latest_input - REMEMBERED_MESSAGES // 2:
            return True
        if message.id in self._seen:
            return True
        self._seen.append(message.id)
        self._latest_input = max(self._latest_input, message.sequence)
        return False

    def _take(self, message: PluginMessage) -> None:
        if message.payload_type == Payload.HANDSHAKE_RESPONSE:
            self._answered_handshake.set()
        elif message.payload_type == Payload.SIZE:
            size = msgspec.json.decode(message.payload, type=_Size)
            self._size = Size(size.rows, size.cols)
            self._has_news.set()
        elif message.payload_type == Payload.DATA:
            self._input += message.payload
            self._has_news.set()
            if len(self._input) > MAX_WAITING_BYTES:
                raise MoorageError(f"The command left {MAX_WAITING_BYTES} bytes of input unread")
