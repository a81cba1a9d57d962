"""What a user may ask of `moorage up`, checked before anything starts."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from urllib.parse import urlsplit

from moorage_controller import tls
from moorage_controller.settings import Mechanism, with_login
from moorage_core.errors import Invalid
from moorage_ledger.sentinel_url import SentinelUrl, is_sentinel_url
from moorage_ledger.sharded.url import ClusterUrl, is_cluster_url
from moorage_ledger.url_parts import split_wait
from moorage_stack.ports import LOOPBACK

SERVICES = {
    "deployment": "moorage_deployment",
    "placement": "moorage_placement",
    "quota": "moorage_quota",
    "preemption": "moorage_preemption",
    "agent-gateway": "moorage_agent_gateway",
    "relay": "moorage_relay",
    "watchdog": "moorage_watchdog",
    "api": "moorage_api",
    "ingress": "moorage_ingress",
}
PROXY, PROXY_MODULE = "proxy", "moorage_ingress.proxy"
"""It carries the traffic, and needs neither the services nor their servers."""
ONE_FOR_EACH_HOST = ("ingress", PROXY)
REPLICATED = [name for name in SERVICES if name not in ONE_FOR_EACH_HOST]
MOST_REPLICAS = 32


@dataclass(frozen=True)
class Listen:
    host: str = LOOPBACK
    port: int | None = None

    @classmethod
    def parse(cls, text: str, option: str = "--gateway-listen") -> "Listen":
        match = re.fullmatch(r"([\w.-]+)(?::([0-9]{1,5}))?", text)
        if not match or match[1].isdigit() or not 0 < int(match[2] or 1) < 65536:
            raise Invalid(f"{option}: {text!r} is not HOST or HOST:PORT, as in 0.0.0.0")
        return cls(match[1], int(match[2]) if match[2] else None)

    @property
    def everywhere(self) -> bool:
        return self.host == "0.0.0.0"

    @property
    def beyond_loopback(self) -> bool:
        return not tls.is_loopback(self.host)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Where a server's address is empty, the stack runs that server itself."""

    agent: bool = True
    runtime: str | None = None
    """The agent's --runtime."""
    replicas: Mapping[str, int] = field(default_factory=dict)
    gateway: Listen = field(default_factory=Listen)
    api: Listen = field(default_factory=Listen)
    ingress: Listen = field(default_factory=Listen)
    """It has no port, since each route states its own."""
    dns: Listen = field(default_factory=Listen)
    redis_url: str = field(default="", repr=False)
    kafka_bootstrap: str = ""
    kafka_username: str = ""
    kafka_password: str = field(default="", repr=False)
    kafka_mechanism: Mechanism = "PLAIN"
    kafka_tls: bool = False
    ca_file: str = ""
    tls_cert_file: str = ""
    tls_key_file: str = ""
    clear_text: bool = False
    advertise: str = ""
    jaeger_url: str = ""
    zipkin_endpoint: str = ""
    otlp_endpoint: str = ""

    def __post_init__(self) -> None:
        if self.runtime and not self.agent:
            raise Invalid("--runtime: cannot be used with --no-agent")
        _check_ingress(self.ingress)
        _check_redis_url(self.redis_url)
        _check_url("--jaeger-url", self.jaeger_url, "http", "https")
        _check_url("--zipkin-endpoint", self.zipkin_endpoint, "http", "https")
        _check_url("--otlp-endpoint", self.otlp_endpoint, "http", "https")
        if bool(self.kafka_username) != bool(self.kafka_password):
            raise Invalid("--kafka-username and --kafka-password-file go together")
        for name in "kafka_username", "kafka_tls":
            if getattr(self, name) and not self.kafka_bootstrap:
                raise Invalid(f"--{name.replace('_', '-')}: needs --kafka-bootstrap")
        if self.kafka_mechanism != "PLAIN" and not self.kafka_username:
            raise Invalid("--kafka-mechanism: needs --kafka-username")
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise Invalid("--tls-cert and --tls-key go together")
        if self.clear_text and self.tls_cert_file:
            raise Invalid("--clear-text: cannot be used with --tls-cert")
        if self.advertise and not re.fullmatch(r"[\w.-]+", self.advertise):
            raise Invalid(f"--advertise: {self.advertise!r} is not the name or address of a host")
        if self.jaeger_url and not self.external_tracing:
            raise Invalid("--jaeger-url: needs --zipkin-endpoint or --otlp-endpoint, for the spans")

    def host_of(self, listen: Listen) -> str:
        """The host that clients are told to connect to."""
        if listen.host == LOOPBACK:
            return LOOPBACK
        return self.advertise or (LOOPBACK if listen.everywhere else listen.host)

    @property
    def beyond_loopback(self) -> bool:
        return self.gateway.beyond_loopback or self.api.beyond_loopback

    @property
    def needs_ca(self) -> bool:
        """True in clear text too, so that agents can be given the CA before TLS is turned on."""
        return self.beyond_loopback and not self.tls_cert_file

    def speaks_tls(self, listen: Listen) -> bool:
        return bool(self.tls_cert_file) or (listen.beyond_loopback and not self.clear_text)

    def url(self, listen: Listen, port: int) -> str:
        return f"{'https' if self.speaks_tls(listen) else 'http'}://{self.host_of(listen)}:{port}"

    def check_certificates(self) -> None:
        tls.trusting(self.ca_file)
        for listen in (self.gateway, self.api) if self.tls_cert_file else ():
            host = self.host_of(listen)
            tls.check_served(self.tls_cert_file, self.tls_key_file, self.ca_file, host)

    @property
    def external_tracing(self) -> bool:
        return bool(self.zipkin_endpoint or self.otlp_endpoint)


