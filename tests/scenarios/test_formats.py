"""The ledger of every format that was ever released can be opened, and worked on."""

from pathlib import Path

import pytest

from moorage_core.model.commit import FORMAT, decode_commit
from moorage_core.model.lifecycle import ASSIGNED, STOPPED
from moorage_ledger.backup import Backup
from moorage_relay import render
from tests.support import specs
from tests.support.recovery import reopen
from tests.support.specs import member
from tests.support.world import World


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
async def test_a_ledger_of_this_or_an_earlier_format_opens(ledger, number):
    path = Path(__file__).parents[1] / "fixtures" / f"ledger-{number}.backup"
    await ledger.restore(backup := Backup.decode(path.read_bytes(), path.name))
    await ledger.open()
    world = await World.create(ledger, name="fixture")
    cluster_ledger, web = world.cluster_ledger, world.service()

    assert (backup.format, await world.audit()) == (number, [])
    assert (world.zones(), len(world.tasks("new", ASSIGNED))) == ({"a": 2, "b": 2}, 1)
    assert (web.spec.breaker.rollback, web.spec.target.queue, web.status.steady) == (
        True,
        "root.shop",
        True,
    )
    assert [each.targets for each in web.spec.target.rules.spreads] == [(("a", 5000), ("b", 5000))]
    assert world.service("huge").status.blocker.startswith("RESOURCE:CPU")
    assert world.cluster.remaining_resources["a"].ports == ("514/tcp",)
    assert [cut.limit[-1] for cut in world.cluster.queues["root.shop"].reductions] == [3]
    stored = await cluster_ledger.all_tasks(stopped=True)
    assert [each.record.service for each in stored if each.record.state is STOPPED] == ["gone"]
    assert [each.answer.result for each in await cluster_ledger.receipts([("web", "ci-1")])] == [
        "completed"
    ]
    assert (await cluster_ledger.history.read(web, "deployments"))[0][1].state == "COMPLETED"
    assert (await cluster_ledger.history.entries("web", 1))[0].ending == "completed"
    assert [key.name for key in await ledger.account.keys()] == ["fixture"]
    assert await ledger.account.tags(["arn"]) == [{"team": "shop"}]
    assert list(await ledger.credentials.all()) == ["fixture"]
    commits = [decode_commit(record) for _, record in await cluster_ledger.outbox.entries()]
    revisions = await ledger.task_definitions.revisions(each.record.definition for each in stored)
    assert [event for each in commits for event in render.task_events(each, revisions)]
    assert list(render.cluster_events(commits, {}))

    world.now = web.status.steady_at + 60_000
    await reopen(ledger, world.now)
    assert (await cluster_ledger.position(0)).offset == 5
    await world.reload()
    for name in "ab":
        await world.amend(name, gateway="gateway", lease_ends=0)
    await check_that_an_upgrade_replaces_no_task(world)
    assert await world.deploy(member("web", 2, of="shop", image="app:2")) == "completed"


async def check_that_an_upgrade_replaces_no_task(world):
    before = {task.id for task in world.tasks()}
    rules = specs.spread(a=50, b=50) | specs.affinity("attribute:disk == ssd")
    stated = specs.with_breaker(member("web", 4, of="shop", fields=rules))

    assert world.result(await world.publish(stated | {"id": "ci-1"})) == "completed"
    for event in (stated, stated | {"taskDefinition": "web:1"}):
        await world.publish(event)
        assert world.service().spec.target.template_hash == world.latest[min(before)].template_hash
    assert world.service().spec.target.definition == "web:1"
