"""Lowers a queue's quota under four running tasks, and follows the two that have to stop.

It has a cluster of its own, since a tree of queues replaces the one before. With Moorage up:

    moorage agent --simulate m5.large --cluster quota-example &
    python examples/quota.py
"""

import asyncio
import sys
from typing import Any

from moorage import Client, MoorageError

CLUSTER = "quota-example"
SLEEPERS = {
    "cluster": CLUSTER,
    "serviceName": "sleepers",
    "desiredCount": 4,
    "queue": "root.lab",
    "taskDefinition": {
        "family": "sleepers",
        "containerDefinitions": [{"name": "sleep", "memory": 64, "command": ["sleep", "86400"]}],
    },
}


def tree(memory: int) -> dict[str, Any]:
    lab = {"name": "root.lab", "max": {"memory": memory}, "preemption": {"delay": "3s"}}
    return {"cluster": CLUSTER, "queues": [lab]}


async def main() -> None:
    async with Client() as client:
        await client.apply_quota(tree(256))
        print((await (await client.deploy(SLEEPERS)).wait(60)).reason)

        async with client.task_changes(cluster=CLUSTER) as changes:
            report = await client.apply_quota(tree(128))
            print(report.changes["root.lab"])
            doomed = {victim.task_id for victim in report.victims}
            async for change in changes:
                print(f"{change.task_id[:8]}  {change.state:8}  {change.reason}")
                if change.state == "STOPPED":
                    doomed.discard(change.task_id)
                if not doomed:
                    break

        deletion = {"action": "delete", "cluster": CLUSTER, "serviceName": "sleepers"}
        await (await client.deploy(deletion)).wait(60)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except (MoorageError, TimeoutError) as error:
        sys.exit(str(error))
