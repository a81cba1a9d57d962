"""Cuts the output of containers into lines, each with the time at which it was written."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from moorage_core.model.agent_protocol import MAX_LOG_BYTES, Mark
from moorage_core.model.lifecycle import Instant


@dataclass(frozen=True, slots=True)
class LogLine:
    """One line of a container's standard output or error."""

    task_id: str
    container: str
    text: str
    """Without its line ending. Bytes that are not UTF-8 are replaced."""
    time: datetime | None
    """By its host's clock. None if an earlier release has recorded it, or it is simulated."""
    raw: bytes = field(repr=False)
    """As it was written, with its line ending."""


class Timed(NamedTuple):
    order: Instant
    """Its time, but never before that of the container's previous line."""
    line: LogLine


class LineCutter:
    """For one container. It holds back the start of a line until its end has come."""

    def __init__(self, task_id: str, container: str) -> None:
        self.latest: Instant = 0
        self._task_id, self._container = task_id, container
        self._partial, self._written_at = b"", 0

    def feed(self, text: bytes, end: int, marks: Sequence[Mark]) -> list[Timed]:
        """`text` ends at the position `end`. A line has the time of its last byte."""
        positions, position, lines = [each for each, _ in marks], end - len(text), []
        *whole, rest = text.split(b"\n")
        for piece in filter(None, (*(each + b"\n" for each in whole), rest)):
            position += len(piece)
            index = bisect.bisect_left(positions, position)
            self._written_at = marks[index - 1][1] if index else 0
            self.latest = max(self.latest, self._written_at)
            self._partial += piece
            if piece.endswith(b"\n") or len(self._partial) > MAX_LOG_BYTES:
                lines += self.flush()
        return lines

    def flush(self) -> list[Timed]:
        """What is held back, as a line."""
        raw, self._partial = self._partial, b""
        if not raw:
            return []
        text = raw.decode(errors="replace").removesuffix("\n").removesuffix("\r")
        time = datetime.fromtimestamp(self._written_at / 1000, UTC) if self._written_at else None
        return [Timed(self.latest, LogLine(self._task_id, self._container, text, time, raw))]
