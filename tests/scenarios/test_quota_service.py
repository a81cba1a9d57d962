"""The SDK and the quota service's intake, over the real ledger."""

import asyncio
import json

import pytest
from redis import Redis

from moorage import Client
from moorage_core.errors import Invalid, Unavailable
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.queue import Tree
from moorage_core.model.quota_request import QuotaAnswer, QuotaReply, QuotaRequest, QuotaResult
from moorage_ledger.quota_inbox import INBOX_KEY
from moorage_quota.intake import take_next_request, take_requests
from tests.support.plane import until
from tests.support.specs import member, queue

FILE = {"queues": [queue("shop", tasks=2)]}


@pytest.fixture
def client(api):
    """Its requests do not expire while a test waits."""
    return Client(timeout=60)


@pytest.fixture
def raw(redis):
    with Redis.from_url(redis.url) as raw:
        yield raw


@pytest.fixture
async def replicas(ledger):
    running = [asyncio.create_task(take_requests(ledger)) for _ in range(3)]
    yield
    assert not any(each.done() for each in running)
    for each in running:
        each.cancel()
    await asyncio.wait(running)


async def tree_of(ledger):
    return Cluster(await ledger.cluster("default").snapshot()).tree


async def submitted(ledger, file=FILE):
    request = QuotaRequest(
        id="request",
        cluster="default",
        file=json.dumps(file).encode(),
        generation=(await ledger.generation()).number,
        expires_at=ledger.now() + 600_000,
    )
    return await ledger.quota_inbox.submit(request)


async def restore(ledger, backup):
    """With no commit log to repair it from, the ledger is reopened as it was in the backup."""
    await ledger.restore(backup)
    await ledger.cluster("default").recovery.reopen((await ledger.generation()).number)


@pytest.mark.usefixtures("replicas")
async def test_racing_replicas_apply_each_file_once(client, ledger):
    files = [{"queues": [queue("shop", tasks=count)]} for count in range(1, 9)]

    reports = await asyncio.gather(*map(client.apply_quota, files))

    assert [each.applied for each in reports] == [True] * 8
    assert [each.queues[-1].max["tasks"] for each in reports] == list(range(1, 9))
    assert (await tree_of(ledger)).version == 8


@pytest.mark.usefixtures("replicas")
async def test_the_report_is_that_of_the_dry_run(client, world):
    await world.join("a")
    await world.quota(queue("shop"))
    await world.deploy(member("web", 3, of="shop"))
    file = {"cluster": world.name, "queues": [queue("shop", "never", tasks=2)]}

    foreseen, report = await client.apply_quota(file, dry_run=True), await client.apply_quota(file)

    assert report.raw == foreseen.raw | {"applied": True}
    assert not (await client.apply_quota(file)).applied
    with pytest.raises(Invalid, match=r"queues: root\.shop is left out, but service web uses it"):
        await client.apply_quota(file | {"queues": [queue("other")]})
    assert await client.queues(world.name) == report.queues


@pytest.mark.usefixtures("replicas")
async def test_an_entry_that_is_no_request_blocks_nothing(client, raw):
    raw.xadd(INBOX_KEY, {"request": b"\xc1"})
    raw.xadd(INBOX_KEY, {"other": "field"})

    assert (await client.apply_quota(FILE)).applied
    assert raw.xlen(INBOX_KEY) == 0


async def test_with_the_service_down_the_client_is_told_and_withdraws_its_file(api, ledger, raw):
    with pytest.raises(Unavailable, match="quota service did not answer, so nothing was changed"):
        await Client(timeout=1).apply_quota(FILE)

    assert (raw.xlen(INBOX_KEY), await tree_of(ledger)) == (0, Tree())


@pytest.mark.usefixtures("ledger")
async def test_a_client_that_is_interrupted_withdraws_its_file(client, raw):
    applying = asyncio.create_task(client.apply_quota(FILE))
    await until(lambda: raw.xlen(INBOX_KEY))

    applying.cancel()
    await asyncio.wait([applying])

    await until(lambda: raw.xlen(INBOX_KEY) == 0)


async def test_a_file_that_is_withdrawn_while_it_is_decided_is_not_applied(ledger):
    entry = await submitted(ledger)
    answer = QuotaAnswer(result=QuotaResult.APPLIED, decided_at=ledger.now())
    change = Change(tree=Tree(version=1), quota_reply=QuotaReply(entry, "request", answer))

    assert await ledger.quota_inbox.remove(entry)

    [outcome] = [each async for each in ledger.cluster("default").commit([change])]
    assert (outcome.verdicts, await tree_of(ledger)) == ([Verdict.STALE], Tree())


async def test_a_withdrawn_file_that_a_restore_brings_back_is_not_applied(ledger):
    await ledger.create_if_missing()
    entry = await submitted(ledger)
    backup = await ledger.back_up()
    await ledger.quota_inbox.remove(entry)
    await restore(ledger, backup)

    await take_next_request(ledger)

    waiting, answer = await ledger.quota_inbox.progress(entry, "request")
    assert (waiting, answer.result) == (False, QuotaResult.INTERRUPTED)
    assert await tree_of(ledger) == Tree()


async def test_a_client_that_waits_through_a_restore_is_told_that_it_cannot_know(
    client, ledger, raw
):
    await ledger.create_if_missing()
    backup = await ledger.back_up()
    applying = asyncio.create_task(client.apply_quota(FILE))
    await until(lambda: raw.xlen(INBOX_KEY))

    await restore(ledger, backup)

    with pytest.raises(Unavailable, match=r"ledger was restored.* may or may not have been"):
        await applying
