"""The steps of a key's rotation that change the ledger. The api service carries them out."""

import asyncio

from moorage_core.model.secret import PublicKey
from moorage_ledger.encryption import KeyFile, KeyId, KeyProblem
from moorage_ledger.key_rotation import Rotation
from moorage_ledger.ledger import Ledger

_POLL_SECONDS = 0.1


class Reencryption:
    def __init__(self, ledger: Ledger, keys: KeyFile, patience: float) -> None:
        """`patience` is how many seconds the services get to take up a new key."""
        self._ledger, self._keys, self._patience = ledger, keys, patience

    async def current(self) -> PublicKey:
        return await self._ledger.current_key.require()

    async def change_to(self, key: PublicKey) -> None:
        if key.number <= (current := await self.current()).number:
            raise KeyProblem(f"{KeyId.of(key)} is not newer than the ledger's {KeyId.of(current)}")
        await self._wait_for_services(key)
        self._keys.require(KeyId.of(key))
        await self._ledger.current_key.change(key)

    async def _wait_for_services(self, key: PublicKey) -> None:
        deadline = asyncio.get_running_loop().time() + self._patience
        while not all((holders := await self._ledger.current_key.holders(key)).values()):
            if asyncio.get_running_loop().time() > deadline:
                lacking = ", ".join(sorted(name for name, has in holders.items() if not has))
                raise KeyProblem(
                    f"The key file now has {KeyId.of(key)}, but these replicas lack it: {lacking}. "
                    "Give each the file and restart it, and then run this again. "
                    "Until then the old key stays in use."
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def encrypt_all(self) -> Rotation:
        ledger, keys, key = self._ledger, self._keys, await self.current()
        done = Rotation(key, 0, [])
        for secret in await ledger.secrets.all():
            changed, readable = await ledger.secrets.encrypt_again(secret.id, key, keys)
            done.values += changed
            if not readable:
                done.unreadable.append(secret.title)
        for access_key in await ledger.account.keys():
            try:
                done.values += await ledger.account.encrypt_key(access_key.id, key, keys)
            except KeyProblem:
                done.unreadable.append(f"access key {access_key.id}")
        return done
