"""The messages of one `moorage exec`, between its client and the task's agent.

Each command has a WebSocket of its own at each hop: client, api service, gateway, agent. The api
service sends `Start`. After that, it and the gateway pass the messages on without reading them.

Output is held back by TCP when the client reads slowly. Input is limited to `INPUT_WINDOW` messages
that the agent has not answered with `Consumed`. So the agent can always read on, and notices at
once that a client has gone, even if the command reads no input.

The client closes the stream after `Ended`. If it closes it earlier, the command is killed.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

EXEC = "exec"
"""The capability of an agent that can run commands."""

CLIENT_ROUTE = "/exec"
"""On the api service. The first message is JSON text, with the session's token as `TokenValue`."""
GATEWAY_ROUTE = "/v1/clusters/{cluster}/tasks/{task}/exec"
AGENT_ROUTE = "/v1/exec"
STREAM_HEADER = "Moorage-Stream"

CHUNK_BYTES = 2**16
MAX_MESSAGE_BYTES = 4 * CHUNK_BYTES
INPUT_WINDOW = 8
MAX_COMMAND_BYTES = 2**14

Cells = Annotated[int, Meta(ge=0, lt=2**16)]


class Message(msgspec.Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class Size(Message, frozen=True):
    """Of the terminal."""

    rows: Cells
    columns: Cells


class Terminal(msgspec.Struct, frozen=True):
    size: Size = Size(24, 80)
    kind: Annotated[str, Meta(pattern=r"\A[\w.+-]{1,64}\Z")] = "xterm"
    """The value of TERM."""


class Start(Message, frozen=True):
    container: str
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    terminal: Terminal | None = None
    """Without one, the command has three pipes."""


class Input(Message, frozen=True):
    data: bytes
    """Empty at the end of the input."""


class Consumed(Message, frozen=True):
    """Answers each `Input`, once the command's pipe or terminal has taken it."""


class Output(Message, frozen=True):
    data: bytes
    stderr: bool = False


class Ended(Message, frozen=True):
    exit_code: int | None = None
    """None if the command did not start, or its end is not known."""
    error: str = ""


FromClient = Start | Input | Size
FromAgent = Output | Consumed | Ended

encode = msgspec.msgpack.Encoder().encode
from_client = msgspec.msgpack.Decoder[FromClient](FromClient).decode
from_agent = msgspec.msgpack.Decoder[FromAgent](FromAgent).decode
