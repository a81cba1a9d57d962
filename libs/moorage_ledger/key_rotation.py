"""Replaces the encryption key. It is safe to interrupt, and running it again finishes the work.

The new key is on disk, and in every running service, before anything is encrypted with it. The old
keys stay in the file, so every value can be read at each step, and so can older backups.
"""

from dataclasses import dataclass
from typing import Protocol

from moorage_core.model.secret import PublicKey
from moorage_ledger.encryption import KeyFile, KeyId, KeyProblem


@dataclass
class Rotation:
    key: PublicKey
    values: int
    """How many versions of secrets, and access keys, it brought under the key."""
    unreadable: list[str]
    """The secrets and access keys that it could not decrypt."""
    resumed: bool = False


class LedgerSteps(Protocol):
    """The key file is with the administrator, who reaches `Reencryption` through the API."""

    async def current(self) -> PublicKey: ...

    async def change_to(self, key: PublicKey) -> None:
        """Once every running service has it."""

    async def encrypt_all(self) -> Rotation:
        """Under the current key."""


async def rotate(ledger: LedgerSteps, keys: KeyFile, *, lost: bool) -> Rotation:
    """`lost` allows it although the file lacks the current key."""
    current = await ledger.current()
    try:
        keys.require(KeyId.of(current))
    except KeyProblem as problem:
        if not lost:
            raise KeyProblem(
                f"The ledger's key is missing: {problem}. If it is lost for good, add --lost."
            ) from None
    is_prepared = keys.exists() and keys.newest().number > current.number
    if not (is_prepared or lost) and (rest := await ledger.encrypt_all()).values:
        rest.resumed = True
        return rest
    key = keys.newest() if is_prepared else keys.add_key(above=current.number)
    await ledger.change_to(key)
    return await ledger.encrypt_all()
