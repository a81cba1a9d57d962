"""A Redis at a plain URL, with a real replica."""

import asyncio
import os
import signal

import pytest
from redis import Redis

from moorage_core.errors import MoorageError, Unavailable
from moorage_ledger import Ledger
from moorage_ledger.activity import Activity
from moorage_ledger.connection import Connection
from moorage_stack.access import redis_users
from moorage_stack.probes import RedisPing
from moorage_stack.servers import RedisServer
from tests.support.plane import until


@pytest.fixture
async def servers(tmp_path):
    with (
        RedisServer(tmp_path / "primary") as primary,
        RedisServer(tmp_path / "replica") as replica,
        Redis.from_url(primary.url) as first,
        Redis.from_url(replica.url) as second,
    ):
        first.config_set("repl-diskless-sync-delay", 0)
        second.config_set("masterauth", primary.password)
        second.replicaof("127.0.0.1", primary.port)
        await until(lambda: first.wait(1, 100))
        # Redis refuses to shut down while it writes its first append-only file.
        await until(lambda: not second.info("persistence")["aof_rewrite_in_progress"])
        yield primary, first, second


async def test_a_write_waits_for_a_replica_for_as_long_as_that_is_connected(servers):
    primary, _, replica = servers
    waiting, hasty = Connection(primary.url, 2), Connection(f"{primary.url}?wait=0", 2)
    await waiting.call("SET", "moorage:a", 1)
    assert replica.get("moorage:a") == b"1"

    os.kill(pid := replica.info()["process_id"], signal.SIGSTOP)
    try:
        assert await hasty.call("SET", "moorage:a", 2)
        with pytest.raises(Unavailable, match="Too few replicas"):
            await waiting.call("SET", "moorage:a", 3)
    finally:
        os.kill(pid, signal.SIGCONT)
        await asyncio.gather(waiting.close(), hasty.close())


async def test_it_goes_on_alone_only_some_time_after_its_replica_was_promoted(
    servers, monkeypatch, caplog
):
    primary, raw, replica = servers
    connection = Connection(primary.url, 1)
    await connection.call("SET", "moorage:a", 1)

    replica.replicaof("NO", "ONE")
    await until(lambda: not raw.role()[2])
    with pytest.raises(Unavailable, match="Too few replicas"):
        await connection.call("SET", "moorage:a", 2)

    monkeypatch.setattr("moorage_ledger.primary.ALONE_AFTER_SECONDS", 0)
    assert await connection.call("SET", "moorage:a", 3)
    assert "A replica of Redis has gone" in caplog.text
    await connection.close()


async def test_a_user_who_may_not_wait_is_told_what_to_allow(servers):
    primary, *_ = servers
    redis_users.set_user(primary.url, "plain", "secret", ["~moorage:*", "&*", "+@all", "-wait"])
    connection = Connection(f"redis://plain:secret@127.0.0.1:{primary.port}", 2)
    with pytest.raises(Unavailable, match=r"\+wait \+publish .* `wait=0`"):
        await connection.call("GET", "moorage:a")
    await connection.close()


async def test_the_relay_can_empty_the_outbox_of_a_redis_that_is_full(servers):
    primary, raw, _ = servers
    async with Ledger(primary.url) as ledger:
        await ledger.prepare_to_write(True)
        await ledger.create_cluster("east")
        raw.config_set("maxmemory", 100_000)
        with pytest.raises(Unavailable, match="maxmemory"):
            await ledger.create_cluster("west")

        outbox = ledger.cluster("east").outbox
        [entry] = await outbox.oldest(10, "+")
        await Activity(ledger).trim_outbox("east", through=entry.id)
        assert await outbox.entries() == []


async def test_every_reader_of_the_url_takes_wait_and_a_user_needs_no_right_to_role(
    servers, caplog
):
    primary, *_ = servers
    assert RedisPing(f"{primary.url}?wait=2").problem() is None
    rules = ["~moorage:*", "+@all", "-@dangerous"]
    redis_users.set_user(f"{primary.url}?wait=2", "plain", "secret", rules)
    connection = Connection(f"redis://plain:secret@127.0.0.1:{primary.port}", 2)
    assert await connection.call("SET", "moorage:a", 1)
    assert caplog.text.count("Redis refused ROLE") == 1
    await connection.close()
    with pytest.raises(MoorageError, match="wait must be a number"):
        Connection(f"{primary.url}?wait=all", 2)
