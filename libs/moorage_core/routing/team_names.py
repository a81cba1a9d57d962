"""Which DNS names a credential that is bound to queues may have answered inside every task."""

from collections.abc import Iterable

from moorage_core.model.caller import Caller
from moorage_core.model.cloud_map import Namespace

PRIVATE_DOMAINS = ("local", "internal")
_OF_PLATFORMS = (
    "cluster.local",
    "compute.internal",
    "containers.internal",
    "docker.internal",
    "ec2.internal",
    "google.internal",
    "moorage.internal",
)


def is_within(name: str, domain: str) -> bool:
    return f".{name}".endswith(f".{domain}")


def is_private(name: str) -> bool:
    """Whether it can hide no name of the internet, of a cloud or of a container engine."""
    in_private_domain = any(name.endswith(f".{each}") for each in PRIVATE_DOMAINS)
    return in_private_domain and not any(is_within(name, each) for each in _OF_PLATFORMS)


def nearest_namespace(name: str, namespaces: Iterable[Namespace]) -> Namespace | None:
    around = (each for each in namespaces if is_within(name, each.name))
    return max(around, key=lambda each: len(each.name), default=None)


def owns_name(caller: Caller, name: str, namespaces: Iterable[Namespace]) -> bool:
    """`namespaces` are those of all teams."""
    nearest = nearest_namespace(name, namespaces)
    return caller.owns(nearest.queue if nearest else "")
