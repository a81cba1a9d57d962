"""Refuses an address or an alias that another service, or an ELB listener, already has.

Services of one team may share a host name by paths, or an alias by ports. Two teams may not.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from moorage_core.errors import Invalid
from moorage_core.model.caller import UNBOUND, Caller
from moorage_core.model.claims import (
    LISTENER,
    AliasClaim,
    AliasClaims,
    Claimant,
    PortClaim,
    PortClaims,
    claims_of,
)
from moorage_core.model.commit import Change, ClaimsVersion
from moorage_core.model.load_balancing import Listener
from moorage_core.model.ownership import NameTaken, share_is_full, team_share
from moorage_core.model.record_kinds import Record, kind_of
from moorage_core.model.service import Service, ServiceState
from moorage_core.model.team_records import owns_service

MAX_PORTS = 64
"""Of all clusters together. Each costs a process on every ingress host."""

_CONNECT = "serviceConnectConfiguration"
_FOR_ROLLBACK = ", which keeps it for a rollback until a deployment of it completes with tasks"


@dataclass(slots=True)
class Claims:
    """The ledger's index of claims, as it will be once the decisions so far are committed."""

    version: str = ""
    """A change that adds a claim replaces it, and is stale if another has done so first."""
    ports: dict[Claimant, PortClaims] = field(default_factory=dict)
    aliases: dict[Claimant, AliasClaims] = field(default_factory=dict)
    queues: dict[Claimant, str] = field(default_factory=dict)
    """Read only for a bound caller, to whom a claimant that is not here is another team's."""

    def check_listener(
        self, cluster: str, listener: Listener, change: Change, caller: Caller = UNBOUND
    ) -> None:
        """For a change that gives a listener a new port. Raises `Invalid`."""
        claimant = Claimant.of(cluster, listener)
        if conflict := self._port_conflict(claimant, PortClaim(listener.port, LISTENER), caller):
            raise Invalid(f"Port: {conflict}")
        self._check_port_count(claimant, claims_of(listener)[0], "Port", caller)
        self.require_unchanged(change, listener)

    def check_service(
        self,
        cluster: str,
        before: Service | None,
        wanted: Service,
        services: Iterable[Service],
        change: Change,
        caller: Caller = UNBOUND,
    ) -> tuple[Service, tuple[str, ...]]:
        """Returns `wanted` as it may be stored, and warnings. Raises `Invalid`.

        What the service already has is not checked, so it can always be scaled.
        """
        claimant, routing = Claimant.of(cluster, wanted), wanted.spec.target.routing
        if before is None:
            self._check_name_is_free(claimant, caller)
        if caller.is_bound and any(each.certificate for each in routing.routes):
            services = list(services)
            self._check_certificates(claimant, wanted, services, caller)
        had_ports, had_aliases = claims_of(before)
        ports, aliases = claims_of(wanted)
        new_ports, new_aliases = ports.keys() - had_ports, aliases.keys() - had_aliases
        if not (new_ports or new_aliases):
            return wanted, ()

        names = _names_of_others(services, wanted, caller) if new_aliases else {}
        conflicts: dict[PortClaim | AliasClaim, str | None] = {
            **{each: self._port_conflict(claimant, each, caller) for each in new_ports},
            **{each: self._alias_conflict(claimant, each, names, caller) for each in new_aliases},
        }
        for index, route in enumerate(routing.routes):
            if conflict := conflicts.get(PortClaim.of(route)):
                raise Invalid(f"ingress[{index}]: {conflict}")
        for index, alias in enumerate(routing.aliases):
            if conflict := conflicts.get(AliasClaim.of(alias)):
                raise Invalid(f"{_CONNECT}.services[{index}]: {conflict}")
        self._check_port_count(claimant, ports, "ingress", caller)
        self.require_unchanged(change, wanted)

        lost = {claim: conflict for claim, conflict in conflicts.items() if conflict}
        warnings = sorted(
            f"deploymentCircuitBreaker.rollback: would not bring back {claim}, since {conflict}"
            for claim, conflict in lost.items()
        )
        return _without_in_last_good(wanted, set(lost)), tuple(warnings)

    def note(self, cluster: str, service: Service) -> None:
        claimant = Claimant.of(cluster, service)
        ports, aliases = claims_of(service)
        self.queues[claimant] = service.spec.target.queue
        self.ports.pop(claimant, None)
        self.aliases.pop(claimant, None)
        self.ports |= {claimant: ports} if ports else {}
        self.aliases |= {claimant: aliases} if aliases else {}

    def require_unchanged(self, change: Change, record: Record) -> None:
        """The next version is a hash, so that one of a batch holds only after those before it."""
        following = hashlib.sha256(self.version.encode() + msgspec.msgpack.encode(record))
        change.claims = ClaimsVersion(self.version, following.hexdigest()[:32])
        self.version = change.claims.after

    def _port_conflict(self, claimant: Claimant, wanted: PortClaim, caller: Caller) -> str | None:
        if caller.is_bound and self._is_another_teams(claimant, wanted, caller):
            return f"{wanted.port if wanted.protocol == LISTENER else wanted} is not available"
        for other, claims in self.ports.items():
            for held, for_rollback in claims.items():
                if (conflict := port_conflict(wanted, held)) and other != claimant:
                    return f"{conflict} {_in_words(other, claimant, for_rollback)}"
        return None

    def _is_another_teams(self, claimant: Claimant, wanted: PortClaim, caller: Caller) -> bool:
        """A team may add paths to a host that an administrator has put beside another's."""
        own: list[PortClaim] = []
        others: list[PortClaim] = []
        for other, claims in self.ports.items():
            (own if other == claimant or self._owns(caller, other) else others).extend(claims)
        has_host = any((each.port, each.host) == (wanted.port, wanted.host) for each in own)
        return any(
            port_conflict(wanted, held)
            # Any certificate on a port can answer for any host there.
            or (wanted.protocol == "https" and wanted.port == held.port and not has_host)
            or (_overlap(wanted, held) and (_covers(wanted.host, held.host) or not has_host))
            for held in others
        )

    def _check_certificates(
        self, claimant: Claimant, wanted: Service, services: list[Service], caller: Caller
    ) -> None:
        """On a port that teams share, only an administrator adds a certificate."""
        in_use = {
            (route.port, route.certificate)
            for service in services
            if service.state is ServiceState.ACTIVE and owns_service(caller, service)
            for target in service.targets
            for route in target.routing.routes
        }
        ports = {port for port, _ in in_use}
        shared = {
            each.port
            for other, claims in self.ports.items()
            if other != claimant and not self._owns(caller, other)
            for each in claims
        }
        for index, route in enumerate(wanted.spec.target.routing.routes):
            is_new = route.certificate and (route.port, route.certificate) not in in_use
            if is_new and route.port in ports & shared:
                raise Invalid(
                    f"ingress[{index}].certificate: only an administrator can add one to port "
                    f"{route.port}, which teams share, since it could answer for any host there"
                )

    def _owns(self, caller: Caller, claimant: Claimant) -> bool:
        return caller.owns(self.queues.get(claimant, ""))

    def _check_port_count(
        self, claimant: Claimant, wanted: PortClaims, field: str, caller: Caller
    ) -> None:
        in_use = {each.port for claims in self.ports.values() for each in claims}
        if all(each.port in in_use for each in wanted):
            return
        after = self.ports | {claimant: wanted}
        own = (held for by, held in after.items() if by == claimant or self._owns(caller, by))
        if caller.is_bound and _count_ports(own) > team_share(MAX_PORTS):
            raise Invalid(f"{field}: " + share_is_full(MAX_PORTS, "of the proxies' ports"))
        if _count_ports(after.values()) > MAX_PORTS:
            raise Invalid(
                f"{field}: the proxies serve at most {MAX_PORTS} ports, for all clusters together, "
                f"and {len(in_use)} are in use. Services can share a port, by host or by path"
            )

    def _aliases_of_others(
        self, claimant: Claimant, caller: Caller
    ) -> Iterator[tuple[AliasClaim, str]]:
        """Each with its holder in words, or with "" if that is another team's."""
        for other, claims in self.aliases.items():
            if other != claimant and other.cluster == claimant.cluster:
                for held, for_rollback in claims.items():
                    known = self._owns(caller, other)
                    yield held, _in_words(other, claimant, for_rollback) if known else ""

    def _alias_conflict(
        self, claimant: Claimant, wanted: AliasClaim, names: dict[str, str], caller: Caller
    ) -> str | None:
        not_available = f"the name {wanted.name} is not available"
        if wanted.name in names:
            service = names[wanted.name]
            return f"{wanted.name} is the name of service {service}" if service else not_available
        for held, holder in self._aliases_of_others(claimant, caller):
            if held.name == wanted.name and not holder:
                return not_available
            if held == wanted:
                return f"the alias {wanted} already belongs to {holder}"
        return None

    def _check_name_is_free(self, claimant: Claimant, caller: Caller) -> None:
        for held, holder in self._aliases_of_others(claimant, caller):
            if held.name == claimant.name.lower():
                if not holder:
                    raise NameTaken("serviceName", claimant.name)
                raise Invalid(f"serviceName: {held.name} is already an alias of {holder}")


