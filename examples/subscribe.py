"""Prints each change to any task, until Ctrl-C. Run again, it carries on where it left off.

Run it with Moorage up: python examples/subscribe.py
"""

import asyncio
import sys

from moorage import Client, Unavailable


async def main() -> None:
    async with Client() as client:
        async for change in client.task_changes(group_id="subscribe-example", from_start=True):
            print(change.task_id[:8], change.service, change.state, change.reason, flush=True)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except KeyboardInterrupt:
        pass
    except Unavailable as error:
        sys.exit(str(error))
