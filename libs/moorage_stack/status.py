"""What a home's stack is doing now."""

import json

import msgspec

from moorage_core.errors import Unavailable
from moorage_stack.layout import Home
from moorage_stack.probes import problems
from moorage_stack.roster import Roster

SERVERS = ["redis", "kafka", "jaeger"]


class Row(msgspec.Struct, frozen=True):
    name: str
    pid: int | None
    """None for a user's own server, and for a process that waits to be restarted."""
    problem: str | None
    restarts: int = 0

    @property
    def healthy(self) -> bool:
        return self.problem is None


def running_roster(home: Home) -> Roster:
    roster = Roster.load(home.roster)
    if roster and roster.is_supervised():
        return roster
    if roster and roster.supervisor and roster.survivors():
        raise Unavailable(
            f"The supervisor in {home.root} has died, and left processes behind. "
            "`moorage up` starts afresh, and `moorage down` stops them."
        )
    raise Unavailable(f"Moorage is not running in {home.root}. Start it with `moorage up`.")


def environment(home: Home) -> dict[str, str]:
    """The variables that let a client or an agent reach this stack."""
    running_roster(home)
    variables: dict[str, str] = json.loads(home.endpoints.read_bytes())
    return variables


def rows(home: Home) -> list[Row]:
    """A row for each server and each replica, servers first."""
    roster = running_roster(home)
    own, members = roster.own_servers, roster.members
    found = iter(problems([*own.values(), *(member.program.probe for member in members)]))
    rows = [Row(name, None, next(found)) for name in own]
    for member, problem in zip(members, found, strict=True):
        if member.process and member.process.is_alive():
            rows.append(Row(member.program.name, member.process.pid, problem, member.restarts))
        else:
            why = f"it {member.last_exit or 'is not running'}"
            rows.append(Row(member.program.name, None, why, member.restarts))
    return sorted(rows, key=lambda r: SERVERS.index(r.name) if r.name in SERVERS else len(SERVERS))
