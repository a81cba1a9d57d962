"""100 services of 100 tasks at once, on 1,000 simulated instances, through a whole stack.

The clock runs from the first publish until the relay sends on the commit with the last placement,
which it can read only once Redis has synced it. The times are taken from Kafka afterwards, so that
measuring costs the run nothing.
"""

import asyncio
import tempfile
import time
from collections import Counter
from pathlib import Path

from moorage_bus import kafka
from moorage_core.commit import decode_commit
from tests.support.specs import service
from tests.support.stack import stack_in

INSTANCES, SERVICES, TASKS = 1000, 100, 100
ZONES = "a,b,c"


async def deploy_all(stack, **fields):
    """Returns the time of the first publish, in milliseconds."""
    async with stack.client(timeout=30) as client:
        await (await client.deploy(service("warm-up", 0))).wait(60)
        events = [
            service(f"storm-{number}", TASKS, 128, 256, fields=fields) for number in range(SERVICES)
        ]
        began = time.time() * 1000
        handles = await asyncio.gather(*map(client.deploy, events))
        answers = await asyncio.gather(*(handle.wait(300) for handle in handles))
    assert {answer.result for answer in answers} == {"completed"}
    return began


async def read_transitions(stack):
    """For each state, when each task was first told of in it; and each task's last version."""
    reached, tasks = {"ASSIGNED": {}, "RUNNING": {}}, {}
    async with kafka.consumer(stack.endpoints()) as consumer:
        [partition] = await kafka.partitions_of(consumer, kafka.TRANSITIONS)
        consumer.assign([partition])
        end = (await consumer.end_offsets([partition]))[partition]
        while await consumer.position(partition) < end:
            record = await consumer.getone()
            for task in decode_commit(record.value).tasks:
                tasks[task.id] = task
                reached.get(task.state, {}).setdefault(task.id, record.timestamp)
    return reached, tasks.values()


def check_spread(tasks):
    in_zone = Counter((task.group, task.zone) for task in tasks)
    assert len(in_zone) == SERVICES * len(ZONES.split(","))
    assert max(in_zone.values()) - min(in_zone.values()) <= 1


def main():
    with tempfile.TemporaryDirectory() as directory, stack_in(Path(directory, "home")) as stack:
        stack.run("up", "--detach", "--no-agent")
        with stack.simulating(INSTANCES, "--zones", ZONES, "--trunking"):
            began = asyncio.run(deploy_all(stack))
            [audit] = stack.report("audit")
            reached, tasks = asyncio.run(read_transitions(stack))

    total = SERVICES * TASKS
    assert len(tasks) == audit["assignments"] == total
    assert (audit["misfits"], audit["mismatches"]) == (0, [])
    check_spread(tasks)
    print(f"{SERVICES} services of {TASKS} tasks, on {INSTANCES:,} simulated instances")
    for state, words in (("ASSIGNED", "placements"), ("RUNNING", "tasks RUNNING")):
        seconds = (max(reached[state].values()) - began) / 1000
        print(f"  {total / seconds:7,.0f} {words} per second ({seconds:.2f} s)")
    print("  The audit is clean, and every service is spread evenly over the zones.")


if __name__ == "__main__":
    main()
