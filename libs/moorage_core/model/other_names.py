"""Takes other teams' names out of what a credential that is bound to queues is told.

A reason is stored once, in the words that an administrator needs. These are the phrases in which
the scheduler and preemption name a service or a queue that is not the task's own.
tests/unit/test_other_names.py fails when a message begins to name something new.
"""

import re

from moorage_core.model.caller import Caller

_NAME = r"[\w-]+(?::[\w-]+)*"
_NAMES = rf"{_NAME}(, (?!and ){_NAME})*( and \d+ more)?"
_ONLY_IT = r"it(?![\w:-]|, (?!and )| and \d+ more)"
"""The word, and not the first in a list of services."""
_PHRASES = (
    (
        re.compile(rf"for service {_NAME}, which has the higher priority -?\d+"),
        "for a service with a higher priority",
    ),
    (
        re.compile(rf"for service {_NAME}, which is within the guarantee of queue root(\.[\w-]+)*"),
        "for a service that is within its queue's guarantee",
    ),
    # Whatever follows the name, even if the reason has been cut short.
    (re.compile(rf"(Preempted in queue \S+) for service {_NAME}.*"), r"\1 for another service"),
    (
        re.compile(rf"kept for (?!{_ONLY_IT}|other tasks){_NAMES}"),
        "kept for other tasks",
    ),
    (re.compile(r"is written by task \w+ \([^)]*\)?"), "is written by another task"),
    (re.compile(r"Task \w+ writes the shared volume"), "Another task writes the shared volume"),
    (re.compile(r"quarantined: .*", re.DOTALL), "quarantined"),
)


def without_other_names(reason: str) -> str:
    for phrase, plain in _PHRASES:
        reason = phrase.sub(plain, reason)
    return reason


def told_to(caller: Caller, reason: str) -> str:
    return without_other_names(reason) if caller.is_bound else reason