def parse_replicas(values: Iterable[str]) -> dict[str, int]:
    """Reads values such as `placement=3` or `placement=3,relay=2`."""
    replicas = {}
    for item in (item for value in values for item in value.split(",")):
        name, _, count = item.strip().partition("=")
        if name in ONE_FOR_EACH_HOST:
            raise Invalid(f"--replicas: {name} runs once on a host. For more, add ingress hosts.")
        if name not in REPLICATED:
            raise Invalid(f"--replicas: {name!r} is not one of {', '.join(REPLICATED)}")
        if not re.fullmatch(r"[0-9]{1,3}", count) or not 1 <= int(count) <= MOST_REPLICAS:
            raise Invalid(f"--replicas: {name} needs a count from 1 to {MOST_REPLICAS}: {name}=3")
        replicas[name] = int(count)
    return replicas


def with_password(redis_url: str, password: str) -> str:
    _check_redis_url(redis_url)
    if not redis_url:
        raise Invalid("--redis-password-file: needs --redis-url")
    return with_login(redis_url, None, password)


def _check_ingress(listen: Listen) -> None:
    if listen.port:
        raise Invalid("--ingress-listen: give no port, since each route states its own")
    try:
        IPv4Address(listen.host)
    except ValueError:
        raise Invalid(f"--ingress-listen: {listen.host!r} is not an IPv4 address") from None


def _check_redis_url(url: str) -> None:
    try:
        if is_cluster_url(url):
            ClusterUrl.parse(url)
        elif is_sentinel_url(url):
            SentinelUrl.parse(url)
        else:
            _check_url("--redis-url", url, "redis", "rediss", "unix")
            split_wait(url)
    except ValueError as error:
        raise Invalid(f"--redis-url: {error}") from None


def _check_url(option: str, url: str, *schemes: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and (parts.hostname or parts.path) and parts.port != 0
    except ValueError:
        valid = False
    if url and not valid:
        # The value is not repeated, since it may hold a password.
        raise Invalid(f"{option}: expected a URL such as {schemes[0]}://HOST:PORT")
