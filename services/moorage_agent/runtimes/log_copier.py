"""Copies one container's output from standard input to its log files. It outlives the agent.

It is a program of its own, run with `python -I -S` and the arguments DIRECTORY and FORMAT. There
is one for every container, so it imports next to nothing.

Each file is named by the position in the whole output at which it begins, and `current` links to
the newest. No file is ever truncated or renamed, so a reader needs no lock and misses nothing.

Beside each file is one of times. A `MARK` there says that the output from that position on was
copied at that time. It is written before the output, so a reader finds no output without its mark.
"""

# ruff: noqa: PTH105, PTH108, PTH208, PTH211

import os
import signal
import struct
import sys
import time

FILE_BYTES = 2**20
KEPT_FILES = 10
SUFFIX = ".log"
MARK = struct.Struct(">IQ")
"""A position in its file, and the time of day in milliseconds."""
MARKS_PER_FILE = 2**15
MAX_FILES = 20
"""A file also ends when it has all its marks, so short lines that come one by one make more."""
RAW, FRAMED = "raw", "framed"
"""The formats. In an engine's frames, eight bytes that end with its length precede each piece."""


def file_name(start: int) -> str:
    return f"{start:016}{SUFFIX}"


def times_name(start: int) -> str:
    return f"{start:016}.times"


def starts(directory: str) -> list[int]:
    """The positions at which its files begin, in order."""
    names = (name for name in os.listdir(directory) if name.endswith(SUFFIX))
    return sorted(int(stem) for name in names if (stem := name.removesuffix(SUFFIX)).isdigit())


class LogWriter:
    """It carries on after whatever the directory has."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._start = max(starts(directory), default=0)
        self._file, self._times = self._open(self._start)
        self._marked_at = 0

    def write(self, data: bytes) -> None:
        """Starts a new file at the end of a line, unless that line is longer than a file."""
        while data:
            size = os.fstat(self._file).st_size
            room = max(FILE_BYTES - size, 0)
            if len(data) <= room:
                cut = len(data)
            else:
                cut = data.rfind(b"\n", 0, room) + 1
                if not cut and not (size and os.pread(self._file, 1, size - 1) == b"\n"):
                    cut = data.find(b"\n") + 1 or (len(data) if size < 2 * FILE_BYTES else 0)
            if cut and self._mark(size):
                data = data[os.write(self._file, data[:cut]) :]
            else:
                self._rotate(self._start + size)

    def close(self) -> None:
        """The newest file's time then says up to when the output has been copied."""
        os.utime(self._file)
        os.close(self._file)
        os.close(self._times)

    def _mark(self, position: int) -> bool:
        """False if the file has no room for another mark."""
        if (now := time.time_ns() // 10**6) != self._marked_at:
            # A mark that a full disk has cut short is overwritten.
            marks = os.fstat(self._times).st_size // MARK.size
            if marks >= MARKS_PER_FILE and position:
                return False
            os.pwrite(self._times, MARK.pack(position, now), marks * MARK.size)
            self._marked_at = now
        return True

    def _rotate(self, start: int) -> None:
        # First, since the disk may be full.
        for age, old in enumerate(reversed(starts(self._directory)), 1):
            if old < start - (KEPT_FILES - 1) * FILE_BYTES or age >= MAX_FILES:
                for name in file_name(old), times_name(old):
                    if os.path.lexists(path := f"{self._directory}/{name}"):
                        os.unlink(path)
        finished = self._file, self._times
        (self._file, self._times), self._start, self._marked_at = self._open(start), start, 0
        for each in finished:
            os.close(each)

    def _open(self, start: int) -> tuple[int, int]:
        """The file of output, and that of times."""
        draft = f"{self._directory}/current.new"
        if os.path.lexists(draft):
            os.unlink(draft)
        os.symlink(file_name(start), draft)
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
        times = os.open(f"{self._directory}/{times_name(start)}", os.O_RDWR | os.O_CREAT, 0o644)
        try:
            file = os.open(f"{self._directory}/{file_name(start)}", flags, 0o644)
        except OSError:
            os.close(times)
            raise
        os.replace(draft, f"{self._directory}/current")
        return file, times


def without_frames(data: bytes) -> tuple[bytes, bytes]:
    """The output in the whole frames at its start, and the rest of it."""
    pieces, at = [], 0
    while (end := at + 8 + int.from_bytes(data[at + 4 : at + 8])) <= len(data):
        pieces.append(data[at + 8 : end])
        at = end
    return b"".join(pieces), data[at:]


def main(directory: str, stream_format: str) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    writer, rest = None, b""
    while data := _read():
        if stream_format == FRAMED:
            data, rest = without_frames(rest + data)
        try:
            writer = writer or LogWriter(directory)
            writer.write(data)
        except OSError:  # On a full disk output is dropped, so that the container runs on.
            continue
    (writer or LogWriter(directory)).close()


def _read() -> bytes:
    try:
        return os.read(0, 2**16)
    except ConnectionError:
        return b""


if __name__ == "__main__":
    main(*sys.argv[1:])
