"""An agent's connection to the gateway, which is made again whenever it breaks."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from http import HTTPStatus
from urllib.parse import urlsplit

import aiohttp

from moorage_agent.gateway_socket import GatewaySocket
from moorage_agent.host_address import default_address
from moorage_controller import exec_stream, tls
from moorage_controller.join_token import JoinToken
from moorage_core.errors import Invalid, Unavailable
from moorage_core.model import agent_protocol, exec_protocol
from moorage_core.model.agent_frames import frames_of
from moorage_core.model.agent_headers import CLUSTER_HEADER, KEY_HEADER
from moorage_core.model.agent_protocol import (
    FromAgent,
    Hello,
    Names,
    OpenExec,
    Orders,
    Protection,
    PullImages,
    ReadLogs,
    ReadStats,
    Report,
    Reports,
    Subnets,
    TakeCensus,
    TurnedAway,
    Welcome,
)

log = logging.getLogger(__name__)

CONNECT_TIMEOUT = 10
CLOSE_TIMEOUT = 0.5
FIRST_BACKOFF, LAST_BACKOFF = 0.1, 2.0
CONCURRENT_CONNECTS = 64
REPORTS_PER_FRAME = 250

Request = (
    Orders
    | PullImages
    | Subnets
    | Names
    | ReadLogs
    | OpenExec
    | ReadStats
    | TakeCensus
    | Protection
)
Outgoing = FromAgent | Report


class Gateway:
    """The gateway's replicas. Agents in one process share this, and so log an outage only once."""

    def __init__(self, urls: str | Sequence[str], token: str, ca_file: str = "") -> None:
        stated = urls.split(",") if isinstance(urls, str) else urls
        self.urls = [_base_url(url.strip()) for url in stated]
        self._token, ca_certificate = JoinToken.parse(token.strip())
        if not (self._token.isascii() and self._token.isprintable()):
            raise Invalid("MOORAGE_JOIN_TOKEN: must be one line of ASCII text")
        self._ssl = tls.trusting(ca_file, ca_certificate)
        self._connects = asyncio.Semaphore(CONCURRENT_CONNECTS)
        self._unreachable = False

    async def connect(
        self, session: aiohttp.ClientSession, url: str, identity: Mapping[str, str]
    ) -> aiohttp.ClientWebSocketResponse:
        try:
            async with self._connects, asyncio.timeout(CONNECT_TIMEOUT):
                return await session.ws_connect(
                    url + agent_protocol.AGENT_ROUTE,
                    headers={"Authorization": f"Bearer {self._token}", **identity},
                    autoping=False,
                    ssl=self._ssl,
                    max_msg_size=agent_protocol.MAX_FRAME_BYTES,
                )
        except aiohttp.WSServerHandshakeError as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            raise Unavailable(
                f"The gateway at {url} refused the join token. "
                "Set MOORAGE_JOIN_TOKEN to the one that `moorage env` prints on its host, "
                "or to one from `moorage credentials issue agent`."
            ) from None

    def open_stream(
        self, url: str, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[exec_stream.Socket]:
        headers = {"Authorization": f"Bearer {self._token}", **headers}
        return exec_stream.connect([url + exec_protocol.AGENT_ROUTE], headers, self._ssl)

    def failed(self, url: str, cause: str) -> None:
        if not self._unreachable:
            log.warning("Cannot reach the gateway at %s (%s). Trying again.", url, cause)
        self._unreachable = True

    def answered(self, url: str) -> None:
        if self._unreachable:
            log.info("Reached the gateway at %s", url)
        self._unreachable = False


class Connection:
    def __init__(
        self, gateway: Gateway, hello: Callable[[], Hello], handle: Callable[[Request], None]
    ) -> None:
        self.joined = asyncio.Event()
        """Set from each `Welcome` until that connection ends."""
        self.address = ""
        """This host's, judging by the last connection."""
        self.welcome: Welcome | None = None
        """The last one."""
        self._gateway = gateway
        self._hello = hello
        self._handle = handle
        self._outbox: asyncio.Queue[Outgoing] | None = None
        self._backoff = FIRST_BACKOFF
        self._url = gateway.urls[0]
        """That of the last connection."""
        self._identity: dict[str, str] = {}

    def send(self, message: Outgoing) -> None:
        """Queues it. While disconnected it is dropped, since the next `Hello` covers it."""
        if self._outbox is not None:
            self._outbox.put_nowait(message)

    def open_stream(self, stream: str) -> AbstractAsyncContextManager[exec_stream.Socket]:
        """A further connection, for the stream that an `OpenExec` names."""
        headers = {**self._identity, exec_protocol.STREAM_HEADER: stream}
        return self._gateway.open_stream(self._url, headers)

    async def flush(self) -> None:
        if self._outbox is not None:
            await self._outbox.join()

    async def run(self) -> None:
        """Ends only by raising `Unavailable`, when the gateway refuses this agent."""
        hello = self._hello()
        self._identity = {CLUSTER_HEADER: hello.cluster, KEY_HEADER: hello.key}
        urls = random.sample(self._gateway.urls, len(self._gateway.urls))
        async with aiohttp.ClientSession(ws_response_class=GatewaySocket) as session:
            while True:
                for url in urls:
                    try:
                        socket = await self._gateway.connect(session, url, self._identity)
                        self._url = url
                        await self._exchange_messages(socket, url)
                        self._gateway.failed(url, "the connection was closed")
                    except (aiohttp.ClientError, OSError) as error:
                        self._gateway.failed(url, str(error) or "it did not answer")
                    await asyncio.sleep(self._backoff * random.uniform(0.5, 1))
                self._backoff = min(self._backoff * 2, LAST_BACKOFF)

    async def _exchange_messages(self, socket: aiohttp.ClientWebSocketResponse, url: str) -> None:
        if local := socket.get_extra_info("sockname"):
            self.address = default_address(local[0], urlsplit(url).hostname or "")
        # No await between opening the outbox and taking the inventory, or a change could be lost.
        self._outbox = asyncio.Queue()
        self.send(self._hello())
        reader_and_writer = (
            asyncio.create_task(self._read(socket, url)),
            asyncio.create_task(_write(socket, self._outbox)),
        )
        try:
            await asyncio.wait(reader_and_writer, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._outbox = None
            self.joined.clear()
            for task in reader_and_writer:
                task.cancel()
            outcomes = await asyncio.gather(*reader_and_writer, return_exceptions=True)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    await socket.close()
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def _read(self, socket: aiohttp.ClientWebSocketResponse, url: str) -> None:
        async for frame in socket:
            if frame.type is aiohttp.WSMsgType.ERROR:
                return
            try:
                match agent_protocol.from_gateway(frame.data):
                    case Welcome() as welcome:
                        self.welcome = welcome
                        self._backoff = FIRST_BACKOFF
                        self._gateway.answered(url)
                        self.joined.set()
                    case TurnedAway(reason):
                        raise Unavailable(f"The gateway at {url} turned this agent away: {reason}")
                    case request:
                        self._handle(request)
            except Unavailable:
                raise
            except Exception as error:
                log.error("Ignored a message from the gateway: %r", error)


async def _write(socket: aiohttp.ClientWebSocketResponse, outbox: asyncio.Queue[Outgoing]) -> None:
    while True:
        batch = [await outbox.get()]
        batch += (outbox.get_nowait() for _ in range(outbox.qsize()))
        for message in _framed(batch):
            for frame in frames_of(message):
                await socket.send_bytes(frame)
        for _ in batch:
            outbox.task_done()


def _framed(batch: Iterable[Outgoing]) -> Iterator[FromAgent]:
    """Reports that follow one another share a frame."""
    reports: list[Report] = []
    for message in batch:
        if reports and (not isinstance(message, Report) or len(reports) == REPORTS_PER_FRAME):
            yield Reports(tuple(reports))
            reports.clear()
        if isinstance(message, Report):
            reports.append(message)
        else:
            yield message
    if reports:
        yield Reports(tuple(reports))


def _base_url(url: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    raise Invalid(f"MOORAGE_GATEWAY_URL: {url!r} must be like http://host:7400")