def port_conflict(wanted: PortClaim, held: PortClaim) -> str | None:
    """Why `wanted` cannot exist beside `held`, in words that the holder's name completes."""
    if wanted.port != held.port:
        return None
    if wanted == held:
        return f"{wanted} already belongs to"
    if held.protocol == LISTENER:
        return f"all of port {held.port} already belongs to"
    if wanted.protocol != held.protocol:
        return f"port {held.port} already serves {held.protocol}, and only that, for"
    return None


def _count_ports(claims: Iterable[PortClaims]) -> int:
    return len({each.port for held in claims for each in held})


def _overlap(one: PortClaim, other: PortClaim) -> bool:
    """Whatever their paths. A host name is its team's on every port."""
    comparable = one.port == other.port or bool(one.host and other.host)
    return comparable and (_covers(one.host, other.host) or _covers(other.host, one.host))


def _covers(pattern: str, host: str) -> bool:
    return pattern in ("", host) or (pattern.startswith("*") and host.endswith(pattern[1:]))


def _in_words(holder: Claimant, reader: Claimant, for_rollback: bool) -> str:
    if holder.table == kind_of(Listener).table:
        return "an ELB listener"
    elsewhere = "" if holder.cluster == reader.cluster else f" of cluster {holder.cluster}"
    return f"service {holder.name}{elsewhere}" + (_FOR_ROLLBACK if for_rollback else "")


