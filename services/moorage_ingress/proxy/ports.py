"""Keeps a Traefik on each port that the directory has a table for."""

import asyncio
import contextlib
import logging
import socket
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Generic, TypeVar

import aiohttp
import msgspec

from moorage_controller.settings import Settings
from moorage_core.routing.table import PortTable
from moorage_ingress.directory import (
    Certificates,
    Directory,
    Hosts,
    ProxyState,
    ReleaseCount,
    RequestCount,
    RequestTotal,
)
from moorage_ingress.proxy import configuration
from moorage_ingress.proxy.private_files import PrivateFiles
from moorage_ingress.proxy.probes import Probes
from moorage_ingress.proxy.release_counts import ReleaseCounts
from moorage_ingress.proxy.request_counts import RequestCounts, increases
from moorage_ingress.proxy.traefik import Traefik

log = logging.getLogger(__name__)

SYNC_SECONDS = 0.2
"""How long `sync` waits. The service must be free to write the next change, for other ports."""
STOP_SECONDS = 8
"""How long requests in flight get when the program stops."""

_RESERVED = "it is kept for Moorage's own servers. See MOORAGE_INGRESS_RESERVED_PORTS"

T = TypeVar("T")


class _File(Generic[T]):
    """A file that is decoded only when it has changed. If it is damaged, the last value stays."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self._path, self._kind, self._content = path, kind, b""
        self.value: T | None = None

    def read(self) -> bool:
        """Returns whether it has a new value."""
        try:
            before, self._content = self._content, self._path.read_bytes()
            if before == self._content:
                return False
            self.value = msgspec.json.decode(self._content, type=self._kind)
        except FileNotFoundError:
            return False
        except (OSError, msgspec.DecodeError) as error:
            log.error("Cannot read %s: %s", self._path, error)
            return False
        return True


class Ports:
    def __init__(
        self,
        settings: Settings,
        directory: Directory,
        private: PrivateFiles,
        own: configuration.OwnPorts,
        session: aiohttp.ClientSession,
        group: asyncio.TaskGroup,
    ) -> None:
        self._program, self._host = settings.traefik, settings.ingress_listen.strip("[]")
        self._reserved = settings.ports_kept_from_routes
        self._directory, self._private, self._own = directory, private, own
        self._session, self._group = session, group
        self.probes = Probes(on_change=self._configure_all)
        self._hosts = _File(directory.hosts, Hosts)
        self._files: dict[int, _File[PortTable]] = {}
        self._tables: dict[int, PortTable] = {}
        self._traefiks: dict[int, Traefik] = {}
        self._certificates: dict[int, list[Path]] = {}
        """Those that each port was last given."""
        self._running: set[asyncio.Task[None]] = set()
        """Those of retired ports too."""
        self._reading = 1
        self._progressed = asyncio.Event()
        self._counts = RequestCounts()
        self._release_counts = ReleaseCounts()
        self._counting = asyncio.Lock()

    def read(self) -> None:
        self._reading += 1
        paths = self._directory.port_files()
        self._files = {p: self._files.get(p) or _File(paths[p], PortTable) for p in paths}
        changed = {port for port, file in self._files.items() if file.read()}
        changed |= self._tables.keys() - paths.keys()
        self._tables = {port: file.value for port, file in self._files.items() if file.value}
        for port in changed:
            self._configure(port)
        if self._hosts.read() or changed:
            self.probes.watch(self._tables.values(), self._hosts.value or {})
        if not any(each.lacks for each in self._traefiks.values()):
            self._private.remove_unused(chain(*self._certificates.values()))

    def use(self, certificates: Certificates) -> None:
        self._private.store(certificates)
        self.read()
        self._configure_all()

    def _configure_all(self) -> None:
        for port in self._tables:
            self._configure(port)

    def _configure(self, port: int) -> None:
        table = self._tables.get(port)
        certificates = self._choose_certificates(port, table.listener.certificates if table else ())
        lacks_certificate = table and table.listener.protocol == "https" and not certificates
        if table is None or lacks_certificate or port in self._reserved:
            if traefik := self._traefiks.pop(port, None):
                traefik.retire()
            return
        if port not in self._traefiks:
            address, files = (self._host, port), self._private.path
            traefik = Traefik(self._program, address, files, self._session, self._progressed.set)
            self._traefiks[port], task = traefik, self._group.create_task(traefik.run())
            self._running.add(task)
            task.add_done_callback(self._running.discard)
        wanted = configuration.dynamic(
            _without_loops(table, self._host),
            self.probes.silent,
            certificates or [self._private.placeholder],
            self._own,
        )
        self._traefiks[port].want(wanted, self._reading)

    def _choose_certificates(self, port: int, secrets: Sequence[str]) -> list[Path]:
        """A port keeps those that it has while others are on their way, or if no other works."""
        earlier, found = self._certificates.pop(port, []), self._private.certificates(secrets)
        if secrets:
            is_settled = found and self._private.was_sent(secrets)
            self._certificates[port] = found if is_settled else earlier or found
        return self._certificates.get(port, [])

    async def sync(self) -> ProxyState:
        self.read()
        reading = self._reading
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SYNC_SECONDS):
                while self._served() < reading:
                    self._progressed.clear()
                    await self._progressed.wait()
        problems = {port: each.problem for port, each in self._traefiks.items() if each.problem}
        for port in self._tables.keys() - self._traefiks.keys():
            why = _RESERVED if port in self._reserved else "it has no certificate that works"
            problems[port] = f"Port {port} is not served: {why}"
        silent, answering = self.probes.of_disconnected()
        return ProxyState(
            reading=reading,
            served=self._served(),
            problems=problems,
            certificates=self._private.digest,
            silent=silent,
            answering=answering,
        )

    def _served(self) -> int:
        lacking = (each.lacks - 1 for each in self._traefiks.values() if each.lacks)
        return min(lacking, default=self._reading)

    async def requests(self) -> list[RequestCount]:
        await self._count(self._traefiks.values())
        return self._counted()

    async def totals(self) -> list[RequestTotal]:
        """Of each service with an HTTP route, unless a Traefik that serves it did not answer."""
        asked = {
            port: each
            for port, each in self._traefiks.items()
            if port in self._tables and self._tables[port].listener.protocol != "tcp"
        }
        answered = await self._count(asked.values())
        counts: defaultdict[tuple[str, str], float] = defaultdict(float)
        for count in self._counted():
            counts[count.cluster, count.service] += count.count
        routed: set[tuple[str, str]] = set()
        unknown: set[tuple[str, str]] = set()
        for port, table in self._tables.items():
            if table.listener.protocol != "tcp":
                traefik = self._traefiks.get(port)
                is_known = traefik is None or traefik in answered or traefik.problem
                services = ((each.cluster, each.service) for each in table.backends if each.service)
                (routed if is_known else unknown).update(services)
        return [RequestTotal(*each, counts[each]) for each in routed - unknown]

    def _counted(self) -> list[RequestCount]:
        backends = (each for table in self._tables.values() for each in table.backends)
        return self._counts.of({(each.cluster, each.service) for each in backends})

    async def releases(self) -> list[ReleaseCount]:
        await self._count([each for each in self._traefiks.values() if each.wanted.revisions])
        return self._release_counts.take()

    async def _count(self, traefiks: Iterable[Traefik]) -> list[Traefik]:
        """Returns those that answered."""
        answered = []

        async def count(traefik: Traefik) -> None:
            if not (exposition := await traefik.metrics()):
                return
            answered.append(traefik)
            for each in increases(exposition, traefik.samples):
                self._counts.add(each, traefik.wanted)
                if revision := traefik.wanted.revisions.get(each.name):
                    self._release_counts.add(revision, each.code, each.requests, doubted)

        async with self._counting:
            doubted = self.probes.doubted()
            await asyncio.gather(*map(count, traefiks))
        return answered

    async def close(self) -> None:
        self._tables.clear()
        for traefik in self._traefiks.values():
            traefik.retire()
        if self._running:
            _, unfinished = await asyncio.wait(self._running, timeout=STOP_SECONDS)
            for task in unfinished:
                task.cancel()


def _without_loops(table: PortTable, host: str) -> PortTable:
    """A task on this host may state the route's own port. Traefik would then call itself."""
    port = table.listener.port
    same_port = {s.address for each in table.backends for s in each.servers if s.port == port}
    everywhere = host in ("0.0.0.0", "::")
    own = {(each, port) for each in same_port if each == host or (everywhere and _is_local(each))}
    if not own:
        return table
    replace = msgspec.structs.replace
    backends = (
        replace(each, servers=tuple(s for s in each.servers if (s.address, s.port) not in own))
        for each in table.backends
    )
    return replace(table, backends=tuple(backends))


def _is_local(address: str) -> bool:
    with contextlib.suppress(OSError), socket.socket() as trial:
        socket.inet_aton(address)
        trial.bind((address, 0))
        return True
    return False
