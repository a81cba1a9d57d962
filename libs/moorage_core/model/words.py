"""Small phrases that explanations share."""

from collections.abc import Iterable


def duration(millis: int) -> str:
    minutes, seconds = divmod(max(millis, 0) // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(parts: Iterable[str]) -> str:
    """Such as "a, b and c"."""
    *most, last = parts
    return f"{', '.join(most)} and {last}" if most else last


def restart(service: str) -> str:
    return f"Start the {service} service. `moorage status` shows it, and where its log is"
