"""Reads what whole tasks have used so far: from a cgroup, from /proc, or from an engine."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import psutil

from moorage_agent.cgroups.cgroup import Cgroup

Running = Mapping[str, Sequence[str]]
"""By attempt id: the runtime ids of its running containers."""


class Meter(NamedTuple):
    at: float
    """In seconds, on a clock that only moves forward."""
    cpu_seconds: float
    memory_bytes: int


def of_cgroups(groups: Mapping[str, Cgroup]) -> dict[str, Meter]:
    """One that has never used CPU is left out: its task was started outside it, with no limits."""
    found = {}
    for attempt_id, group in groups.items():
        with contextlib.suppress(OSError):  # It stopped meanwhile.
            if seconds := group.cpu_seconds():
                found[attempt_id] = Meter(time.monotonic(), seconds, group.memory())
    return found


def of_sessions(running: Running) -> dict[str, Meter]:
    """Each container is a Unix session. The host's processes are listed once for all of them."""
    attempts = {int(leader): name for name, leaders in running.items() for leader in leaders}
    found: defaultdict[str, list[Meter]] = defaultdict(list)
    hidden = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.NoSuchProcess):
            if name := attempts.get(os.getsid(pid)):
                try:
                    process = psutil.Process(pid)
                    used, memory = process.cpu_times(), process.memory_info().rss
                except psutil.AccessDenied:
                    hidden.add(name)
                    continue
                seconds = used.user + used.system + used.children_user + used.children_system
                found[name].append(Meter(time.monotonic(), seconds, memory))
    return {name: together(meters) for name, meters in found.items() if name not in hidden}


def of_engine_stats(stats: Mapping[str, Any]) -> Meter | None:
    """None if they are blank, as they are where the engine has no cgroups."""
    nanoseconds = ((stats.get("cpu_stats") or {}).get("cpu_usage") or {}).get("total_usage")
    memory = stats.get("memory_stats") or {}
    if not (nanoseconds and memory.get("usage")):
        return None
    kinds = memory.get("stats") or {}
    cache = kinds.get("total_inactive_file", kinds.get("inactive_file", 0))  # cgroup v1, then v2.
    return Meter(time.monotonic(), nanoseconds / 1e9, max(memory["usage"] - cache, 0))


def together(meters: Iterable[Meter]) -> Meter:
    times, seconds, sizes = zip(*meters, strict=True)
    return Meter(max(times), sum(seconds), sum(sizes))
