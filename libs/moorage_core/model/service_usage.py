"""What a service's tasks use. It is kept outside the ledger, and is lost without harm."""

import msgspec

from moorage_core.model.lifecycle import Instant

USAGE_SECONDS = 5
"""How often the figures are renewed."""
STALE_SECONDS = 15
"""Older figures count as none."""


class ServiceUsage(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The sums over those of its running tasks that have reported lately."""

    at: Instant
    """When the latest of those reports came, by the ledger's clock."""
    tasks: int
    """How many reported. A task does once its use of CPU over an interval is known."""
    cpu_used: float = 0
    cpu_reserved: int = 0
    """These two are in CPU units, of which a core has 1,024."""
    memory_used: float = 0
    memory_reserved: int = 0
    """These two are in MiB."""
    requests_per_second: float | None = None
    """For the whole service, through all the proxies. None if no proxy counts its requests."""
