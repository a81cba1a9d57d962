"""A gang: tasks that are created together, and reserved in one atomic step or not at all."""

import msgspec

from moorage_core.model.lifecycle import Instant

MAX_GANG_SIZE = 100
"""A gang is created, reserved and stopped in one commit each."""
GANG = "gang"
"""The `cause` of the stop of a task whose gang has lost another member."""


class Gang(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """Each member's record has this. A gang never gains a member: a new gang replaces it."""

    id: str
    size: int
    turns: int = 0
    """How many times capacity has been kept for it while it waited. See `scheduler/gang_turns`."""
    turn_ends: Instant = 0
    """Of the latest of those."""
