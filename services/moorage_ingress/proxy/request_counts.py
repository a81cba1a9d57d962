"""Reads Traefik's request counters, and adds them up by service."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from moorage_ingress.directory import RequestCount
from moorage_ingress.proxy.configuration import Configuration

_SAMPLE = re.compile(r"^traefik_(router|service)_requests_total\{(.*)\} (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"@]*)')


class Increase(NamedTuple):
    kind: str
    """"router" or "service"."""
    name: str
    code: str
    requests: int


def increases(exposition: str, last: dict[str, int]) -> list[Increase]:
    """`last` has the same process's samples of the last time, and gets these."""
    before, found = dict(last), []
    last.clear()
    for kind, labels, value in _SAMPLE.findall(exposition):
        stated = dict(_LABEL.findall(labels))
        count, earlier = int(float(value)), before.get(labels, 0)
        last[labels] = count
        added = count - earlier * (count >= earlier)
        found.append(Increase(kind, stated.get(kind, ""), stated["code"], added))
    return found


class RequestCounts:
    """The totals only rise, although Traefik's own go with their route or their process."""

    def __init__(self) -> None:
        self._totals = Counter[tuple[str, str, str]]()

    def add(self, increase: Increase, configuration: Configuration) -> None:
        owners = configuration.routers if increase.kind == "router" else configuration.services
        if owner := owners.get(increase.name):
            self._totals[*owner, increase.code] += increase.requests

    def of(self, services: Collection[tuple[str, str]]) -> list[RequestCount]:
        """Forgets all other services."""
        self._totals = Counter({key: n for key, n in self._totals.items() if key[:2] in services})
        return [RequestCount(*key, count) for key, count in self._totals.items()]
