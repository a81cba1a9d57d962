"""Traefik's configuration for one port, as JSON, which it reads as YAML.

Traefik also reads the file as a Go template, and its rules have a syntax of their own. So a user's
text reaches the file only as a hash, in Base64, or with every unusual character escaped.
"""

import base64
import hashlib
import ipaddress
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from moorage_core.routing.dead_hosts import servers_to_use
from moorage_core.routing.table import (
    Backend,
    FixedAnswer,
    PortTable,
    Revision,
    Rule,
    Server,
    weighted,
)

Json = dict[str, Any]

DIAL_TIMEOUT = "1s"
ATTEMPTS = 10
"""Traefik repeats only a request of which nothing was sent. Other requests move its turn on, so an
attempt may pick the same dead task again."""
IDLE_CONNECTION_TIMEOUT = "1s"
"""Less than any common server's own, so that no POST is sent on a connection as that closes."""
GRACE_TIMEOUT = "300s"
"""For the requests in flight on a port that has lost its last route."""
ANSWER_HEADER = "X-Moorage-Answer"
TOKEN_HEADER = "X-Moorage-Token"
PRIVATE_NETWORKS = (
    *("127.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"),
    *("::1/128", "fc00::/7"),
)
"""The clients of an internal listener. Traefik on 0.0.0.0 accepts IPv6 too."""

NO_TARGET = FixedAnswer(status=503, body="The service has no task that is ready.\n")

_UNUSUAL = re.compile(r"[^A-Za-z0-9./_-]")


class OwnPorts(NamedTuple):
    """Where `own_answers` listens, on loopback."""

    answers: int
    simulated_http: int
    simulated_tcp: int


class CountedRevision(NamedTuple):
    release: str
    is_new: bool
    instances: frozenset[str]


@dataclass
class Configuration:
    content: Json = field(default_factory=dict)
    routers: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The cluster and the service of each router that leads to just one."""
    services: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The same, for Traefik's services behind the routers that lead to several."""
    revisions: dict[str, CountedRevision] = field(default_factory=dict)
    """For each of Traefik's services that has one side of a release."""


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def static(host: str, port: int, status_port: int, watched: Path) -> Json:
    """What cannot change while Traefik runs. It has no API and no dashboard."""
    transport = {
        "respondingTimeouts": {"readTimeout": "0s"},
        "lifeCycle": {"graceTimeOut": GRACE_TIMEOUT},
    }
    return {
        "global": {"checkNewVersion": False, "sendAnonymousUsage": False},
        "log": {"level": "ERROR", "noColor": True},
        "entryPoints": {
            "routes": {
                "address": host_and_port(host, port),
                "asDefault": True,
                "transport": transport,
            },
            "status": {"address": f"127.0.0.1:{status_port}"},
        },
        "providers": {"providersThrottleDuration": "10ms", "file": {"directory": str(watched)}},
        "serversTransport": {
            "forwardingTimeouts": {
                "dialTimeout": DIAL_TIMEOUT,
                "idleConnTimeout": IDLE_CONNECTION_TIMEOUT,
            }
        },
        "ping": {"entryPoint": "status", "manualRouting": True},
        "metrics": {
            "prometheus": {
                "entryPoint": "status",
                "manualRouting": True,
                "addEntryPointsLabels": False,
                "addRoutersLabels": True,
                "buckets": [1.0],
            }
        },
    }


def dynamic(
    table: PortTable, silent: Collection[str], certificates: Sequence[Path], own: OwnPorts
) -> Configuration:
    """`certificates` is never empty: without one, Traefik would make an RSA key at each change."""
    backends = {
        each.name: msgspec.structs.replace(each, servers=servers_to_use(each, silent))
        if silent
        else each
        for each in table.backends
    }
    files = [{"certFile": str(path), "keyFile": str(path)} for path in certificates]
    tls = {"certificates": files, "stores": {"default": {"defaultCertificate": files[0]}}}
    if table.listener.protocol == "tcp":
        section, result = "tcp", Configuration(_tcp(table.rules, backends, own))
    else:
        http = _Http(backends, own, secure=table.listener.protocol == "https")
        for rule in table.rules:
            http.add(rule)
        section, result = "http", http.result
    if table.listener.internal:
        _allow_only_private_clients(result.content[section])
    result.content["tls"] = tls
    return result


