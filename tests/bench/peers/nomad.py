"""Measure one real Nomad server under a deploy storm, and print one JSON result.

The server is not in dev mode: its Raft log is on disk and is synced on every commit. Nodes are
fake: they are registered over the msgpack RPC port and never run anything, so the measurement
ends when a placement is committed, not when a task starts.

Nomad has no custom scalar resource. By default an ENI slot is modelled as a fixed share of the
node's disk, which is a plain counter and the cheapest choice for Nomad; `--eni device` uses
device instances instead.

Placement modes:
  spread   a spread block over the zones
  binpack  Nomad's default, which ignores zones
  groups   one task group pinned to each zone: balanced without the cost of a spread block

Needs Linux and the msgpack package. The script enters its own loopback-only network namespace,
so run it as root or under `unshare --map-root-user`. Data goes under TMPDIR, which should be
on a real disk.
"""

import argparse
import contextlib
import http.client
import json
import os
import signal
import socket
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgpack

from tests.bench.peers.common import (
    HOST,
    NODE_CPU,
    NODE_ENI,
    NODE_MEMORY,
    TASK_CPU,
    TASK_MEMORY,
    ZONES,
    Json,
    Server,
    audit,
    enter_private_network,
    host_busy_seconds,
    positive,
    program,
    summarize_latency,
    zone_of,
)

HTTP_PORT, RPC_PORT = 4646, 4647
DISK_PER_SLOT = 300
SUBMITTERS = 8


def server_config(work: Path, workers: int) -> str:
    return f"""
data_dir             = "{work / "data"}"
bind_addr            = "{HOST}"
log_level            = "WARN"
disable_update_check = true
advertise {{
  http = "{HOST}"
  rpc  = "{HOST}"
  serf = "{HOST}"
}}
consul {{
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
limits {{
  http_max_conns_per_client = 0
  rpc_max_conns_per_client  = 0
}}
server {{
  enabled                = true
  bootstrap_expect       = 1
  num_schedulers         = {workers}
  min_heartbeat_ttl      = "2h"
  failover_heartbeat_ttl = "2h"
}}
"""


def call(method: str, path: str, body: Json | None = None) -> tuple[Any, int]:
    """Make one HTTP request; return the decoded body and the index for a blocking query."""
    with contextlib.closing(http.client.HTTPConnection(HOST, HTTP_PORT, timeout=120)) as conn:
        conn.request(method, path, json.dumps(body).encode() if body else None)
        response = conn.getresponse()
        data = response.read()
    if response.status != 200:
        raise RuntimeError(f"{method} {path}: {response.status} {data[:300]!r}")
    return json.loads(data), int(response.getheader("X-Nomad-Index", "0"))


def rpc(method: str, body: Json) -> Json:
    """Make one call on Nomad's RPC port: a protocol byte, then a header and a body each way."""
    with socket.create_connection((HOST, RPC_PORT), timeout=30) as sock:
        header = msgpack.packb({"ServiceMethod": method, "Seq": 1})
        sock.sendall(b"\x01" + header + msgpack.packb({"Region": "global", **body}))
        with sock.makefile("rb", buffering=0) as stream:
            replies = msgpack.Unpacker(stream, unicode_errors="replace", strict_map_key=False)
            if error := replies.unpack()["Error"]:
                raise RuntimeError(f"{method}: {error}")
            reply: Json = replies.unpack()
            return reply


def register_node(index: int, eni: str, version: str) -> None:
    node_id, secret = str(uuid.uuid4()), str(uuid.uuid4())
    resources: Json = {
        "Cpu": {"CpuShares": NODE_CPU, "TotalCpuCores": 1, "ReservableCpuCores": [0]},
        "Memory": {"MemoryMB": NODE_MEMORY},
        "Networks": [{"Mode": "host", "Device": "eth0"}],
        "Disk": {"DiskMB": NODE_ENI * DISK_PER_SLOT if eni == "disk" else 1_000_000},
    }
    if eni == "device":
        slots = [{"ID": f"eni-{slot}", "Healthy": True} for slot in range(NODE_ENI)]
        resources["Devices"] = [{"Vendor": "net", "Type": "eni", "Name": "eni", "Instances": slots}]
    node = {
        "ID": node_id,
        "SecretID": secret,
        "Name": f"node-{index}",
        "Datacenter": zone_of(index),
        "NodePool": "default",
        "Status": "initializing",
        "Attributes": {"kernel.name": "linux", "nomad.version": version, "driver.exec": "1"},
        "Drivers": {"exec": {"Detected": True, "Healthy": True}},
        "NodeResources": resources,
    }
    rpc("Node.Register", {"Node": node})  # A new node has no token until it is registered.
    rpc("Node.UpdateStatus", {"NodeID": node_id, "Status": "ready", "AuthToken": secret})


