"""What the kinds of Redis URL have in common: addresses, and the `wait` option."""

import re
from urllib.parse import parse_qsl, urlencode

_HOST = re.compile(r"(?P<host>[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?")


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def addresses_in(hosts: str, what: str, usual_port: int) -> list[str]:
    """Each as HOST:PORT, without repeats."""
    addresses = []
    for text in hosts.split(","):
        match = _HOST.fullmatch(text.strip())
        if not match or not 0 < (port := int(match["port"] or usual_port)) < 65536:
            raise ValueError(f"each {what} must be HOST or HOST:PORT")
        addresses.append(f"{match['host']}:{port}")
    return list(dict.fromkeys(addresses))


def pop_wait(options: dict[str, str]) -> int:
    if not re.fullmatch(r"[0-9]{1,2}", wait := options.pop("wait", "1")):
        raise ValueError("wait must be a number of replicas")
    return int(wait)


def split_wait(url: str) -> tuple[str, int]:
    """A plain URL as redis-py takes it, and its `wait`."""
    address, _, query = url.partition("?")
    options = dict(parse_qsl(query, keep_blank_values=True))
    wait = pop_wait(options)
    return f"{address}?{urlencode(options)}", wait
