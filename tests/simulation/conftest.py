import pytest

from moorage_ledger import Ledger
from moorage_stack.servers import RedisServer
from tests.support.world import World


@pytest.fixture(scope="package")
def redis(tmp_path_factory):
    """Shared, since each world is a cluster of its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
async def ledger(redis):
    async with Ledger(redis.url) as opened:
        yield opened


@pytest.fixture
async def world(ledger):
    return await World.create(ledger)
