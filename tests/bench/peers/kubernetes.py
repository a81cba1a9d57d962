"""Measure etcd, kube-apiserver and kube-scheduler under a deploy storm; print one JSON result.

etcd keeps its log on disk and syncs it on every commit. Nodes are bare Node objects with no
kubelet, so the measurement ends when a binding is committed, not when a pod starts. Pods are
created directly, which spares Kubernetes the cost of its Deployment and ReplicaSet controllers.
An ENI slot is the node's `pods` limit, as it is on EKS. Client rate limits, in-flight limits
and API priority and fairness are all out of the way.

Modes:
  end-to-end      the scheduler is running; timed from the first create to the last binding
  scheduler-only  pods are created first; timed from the first binding to the last

Needs Linux and openssl. The script enters its own loopback-only network namespace, so run it as
root or under `unshare --map-root-user`. Data goes under TMPDIR, which should be on a real disk.
"""

import argparse
import contextlib
import http.client
import json
import secrets
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.peers.common import (
    HOST,
    NODE_CPU,
    NODE_ENI,
    NODE_MEMORY,
    TASK_CPU,
    TASK_MEMORY,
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

API_PORT, ETCD_PORT, ETCD_PEER_PORT = 6443, 2379, 2380
SUBMITTERS = 16
MAX_WATCHES = 1000
PODS = "/api/v1/namespaces/default/pods"
ZONE_LABEL = "topology.kubernetes.io/zone"
PROTOBUF = "application/vnd.kubernetes.protobuf"


class Api:
    """Throwaway credentials for the API server, and a minimal client that uses them."""

    def __init__(self, work: Path) -> None:
        self.cert, self.key, self.tokens = work / "tls.crt", work / "tls.key", work / "tokens.csv"
        self.token = secrets.token_hex(16)
        self.tokens.write_text(f"{self.token},bench,bench,system:masters\n")
        request = [
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-days",
            "1",
            "-subj",
            "/CN=bench",
            "-addext",
        ]
        outputs = ["-keyout", str(self.key), "-out", str(self.cert)]
        subprocess.run(
            [program("openssl"), *request, f"subjectAltName=IP:{HOST}", *outputs],
            check=True,
            capture_output=True,
            timeout=30,
        )
        self.tls = ssl.create_default_context(cafile=self.cert)

    def connect(self, timeout: float = 60) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(HOST, API_PORT, context=self.tls, timeout=timeout)

    def send(
        self,
        conn: http.client.HTTPSConnection,
        path: str,
        body: bytes | None = None,
        accept: str = PROTOBUF,
    ) -> http.client.HTTPResponse:
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Accept": accept,
        }
        conn.request("POST" if body else "GET", path, body, headers)
        response = conn.getresponse()
        if response.status not in (200, 201):
            raise RuntimeError(f"{path}: {response.status} {response.read()[:300]!r}")
        return response

    def get(self, path: str) -> bytes:
        with contextlib.closing(self.connect()) as conn:
            return self.send(conn, path, accept="application/json").read()

    def create_all(self, path: str, bodies: list[bytes]) -> None:
        def create_share(offset: int) -> None:
            with contextlib.closing(self.connect()) as conn:
                for body in bodies[offset::SUBMITTERS]:
                    self.send(conn, f"{path}?fieldValidation=Ignore", body).read()

        with ThreadPoolExecutor(SUBMITTERS) as pool:
            list(pool.map(create_share, range(SUBMITTERS)))


def field(message: bytes, number: int) -> bytes:
    """Return a field of a protobuf message whose fields up to it are all length-delimited."""
    at = 0
    while at < len(message):
        tag, size = message[at], 0
        for shift in range(0, 64, 7):
            at += 1
            size |= (message[at] & 0x7F) << shift
            if message[at] < 0x80:
                break
        if tag >> 3 == number:
            return message[at + 1 : at + 1 + size]
        at += 1 + size
    raise ValueError(f"no field {number}")


