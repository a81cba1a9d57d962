"""ELB's load balancers, listeners and target groups. All are records of the default cluster."""

import msgspec

from moorage_core.model.lifecycle import Instant


class LoadBalancer(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """It only groups listeners: the same proxies serve them all."""

    name: str
    version: int
    arn: str = ""
    type: str = "application"
    scheme: str = "internet-facing"
    subnets: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    created_at: Instant = 0
    attributes: dict[str, str] = {}
    """Those that were set."""
    tags: dict[str, str] = {}
    queue: str = ""
    """Its owner, and that of its listeners and their rules. See `ownership`."""

    @property
    def internal(self) -> bool:
        return self.scheme == "internal"

    @property
    def exposure(self) -> str:
        """Who can reach it, for the warnings about its security groups."""
        who = "Whoever has a private address and" if self.internal else "Whoever"
        return f"{who} can reach the proxies' address can reach its listeners"


class HealthCheck(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Times are in seconds."""

    protocol: str = "HTTP"
    port: str = "traffic-port"
    path: str = "/"
    codes: str = "200"
    interval: int = 30
    timeout: int = 5
    healthy_threshold: int = 5
    unhealthy_threshold: int = 2


DEREGISTRATION_DELAY = "deregistration_delay.timeout_seconds"
DEFAULT_DELAY = "300"


class TargetGroup(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Its targets are not stored: they are the tasks of the services that name it."""

    name: str
    version: int
    arn: str = ""
    protocol: str = "HTTP"
    protocol_version: str = "HTTP1"
    port: int = 80
    target_type: str = "instance"
    vpc: str = ""
    check: HealthCheck = HealthCheck()
    attributes: dict[str, str] = {}
    """Those that were set."""
    tags: dict[str, str] = {}
    queue: str = ""
    """Its owner. See `ownership`."""

    @property
    def deregistration_delay(self) -> int:
        return int(self.attributes.get(DEREGISTRATION_DELAY, DEFAULT_DELAY))

    @property
    def http2(self) -> bool:
        return self.protocol_version != "HTTP1"


class Forward(msgspec.Struct, frozen=True, kw_only=True, tag="forward"):
    weights: dict[str, int]
    """By the ARN of a target group."""


class Redirect(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, tag="redirect"):
    protocol: str = "#{protocol}"
    host: str = "#{host}"
    port: str = "#{port}"
    path: str = "/#{path}"
    query: str = "#{query}"
    permanent: bool = False


class FixedResponse(
    msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, tag="fixed-response"
):
    status: int
    content_type: str = ""
    body: str = ""


Action = Forward | Redirect | FixedResponse


class Rule(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    arn: str
    priority: int
    """The lowest is tried first. The default rule has 0, and is tried last."""
    hosts: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    """A request must match one of each that has any. Both may have the wildcards * and ?."""
    action: Action
    order: int | None = None
    """The action's `Order`. It has no effect, since a rule has one action."""
    tags: dict[str, str] = {}


class Listener(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    """Its port, so that the ledger lets no two listeners have one."""
    version: int
    arn: str = ""
    load_balancer: str = ""
    """The ARN."""
    protocol: str = "HTTP"
    certificates: tuple[str, ...] = ()
    """References to secrets. The first is the default."""
    ssl_policy: str = ""
    rules: tuple[Rule, ...] = ()
    """In the order in which they are tried, so the default rule is the last."""
    tags: dict[str, str] = {}

    @property
    def port(self) -> int:
        return int(self.name)

    @property
    def target_groups(self) -> set[str]:
        """The ARNs of those that it forwards to."""
        actions = (rule.action for rule in self.rules)
        return {arn for each in actions if isinstance(each, Forward) for arn in each.weights}
