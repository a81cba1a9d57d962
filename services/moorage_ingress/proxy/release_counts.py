"""Adds up Traefik's request counters by revision, for the releases that are under way."""

from collections.abc import Collection

from moorage_core.model.ingress_status import Requests
from moorage_ingress.directory import ReleaseCount
from moorage_ingress.proxy.configuration import CountedRevision

_NO_ANSWER = "502", "504"
"""What Traefik counts when it cannot reach a task, even if another then answers the request."""


class ReleaseCounts:
    def __init__(self) -> None:
        self._counts: dict[tuple[str, bool], Requests] = {}

    def add(
        self, revision: CountedRevision, code: str, count: int, doubted: Collection[str]
    ) -> None:
        """A revision is not blamed for getting no answer while one of its hosts is `doubted`."""
        if not count or (code in _NO_ANSWER and not revision.instances.isdisjoint(doubted)):
            return
        key, failed = (revision.release, revision.is_new), len(code) == 3 and code[0] == "5"
        self._counts[key] = self._counts.get(key, Requests()) + Requests(count, count * failed)

    def take(self) -> list[ReleaseCount]:
        """What has been counted since the last call."""
        counts, self._counts = self._counts, {}
        return [ReleaseCount(release, is_new, n) for (release, is_new), n in counts.items()]
