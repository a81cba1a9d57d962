"""Deploys a service, says what blocks it, if anything, and prints the final answer.

Run it with Moorage up: python examples/publish.py
"""

import asyncio
import sys

from moorage import Client, Unavailable

SLEEPERS = {
    "serviceName": "sleepers",
    "desiredCount": 3,
    "taskDefinition": {
        "family": "sleepers",
        "containerDefinitions": [{"name": "sleep", "memory": 16, "command": ["sleep", "86400"]}],
    },
}


async def main() -> bool:
    async with Client() as client, asyncio.timeout(120):
        deployment = await client.deploy(SLEEPERS)
        async for action in deployment.actions():
            if action.level != "INFO":
                print("blocked:", action.reason)
        answer = await deployment.wait()
    print(f"{answer.service}: {answer.result}: {answer.reason}")
    return answer.ok


if __name__ == "__main__":
    try:
        sys.exit(0 if asyncio.run(main()) else 1)
    except Unavailable as error:
        sys.exit(str(error))
