"""redis[s]+sentinel://[USER]:PASSWORD@HOST[:PORT],.../NAME[/DB][?OPTION=VALUE&...]"""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlencode

from moorage_ledger.url_parts import address_of, addresses_in, pop_wait

SCHEMES = ("redis+sentinel", "rediss+sentinel")
USUAL_PORT = 26379

# Not `urlsplit`, which refuses a list of IPv6 addresses.
_URL = re.compile(
    r"(?i:(?P<scheme>rediss?)\+sentinel)://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?@]+)"
    r"/(?P<name>[^/?]+)(?:/(?P<db>[0-9]*))?(?:\?(?P<query>.*))?"
)


def is_sentinel_url(url: str) -> bool:
    return url.partition("://")[0].lower() in SCHEMES


@dataclass(frozen=True, kw_only=True)
class SentinelUrl:
    """Any other option is passed to redis-py, for Sentinels and servers alike."""

    name: str
    wait: int
    """How many replicas must have a write before Moorage acts on it."""
    sentinels: tuple[str, ...] = field(repr=False)
    _around_address: tuple[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError, in words that repeat no part that could be a password."""
        if not (parts := _URL.fullmatch(url)):
            raise ValueError("expected redis+sentinel://:PASSWORD@HOST:PORT,HOST:PORT,.../NAME")
        options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
        wait = pop_wait(options)
        login = for_sentinels = parts["login"] or ""
        if options.keys() & {"sentinel_username", "sentinel_password"}:
            stated = (options.pop(f"sentinel_{each}", "") for each in ("username", "password"))
            for_sentinels = ":".join(quote(each, safe="") for each in stated)
        scheme, query = parts["scheme"].lower(), urlencode(options)
        addresses = addresses_in(parts["hosts"], "Sentinel", USUAL_PORT)
        return cls(
            name=unquote(parts["name"]),
            wait=wait,
            sentinels=tuple(f"{scheme}://{for_sentinels}@{each}?{query}" for each in addresses),
            _around_address=(f"{scheme}://{login}@", f"/{parts['db'] or 0}?{query}"),
        )

    def server(self, host: str, port: int) -> str:
        """The plain URL of a server that a Sentinel has named."""
        return address_of(host, port).join(self._around_address)
