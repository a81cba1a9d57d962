"""What a service or an ELB listener has to itself: addresses at the proxies, and aliases.

Claims are derived from those records. The ledger keeps an index of them, since all clusters share
the proxies' ports, and `admission/claims.py` decides which of them conflict.
"""

from typing import NamedTuple

from moorage_core.model.load_balancing import Listener
from moorage_core.model.record_kinds import Record, kind_of
from moorage_core.model.routes import Alias, Route
from moorage_core.model.service import Service, ServiceState

LISTENER = "listener"
"""In place of a protocol: an ELB listener has the whole port."""

CLAIMING_TABLES = (kind_of(Service).table, kind_of(Listener).table)


class Claimant(NamedTuple):
    cluster: str
    table: str
    name: str

    @classmethod
    def of(cls, cluster: str, record: Service | Listener) -> "Claimant":
        return cls(cluster, kind_of(type(record)).table, record.name)


class PortClaim(NamedTuple):
    port: int
    protocol: str
    host: str = ""
    path: str = ""

    @classmethod
    def of(cls, route: Route) -> "PortClaim":
        return cls(route.port, route.protocol, route.host, route.path)

    def __str__(self) -> str:
        return f"{self.protocol}://{self.host or '*'}:{self.port}{self.path}"


class AliasClaim(NamedTuple):
    name: str
    port: int

    @classmethod
    def of(cls, alias: Alias) -> "AliasClaim":
        return cls(alias.name, alias.port)

    def __str__(self) -> str:
        return f"{self.name}:{self.port}"


PortClaims = dict[PortClaim, bool]
AliasClaims = dict[AliasClaim, bool]
"""Both have True for a claim that is kept only in case of a rollback."""


def claims_of(record: Record | None) -> tuple[PortClaims, AliasClaims]:
    """A service that may roll back keeps what it would go back to, so that no other can take it.

    So only admission adds a claim. The reconciler needs no check, since it only ever frees them.
    """
    if isinstance(record, Listener) and record.name.isdecimal():
        return {PortClaim(record.port, LISTENER): False}, {}
    ports: PortClaims = {}
    aliases: AliasClaims = {}
    if isinstance(record, Service) and record.state is ServiceState.ACTIVE:
        breaker = record.spec.breaker
        rolls_back = any(each and each.rollback for each in (breaker, record.as_asked.spec.breaker))
        # A hook or the error gate rolls a staged release back, with no breaker.
        rolls_back = rolls_back or record.deployment.staged is not None
        earlier = record.status.last_good if rolls_back else None
        targets = (earlier, True), (record.spec.target, False), (record.as_asked.spec.target, False)
        for target, for_rollback in targets:
            if target:
                ports |= dict.fromkeys(map(PortClaim.of, target.routing.routes), for_rollback)
                aliases |= dict.fromkeys(map(AliasClaim.of, target.routing.aliases), for_rollback)
    return ports, aliases
