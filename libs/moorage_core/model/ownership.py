"""Which queue owns a family, a secret, a shared volume, or a resource of ELB or Cloud Map.

Each belongs to the default queue of the bound credential that made it. What an unbound one made
belongs to no queue, which is stored as "". The tag `moorage:queue` hands it to another.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from moorage_core.errors import Invalid
from moorage_core.model.caller import Caller
from moorage_core.model.queue import DEFAULT_QUEUE, ROOT, lineage

QUEUE_TAG = "moorage:queue"

_QUEUE = re.compile(rf"(?=.{{1,255}}\Z){ROOT}(\.[\w-]+)*", re.ASCII)


class NameTaken(Invalid):
    """By something that the caller may not see. It says neither what that is, nor whose."""

    def __init__(self, field: str, name: object) -> None:
        super().__init__(f"{field}: the name {name} is not available")


class VolumeOwner(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """It outlives the services that mount the shared volume, as the data does."""

    name: str
    version: int
    queue: str = ""
    made_by_team: bool = False
    """If so, agents refuse one that an engine already has for some other purpose."""


class SecretScope(NamedTuple):
    """Which secrets a task may be given.

    Whoever owns a family can run any command in its tasks, so those get only what that owner can
    read anyway. A family of no queue is an administrator's. Its tasks get the secrets of no queue,
    and those of the team in whose queue they run.
    """

    family_queue: str = ""
    task_queue: str = ""

    def allows(self, secret_queue: str) -> bool:
        if self.family_queue:
            return self.family_queue in lineage(secret_queue)
        above, below = lineage(self.task_queue), lineage(secret_queue)
        return not secret_queue or secret_queue in above or self.task_queue in below


def certificate_scope(queue: str) -> SecretScope:
    """For the routes of a service, or the listeners of a load balancer, in that queue."""
    return SecretScope(task_queue=queue or DEFAULT_QUEUE)


def certificate_key(certificate: str, queue: str) -> str:
    """Its name in the proxies' tables. It has its user's queue, for checking the owner."""
    return certificate if queue in ("", DEFAULT_QUEUE) else f"{queue} {certificate}"


def read_certificate_key(key: str) -> tuple[str, SecretScope]:
    queue, _, certificate = key.rpartition(" ")
    return certificate, certificate_scope(queue)


def team_share(limit: int) -> int:
    """How much of one of the installation's limits a bound credential may fill."""
    return limit // 4


def share_is_full(limit: int, what: str) -> str:
    return (
        f"a team may have at most {team_share(limit)} {what}. "
        "An administrator can make more, and hand them over"
    )


def first_queue(caller: Caller) -> str:
    """Of what the caller makes."""
    return caller.default_queue if caller.is_bound else ""


def checked_queue(caller: Caller, queue: str, field: str) -> str:
    """One to hand something to. It need not exist yet, since each cluster has its own queues."""
    if queue and not _QUEUE.fullmatch(queue):
        raise Invalid(f"{field}: must be a queue's full name, such as {ROOT}.shop")
    if not caller.owns(queue):
        raise Invalid(f"{field}: must be {' or '.join(caller.queues)}, or a queue beneath")
    return queue


def queue_after(
    caller: Caller, queue: str, before: Mapping[str, str], after: Mapping[str, str]
) -> str:
    """The owner of something in `queue`, once its tags have changed. Raises `Invalid`."""
    stated = after.get(QUEUE_TAG)
    if stated == before.get(QUEUE_TAG):
        return queue
    if stated is None:
        return queue if caller.is_bound else ""
    return checked_queue(caller, stated, f"The tag {QUEUE_TAG}")