def job(name: str, count: int, mode: str, eni: str) -> Json:
    resources: Json = {"CPU": TASK_CPU, "MemoryMB": TASK_MEMORY}
    if eni == "device":
        resources["Devices"] = [{"Name": "eni", "Count": 1}]
    group: Json = {
        "Name": "app",
        "Count": count,
        "EphemeralDisk": {"SizeMB": DISK_PER_SLOT},
        "Update": {"MaxParallel": 0},  # No deployment to track: fake nodes never report health.
        "Tasks": [
            {"Name": "app", "Driver": "exec", "Config": {"command": "app"}, "Resources": resources}
        ],
    }
    groups = [group]
    if mode == "spread":
        group["Spreads"] = [{"Attribute": "${node.datacenter}", "Weight": 100}]
    elif mode == "groups":
        groups = [
            group
            | {
                "Name": zone,
                "Count": len(range(offset, count, len(ZONES))),
                "Constraints": [{"LTarget": "${node.datacenter}", "Operand": "=", "RTarget": zone}],
            }
            for offset, zone in enumerate(ZONES[:count])
        ]
    return {"Job": {"ID": name, "Type": "service", "Datacenters": ["*"], "TaskGroups": groups}}


def wait_for_placements(expected: int, deadline: float) -> None:
    """Follow the job summaries, which change in the same commit as the allocations."""
    index = placed = 0
    while time.monotonic() < deadline:
        jobs, index = call("GET", f"/v1/jobs?index={index}&wait=200ms")
        placed = sum(g["Starting"] for j in jobs for g in j["JobSummary"]["Summary"].values())
        if placed >= expected:
            return
        time.sleep(0.1 if placed < 0.9 * expected else 0.02)
    raise TimeoutError(f"only {placed} of {expected} tasks were placed")


def probe(name: str, mode: str, eni: str) -> float:
    """Seconds from submitting a one-task job until its allocation can be read."""
    body, index, start = job(name, 1, mode, eni), 0, time.monotonic()
    call("PUT", "/v1/jobs", body)
    while time.monotonic() < start + 30:
        allocations, index = call("GET", f"/v1/job/{name}/allocations?index={index}&wait=1s")
        if allocations:
            return time.monotonic() - start
    raise TimeoutError(f"{name} was not placed")


def measure(args: argparse.Namespace, work: Path) -> Json:
    total = args.services * args.tasks
    config = work / "server.hcl"
    config.write_text(server_config(work, args.workers))
    argv = [program("nomad"), "agent", f"-config={config}"]
    with Server(argv, work, args.gogc) as server, ThreadPoolExecutor(SUBMITTERS) as pool:
        # The signing key appears once the server has finished becoming the leader.
        server.wait_until(lambda: call("GET", "/.well-known/jwks.json")[0]["keys"])
        version = call("GET", "/v1/agent/self")[0]["member"]["Tags"]["build"]
        list(pool.map(lambda i: register_node(i, args.eni, version), range(args.nodes)))
        jobs = [job(f"svc-{i}", args.tasks, args.mode, args.eni) for i in range(args.services)]
        time.sleep(1)

        cpu, own, host = server.cpu_seconds(), time.process_time(), host_busy_seconds()
        start = time.monotonic()
        list(pool.map(lambda body: call("PUT", "/v1/jobs", body), jobs))
        submitted = time.monotonic() - start
        wait_for_placements(total, start + args.timeout)
        seconds = time.monotonic() - start
        cpu, own = server.cpu_seconds() - cpu, time.process_time() - own
        unrelated = max(0.0, host_busy_seconds() - host - cpu - own)
        peak_rss = server.peak_rss_mib()

        time.sleep(2)
        latencies = []
        for i in range(args.probes):
            latencies.append(probe(f"probe-{i}", args.mode, args.eni))
            time.sleep(0.05)
        allocations, _ = call("GET", "/v1/allocations?task_states=false")
    placements = [
        (a["JobID"], a["NodeName"])
        for a in allocations
        if a["JobID"].startswith("svc-") and a["DesiredStatus"] == "run"
    ]
    return {
        "peer": "nomad",
        "version": version,
        "settings": {
            key: getattr(args, key)
            for key in ("nodes", "services", "tasks", "mode", "eni", "workers", "gogc")
        },
        "seconds": round(seconds, 3),
        "placements_per_second": round(total / seconds, 1),
        "submit_seconds": round(submitted, 3),
        "server_cpu_seconds": round(cpu, 2),
        "server_peak_rss_mib": peak_rss,
        "driver_cpu_seconds": round(own, 2),
        "unrelated_cpu_seconds": round(unrelated, 2),
        "latency_ms": summarize_latency(latencies),
        "audit": audit(placements, total),
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=positive, default=1000)
    parser.add_argument("--services", type=positive, default=100)
    parser.add_argument("--tasks", type=positive, default=100, help="tasks per service")
    parser.add_argument("--probes", type=positive, default=50, help="latency samples")
    parser.add_argument("--mode", choices=("spread", "binpack", "groups"), default="spread")
    parser.add_argument("--eni", choices=("disk", "device"), default="disk")
    parser.add_argument("--workers", type=positive, default=os.cpu_count() or 1)
    parser.add_argument("--gogc", type=positive, default=100, help="GOGC for the server")
    parser.add_argument("--timeout", type=positive, default=300, help="seconds for the storm")
    parser.add_argument("--json", action="store_true", help="print the result on one line")
    args = parser.parse_args()

    enter_private_network()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with tempfile.TemporaryDirectory(prefix="nomad-peer-") as work:
        result = measure(args, Path(work))
    print(json.dumps(result, indent=None if args.json else 2))
    return 0 if result["audit"]["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
