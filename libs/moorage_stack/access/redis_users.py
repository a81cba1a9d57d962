"""Redis's ACL users. Redis does not replicate them, so every node is told."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis

from moorage_controller.settings import Endpoints, with_login
from moorage_core.errors import MoorageError, Unavailable
from moorage_ledger.sentinel_url import SentinelUrl, is_sentinel_url
from moorage_ledger.sharded.topology import nodes_in
from moorage_ledger.sharded.url import ClusterUrl, is_cluster_url
from moorage_ledger.url_parts import split_wait
from moorage_stack.access import rights

TIMEOUT = 5


class Node(NamedTuple):
    url: str
    is_sentinel: bool = False

    @property
    def address(self) -> str:
        url = urlsplit(self.url)
        return url.netloc.rpartition("@")[2] or url.path

    def call(self, *command: str, as_text: bool = True) -> Any:
        options: Any = {"socket_timeout": TIMEOUT, "protocol": 2, "decode_responses": as_text}
        with redis.Redis.from_url(self.url, retry=None, **options) as client:
            return client.execute_command(*command)


def definition(password: str, rules: Sequence[str]) -> list[str]:
    """A whole user, for ACL SETUSER or an ACL file. Redis is told only the password's hash."""
    return ["reset", "on", f"#{hashlib.sha256(password.encode()).hexdigest()}", *rules]


def set_user(admin_url: str, user: str, password: str, rules: Sequence[str]) -> list[str]:
    """Returns warnings."""
    warnings = []
    for node in _nodes(admin_url):
        with _as_moorage_error(node):
            own = rights.SENTINEL if node.is_sentinel else rules
            node.call("ACL", "SETUSER", user, *definition(password, own))
            warnings += _save(node)
    return warnings


def remove(admin_url: str, user: str) -> list[str]:
    """Redis closes the user's connections. Returns warnings."""
    warnings = []
    for node in _nodes(admin_url):
        with _as_moorage_error(node):
            node.call("ACL", "DELUSER", user)
            warnings += _save(node)
    return warnings


def url_for(admin: Endpoints, user: str, password: str) -> str:
    """Without the administrator's login to the Sentinels, or what MOORAGE_CA_FILE says anyway."""
    url, _, query = with_login(admin.redis_url, user, password).partition("?")
    options = [
        (name, value)
        for name, value in parse_qsl(query)
        if not name.endswith(("username", "password"))
        and (name, value) != ("ssl_ca_certs", admin.ca_file)
    ]
    return f"{url}?{urlencode(options)}" if options else url


def _nodes(url: str) -> list[Node]:
    if is_cluster_url(url):
        return _cluster_nodes(ClusterUrl.parse(url))
    if not is_sentinel_url(url):
        return [Node(split_wait(url)[0])]
    parsed = SentinelUrl.parse(url)
    sentinels = [Node(each, is_sentinel=True) for each in parsed.sentinels]
    servers: dict[Node, None] = {}
    for sentinel in sentinels:
        with _as_moorage_error(sentinel):
            primary = sentinel.call("SENTINEL", "MASTER", parsed.name)
            for fields in primary, *sentinel.call("SENTINEL", "REPLICAS", parsed.name):
                about = dict(zip(fields[::2], fields[1::2], strict=True))
                servers[Node(parsed.server(about["ip"], int(about["port"])))] = None
    return [*servers, *sentinels]


def _cluster_nodes(url: ClusterUrl) -> list[Node]:
    """Those that are down too, since one that came back would keep a revoked user."""
    for address in url.seeds:
        seed = Node(url.node(address))
        try:
            with _as_moorage_error(seed):
                shards = seed.call("CLUSTER", "SHARDS", as_text=False)
        except Unavailable:
            if address == url.seeds[-1]:
                raise
        else:
            break
    return [Node(url.node(each)) for each in nodes_in(shards, address, url)]


def _save(node: Node) -> list[str]:
    """Which of these works depends on where the server keeps its users."""
    for command in ("ACL", "SAVE"), ("CONFIG", "REWRITE"), ("SENTINEL", "FLUSHCONFIG"):
        with contextlib.suppress(redis.ResponseError):
            node.call(*command)
            return []
    return [
        f"Redis at {node.address} could not save its users, so a restart will undo this. "
        "Give it an `aclfile` that it can write."
    ]


@contextlib.contextmanager
def _as_moorage_error(node: Node) -> Iterator[None]:
    try:
        yield
    except redis.ResponseError as error:
        raise MoorageError(f"Redis at {node.address} would not manage users: {error}") from None
    except redis.RedisError as error:
        raise Unavailable(f"Redis at {node.address} does not answer ({error}).") from None
