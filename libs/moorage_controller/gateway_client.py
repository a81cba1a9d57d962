"""Asks agents, through the gateway, for what the ledger lacks: logs, usage and their inventory."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeVar

import aiohttp
import msgspec

from moorage_controller import tls
from moorage_controller.settings import Endpoints
from moorage_core.errors import MoorageError, Unavailable
from moorage_core.model.agent_protocol import Census, Logs, Stats, TaskUsage

LOGS_ROUTE = "/v1/clusters/{cluster}/tasks/{task}/logs"
STATS_ROUTE = "/v1/clusters/{cluster}/tasks/{task}/stats"
CENSUS_ROUTE = "/v1/clusters/{cluster}/census"

T = TypeVar("T")


class GatewayClient:
    """Any gateway replica answers. Unless `local`, it asks the others about their agents too."""

    def __init__(
        self,
        urls: str,
        operator_token: str,
        *,
        local: bool = False,
        ca_file: str = "",
        ca_certificate: str = "",
    ) -> None:
        self._urls: Sequence[str] = [url.strip().rstrip("/") for url in urls.split(",")]
        self._headers = {"Authorization": f"Bearer {operator_token}"}
        self._query = {"local": "1"} if local else {}
        self._ssl = tls.trusting(ca_file, ca_certificate)

    @classmethod
    def of(cls, endpoints: Endpoints) -> Self:
        urls, token = endpoints.require("gateway_url"), endpoints.require("operator_token")
        return cls(urls, token, ca_file=endpoints.ca_file, ca_certificate=endpoints.ca_certificate)

    async def logs(self, cluster: str, task: str, container: str, lines: int) -> dict[str, str]:
        """The last lines of each container by name, or of the one named."""
        found = await self.output(cluster, task, container, lines)
        return {name: raw.decode(errors="replace") for name, raw in found.output.items()}

    async def output(
        self,
        cluster: str,
        task: str,
        container: str,
        lines: int,
        after: Mapping[str, int] | None = None,
        since: int = 0,
    ) -> Logs:
        """The last lines; or, given the `ends` of an earlier answer, what has followed it."""
        positions = msgspec.json.encode(after).decode()
        query = {
            "container": container,
            "lines": str(lines),
            "after": positions,
            "since": str(since),
        }
        return await self.get(LOGS_ROUTE.format(cluster=cluster, task=task), query, Logs)

    async def usage(self, cluster: str, task: str) -> TaskUsage:
        """It takes a second, over which the CPU is measured."""
        stats = await self.get(STATS_ROUTE.format(cluster=cluster, task=task), {}, Stats)
        if stats.usage is None:
            raise MoorageError("The task's agent sent no figures")
        return stats.usage

    async def census(self, cluster: str) -> dict[str, Census]:
        """By instance, of the agents that answered."""
        return await self.get(CENSUS_ROUTE.format(cluster=cluster), {}, dict[str, Census])

    async def get(self, path: str, query: Mapping[str, str], kind: type[T]) -> T:
        failure = ""
        timeout = aiohttp.ClientTimeout(total=15, connect=3)
        async with aiohttp.ClientSession(headers=self._headers, timeout=timeout) as session:
            for url in self._urls:
                try:
                    params = {**self._query, **query}
                    async with session.get(url + path, params=params, ssl=self._ssl) as reply:
                        if reply.status == 503:
                            raise Unavailable(await reply.text())
                        if reply.status != 200:
                            raise MoorageError(await reply.text())
                        return msgspec.json.decode(await reply.read(), type=kind)
                except (aiohttp.ClientError, TimeoutError) as error:
                    failure = f"{url} does not answer ({str(error) or 'timed out'})"
        raise Unavailable(f"The agent gateway at {failure}. Is Moorage up?")
