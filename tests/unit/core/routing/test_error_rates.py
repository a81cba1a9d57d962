"""The gate's rule, on made-up traffic. It is asked after every interval, as in the product."""

import numpy as np
import pytest

from moorage_core.model.ingress_status import Interval, Requests
from moorage_core.model.service import Breaker
from moorage_core.routing.error_rates import INTERVAL_MS, describe, is_gated, judge, merged
from tests.support.records import NOW
from tests.support.releases_under_way import at_percent, revisions


def verdict(*phases, rate=100, seed=0):
    """Each phase is (seconds, the new revision's weight, its share of failures, the old one's).

    Returns the figures and the seconds until them, or None.
    """
    chance, kept, now = np.random.default_rng(seed), (), NOW
    for seconds, weight, new_fails, old_fails in phases:
        for _ in range(seconds * 1000 // INTERVAL_MS):
            new, old = (int(chance.poisson(2 * rate * each)) for each in (weight, 1 - weight))
            counts = (
                Requests(total, int(chance.binomial(total, fails)))
                for total, fails in ((new, new_fails), (old, old_fails))
            )
            kept = merged((*kept, Interval(now, *counts)), now := now + INTERVAL_MS)
            if failing := judge("ecs-svc/1", kept, now, all_shifted=weight == 1):
                return failing, (now - NOW) // 1000
    return None


BEFORE = 10, 0, 0, 0


@pytest.mark.parametrize(
    ("phases", "rate", "within"),
    [
        ([(60, 0.2, 1, 0)], 100, 6),
        ([(60, 0.05, 0.1, 0.001)], 500, 20),
        ([(60, 0.5, 0.5, 0.1)], 100, 10),
        ([(600, 0.05, 1, 0)], 1, 500),
        ([(300, 0.2, 0, 0), (60, 0.2, 0.5, 0)], 100, 310),
        ([BEFORE, (60, 1, 1, 0)], 100, 16),
        ([BEFORE, (60, 1, 0.2, 0)], 100, 20),
    ],
)
def test_a_revision_that_is_clearly_worse_is_found(phases, rate, within):
    assert verdict(*phases, rate=rate)[1] <= within


@pytest.mark.parametrize(
    "phases",
    [
        pytest.param([(120, 0.2, 0.05, 0.05)], id="both fail a little"),
        pytest.param([(120, 0.5, 0.01, 0)], id="a small difference"),
        pytest.param([(20, 0.2, 0, 0), (4, 0.2, 1, 0), (30, 0.2, 0.001, 0.001)], id="a burst"),
        pytest.param([(60, 0.2, 0.001, 0.001), (60, 0.2, 1, 1)], id="a shared outage"),
        pytest.param(
            [(60, 0.1, 0.005, 0.005), (20, 0.9, 0.6, 0.6), (90, 0.9, 0.005, 0.005)],
            id="an outage as the weight rises",
        ),
        pytest.param([BEFORE, (10, 1, 0.001, 0), (90, 1, 1, 0)], id="an outage after the shift"),
        pytest.param([BEFORE, (4, 0, 0, 1), (60, 1, 1, 0)], id="an outage before the shift"),
        pytest.param([(60, 1, 1, 0)], id="nothing to compare with"),
    ],
)
@pytest.mark.parametrize("rate", [3, 300])
def test_no_other_is(phases, rate):
    assert [verdict(*phases, rate=rate, seed=seed) for seed in range(2)] == [None, None]


def test_the_hosts_counts_are_added_up_and_given_as_figures():
    host = [Interval(NOW + n * INTERVAL_MS, Requests(2, 2), Requests(8, 0)) for n in range(5)]
    now = NOW + 5 * INTERVAL_MS
    assert judge("d", host, now) is None
    assert describe(judge("d", host * 2, now), "web:2", "web:1") == (
        "web:2 failed 20 of 20 requests (100.0%) with a 5xx status in the last 10 s, "
        "and web:1 failed 0 of 80 requests (0.0%) in the same time"
    )
    assert judge("d", host * 2, now + 60_000) is None


def test_a_long_release_keeps_few_intervals():
    intervals = [Interval(NOW - n * INTERVAL_MS, Requests(1, 0)) for n in range(2000)]
    assert len(merged(intervals, NOW)) <= 60


def test_only_a_rolling_update_can_do_without_the_gate():
    steady, rolling = revisions()
    never_back = rolling.with_spec(breaker=Breaker(rollback=False))
    services = steady, rolling, never_back, at_percent(never_back, 20)
    assert [is_gated(each) for each in services] == [False, True, False, True]
