"""Finds the hosts that have gone silent, by connecting to their tasks' ports."""

import asyncio
import errno
import ipaddress
import logging
import time
from collections.abc import Callable, Iterable

from moorage_core.routing.dead_hosts import PORTS_TO_PROBE, Host
from moorage_core.routing.table import PortTable
from moorage_ingress.directory import Hosts

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 1.0
"""Also how long a probe waits."""
MISSES = 2

Target = tuple[str, int]


async def answers(target: Target) -> bool | None:
    """A host that refuses is alive. None if the failure is this host's own."""
    try:
        ipaddress.ip_address(target[0])
        async with asyncio.timeout(INTERVAL_SECONDS):
            _, writer = await asyncio.open_connection(*target)
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    except TimeoutError:
        return False
    except OSError as error:
        return False if error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH) else None
    except ValueError:
        return None
    writer.close()
    return True


class Probes:
    """A host with no routed task is probed only until it first answers, and while its agent is
    disconnected. Some databases log or even block a client that connects and says nothing."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._routed: dict[str, list[Target]] = {}
        self._hosts: Hosts = {}
        self._misses: dict[str, int] = {}
        """In a row, for each host that the last round probed."""
        self._has_answered: set[str] = set()
        self.silent: set[str] = set()

    def watch(self, tables: Iterable[PortTable], hosts: Hosts) -> None:
        self._hosts, self._routed = hosts, {}
        for server in (s for table in tables for each in table.backends for s in each.servers):
            if not server.simulated:
                targets = self._routed.setdefault(server.instance, [])
                if len(targets) < PORTS_TO_PROBE and (server.address, server.port) not in targets:
                    targets.append((server.address, server.port))

    def of_disconnected(self) -> tuple[list[str], list[str]]:
        """The silent and the answering. One that never answered may only be out of our reach."""
        names = [name for name, host in self._hosts.items() if host.disconnected]
        silent = [name for name in names if name in self.silent and name in self._has_answered]
        return silent, [name for name in names if self._misses.get(name) == 0]

    def doubted(self) -> set[str]:
        """The hosts that missed their last probe, or whose agent is disconnected."""
        missed = {name for name, misses in self._misses.items() if misses}
        return missed | {name for name, host in self._hosts.items() if host.disconnected}

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            await self.probe_all()
            await asyncio.sleep(began + INTERVAL_SECONDS - time.monotonic())

    async def probe_all(self) -> None:
        self._has_answered &= self._hosts.keys() | self._routed.keys()
        due = [*self._routed.keys() | filter(self._is_in_doubt, self._hosts)]
        self._misses = dict(zip(due, await asyncio.gather(*map(self._probe, due)), strict=True))
        silent = {name for name, misses in self._misses.items() if misses >= MISSES}
        for name in silent - self.silent:
            log.warning("The host does not answer", extra={"instance": name})
        if silent != self.silent:
            self.silent = silent
            self._on_change()

    def _is_in_doubt(self, name: str) -> bool:
        return self._hosts[name].disconnected or name not in self._has_answered

    async def _probe(self, name: str) -> int:
        """Returns its misses. After one, more ports are tried."""
        misses, others = self._misses.get(name, 0), self._hosts.get(name, Host(())).targets
        targets = [*dict.fromkeys([*self._routed.get(name, ()), *others])]
        results = await asyncio.gather(*map(answers, targets[: PORTS_TO_PROBE if misses else 1]))
        if any(results):
            self._has_answered.add(name)
            return 0
        return misses + (False in results)
