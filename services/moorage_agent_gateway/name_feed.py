"""Keeps the agents that serve names to their tasks up to date with one cluster's services."""

from collections.abc import Iterable, Iterator

import msgspec

from moorage_agent_gateway.session import Session
from moorage_core.model.agent_protocol import Names, encode
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.model.lifecycle import RUNNING, Instant, after
from moorage_core.model.service import Service
from moorage_core.model.service_names import ServiceNames
from moorage_core.routing.for_agents import service_names
from moorage_core.routing.weights import shift_of

SECONDS_BETWEEN_CHANGES = 0.1
BYTES_PER_MESSAGE = 2**19
"""A message is ended by the service that takes it past this."""


class NameFeed:
    """With no such agent connected, it keeps nothing and does nothing."""

    def __init__(self) -> None:
        self._joining: set[Session] = set()
        self._following: set[Session] = set()
        self._next_send: Instant = 0
        self._reset()

    def _reset(self) -> None:
        self._sent: dict[str, ServiceNames] = {}
        self._whole: list[bytes] | None = None
        """All of `_sent`, encoded."""
        self._stale: set[str] = set()
        self._all_stale = True
        self._settings: dict[str, object] = {}
        """By service: the parts of its record that its names depend on."""
        self._service_of: dict[str, str] = {}
        """By task, for those in `_sent`."""
        self._addresses: dict[str, str] = {}
        """By instance, for those in `_sent`."""

    def add(self, session: Session) -> None:
        self._joining.add(session)

    def remove(self, session: Session) -> None:
        if session in self._joining or session in self._following:
            self._joining.discard(session)
            self._following.discard(session)
            if not self._following:
                self._reset()

    def resync(self) -> None:
        self._all_stale = True

    def on_commit(self, commit: Commit, cluster: Cluster) -> None:
        if self._all_stale:
            return
        for task in commit.tasks:
            if task.id in self._service_of or (task.state is RUNNING and not task.simulated):
                self._stale.add(task.service)
        self._stale.update(filter(None, map(self._service_of.get, commit.retired)))
        for service in commit.services:
            if self._settings.get(service.name) != _settings_of(service):
                self._stale.update(_alike(service.name, cluster))
        self._stale.update(each.name for each in commit.deleted if each.name in self._sent)
        hosts = [each.name for each in commit.unreachable_hosts]
        hosts += [each.name for each in commit.deleted if each.table == "unreachable_hosts"]
        for instance in commit.instances:
            if not instance.simulated and self._addresses.get(instance.id) != instance.address:
                self._addresses[instance.id] = instance.address
                hosts.append(instance.id)
        self._stale.update(task.service for host in hosts for task in cluster.tasks_on(host))
        self._stale.discard("")

    @property
    def due_at(self) -> Instant | None:
        """When `send` next has something to do."""
        if self._joining:
            return 0
        return self._next_send if self._following and (self._stale or self._all_stale) else None

    def send(self, cluster: Cluster, now: Instant) -> None:
        """Sends the changes so far, and everything to the agents that have just joined."""
        if self.due_at is None:
            return
        self._next_send = after(now, SECONDS_BETWEEN_CHANGES)
        changed, removed = self._refresh(cluster)
        if changed or removed:
            self._whole = None
            if self._following:
                _send(self._following, list(_frames(changed, Names(removed=tuple(removed)))))
        if self._joining:
            if self._whole is None:
                self._whole = list(_frames(self._sent.values(), Names(only=tuple(self._sent))))
            _send(self._joining, self._whole)
            self._following |= self._joining
            self._joining.clear()

    def _refresh(self, cluster: Cluster) -> tuple[list[ServiceNames], list[str]]:
        stale = {*cluster.services, *self._sent} if self._all_stale else self._stale
        self._stale, self._all_stale = set(), False
        changed, removed = [], []
        for name in stale:
            service, old = cluster.services.get(name), self._sent.pop(name, None)
            new = service_names(cluster, service) if service else None
            for endpoint in old.endpoints if old else ():
                del self._service_of[endpoint.task]
            if service and new:
                self._sent[name], self._settings[name] = new, _settings_of(service)
                self._service_of |= {each.task: name for each in new.endpoints}
                if new != old:
                    changed.append(new)
            else:
                self._settings.pop(name, None)
                if old:
                    removed.append(name)
        return changed, removed


def _settings_of(service: Service) -> object:
    target, shift = service.spec.target, (shift_of(service), service.deployment.withdrawn)
    return service.state, target.ports, target.routing, shift


def _alike(name: str, cluster: Cluster) -> Iterator[str]:
    """The services whose names DNS cannot tell from this one. Only one of them has that name."""
    lower = name.lower()
    return (each for each in cluster.services if each.lower() == lower)


def _frames(services: Iterable[ServiceNames], last: Names) -> Iterator[bytes]:
    batch: list[ServiceNames] = []
    size = 0
    for service in services:
        if size > BYTES_PER_MESSAGE:
            yield encode(Names(services=tuple(batch)))
            batch, size = [], 0
        batch.append(service)
        size += len(encode(service))
    yield encode(msgspec.structs.replace(last, services=tuple(batch)))


def _send(sessions: Iterable[Session], frames: list[bytes]) -> None:
    for session in sessions:
        for frame in frames:
            session.send(frame)
