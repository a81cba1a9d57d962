"""Runs one task from start to stop, then prints its trace. A task's id is its trace id.

Run it with Moorage up: eval "$(moorage env)"; python examples/tracing.py
"""

import asyncio
import os
import sys
from typing import Any

import aiohttp

from moorage import Client, Unavailable

TRACED = {
    "serviceName": "traced",
    "desiredCount": 1,
    "taskDefinition": {
        "family": "traced",
        "containerDefinitions": [{"name": "sleep", "memory": 16, "command": ["sleep", "86400"]}],
    },
}


async def run_one_task() -> str:
    # Entering the stream before deploying makes sure that no change is missed.
    async with Client() as client, client.task_changes(service="traced") as changes:
        await (await client.deploy(TRACED)).wait()
        await client.deploy({"action": "delete", "serviceName": "traced"})
        return await anext(change.task_id async for change in changes if change.state == "STOPPED")


async def fetch_spans(jaeger: str, task_id: str) -> list[dict[str, Any]]:
    """A trace grows as its task goes on, so wait for the span that ends it."""
    async with aiohttp.ClientSession() as http:
        while True:
            async with http.get(f"{jaeger}/api/traces/{task_id}") as reply:
                spans = (await reply.json())["data"][0]["spans"] if reply.ok else []
            if any(span["operationName"].startswith("STOPPED") for span in spans):
                return sorted(spans, key=lambda span: (span["startTime"], span["spanID"]))
            await asyncio.sleep(0.2)


async def main(jaeger: str) -> None:
    async with asyncio.timeout(120):
        task_id = await run_one_task()
        spans = await fetch_spans(jaeger, task_id)
    for span in spans:
        start = (span["startTime"] - spans[0]["startTime"]) / 1000
        took = f", for {span['duration'] // 1000} ms" if span["duration"] >= 1000 else ""
        print(f"{start:7.0f} ms  {span['operationName']}{took}")
    print(f"{jaeger}/trace/{task_id}")


if __name__ == "__main__":
    if "MOORAGE_JAEGER_URL" not in os.environ:
        sys.exit('MOORAGE_JAEGER_URL is not set. Run: eval "$(moorage env)"')
    try:
        asyncio.run(main(os.environ["MOORAGE_JAEGER_URL"]))
    except Unavailable as error:
        sys.exit(str(error))
