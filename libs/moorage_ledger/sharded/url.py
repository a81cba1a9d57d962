"""redis[s]+cluster://[USER]:PASSWORD@HOST[:PORT],...[?OPTION=VALUE&...]"""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, urlencode

from moorage_ledger.url_parts import addresses_in, pop_wait

SCHEMES = ("redis+cluster", "rediss+cluster")
USUAL_PORT = 6379

_URL = re.compile(
    r"(?i:(?P<scheme>rediss?)\+cluster)://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?@]+)"
    r"(?:/(?P<db>[0-9]*))?(?:\?(?P<query>.*))?"
)


def is_cluster_url(url: str) -> bool:
    return url.partition("://")[0].lower() in SCHEMES


@dataclass(frozen=True, kw_only=True)
class ClusterUrl:
    """Any other option is passed to redis-py."""

    seeds: tuple[str, ...]
    """The addresses of some nodes, which name the others."""
    wait: int
    """How many replicas must have a write before Moorage acts on it."""
    tls: bool
    _around_address: tuple[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError, in words that repeat no part that could be a password."""
        if not (parts := _URL.fullmatch(url)):
            raise ValueError("expected redis+cluster://:PASSWORD@HOST:PORT,HOST:PORT,...")
        options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
        if (parts["db"] or "0") != "0" or options.pop("db", "0") != "0":
            raise ValueError("Redis Cluster has only database 0")
        wait, scheme = pop_wait(options), parts["scheme"].lower()
        return cls(
            seeds=tuple(addresses_in(parts["hosts"], "node", USUAL_PORT)),
            wait=wait,
            tls=scheme == "rediss",
            _around_address=(f"{scheme}://{parts['login'] or ''}@", f"?{urlencode(options)}"),
        )

    def node(self, address: str) -> str:
        """The plain URL of one node."""
        return address.join(self._around_address)
