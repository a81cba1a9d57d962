"""The ingress service's end of the socket to the proxy program."""

import aiohttp
import msgspec

from moorage_ingress.directory import (
    Certificates,
    Directory,
    ProxyState,
    ReleaseCount,
    RequestCount,
    RequestTotal,
)

ANSWER_SECONDS = 3


class ProxyClient:
    """Each call returns None if the program does not answer."""

    def __init__(self, directory: Directory) -> None:
        self._session = aiohttp.ClientSession(
            "http://proxy",
            connector=aiohttp.UnixConnector(directory.socket),
            timeout=aiohttp.ClientTimeout(total=ANSWER_SECONDS),
            raise_for_status=True,
        )

    async def close(self) -> None:
        await self._session.close()

    async def sync(self, certificates: Certificates, send: bool) -> ProxyState | None:
        """Has it serve what the directory holds. The certificates are sent only if `send`."""
        if send:
            await self._call("PUT", "/certificates", msgspec.json.encode(certificates))
        reply = await self._call("POST", "/sync")
        return msgspec.json.decode(reply, type=ProxyState) if reply else None

    async def requests(self) -> list[RequestCount] | None:
        reply = await self._call("GET", "/requests")
        return msgspec.json.decode(reply, type=list[RequestCount]) if reply else None

    async def totals(self) -> list[RequestTotal] | None:
        reply = await self._call("GET", "/totals")
        return msgspec.json.decode(reply, type=list[RequestTotal]) if reply else None

    async def releases(self) -> list[ReleaseCount] | None:
        reply = await self._call("POST", "/releases")
        return msgspec.json.decode(reply, type=list[ReleaseCount]) if reply else None

    async def _call(self, method: str, path: str, body: bytes | None = None) -> bytes | None:
        try:
            async with self._session.request(method, path, data=body) as response:
                return await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return None