def _names_of_others(services: Iterable[Service], own: Service, caller: Caller) -> dict[str, str]:
    """By their names in DNS, without the cluster's domain. Another team's is given as ""."""
    return {
        each.name.lower(): each.name if owns_service(caller, each) else ""
        for each in services
        if each.state is ServiceState.ACTIVE and each.name != own.name
    }


def _without_in_last_good(service: Service, lost: set[PortClaim | AliasClaim]) -> Service:
    """Others took these while its rollback was turned off.

    Its routes are in the order of `ingress`, and its aliases in that of Service Connect's entries.
    """
    last_good = service.status.last_good
    if not (lost and last_good):
        return service
    routing, stored = last_good.routing, json.loads(service.status.last_extra_fields)
    routes = {i: each for i, each in enumerate(routing.routes) if PortClaim.of(each) not in lost}
    aliases = {i: each for i, each in enumerate(routing.aliases) if AliasClaim.of(each) not in lost}
    if routing.routes:
        stored["ingress"] = [stored["ingress"][index] for index in routes]
    if routing.aliases:
        stored[_CONNECT]["services"] = [stored[_CONNECT]["services"][index] for index in aliases]
    routing = replace(routing, routes=tuple(routes.values()), aliases=tuple(aliases.values()))
    return service.with_status(
        last_good=replace(last_good, routing=routing),
        last_extra_fields=json.dumps(stored, sort_keys=True),
    )
