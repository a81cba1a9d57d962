"""What a service's tasks use. It is kept outside the ledger, and is lost without harm."""

from collections.abc import Collection

import msgspec

from moorage_core.model.lifecycle import Instant, after

USAGE_SECONDS = 4
"""How often agents and ingress hosts measure, and so the time over which a rate is averaged."""
STALE_SECONDS = 15
"""Older figures count as none."""
REPORT_SECONDS = 10
"""For how long one measurement is used, if no other follows it."""
SUMS_SECONDS = 6
"""For how long a gateway's sums are used, if it does not renew them."""


class ServiceUsage(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The sums over those of its running tasks that have reported lately."""

    at: Instant
    """When the latest of those reports came, by the ledger's clock."""
    tasks: int
    """How many reported. A task does once its use of CPU over an interval is known."""
    simulated: int = 0
    """How many of those are simulated, and so use only what their definition says."""
    cpu_used: float = 0
    cpu_reserved: int = 0
    """These two are in CPU units, of which a core has 1,024."""
    memory_used: float = 0
    memory_reserved: int = 0
    """These two are in MiB."""
    requests_per_second: float | None = None
    """For the whole service, through all the proxies. None if no proxy counts its requests."""


def total(
    sums: Collection[ServiceUsage], rates: Collection[tuple[Instant, float] | None], now: Instant
) -> ServiceUsage | None:
    """Of one service, from each gateway's sums and each proxy's requests a second.

    If the rate of any proxy is missing, so is the total: a part of it would pass for less load.
    """
    fresh = [each for each in rates if each and now <= after(each[0], REPORT_SECONDS)]
    if len(fresh) < len(rates):
        fresh = []
    if not (sums or fresh):
        return None
    return ServiceUsage(
        at=max([each.at for each in sums] or [at for at, _ in fresh]),
        tasks=sum(each.tasks for each in sums),
        simulated=sum(each.simulated for each in sums),
        cpu_used=sum(each.cpu_used for each in sums),
        cpu_reserved=sum(each.cpu_reserved for each in sums),
        memory_used=sum(each.memory_used for each in sums),
        memory_reserved=sum(each.memory_reserved for each in sums),
        requests_per_second=sum(rate for _, rate in fresh) if fresh else None,
    )
