"""The events of `moorage.cluster-events` that are not just a new version of a record."""

from enum import StrEnum
from typing import Literal

import msgspec

from moorage_core.model.queue import Queue, Usage
from moorage_core.model.schedule import Run
from moorage_core.model.service import Request


class Result(StrEnum):
    COMPLETED = "completed"
    UNCHANGED = "unchanged"
    SUPERSEDED = "superseded"
    FAILED = "failed"
    REJECTED = "rejected"


class Answer(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """The final answer to one deployment event."""

    request: Request
    service: str
    result: Result
    reason: str
    cluster: str = ""
    """The cluster that the event named, if that does not exist and the default one answered."""
    addresses: tuple[str, ...] = ()
    """Where clients reach the service, if it is as the event asked."""


class ServiceAction(msgspec.Struct, frozen=True, omit_defaults=True, tag=True, kw_only=True):
    service: str
    level: Literal["INFO", "WARN", "ERROR"]
    name: str
    reason: str
    by: str = ""
    """The credential whose request caused it, if one did and is known."""


class DeploymentChange(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    service: str
    deployment: str
    state: Literal["IN_PROGRESS", "COMPLETED", "FAILED"]
    reason: str
    rolls_back: bool = False
    by: str = ""
    """As in `ServiceAction`."""


class QuotaChange(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    queue: Queue
    usage: Usage
    name: str
    reason: str


class CommandExecuted(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """Committed before the command is started. Its input and output are recorded nowhere."""

    session: str
    task: str
    service: str
    container: str
    command: tuple[str, ...]
    interactive: bool
    key_id: str
    key_name: str
    source: str
    """The address from which the client, or a proxy in front of the API, connected."""


class RunEnded(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """What became of a schedule's firing, even if it started nothing."""

    schedule: str
    queue: str
    run: Run


Event = Answer | ServiceAction | DeploymentChange | QuotaChange | CommandExecuted | RunEnded