class Bindings:
    """Records when each pod becomes bound, from a watch on pods that have a node."""

    def __init__(self, api: Api, timeout: float) -> None:
        self.times: list[float] = []
        self.changed = threading.Condition()
        threading.Thread(target=self._follow, args=(api, timeout), daemon=True).start()

    def _follow(self, api: Api, timeout: float) -> None:
        path, version = f"{PODS}?watch=1&fieldSelector=spec.nodeName!%3D&resourceVersion=", "0"
        with contextlib.suppress(OSError, http.client.HTTPException):
            for _ in range(MAX_WATCHES):  # The server drops a watch that lags during a burst.
                with contextlib.closing(api.connect(timeout)) as conn:
                    stream = api.send(conn, path + version)
                    while len(length := stream.read(4)) == 4:
                        version = self._record(stream.read(int.from_bytes(length, "big")))

    def _record(self, event: bytes) -> str:
        """Count one WatchEvent and return the resource version to resume from."""
        if field(event, 1) == b"ERROR":
            raise RuntimeError(f"the watch failed: {event!r}")
        if field(event, 1) == b"ADDED":
            with self.changed:
                self.times.append(time.monotonic())
                self.changed.notify_all()
        envelope = field(field(event, 2), 1).removeprefix(b"k8s\0")
        metadata = field(field(envelope, 2), 1)
        return field(metadata, 6).decode()

    def wait_for(self, count: int, timeout: float) -> float:
        with self.changed:
            if not self.changed.wait_for(lambda: len(self.times) >= count, timeout):
                raise TimeoutError(f"only {len(self.times)} of {count} pods were bound")
            return self.times[count - 1]


def etcd_argv(work: Path) -> list[str]:
    client, peer = f"http://{HOST}:{ETCD_PORT}", f"http://{HOST}:{ETCD_PEER_PORT}"
    return [
        program("etcd"),
        f"--data-dir={work / 'etcd'}",
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--logger=zap",
        "--log-level=error",
    ]


def apiserver_argv(api: Api) -> list[str]:
    return [
        program("kube-apiserver"),
        f"--etcd-servers=http://{HOST}:{ETCD_PORT}",
        f"--bind-address={HOST}",
        f"--advertise-address={HOST}",
        f"--secure-port={API_PORT}",
        f"--tls-cert-file={api.cert}",
        f"--tls-private-key-file={api.key}",
        f"--token-auth-file={api.tokens}",
        f"--service-account-key-file={api.key}",
        f"--service-account-signing-key-file={api.key}",
        f"--service-account-issuer=https://{HOST}:{API_PORT}",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        # Both plugins rely on controllers that are not running.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        "--enable-priority-and-fairness=false",
        "--max-requests-inflight=0",
        "--max-mutating-requests-inflight=0",
        "--profiling=false",
    ]


def scheduler_argv(args: argparse.Namespace, work: Path, api: Api) -> list[str]:
    cluster = {"server": f"https://{HOST}:{API_PORT}", "certificate-authority": str(api.cert)}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "bench", "cluster": cluster}],
        "users": [{"name": "bench", "user": {"token": api.token}}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
        "current-context": "bench",
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(work / "kubeconfig"), "qps": 1e5, "burst": 100_000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": args.score_percent,
        "parallelism": args.parallelism,
    }
    (work / "kubeconfig").write_text(json.dumps(kubeconfig))
    (work / "scheduler.json").write_text(json.dumps(config))
    binary = program("kube-scheduler")
    return [binary, f"--config={work / 'scheduler.json'}", "--secure-port=0"]


def millicores(cpu_units: int) -> str:
    return f"{cpu_units * 1000 // 1024}m"


def node(index: int) -> bytes:
    name = f"node-{index}"
    capacity = {"cpu": millicores(NODE_CPU), "memory": f"{NODE_MEMORY}Mi", "pods": str(NODE_ENI)}
    labels = {ZONE_LABEL: zone_of(index), "kubernetes.io/hostname": name}
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    body = {"metadata": {"name": name, "labels": labels}, "status": status}
    return json.dumps({"apiVersion": "v1", "kind": "Node", **body}).encode()


def pod(service: str, index: int, spread: str) -> bytes:
    requests = {"cpu": millicores(TASK_CPU), "memory": f"{TASK_MEMORY}Mi"}
    labels = {"service": service}
    spec: Json = {
        "containers": [{"name": "app", "image": "app:1", "resources": {"requests": requests}}]
    }
    if spread != "none":
        spec["topologySpreadConstraints"] = [
            {
                "maxSkew": 1,
                "topologyKey": ZONE_LABEL,
                "whenUnsatisfiable": "DoNotSchedule" if spread == "hard" else "ScheduleAnyway",
                "labelSelector": {"matchLabels": labels},
            }
        ]
    body = {"metadata": {"name": f"{service}-{index}", "labels": labels}, "spec": spec}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", **body}).encode()


