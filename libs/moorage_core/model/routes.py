"""How a service asks to be reached. Admission reads this from an event into the `Target`."""

from typing import Literal

import msgspec

Protocol = Literal["http", "https", "tcp"]

TARGET_CHECKS = "target-checks"
"""The capability of agents that run them."""

DEFAULT_DEREGISTRATION_DELAY = 10.0
"""Seconds."""


class TargetCheck(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """How an agent checks that one port of a task is ready for traffic. Times are in seconds."""

    container_port: int
    path: str = ""
    """What to ask for by HTTP. If it is empty, the port need only accept a connection."""
    codes: str = "200"
    """The statuses that pass, as ELB writes them: "200,204" or "200-299"."""
    interval: float = 2
    timeout: float = 2
    unhealthy_threshold: int = 2


class Route(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One item of an event's `ingress`."""

    port: int
    container_port: int
    protocol: Protocol = "http"
    host: str = ""
    """In lower case. It may begin with "*.". Empty for any host."""
    path: str = ""
    """A prefix of whole segments, with no slash at its end. Empty for any path."""
    certificate: str = ""
    """The secret that has the certificate chain and its key, for HTTPS."""
    http2: bool = False
    """Whether the task speaks HTTP/2, as a gRPC server does."""


class Alias(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A name and port at which tasks reach the service: one of Service Connect's client aliases."""

    name: str
    port: int
    container_port: int


class Membership(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The service's tasks belong to an ELB target group, or to a Cloud Map service."""

    arn: str
    container_port: int = 0
    name: str = ""
    """A Cloud Map service's name in DNS, in lower case, if it has one."""
    check: TargetCheck | None = None
    delay: float = 0
    """These two are a target group's, as they were at the service's last release."""
    is_alternate: bool = False
    """Whether it is another group's `alternateTargetGroupArn`. Both have the same targets."""
    test_rule: str = ""
    """The ARN of the listener's rule that leads to a release's new tasks before the shift."""


class Routing(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Only a change to `checks` replaces tasks."""

    checks: tuple[TargetCheck, ...] = ()
    """One for each container port that a route or a target group sends traffic to."""
    routes: tuple[Route, ...] = ()
    target_groups: tuple[Membership, ...] = ()
    registries: tuple[Membership, ...] = ()
    aliases: tuple[Alias, ...] = ()
    deregistration_delay: float = 0
    """In seconds: the longest of those of its routes, target groups and aliases."""

    @property
    def is_proxied(self) -> bool:
        return bool(self.routes or self.target_groups)
