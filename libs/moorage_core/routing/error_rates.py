"""Whether a release's new revision fails clearly more of its requests than the old one.

Each proxy counts both revisions' requests in short intervals, and its ingress host keeps them in
its note. `judge` reads all hosts' together. It asks for four things:

- Enough failures, without the two worst intervals. One burst, as when a task or a host dies, is not
  evidence, since its failures are not independent.
- A difference that matters: twice the old revision's share, and two points more.
- A difference that is not chance: the two shares' Wilson intervals do not overlap. They are wide,
  because the question is asked again every second.
- The same period for both revisions, so that an outage which they share counts against both.
"""

import math
from collections.abc import Iterable, Sequence

from moorage_core.model.deployment import DeploymentState
from moorage_core.model.ingress_status import FailingRelease, Interval, Requests
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service
from moorage_core.routing.weights import shifting

INTERVAL_MS = 2_000
KEPT_MS = 900_000
BASELINE_MS = 300_000
"""How long the old revision's figures are used after its last request."""
LATEST_FAILURE_MS = 15_000
"""A revision that has not failed a request for this long is not judged."""

IGNORED_INTERVALS = 2
FEWEST_FAILURES = 10
LEAST_RATIO = 2
LEAST_DIFFERENCE = 0.02
STANDARD_DEVIATIONS = 3

_INTERVALS_OF_EACH_WIDTH = 8


def is_gated(service: Service) -> bool:
    """A rolling update is not, if its circuit breaker is told not to roll back."""
    spec, last_good = service.spec, service.status.last_good
    if service.deployment.state is not DeploymentState.IN_PROGRESS or last_good is None:
        return False
    if last_good.template_hash == spec.target.template_hash or not spec.target.routing.is_proxied:
        return False
    return bool(shifting(service)) or spec.breaker is None or spec.breaker.rollback


def release_key(cluster: str, service: Service) -> str:
    return f"{cluster} {service.name} {service.deployment.id}"


def service_of(key: str) -> tuple[str, str]:
    """The cluster and the service in a `release_key`."""
    cluster, service, _ = key.split(" ", 2)
    return cluster, service


def merged(intervals: Iterable[Interval], now: Instant) -> tuple[Interval, ...]:
    """In order. Older ones are joined into ever longer ones, so at most about 60 are left."""
    sums: dict[Instant, Interval] = {}
    for each in intervals:
        if (age := now - each.start) <= KEPT_MS:
            doublings = (max(age, 0) // (2 * _INTERVALS_OF_EACH_WIDTH * INTERVAL_MS)).bit_length()
            start = each.start - each.start % (INTERVAL_MS << doublings)
            known = sums.get(start) or Interval(start)
            sums[start] = Interval(start, known.new + each.new, known.old + each.old)
    return tuple(sums[start] for start in sorted(sums))


def judge(
    deployment: str, counted: Iterable[Interval], now: Instant, *, all_shifted: bool = False
) -> FailingRelease | None:
    """The figures, if they show that the new revision is clearly worse.

    `all_shifted` says that no old task is in rotation any more.
    """
    intervals = merged(counted, now)
    failing = [index for index, each in enumerate(intervals) if each.new.failed]
    with_old = [index for index, each in enumerate(intervals) if each.old.total]
    if not (failing and with_old) or now - intervals[failing[-1]].start > LATEST_FAILURE_MS:
        return None

    def figures(
        period: Sequence[Interval], baseline: Sequence[Interval] | None = None
    ) -> FailingRelease:
        return FailingRelease(
            deployment=deployment,
            seconds=(now - period[0].start) // 1000,
            new=_total(each.new for each in period),
            old=_total(each.old for each in baseline or period),
            concurrent=baseline is None,
        )

    shared = intervals[: with_old[-1] + 1] if all_shifted else intervals
    for first in reversed(failing):
        period = shared[first:]
        if (new := _without_bursts(period)).failed >= FEWEST_FAILURES:
            old, weighted = _total(each.old for each in period), _old_weighted_like_new(period)
            if not _matters(new, max(old.share, weighted.share)):
                break  # Its latest failures are no worse, so older ones are of no account.
            if _is_significant(new, old) and _is_significant(new, weighted):
                return figures(period)

    if all_shifted and now - shared[-1].start <= BASELINE_MS:
        period = tuple(each for each in intervals if each.new.total)
        baseline = [intervals[index] for index in with_old]
        if _is_worse_than_before(period, baseline):
            return figures(period, baseline)
    return None


def describe(failing: FailingRelease, new: str, old: str) -> str:
    """`new` and `old` name the revisions."""

    def counted(requests: Requests) -> str:
        return f"{requests.failed:,} of {requests.total:,} requests ({requests.share:.1%})"

    when = "in the same time" if failing.concurrent else "before the shift"
    return (
        f"{new} failed {counted(failing.new)} with a 5xx status in the last {failing.seconds} s, "
        f"and {old} failed {counted(failing.old)} {when}"
    )


def _is_worse_than_before(period: Sequence[Interval], baseline: Sequence[Interval]) -> bool:
    """With all traffic shifted, nothing would show that the old revision fails too.

    So the failures must have come with the shift. If they began later, an outage may be the cause.
    """
    new, old = _without_bursts(period), _total(each.old for each in baseline)
    if new.failed < FEWEST_FAILURES or not _is_significant(new, old):
        return False
    began_later = any(
        _is_significant(
            _total(each.new for each in period[cut:]),
            _total(each.new for each in period[:cut]),
            deviations=2,
        )
        for cut in range(1, len(period))
    )
    return not began_later and _matters(new, max(old.share, baseline[-1].old.share))


def _without_bursts(period: Iterable[Interval]) -> Requests:
    worst_first = sorted((each.new for each in period), key=lambda each: -each.failed)
    return _total(worst_first[IGNORED_INTERVALS:])


def _old_weighted_like_new(period: Sequence[Interval]) -> Requests:
    """The old revision's requests, with each interval weighing as much as it does for the new one.

    The plain sums would mislead if an outage came just as the new revision's weight rose. The total
    is the effective sample size, which is small if the old revision then had few requests.
    """
    both = [each for each in period if each.old.total and each.new.total]
    if not (weights := sum(each.new.total for each in both)):
        return Requests()
    share = sum(each.new.total * each.old.share for each in both) / weights
    total = round(weights**2 / sum(each.new.total**2 / each.old.total for each in both))
    return Requests(total, round(total * share))


def _matters(new: Requests, old_share: float) -> bool:
    return new.share >= max(LEAST_RATIO * old_share, old_share + LEAST_DIFFERENCE)


def _is_significant(
    worse: Requests, better: Requests, deviations: float = STANDARD_DEVIATIONS
) -> bool:
    return _wilson_bound(worse, -deviations) > _wilson_bound(better, deviations)


def _wilson_bound(requests: Requests, z: float) -> float:
    """Of the share that fails: the upper bound if `z` is positive, and otherwise the lower."""
    spread = math.sqrt(requests.failed * (1 - requests.share) + z * z / 4)
    return (requests.failed + z * z / 2 + z * spread) / (requests.total + z * z)


def _total(counts: Iterable[Requests]) -> Requests:
    return sum(counts, Requests())
