"""`moorage backup` and `moorage restore`."""

from pathlib import Path

from moorage_bus.settings import Endpoints
from moorage_cli import terminal
from moorage_core import ecs
from moorage_core.errors import Invalid
from moorage_ledger import Ledger
from moorage_ledger.backup import Backup
from moorage_stack.files import write_private

PATIENCE = 300
"""Seconds for one reply of Redis's, which here may hold the whole ledger."""


async def _connect() -> Ledger:
    url = Endpoints.discover().require("redis_url")
    async with Ledger(url):  # So that a Redis that is down is not waited for as long.
        return Ledger(url, timeout=PATIENCE)


async def take_backup() -> Backup:
    async with await _connect() as ledger:
        return await ledger.back_up()


async def restore_backup(backup: Backup, replace: bool) -> None:
    async with await _connect() as ledger:
        if not replace and await ledger.is_in_use():
            raise Invalid("The ledger is not empty. To discard what it holds, add --replace.")
        await ledger.restore(backup)


def write(path: Path, backup: Backup) -> None:
    try:
        if path.exists() and not path.is_file():
            raise Invalid(f"Cannot write {path}: it is not a regular file")
        write_private(path.resolve(), backup.encode())
    except OSError as error:
        raise Invalid(f"Cannot write {path}: {error.strerror}") from None


def read(path: Path) -> Backup:
    try:
        return Backup.decode(path.read_bytes(), str(path))
    except OSError as error:
        raise Invalid(f"Cannot read {path}: {error.strerror}") from None


def report(done: str, path: Path, backup: Backup, as_json: bool) -> None:
    taken_at = ecs.timestamp(backup.taken_at)
    if as_json:
        facts = {"format": backup.format, "takenAt": taken_at, "clusters": backup.clusters}
        terminal.json_document({"file": str(path), **facts})
    else:
        clusters = terminal.count(len(backup.clusters), "cluster")
        terminal.say(f"{done} {path}: {clusters}, as of {taken_at}")
