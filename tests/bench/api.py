"""A page of ListTasks and of DescribeTasks, through boto3, as the cluster grows."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from tests.bench.preemption import complete
from tests.support.ecs import Ecs, check_reply
from tests.support.specs import service
from tests.support.stack import stack_in

TASKS_PER_SERVICE = 100


async def grow(stack, numbers):
    async with stack.client(timeout=60) as client:
        size = {"network": "none"}
        await complete(
            client, [service(f"s{n}", TASKS_PER_SERVICE, 16, 16, **size) for n in numbers]
        )


def timed(call, **request):
    began = time.perf_counter()
    reply = call(**request)
    return 1000 * (time.perf_counter() - began), reply


def measure(client):
    """Twenty pages of 100, each followed by its DescribeTasks."""
    first, page = timed(client.list_tasks)
    listing, describing = [], []
    for _ in range(20):
        took, page = timed(client.list_tasks, nextToken=page["nextToken"])
        listing.append(took)
        took, described = timed(client.describe_tasks, tasks=page["taskArns"])
        describing.append(took)
        assert len(described["tasks"]) == 100
    return first, statistics.median(listing), statistics.median(describing)


def main():
    with tempfile.TemporaryDirectory() as directory, stack_in(Path(directory, "home")) as stack:
        stack.run("up", "--detach", "--no-agent")
        client = Ecs(stack.endpoints()).client
        client.meta.events.unregister("after-call", check_reply)
        print("A page of 100, as boto3 sees it; the median of twenty")
        with stack.simulating(500):
            for numbers in (range(50), range(50, 500)):
                asyncio.run(grow(stack, numbers))
                time.sleep(len(numbers) / 15)  # For the traces, which would share the cores.
                first, listing, describing = measure(client)
                print(
                    f"  {numbers.stop * TASKS_PER_SERVICE:6,} tasks: ListTasks {listing:.0f} ms, "
                    f"DescribeTasks {describing:.0f} ms; the first call {first:.0f} ms"
                )


if __name__ == "__main__":
    main()
