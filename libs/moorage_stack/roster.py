"""The supervisor's record of what runs: enough to inspect the stack, or stop it, without it."""

from pathlib import Path
from typing import Self

import msgspec

from moorage_core.errors import MoorageError
from moorage_stack import processes
from moorage_stack.files import write_private
from moorage_stack.probes import Probe
from moorage_stack.processes import Process
from moorage_stack.program import Program, Tier


class Member(msgspec.Struct):
    program: Program
    process: Process | None = None
    restarts: int = 0
    last_exit: str | None = None


class Roster(msgspec.Struct):
    members: list[Member]
    own_servers: dict[str, Probe] = {}
    supervisor: Process | None = None
    offspring: set[Process] = set()
    """What the members have started, such as tasks. It can outlive them and the supervisor."""

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (msgspec.DecodeError, PermissionError) as error:
            raise MoorageError(f"Cannot read {path}: {error}") from None

    def save(self, path: Path) -> None:
        write_private(path, msgspec.json.encode(self))

    def is_supervised(self) -> bool:
        return self.supervisor is not None and self.supervisor.is_alive()

    def survivors(self) -> list[Process]:
        known = [self.supervisor, *(member.process for member in self.members), *self.offspring]
        return [process for process in known if process and process.is_alive()]

    def stop_members(self) -> None:
        for tier in Tier:
            members = [m.process for m in self.members if m.process and m.program.tier is tier]
            processes.stop(members, tier.grace)
        processes.kill(self.offspring)