def _allow_only_private_clients(section: Json) -> None:
    """Traefik judges by the connection's address, and not by any header."""
    allowed = {"ipAllowList": {"sourceRange": PRIVATE_NETWORKS}}
    section.setdefault("middlewares", {})["private"] = allowed
    for router in section["routers"].values():
        router["middlewares"] = ["private", *router.get("middlewares", ())]


def encode(configuration: Configuration, token: str) -> tuple[bytes, str]:
    """The file, and a path on the status port that answers only while Traefik serves that file."""
    marker = "/" + hashlib.sha256(msgspec.json.encode(configuration.content)).hexdigest()

    def status(path: str, service: str) -> Json:
        rule = f'Path("{path}") && Header("{TOKEN_HEADER}", "{token}")'
        return {"entryPoints": ["status"], "rule": rule, "service": f"{service}@internal"}

    http = configuration.content.get("http", {})
    routers = {"marker": status(marker, "ping"), "metrics": status("/metrics", "prometheus")}
    content = configuration.content | {
        "http": http | {"routers": http.get("routers", {}) | routers}
    }
    return msgspec.json.encode(content), marker


class _Http:
    def __init__(self, backends: dict[str, Backend], own: OwnPorts, secure: bool) -> None:
        self._backends, self._own, self._secure = backends, own, secure
        self._routers: Json = {}
        self._services: Json = {"answers": _balancer([f"http://127.0.0.1:{own.answers}"])}
        self._middlewares: Json = {"retry": {"retry": {"attempts": ATTEMPTS}}}
        http = {"routers": self._routers, "services": self._services}
        self.result = Configuration({"http": http | {"middlewares": self._middlewares}})

    def add(self, rule: Rule) -> None:
        condition = _condition(rule.hosts, rule.path_prefixes, rule.path_patterns)
        shares = [
            (self._backends[each.backend], each.weight) for each in rule.forward if each.weight
        ]
        owners = {(each.cluster, each.service) for each, _ in shares if each.service}
        name = _name("r", f"{condition} {rule.priority} {sorted(owners)}")
        router = self._routers[name] = {"rule": condition, "priority": rule.priority + 1}
        if self._secure:
            router["tls"] = {}
        if len(owners) == 1:
            self.result.routers[name] = next(iter(owners))
        if not any(backend.servers for backend, _ in shares):
            encoded = msgspec.json.encode(rule.redirect or rule.answer or NO_TARGET)
            header = (
                f"{'redirect' if rule.redirect else 'fixed'} {base64.b64encode(encoded).decode()}"
            )
            self._middlewares[name] = {"headers": {"customRequestHeaders": {ANSWER_HEADER: header}}}
            router |= {"service": "answers", "middlewares": [name]}
        elif len(shares) == 1:
            router |= {"service": self._service(shares[0][0]), "middlewares": ["retry"]}
        else:
            parts = [
                {"name": self._service(backend, counted=len(owners) > 1), "weight": weight}
                for backend, weight in shares
            ]
            self._services[name] = {"weighted": {"services": parts}}
            router |= {"service": name, "middlewares": ["retry"]}

    def _service(self, backend: Backend, counted: bool = False) -> str:
        name = _name("c" if counted else "s", backend.name)
        if name in self._services:
            return name
        if not any(server.revision for server in backend.servers):
            self._add_balancer(name, backend, backend.servers, counted)
            return name
        parts = []
        for revision, servers, weight in weighted(backend.servers):
            part = _name("v", f"{name} {_label(revision)}")
            self._add_balancer(part, backend, servers, counted)
            parts.append({"name": part, "weight": weight})
            if revision:
                hosts = frozenset(server.instance for server in servers)
                self.result.revisions[part] = CountedRevision(
                    revision.release, revision.is_new, hosts
                )
        self._services[name] = {"weighted": {"services": parts}}
        return name

    def _add_balancer(
        self, name: str, backend: Backend, servers: Iterable[Server], counted: bool
    ) -> None:
        simulated = f"http://127.0.0.1:{self._own.simulated_http}"
        self._services[name] = _balancer(
            f"{'h2c' if backend.speaks_http2(server) else 'http'}://{at}" if at else simulated
            for server, at in _addresses(servers)
        )
        if counted and backend.service:
            self.result.services[name] = backend.cluster, backend.service


