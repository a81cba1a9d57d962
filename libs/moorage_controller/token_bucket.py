"""A token bucket. The API limits requests with it, and the watchdog limits traces."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class TokenBucket:
    """It starts full. The caller supplies the time, in milliseconds on any one clock."""

    rate: float
    """Tokens added each second."""
    burst_seconds: float
    """The bucket holds this many seconds' worth of tokens."""
    _missing: float = field(default=0, init=False)
    """How far from full it was at `_checked_at`."""
    _checked_at: float = field(default=0, init=False)

    def take(self, now: float, count: int = 1) -> bool:
        """If there is one token, takes `count`. Any that it lacks are owed."""
        self._missing, self._checked_at = self._missing_at(now), now
        if self._missing + 1 > self.rate * self.burst_seconds:
            return False
        self._missing += count
        return True

    def charge(self, now: float, count: int) -> None:
        """Takes that many, whether or not there are any."""
        self._missing, self._checked_at = self._missing_at(now) + count, now

    def is_full(self, now: float) -> bool:
        return self._missing_at(now) == 0

    def _missing_at(self, now: float) -> float:
        elapsed = max(now - self._checked_at, 0)
        return max(self._missing - elapsed * self.rate / 1000, 0)
