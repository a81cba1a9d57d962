"""Checks the queues to which a new credential or access key is to be bound."""

import re
from collections.abc import Callable, Sequence

from moorage_core.errors import Invalid, did_you_mean
from moorage_ledger.ledger import Ledger

QUEUE = re.compile(r"root(\.[A-Za-z0-9_-]+){0,8}")
MAX_QUEUES, MAX_QUEUE_LENGTH = 100, 255


async def checked_queues(
    ledger: Ledger, queues: Sequence[str], warn: Callable[[str], None]
) -> tuple[str, ...]:
    """Without repeats. One that no cluster has gets only a warning, since it may be made later."""
    if len(queues) > MAX_QUEUES:
        raise Invalid(f"--queue: may be given at most {MAX_QUEUES} times")
    known = set[str]()
    for cluster in await ledger.clusters() if queues else ():
        known |= set(await ledger.cluster(cluster).queues())
    for queue in queues:
        if len(queue) > MAX_QUEUE_LENGTH or not QUEUE.fullmatch(queue):
            hint = did_you_mean(f"root.{queue}", known)
            raise Invalid(f"--queue: {queue[:80]!r} must be a full name, like root.web{hint}")
    for queue in sorted(set(queues) - known):
        hint = did_you_mean(queue, known) or "; `moorage quota apply` creates queues"
        warn(f"--queue: no cluster has a queue named {queue}{hint}")
    return tuple(dict.fromkeys(queues))