def _label(revision: Revision | None) -> str:
    """It leaves out the weight, so that Traefik's counters run on through a shift."""
    return f"{revision.release} {revision.is_new}" if revision else ""


def _balancer(urls: Iterable[str]) -> Json:
    servers = [{"url": url} | ({"weight": n} if n > 1 else {}) for url, n in Counter(urls).items()]
    return {"loadBalancer": {"servers": servers} if servers else {"passHostHeader": True}}


def _tcp(rules: Iterable[Rule], backends: dict[str, Backend], own: OwnPorts) -> Json:
    """With no server, the port still accepts connections, and Traefik closes them."""
    rule = max(rules, key=lambda each: each.priority, default=None)
    services: Json = {}
    simulated, shares = f"127.0.0.1:{own.simulated_tcp}", []
    for share in rule.forward if rule else ():
        name, parts = _name("s", share.backend), []
        for revision, members, weight in weighted(backends[share.backend].servers):
            if servers := [{"address": at or simulated} for _, at in _addresses(members)]:
                part = _name("v", f"{name} {_label(revision)}")
                services[part] = {"loadBalancer": {"servers": servers, "serversTransport": "all"}}
                parts.append({"name": part, "weight": weight})
        if parts and share.weight:
            services[name] = {"weighted": {"services": parts}}
            shares.append({"name": name, "weight": share.weight})
    closed = {"loadBalancer": {"serversTransport": "all"}}
    services["all"] = {"weighted": {"services": shares}} if shares else closed
    routers = {"all": {"rule": 'HostSNI("*")', "service": "all"}}
    # By default, one side's end of its data would cut the other's reply.
    transports = {"all": {"dialTimeout": "3s", "terminationDelay": "-1s"}}
    return {"tcp": {"routers": routers, "services": services, "serversTransports": transports}}


def _addresses(servers: Iterable[Server]) -> Iterable[tuple[Server, str | None]]:
    """None for a simulated task. An agent states the addresses, so they too are checked."""
    for server in servers:
        if server.simulated:
            yield server, None
        elif _is_address(server.address):
            yield server, host_and_port(server.address, server.port)


@lru_cache(maxsize=2**16)
def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return "%" not in text


def _name(kind: str, text: str) -> str:
    return kind + hashlib.sha256(text.encode()).hexdigest()[:24]


@lru_cache(maxsize=2**16)
def _condition(hosts: Sequence[str], prefixes: Sequence[str], patterns: Sequence[str]) -> str:
    by_host = [
        f"HostRegexp({_regex(host)})" if {"*", "?"} & set(host) else f"Host({_quoted(host)})"
        for host in hosts
    ]
    by_path = [
        *(f"Path({_quoted(each)}) || PathPrefix({_quoted(each + '/')})" for each in prefixes),
        *(f"PathRegexp({_regex(each)})" for each in patterns),
    ]
    groups = [f"({' || '.join(each)})" for each in (by_host, by_path) if each]
    return " && ".join(groups) or 'PathPrefix("/")'


def _quoted(text: str) -> str:
    """A string of Go, in which `\\xNN` is one byte."""
    escaped = _UNUSUAL.sub(lambda m: "".join(f"\\x{byte:02x}" for byte in m[0].encode()), text)
    return f'"{escaped}"'


def _regex(pattern: str) -> str:
    special = {"*": ".*", "?": ".", ".": r"\."}
    parts = (
        special.get(each) or (f"\\x{{{ord(each):x}}}" if _UNUSUAL.match(each) else each)
        for each in pattern
    )
    return _quoted(f"(?s)^{''.join(parts)}$")
