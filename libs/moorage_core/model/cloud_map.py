"""Cloud Map's namespaces and services. Both are records of the default cluster."""

import msgspec

from moorage_core.model.lifecycle import Instant


class Namespace(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    """In lower case."""
    version: int
    stated_name: str = ""
    arn: str = ""
    has_dns: bool = True
    """An HTTP namespace has none: its services are found only with DiscoverInstances."""
    description: str = ""
    request_id: str = ""
    created_at: Instant = 0
    tags: dict[str, str] = {}
    queue: str = ""
    """Its owner. See `ownership`."""

    @property
    def id(self) -> str:
        return self.arn.rpartition("/")[2]


class Registry(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A Cloud Map service. Its instances are the tasks of the ECS services that name it."""

    name: str
    """SERVICE.NAMESPACE, in lower case."""
    version: int
    stated_name: str = ""
    """SERVICE alone."""
    arn: str = ""
    namespace: str = ""
    """The id."""
    ttls: dict[str, int] = {}
    """By the type of DNS record, as they were stated. Empty if it has no name in DNS."""
    failure_threshold: int | None = None
    """That of its `HealthCheckCustomConfig`, which AWS too only stores."""
    description: str = ""
    request_id: str = ""
    created_at: Instant = 0
    tags: dict[str, str] = {}
    queue: str = ""
    """Its owner. See `ownership`."""

    @property
    def id(self) -> str:
        return self.arn.rpartition("/")[2]
