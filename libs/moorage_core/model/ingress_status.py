"""The records that the ingress service writes: what the proxies have taken up, and dead hosts."""

import msgspec

from moorage_core.model.lifecycle import Instant


class Requests(msgspec.Struct, frozen=True, array_like=True):
    total: int = 0
    failed: int = 0
    """Those of them that got a status from 500 to 599."""

    def __add__(self, other: "Requests") -> "Requests":
        return Requests(self.total + other.total, self.failed + other.failed)

    @property
    def share(self) -> float:
        return self.failed / self.total if self.total else 0


class Interval(msgspec.Struct, frozen=True, array_like=True):
    """The requests that a release's two revisions answered, from `start` to the next interval."""

    start: Instant
    new: Requests = Requests()
    old: Requests = Requests()


class FailingRelease(msgspec.Struct, frozen=True, kw_only=True):
    """The figures by which a new revision was found clearly worse than the old one."""

    deployment: str
    seconds: int
    new: Requests
    old: Requests
    concurrent: bool
    """False if the old revision's requests are from before the shift."""


class RouteStatus(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    """The service's."""
    version: int
    digest: str = ""
    """The last `routing.endpoints.digest` of the service that all proxies and name servers had."""
    served_until: Instant = 0
    """They had every task that had become ready by then."""
    addresses: tuple[str, ...] = ()
    """Where clients reach it, such as "http://127.0.0.1:8080/shop"."""
    problems: tuple[str, ...] = ()
    """Why some of its routes do not work, such as a port that another program holds."""
    tolerated: bool = False
    """Whether those are only of ingress hosts that are down, while another serves every route."""
    shift: str = ""
    """The last `routing.weights.shift_of` the service that they all had."""
    failing: FailingRelease | None = None
    """The rollout rolls that deployment back."""

    @property
    def is_broken(self) -> bool:
        """Whether its problems hold up a release."""
        return bool(self.problems) and not self.tolerated


class UnreachableHost(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """An instance whose agent is disconnected, and whose tasks do not accept connections either."""

    name: str
    """The instance's id."""
    version: int
    since: Instant = 0
    """0 once it answers again."""


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    """The last commit of one cluster that a proxy and its name server serve."""

    sequence: int
    behind: dict[str, int] = {}
    """That of each very large service whose later changes are still being gathered."""

    def of(self, service: str) -> int:
        return self.behind.get(service, self.sequence)


class ProxyNote(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What one ingress host tells the others. Like a lease, it is in no commit and no backup."""

    at: Instant
    host: str
    """Where clients reach its proxy."""
    progress: dict[str, Progress] = {}
    """By cluster."""
    problem: str = ""
    """Why it serves no route at all."""
    port_problems: dict[int, str] = {}
    certificate_problems: dict[str, str] = {}
    silent: frozenset[str] = frozenset()
    """Instances whose agent is disconnected, and which used to answer its probes."""
    answering: frozenset[str] = frozenset()
    """Instances whose agent is disconnected, but which answer its probes."""
    releases: dict[str, tuple[Interval, ...]] = {}
    """By `routing.error_rates.release_key`: what its proxy has counted, the oldest first."""