def measure(args: argparse.Namespace, work: Path, stack: contextlib.ExitStack) -> Json:
    total = args.services * args.tasks
    api = Api(work)
    servers: list[Server] = []

    def start_server(argv: list[str]) -> Server:
        servers.append(stack.enter_context(Server(argv, work, args.gogc)))
        return servers[-1]

    start_server(etcd_argv(work))
    apiserver = start_server(apiserver_argv(api))
    apiserver.wait_until(lambda: api.get("/readyz") and api.get("/api/v1/namespaces/default"))
    version = json.loads(api.get("/version"))["gitVersion"]
    api.create_all("/api/v1/nodes", [node(i) for i in range(args.nodes)])
    pods = [
        pod(f"svc-{s}", t, args.spread) for s in range(args.services) for t in range(args.tasks)
    ]
    scheduler = scheduler_argv(args, work, api)
    bindings = Bindings(api, args.timeout)

    # Bind one pod first to prove that the scheduler is warm, or else create the whole backlog.
    end_to_end = args.mode == "end-to-end"
    warmup = [pod("warmup", 0, args.spread)] if end_to_end else []
    start = time.monotonic()
    api.create_all(PODS, warmup or pods)
    submitted = time.monotonic() - start
    start_server(scheduler)
    start = bindings.wait_for(1, 60)

    before = [server.cpu_seconds() for server in servers]
    own, host = time.process_time(), host_busy_seconds()
    if end_to_end:
        start = time.monotonic()
        api.create_all(PODS, pods)
        submitted = time.monotonic() - start
    seconds = bindings.wait_for(len(warmup) + total, args.timeout) - start
    cpu = {
        s.name: round(s.cpu_seconds() - used, 2) for s, used in zip(servers, before, strict=True)
    }
    own = time.process_time() - own
    unrelated = max(0.0, host_busy_seconds() - host - sum(cpu.values()) - own)
    rss = {server.name: server.peak_rss_mib() for server in servers}

    time.sleep(2)
    latencies = []
    with contextlib.closing(api.connect()) as conn:
        conn.connect()
        for i in range(args.probes):
            body, start = pod(f"probe-{i}", 0, args.spread), time.monotonic()
            api.send(conn, PODS, body).read()
            latencies.append(bindings.wait_for(len(warmup) + total + i + 1, 30) - start)
            time.sleep(0.05)
    placements = [
        (p["metadata"]["labels"]["service"], p["spec"]["nodeName"])
        for p in json.loads(api.get(PODS))["items"]
        if p["metadata"]["name"].startswith("svc-") and p["spec"].get("nodeName")
    ]
    settings = [
        "nodes",
        "services",
        "tasks",
        "mode",
        "spread",
        "score_percent",
        "parallelism",
        "gogc",
    ]
    return {
        "peer": "kubernetes",
        "version": version,
        "settings": {key: getattr(args, key) for key in settings},
        "seconds": round(seconds, 3),
        "placements_per_second": round(total / seconds, 1) if seconds else None,
        "submit_seconds": round(submitted, 3),
        "server_cpu_seconds": round(sum(cpu.values()), 2),
        "server_peak_rss_mib": sum(rss.values()),
        "cpu_seconds_by_server": cpu,
        "peak_rss_mib_by_server": rss,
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
    parser.add_argument("--mode", choices=("end-to-end", "scheduler-only"), default="end-to-end")
    parser.add_argument("--spread", choices=("hard", "soft", "none"), default="hard")
    parser.add_argument(
        "--score-percent",
        type=int,
        default=10,
        help="percentageOfNodesToScore; 0 is the slower Kubernetes default",
    )
    parser.add_argument("--parallelism", type=positive, default=16, help="scheduler goroutines")
    parser.add_argument("--gogc", type=positive, default=100, help="GOGC for the servers")
    parser.add_argument("--timeout", type=positive, default=300, help="seconds for the storm")
    parser.add_argument("--json", action="store_true", help="print the result on one line")
    args = parser.parse_args()

    enter_private_network()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with contextlib.ExitStack() as stack:
        work = stack.enter_context(tempfile.TemporaryDirectory(prefix="kube-peer-"))
        result = measure(args, Path(work), stack)
    print(json.dumps(result, indent=None if args.json else 2))
    return 0 if result["audit"]["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
