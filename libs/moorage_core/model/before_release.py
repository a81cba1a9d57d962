"""A service's `beforeRelease`: a command that must exit with 0 before a release begins."""

import msgspec

BEFORE_RELEASE = "before-release"
"""The capability of agents that never start such a command twice, and report its last lines."""
MAX_LAST_LINES = 2000
"""In characters."""


class OneRun(msgspec.Struct, frozen=True, kw_only=True):
    """Marks the task that runs the command. It is a standalone task, which its service watches."""

    container: str
    timeout: float
    """Seconds that it may wait for an instance, and then again that it may take there."""


def before_release_group(service: str) -> str:
    return f"{BEFORE_RELEASE}:{service}"


def service_before_release(group: str) -> str:
    return group.removeprefix(f"{BEFORE_RELEASE}:")
