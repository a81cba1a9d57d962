"""How long the dashboard's pages take to answer, on a large cluster with many stuck tasks."""

import asyncio
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from moorage_api.dashboard.routes import SHARED_SECONDS
from tests.bench.preemption import complete
from tests.support.dashboard import Viewer
from tests.support.specs import service
from tests.support.stack import stack_in

INSTANCES, SERVICES, TASKS, STUCK = 5000, 100, 100, 1000
PAGES = ("overview", "stuck", "services", "tasks", "instances", "instances?find=xlarge-42")


async def fill(stack):
    async with stack.client(timeout=120) as client:
        await complete(client, [service(f"web-{n}", TASKS, 1024, 2048) for n in range(SERVICES)])
        for number in range(10):
            await client.deploy(service(f"large-{number}", STUCK // 10, 256, 20_000 + number))


@contextmanager
def large_cluster():
    with tempfile.TemporaryDirectory() as directory, stack_in(Path(directory, "home")) as stack:
        stack.run("up", "--detach", "--no-agent", MOORAGE_STUCK_AFTER="5")
        with stack.simulating(INSTANCES, "--zones", "a,b,c"):
            asyncio.run(fill(stack))
            yield stack


async def measure(stack):
    url, _, ticket = stack.report("open")["url"].partition("/#login=")
    await (viewer := Viewer(url)).log_in(ticket)
    await viewer.until("overview", lambda page: page["stuck"]["tasks"] == STUCK)
    times = {page: [] for page in PAGES}
    for _ in range(7):
        await asyncio.sleep(SHARED_SECONDS + 0.1)
        for page in PAGES:
            began = time.perf_counter()
            await viewer.page(page)
            times[page].append(1000 * (time.perf_counter() - began))
    print(f"{INSTANCES:,} simulated instances, {SERVICES * TASKS:,} tasks running, {STUCK:,} stuck")
    for page, took in times.items():
        print(f"  {page:26} {statistics.median(took):4.0f} ms, the median of seven")


if __name__ == "__main__":
    with large_cluster() as running:
        asyncio.run(measure(running))
