"""The api service's request handling on Redis alone, for the operations that need no Kafka."""

import contextlib
from types import SimpleNamespace

import msgspec
from aiohttp.test_utils import TestServer

from moorage_api.backend import Backend
from moorage_api.dispatch import Dispatcher
from moorage_controller.key_holder import KeyHolder
from moorage_controller.replica import Replica
from moorage_controller.settings import Endpoints, Settings
from tests.support.ecs import Ecs


@contextlib.asynccontextmanager
async def secret_apis(redis, keys):
    endpoints = Endpoints(redis_url=redis.url, access_key_id="MOORTEST", secret_access_key="secret")
    replica = Replica("api", endpoints, Settings(encryption_key_file=str(keys.path)))
    backend = Backend(replica, watch=None)
    async with replica.ledger as ledger, TestServer(Dispatcher(backend).application()) as server:
        await ledger.create_if_missing()
        await KeyHolder(ledger, replica.id, keys).report()
        endpoints = msgspec.structs.replace(endpoints, api_url=f"http://127.0.0.1:{server.port}")
        yield SimpleNamespace(
            backend=backend,
            endpoints=endpoints,
            ssm=Ecs(endpoints, service="ssm"),
            manager=Ecs(endpoints, service="secretsmanager"),
        )
        await replica.recorder.aclose()
