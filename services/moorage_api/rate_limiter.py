"""Limits the rate of requests for each payer: an access key, or a team."""

from moorage_controller.token_bucket import TokenBucket

BURST_SECONDS = 5


class RateLimiter:
    """Each payer may spend `rate` a second, and save five seconds' worth. `now` is in seconds."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._buckets: dict[str, TokenBucket] = {}

    def take(self, payer: str, now: float, cost: int = 1) -> bool:
        """Whether it may make one more request."""
        return self._bucket(payer, now * 1000).take(now * 1000, cost)

    def charge(self, payer: str, now: float, cost: int) -> None:
        self._bucket(payer, now * 1000).charge(now * 1000, cost)

    def _bucket(self, payer: str, millis: float) -> TokenBucket:
        if payer not in self._buckets:
            self._buckets = {
                each: bucket for each, bucket in self._buckets.items() if not bucket.is_full(millis)
            }
            self._buckets[payer] = TokenBucket(self._rate, BURST_SECONDS)
        return self._buckets[payer]
