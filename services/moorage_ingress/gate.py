"""Has one cluster's releases judged by the requests that all the proxies have counted."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from moorage_core.model.cluster import Cluster
from moorage_core.model.ingress_status import Interval, ProxyNote, RouteStatus
from moorage_core.model.lifecycle import Instant
from moorage_core.routing import error_rates
from moorage_core.routing.endpoints import in_rotation


class Gate:
    """A release is judged again only when a count of it has changed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._seen: dict[str, list[Interval]] = {}
        """For each release, the latest interval of each host."""
        self._due: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._due)

    def see(self, notes: Collection[ProxyNote]) -> None:
        latest: dict[str, list[Interval]] = {}
        for note in notes:
            for key, intervals in note.releases.items():
                if error_rates.service_of(key)[0] == self._cluster.name:
                    latest.setdefault(key, []).extend(intervals[-1:])
        self._due.update(key for key, each in latest.items() if each != self._seen.get(key))
        self._seen = latest

    def take_failing(self, notes: Collection[ProxyNote], now: Instant) -> Iterator[RouteStatus]:
        """The next status of each service whose release is now found to fail."""
        cluster, due, self._due = self._cluster, self._due, set()
        for key in due:
            service = cluster.services.get(name := error_rates.service_of(key)[1])
            if not (service and error_rates.release_key(cluster.name, service) == key):
                continue
            stored = cluster.records(RouteStatus).get(name) or RouteStatus(name=name, version=0)
            if stored.failing and stored.failing.deployment == service.deployment.id:
                continue
            counted = (each for note in notes for each in note.releases.get(key, ()))
            serving = {task.template_hash for task in in_rotation(cluster, service)}
            all_shifted = serving == {service.spec.target.template_hash}
            failing = error_rates.judge(
                service.deployment.id, counted, now, all_shifted=all_shifted
            )
            if failing:
                yield replace(stored, version=stored.version + 1, failing=failing)
