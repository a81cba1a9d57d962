"""What the drivers of both peers need: a private network, measured servers, and an audit."""

import argparse
import contextlib
import ctypes
import fcntl
import http.client
import math
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
ZONES = ("zone-a", "zone-b", "zone-c")
NODE_CPU, NODE_MEMORY, NODE_ENI = 4096, 15_000, 20
TASK_CPU, TASK_MEMORY = 128, 256

Json = dict[str, Any]


def enter_private_network() -> None:
    """Move this process, and so its children, into a new namespace with only loopback up."""
    clone_newnet, set_flags, up_loopback_running = 0x40000000, 0x8914, 0x49
    if ctypes.CDLL(None, use_errno=True).unshare(clone_newnet) != 0:
        reason = os.strerror(ctypes.get_errno())
        sys.exit(
            f"cannot create a network namespace ({reason}); "
            "run as root or under `unshare --map-root-user`"
        )
    with socket.socket() as sock:
        fcntl.ioctl(sock, set_flags, struct.pack("16sH22x", b"lo", up_loopback_running))


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not on PATH")


class Server:
    """A child process that is measured through /proc and stopped by its pid."""

    def __init__(self, argv: list[str], work: Path, gogc: int) -> None:
        self.name = Path(argv[0]).name
        self.log = work / f"{self.name}.log"
        env = {"PATH": os.defpath, "HOME": str(work), "GOGC": str(gogc)}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()  # The data is thrown away, so a graceful stop buys nothing.
        self.process.wait(timeout=30)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_rss_mib(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) // 1024

    def wait_until(self, ready: Callable[[], object], seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.process.poll() is None:
            with contextlib.suppress(OSError, RuntimeError, http.client.HTTPException):
                if ready():
                    return
            time.sleep(0.1)
        raise RuntimeError(f"{self.name} is not ready:\n{self.log.read_text()[-2000:]}")


def host_busy_seconds() -> float:
    """CPU time used by the whole host, to show how much unrelated load a run competed with."""
    user, nice, system, _, _, irq, softirq, steal = map(
        int, Path("/proc/stat").read_text().split()[1:9]
    )
    return (user + nice + system + irq + softirq + steal) / os.sysconf("SC_CLK_TCK")


def summarize_latency(seconds: list[float]) -> dict[str, float]:
    """Nearest-rank percentiles in milliseconds; with 50 samples p99 is the maximum."""
    ordered = sorted(seconds)
    return {
        f"p{p}": round(ordered[math.ceil(len(ordered) * p / 100) - 1] * 1000, 2) for p in (50, 99)
    }


def audit(placements: list[tuple[str, str]], expected: int) -> dict[str, Any]:
    """Check (service, node name) pairs for overcommit and zone balance."""
    per_node = Counter(node for _, node in placements)
    per_service: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for service, node in placements:
        per_service[service][zone_of(int(node.removeprefix("node-")))] += 1
    skews = sorted(
        max(counts[z] for z in ZONES) - min(counts[z] for z in ZONES)
        for counts in per_service.values()
    )
    fullest = max(per_node.values(), default=0)
    return {
        "ok": len(placements) == expected and fullest <= NODE_ENI,
        "placed": len(placements),
        "nodes_used": len(per_node),
        "max_tasks_on_a_node": fullest,
        "tasks_per_zone": [sum(c[z] for c in per_service.values()) for z in ZONES],
        "service_zone_skew_median": skews[len(skews) // 2],
        "service_zone_skew_max": skews[-1],
    }


def zone_of(node: int) -> str:
    return ZONES[node % len(ZONES)]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
