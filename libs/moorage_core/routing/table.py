"""What the proxies serve, in terms of no particular proxy.

Each source of routes, such as one service, gives a `Table` of its own. `by_port` joins them.
"""

import math
from collections import Counter
from collections.abc import Iterable

import msgspec

from moorage_core.model.routes import Protocol


class Listener(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    port: int
    protocol: Protocol = "http"
    certificates: tuple[str, ...] = ()
    """Secrets. The first that works also serves the clients that ask for none of their names."""
    internal: bool = False
    """Whether it serves only clients with private addresses."""


class Revision(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The new or the old side of a release, whose requests are weighted and counted apart."""

    release: str
    """See `error_rates.release_key`."""
    is_new: bool
    percent: float | None = None
    """Of its service's requests. None if each server gets the same."""


class Server(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One port of one task."""

    task: str
    instance: str
    address: str
    port: int
    simulated: bool = False
    http2: bool | None = None
    """In place of its backend's, while a release changes that."""
    revision: Revision | None = None
    """Set while a release is under way."""


class Backend(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Servers that share requests equally, but for a release. Those of one name are joined."""

    name: str
    servers: tuple[Server, ...] = ()
    http2: bool = False
    cluster: str = ""
    service: str = ""
    """With `cluster`, whose requests these are in the metrics."""

    def speaks_http2(self, server: Server) -> bool:
        return self.http2 if server.http2 is None else server.http2


class Share(msgspec.Struct, frozen=True, omit_defaults=True):
    backend: str
    weight: int = 1


class FixedAnswer(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    status: int
    content_type: str = "text/plain"
    body: str = ""


class Redirect(msgspec.Struct, frozen=True, kw_only=True):
    """Each part may use the request's own, as `#{host}`. `#{path}` has no slash at its start."""

    status: int
    protocol: str
    host: str
    port: str
    path: str
    query: str


class Rule(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A request matches if one of the hosts does, and one of the paths. With none, any does."""

    port: int
    priority: int = 0
    """Of the rules that match, the highest wins. It is at least 0."""
    hosts: tuple[str, ...] = ()
    """In lower case. `*` stands for any text, and `?` for one character."""
    path_prefixes: tuple[str, ...] = ()
    """Of whole segments, with no slash at the end. No character is special."""
    path_patterns: tuple[str, ...] = ()
    """Of the whole path, with `*` and `?`."""
    forward: tuple[Share, ...] = ()
    answer: FixedAnswer | None = None
    redirect: Redirect | None = None
    """Either of these takes the place of `forward`."""
    name: str = ""
    """The ARN of a listener's rule."""


class Table(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    listeners: tuple[Listener, ...] = ()
    rules: tuple[Rule, ...] = ()
    backends: tuple[Backend, ...] = ()
    """Its rules may also name those of other tables. One that no table has is empty."""
    test_rules: dict[str, str] = {}
    """By the name of another table's rule: the backend to which it is to forward instead."""


class PortTable(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """All that is served on one port."""

    listener: Listener
    rules: tuple[Rule, ...] = ()
    backends: tuple[Backend, ...] = ()
    """Just those that its rules name."""


def by_port(tables: Iterable[Table]) -> dict[int, PortTable]:
    """If two tables state different protocols for a port, the later one gets nothing there."""
    listeners: dict[int, Listener] = {}
    rules: dict[int, list[Rule]] = {}
    backends: dict[str, Backend] = {}
    test_rules: dict[str, str] = {}
    for table in tables:
        test_rules |= table.test_rules
        accepted = set()
        for listener in table.listeners:
            first = listeners.setdefault(listener.port, listener)
            if first.protocol == listener.protocol:
                accepted.add(listener.port)
                if added := [c for c in listener.certificates if c not in first.certificates]:
                    joined = (*first.certificates, *added)
                    listeners[listener.port] = msgspec.structs.replace(first, certificates=joined)
        for rule in table.rules:
            if rule.port in accepted:
                rules.setdefault(rule.port, []).append(rule)
        for backend in table.backends:
            known = backends.get(backend.name)
            backends[backend.name] = _joined(known, backend) if known else backend

    def for_testing(rule: Rule) -> Rule:
        if not (rule.forward and (name := test_rules.get(rule.name))):
            return rule
        group = backends.get(rule.forward[0].backend)
        backends[name] = msgspec.structs.replace(backends[name], http2=bool(group and group.http2))
        return msgspec.structs.replace(rule, forward=(Share(name),))

    def table_of(listener: Listener) -> PortTable:
        own = [for_testing(each) for each in rules.get(listener.port, [])]
        names = dict.fromkeys(share.backend for rule in own for share in rule.forward)
        named = tuple(backends.get(name) or Backend(name=name) for name in names)
        return PortTable(listener=listener, rules=tuple(own), backends=named)

    return {port: table_of(listener) for port, listener in listeners.items()}


def weighted(servers: Iterable[Server]) -> list[tuple[Revision | None, list[Server], int]]:
    """The servers of each revision, with its weight. One with no server here gets no share.

    A service weighs as much as its servers, if it has a target group in common with others.
    """
    groups: dict[Revision | None, list[Server]] = {}
    for server in servers:
        groups.setdefault(server.revision, []).append(server)
    sizes = Counter[str]()
    for revision, members in groups.items():
        sizes[revision.release if revision else ""] += len(members)
    weights = [
        len(members) * 1000
        if revision is None or revision.percent is None
        else max(round(sizes[revision.release] * revision.percent * 10), 1)
        for revision, members in groups.items()
    ]
    common = math.gcd(*weights)
    return [(*each, n // common) for each, n in zip(groups.items(), weights, strict=True)]


def _joined(first: Backend, second: Backend) -> Backend:
    labelled = first if first.service else second
    return msgspec.structs.replace(
        labelled, servers=first.servers + second.servers, http2=first.http2 or second.http2
    )


def address_of(listener: Listener, rule: Rule, proxy_host: str) -> str:
    """Where a client reaches the rule, such as "http://127.0.0.1:8080/shop"."""
    host = rule.hosts[0] if rule.hosts else f"[{proxy_host}]" if ":" in proxy_host else proxy_host
    path = next(iter(rule.path_prefixes + rule.path_patterns), "")
    return f"{listener.protocol}://{host}:{listener.port}{path}"
