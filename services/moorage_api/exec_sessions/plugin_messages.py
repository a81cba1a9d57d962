"""The binary messages of AWS's Session Manager plugin."""

import hashlib
import struct
import uuid
from enum import IntEnum
from typing import NamedTuple, Self

INPUT, OUTPUT = "input_stream_data", "output_stream_data"
ACKNOWLEDGE, CLOSED = "acknowledge", "channel_closed"

_HEADER = struct.Struct(">I32sIQqQ16s32sII")
"""The header's length without its last field, the type, the version, the time in milliseconds, the
sequence number, flags, the id, and the payload's SHA-256, type and length."""


class Payload(IntEnum):
    NONE = 0
    DATA = 1
    SIZE = 3
    HANDSHAKE_REQUEST = 5
    HANDSHAKE_RESPONSE = 6
    HANDSHAKE_COMPLETE = 7


class PluginMessage(NamedTuple):
    kind: str
    id: uuid.UUID
    sequence: int
    payload_type: int
    payload: bytes

    def encode(self, milliseconds: int) -> bytes:
        header = _HEADER.pack(
            _HEADER.size - 4,
            self.kind.encode().ljust(32),
            1,
            milliseconds,
            self.sequence,
            0,
            _swap_halves(self.id.bytes),
            hashlib.sha256(self.payload).digest(),
            self.payload_type,
            len(self.payload),
        )
        return header + self.payload

    @classmethod
    def decode(cls, frame: bytes) -> Self:
        """Raises ValueError."""
        if len(frame) < _HEADER.size:
            raise ValueError("it is shorter than a header")
        _, kind, _, _, sequence, _, identifier, _, payload_type, _ = _HEADER.unpack_from(frame)
        name, identifier = kind.strip(b" \0").decode(), uuid.UUID(bytes=_swap_halves(identifier))
        return cls(name, identifier, sequence, payload_type, frame[_HEADER.size :])


def _swap_halves(identifier: bytes) -> bytes:
    return identifier[8:] + identifier[:8]
