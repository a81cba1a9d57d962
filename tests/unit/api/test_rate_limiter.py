from moorage_api.rate_limiter import RateLimiter


def test_a_key_may_burst_and_is_then_held_to_its_rate():
    limiter = RateLimiter(rate=4)
    assert sum(limiter.take("a", 100) for _ in range(50)) == 20
    assert limiter.take("b", 100)
    assert sum(limiter.take("a", 101) for _ in range(50)) == 4


def test_a_dear_request_is_paid_for_even_if_it_costs_more_than_the_burst():
    limiter = RateLimiter(rate=4)
    assert limiter.take("a", 100, cost=40)
    limiter.charge("a", 100, 8)
    assert not limiter.take("a", 107)
    assert limiter.take("a", 108)


def test_keys_that_have_stopped_asking_are_forgotten():
    limiter = RateLimiter(rate=10)
    for second in range(1000):
        assert limiter.take(f"key-{second}", now=second)
    assert len(limiter._buckets) == 1
