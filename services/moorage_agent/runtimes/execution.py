"""What an exec session needs from a command that a runtime has started in a container."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from moorage_core.model.exec_protocol import Output, Size

Deliver = Callable[[Output], Awaitable[None]]


class Execution(Protocol):
    async def copy_output(self, deliver: Deliver) -> None:
        """Returns at the output's end. Nothing more is read while `deliver` waits."""

    async def write(self, data: bytes) -> None:
        """Waits while the command does not read. Raises OSError if it never will."""

    def end_input(self) -> None:
        """Only without a terminal."""

    async def resize(self, size: Size) -> None:
        """Does nothing without a terminal."""

    async def wait(self) -> int:
        """Its exit code. A signal gives 128 plus its number."""

    async def close(self) -> None:
        """Kills it if it still runs, with the processes of its Unix session."""
