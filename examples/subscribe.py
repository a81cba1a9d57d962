"""Prints each change to any task, until Ctrl-C. Run again, it carries on where it left off.

Run it with Moorage up: python examples/subscribe.py
"""

import asyncio
from contextlib import suppress

from moorage import Client


async def main() -> None:
    async with Client() as client:
        async for change in client.task_changes(group_id="subscribe-example", from_start=True):
            print(change.task_id[:8], change.service, change.state, change.reason, flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
