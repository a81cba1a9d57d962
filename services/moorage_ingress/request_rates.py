"""Turns a proxy's totals of requests into each service's requests a second."""

from collections import defaultdict
from collections.abc import Iterable

from moorage_ingress.directory import RequestTotal


class RequestRates:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], float] = {}
        self._at = 0.0

    def since_last(self, totals: Iterable[RequestTotal], now: float) -> dict[str, dict[str, float]]:
        """By cluster and service. A rate needs two totals in a row, from one run of the proxy."""
        earlier, seconds = self._totals, now - self._at
        self._totals, self._at = {(each.cluster, each.service): each.count for each in totals}, now
        rates: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for (cluster, service), count in self._totals.items():
            if (before := earlier.get((cluster, service))) is not None and count >= before:
                rates[cluster][service] = (count - before) / seconds
        return rates
