"""What the ingress service and the proxy program share: a directory, and messages on a socket.

Only the service writes the tables, so the program can start from them with no control plane.
"""

import fcntl
import os
import secrets
from pathlib import Path
from typing import Self

import msgspec

from moorage_controller.home import home_dir
from moorage_controller.settings import Settings, variable
from moorage_core.errors import MoorageError
from moorage_core.model.ingress_status import Requests
from moorage_core.routing.dead_hosts import Host

Hosts = dict[str, Host]
"""By instance."""


class ProxyState(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to `POST /sync`, which has the program read the directory again."""

    reading: int
    """The number of that reading."""
    served: int
    """The last reading that every port serves, except those that have a problem."""
    problems: dict[int, str]
    """By port."""
    certificates: str | None
    """The digest of the last `PUT /certificates`."""
    silent: list[str]
    answering: list[str]
    """Both are instances whose agent is disconnected."""


class Certificates(msgspec.Struct, frozen=True):
    digest: str
    pems: dict[str, str | None]
    """By secret: the chain and the key. None keeps what the program has."""


class RequestCount(msgspec.Struct, frozen=True, array_like=True):
    """One item of the answer to `GET /requests`."""

    cluster: str
    service: str
    code: str
    count: float


class RequestTotal(msgspec.Struct, frozen=True, array_like=True):
    """One item of the answer to `GET /totals`. A service that could not be counted has none."""

    cluster: str
    service: str
    count: float


class ReleaseCount(msgspec.Struct, frozen=True, array_like=True):
    """One item of the answer to `POST /releases`, which has what is new since the last."""

    release: str
    is_new: bool
    requests: Requests


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.ports = path / "ports"
        """Has a `PortTable` for each port, as PORT.json."""
        self.hosts = path / "hosts.json"
        self.zone = path / "zone.sqlite"
        self._locks: dict[str, int] = {}

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(Path(settings.ingress_dir or home_dir() / "ingress").absolute())

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.ports.mkdir(mode=0o700, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            name = variable("ingress_dir")
            raise MoorageError(f"{name}: cannot use {self.path}: {error.strerror}") from None
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in (*self._locks.values(), self._descriptor):
            os.close(descriptor)

    @property
    def socket(self) -> str:
        """By way of the open directory, because a socket's path may have only 107 bytes."""
        return f"/proc/self/fd/{self._descriptor}/proxy.sock"

    def lock(self, name: str) -> bool:
        """Whether this process has the lock, which it takes if that is free."""
        if name not in self._locks:
            descriptor = os.open(self.path / f"{name}.lock", os.O_CREAT | os.O_WRONLY, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return False
            self._locks[name] = descriptor
        return True

    def proxy_id(self) -> str:
        """It outlasts the service's replicas, as the routes in the directory do."""
        path = self.path / "id"
        if not (path.exists() and path.read_text()):
            write_atomically(path, secrets.token_hex(8).encode())
        return path.read_text()

    def port_files(self) -> dict[int, Path]:
        return {int(path.stem): path for path in self.ports.glob("*.json") if path.stem.isdecimal()}


def write_atomically(path: Path, content: bytes, drafts: Path | None = None) -> None:
    """For the owner alone. `drafts` is where to prepare it, if its own directory is watched."""
    draft = (drafts or path.parent) / f"{path.name}.draft"
    with os.fdopen(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
    draft.replace(path)
