"""How long `explain` takes in a large cluster, and what tracing a storm of tasks costs."""

import asyncio
import tempfile
import time
import uuid
from pathlib import Path

import msgspec

from moorage_controller.settings import Settings
from moorage_core.model.commit import Change, Commit, ReservationRequest
from moorage_core.model.lifecycle import RUNNING, STARTING
from moorage_core.model.task import ContainerStatus
from moorage_ledger import Ledger
from moorage_stack.servers import RedisServer
from moorage_watchdog.sampling import trace_limiter
from moorage_watchdog.trace_batch import TraceBatch, decode_traced_commit
from tests.support.api import api_client, api_without_kafka
from tests.support.records import NOW, assigned, instance, waiting

INSTANCES, TASKS, STORM = 5000, 50_000, 10_000


def new_task(service, **demand):
    return msgspec.structs.replace(waiting(service, **demand), id=uuid.uuid4().hex)


async def fill(cluster_ledger):
    """Ten tasks on every instance, and one that fits nowhere."""
    hosts = [instance(f"host-{number}", "abc"[number % 3]) for number in range(INSTANCES)]
    tasks = [new_task(f"s{number // 500}", cpu=400, memory=256) for number in range(TASKS)]
    stuck = new_task("big", cpu=2048)
    changes = [Change(instance=host) for host in hosts]
    changes += [Change(tasks=[task]) for task in (*tasks, stuck)]
    async for _ in cluster_ledger.commit(changes):
        pass
    placed = [assigned(task, hosts[n % INSTANCES].id) for n, task in enumerate(tasks)]
    groups = (placed[start : start + 500] for start in range(0, TASKS, 500))
    async for _ in cluster_ledger.reserve(
        ReservationRequest(own[0].group, 1, own) for own in groups
    ):
        pass
    return stuck


async def time_explain(redis):
    async with Ledger(redis.url, timeout=60) as ledger, api_without_kafka(redis) as api:
        stuck = await fill(ledger.cluster("default"))
        began = time.perf_counter()
        found = await api_client(api).explain(stuck.id[:8])
        seconds = time.perf_counter() - began
    assert (found.instances, found.misses[0].lacks[0].holders[0].amount) == (INSTANCES, 400)
    print(f"explain, with {INSTANCES:,} instances and {TASKS:,} tasks")
    print(f"  {seconds:.2f} s, with the API loading the cluster from Redis")


def time_tracing():
    """From the records on Kafka to spans. Faust's and the exporter's work is not in it."""
    records, running = [], (ContainerStatus("app", "RUNNING"),)
    for _ in range(STORM // 100):
        created = [new_task("web", cpu=128) for _ in range(100)]
        placed = [assigned(task, "host") for task in created]
        starting = [task.enter(STARTING, NOW, "starting") for task in placed]
        started = [t.enter(RUNNING, NOW, "", started_at=NOW, containers=running) for t in starting]
        for tasks in created, placed, starting, started:
            commit = Commit(cluster="c", sequence=len(records) + 1, at=NOW, tasks=tuple(tasks))
            records.append(msgspec.msgpack.encode(commit))
    print(f"Building spans, for {STORM:,} tasks that start at once")
    for rate in Settings().trace_rate, STORM:
        batch, began = TraceBatch({}.get, trace_limiter(rate), 30), time.process_time()
        for record in records:
            batch.record(decode_traced_commit(record))
        batch.changed_pages()
        cpu = time.process_time() - began
        print(f"  {cpu:.2f} s of CPU and {len(batch.spans):,} spans, at a rate of {rate:,}")


if __name__ == "__main__":
    time_tracing()
    with tempfile.TemporaryDirectory() as home, RedisServer(Path(home)) as redis:
        asyncio.run(time_explain(redis))
