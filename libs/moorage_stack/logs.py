"""Log files. A process writes straight to its own, so that it can outlive the supervisor."""

import os
from pathlib import Path

from moorage_stack.files import write_private

LIMIT = 8 * 2**20


def open_for_appending(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def rotate(path: Path, limit: int = LIMIT) -> None:
    """Move the end of an overlong log to NAME.1. The writer keeps its descriptor."""
    if path.exists() and path.stat().st_size > limit:
        try:
            write_private(path.with_name(f"{path.name}.1"), _end(path, limit), durable=False)
        finally:  # all the more when the disk is full
            os.truncate(path, 0)


def tail(path: Path, lines: int = 20) -> str:
    """The end of a log under its name, to go with an error."""
    text = _end(path, 16_384).decode(errors="replace") if path.exists() else ""
    last = text.splitlines()[-lines:] or ["(empty)"]
    return "\n  ".join([f"The end of {path}:", *last])


def _end(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read(size)
