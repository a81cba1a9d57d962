"""Takes each registered kind of record through every path that reads the registry.

test_record_kinds.py runs these, with one more generic kind registered: `widgets`.
"""

import pytest
from redis import Redis

from moorage_cli.commands.restore_go_back import go_back
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change, Verdict, decode_commit
from moorage_core.model.lifecycle import after
from moorage_core.model.record_kinds import (
    GENERIC_KINDS,
    RECORD_KINDS,
    SOURCE_KINDS,
    Handling,
    RecordVersion,
)
from moorage_core.recovery.garbage_collection import expired, is_idle, leftovers_of_deleted
from moorage_ledger.activity import Activity
from tests.support.records import instance
from tests.support.recovery import reopen
from tests.support.specs import deletion, queue, service

DONE, STALE = Verdict.DONE, Verdict.STALE

CONTENTS = {
    "widgets": ({"colour": "red"}, {"colour": "blue"}),
    "load_balancers": ({"type": "network"}, {"subnets": ("one",)}),
    "listeners": ({"protocol": "TCP"}, {"certificates": ("one",)}),
    "target_groups": ({"port": 1}, {"attributes": {"a": "b"}}),
    "namespaces": ({"description": "one"}, {"has_dns": False}),
    "registries": ({"ttls": {"A": 1}}, {"failure_threshold": 1}),
    "capacity_providers": ({"tags": {"a": "b"}}, {"auto_scaling_group": "[]"}),
    "route_statuses": ({"digest": "one"}, {"digest": "two"}),
    "schedules": ({"count": 2}, {"retries": 1}),
    "schedule_statuses": ({"decided_until": 1}, {"decided_until": 2}),
    "volume_owners": ({"queue": "root.a"}, {"queue": "root.b"}),
    "unreachable_hosts": ({"since": 1}, {"since": 2}),
}
"""For each generic kind: two different contents of a record, without its name and version."""


def for_each(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.table)


def example(kind, name="first", version=1, content=0):
    return kind.type(name=name, version=version, **CONTENTS[kind.table][content])


async def commit(world, *changes):
    return [
        each async for outcome in world.cluster_ledger.commit(changes) for each in outcome.verdicts
    ]


async def stored(world, kind):
    return dict(Cluster(await world.cluster_ledger.snapshot()).records(kind.type))


async def published(world):
    return [decode_commit(entry.commit) for entry in await world.cluster_ledger.outbox.entries()]


async def fill(world):
    """Gives the cluster a record of every kind."""
    await world.join("a")
    await world.quota(queue("shop", "1h", tasks=9))
    await world.deploy(service("web", 2))
    for kind in GENERIC_KINDS:
        await world.commit(Change(records=[example(kind)]))
    missing = [kind.table for kind in RECORD_KINDS if not await stored(world, kind)]
    assert not missing, f"`fill` must write a record of each kind, and has none of {missing}"


async def restore_and_roll_forward(world, backup):
    commits = await published(world)
    await world.ledger.restore(backup)
    await reopen(world.ledger, world.now, published=commits)


async def change_after_a_backup(world, kind):
    """Returns a backup, since which one record was changed, one deleted and one added."""
    names = "changed", "deleted", "untouched"
    await commit(world, Change(records=[example(kind, name) for name in names]))
    backup = await world.ledger.back_up()
    later = Change(
        records=[example(kind, "changed", 2, content=1), example(kind, "added")],
        delete=[RecordVersion.of(example(kind, "deleted"))],
    )
    assert await commit(world, later) == [DONE]
    return backup


@pytest.fixture(autouse=True)
async def founded(ledger):
    await ledger.create_if_missing()


# Every kind


@for_each(RECORD_KINDS)
async def test_it_is_published_and_a_cache_that_follows_the_commits_has_it(world, kind):
    cache = Cluster(await world.cluster_ledger.snapshot())
    await fill(world)

    for each in await published(world):
        cache.apply(each)

    records = await stored(world, kind)
    assert cache.records(kind.type) == records
    assert await world.cluster_ledger.records(kind.type, [*records, "missing"]) == records


@for_each(SOURCE_KINDS)
async def test_the_same_version_cannot_be_written_again(world, kind):
    await fill(world)
    record, *_ = (await stored(world, kind)).values()

    def write(record):
        if kind.handling is Handling.GENERIC:
            return Change(records=[record])
        if kind.table == "tasks":
            return Change(tasks=[record])
        return Change(**{kind.table.removesuffix("s"): record})

    following = kind.at_version(record, kind.version_of(record) + 1)
    verdicts = await commit(world, write(record), write(following), write(following))
    assert verdicts == [STALE, DONE, STALE]


@for_each(RECORD_KINDS)
async def test_it_is_backed_up_and_restored(world, redis, kind):
    await fill(world)
    records, backup = await stored(world, kind), await world.ledger.back_up()
    with Redis.from_url(redis.url) as raw:
        raw.flushall()

    in_backup = (await world.ledger.read_backup(backup)).clusters[world.name].records
    await world.ledger.restore(backup)

    assert await stored(world, kind) == records
    if kind in SOURCE_KINDS:
        assert {kind.name_of(each): each for each in in_backup.of(kind.type)} == records


@for_each(SOURCE_KINDS)
async def test_one_that_is_newer_than_the_backup_is_rolled_forward(world, kind):
    backup = await world.ledger.back_up()
    await fill(world)
    names = (await stored(world, kind)).keys()

    await restore_and_roll_forward(world, backup)

    assert (await stored(world, kind)).keys() == names
    assert await world.audit() == []


async def test_a_deleted_cluster_leaves_no_record_of_any_kind(world, redis):
    await fill(world)
    await world.deploy(deletion("web"))
    await world.amend("a", gateway="", deregistered=True)
    await world.ledger.delete_cluster(world.name)
    # As if written by a request that was under way.
    await commit(world, Change(records=[example(kind, "late") for kind in GENERIC_KINDS]))

    await world.reload()
    tomorrow = after(world.ledger.now(), 86_400)
    due = expired(
        world.cluster, await world.cluster_ledger.last_written(), tomorrow, retention=3600
    )
    await world.commit(Change(delete=list(due)))
    await world.commit(leftovers_of_deleted(world.cluster))
    await collect(world)

    with Redis.from_url(redis.url) as raw:
        keys = raw.keys(f"moorage:{{{world.name}}}:*")
        lasting = [key.decode().rpartition(":")[2] for key in keys if raw.ttl(key) == -1]
    assert lasting == ["sequence"]
    assert [kind.table for kind in RECORD_KINDS if world.cluster.records(kind.type)] == []


async def collect(world):
    """What the relay and then the garbage collector do last in a cluster that has gone quiet."""
    activity = Activity(world.ledger)
    stamp = (await activity.changes_after(0)).stamps[world.name]
    await activity.trim_outbox(world.name, (await world.cluster_ledger.outbox.entries())[-1].id)
    await activity.mark_collected(world.name, stamp)


# Generic kinds


@for_each(GENERIC_KINDS)
async def test_a_stale_write_or_deletion_spoils_its_whole_change(world, kind):
    first, second, other = example(kind), example(kind, version=2), example(kind, "other")
    await commit(world, Change(records=[first]), Change(records=[second]))

    verdicts = await commit(
        world,
        Change(records=[other, second]),
        Change(records=[other], delete=[RecordVersion.of(first)]),
    )

    assert (verdicts, await stored(world, kind)) == ([STALE, STALE], {"first": second})


@for_each(GENERIC_KINDS)
async def test_a_deleted_name_starts_again_from_version_1_in_a_later_commit(world, kind):
    cache, again = Cluster(await world.cluster_ledger.snapshot()), example(kind, content=1)
    await commit(world, Change(records=[example(kind)]), Change(records=[example(kind, version=2)]))
    delete = Change(delete=[RecordVersion(kind.table, "first", 2)])
    overwrite = Change(records=[example(kind, version=3)])

    assert await commit(world, delete, overwrite, Change(records=[again])) == [DONE, STALE, STALE]
    assert await commit(world, Change(records=[again])) == [DONE]

    *earlier, last = await published(world)
    for each in *earlier[:-1], last, earlier[-1], last:  # A process applies its own commit early.
        cache.apply(each)
    assert cache.records(kind.type) == await stored(world, kind) == {"first": again}


@for_each(GENERIC_KINDS)
async def test_a_mistaken_change_is_refused_before_it_is_sent(world, kind):
    with pytest.raises(ValueError, match="twice"):
        await commit(world, Change(records=[example(kind), example(kind, content=1)]))
    with pytest.raises(TypeError, match="Instance cannot be written"):
        await commit(world, Change(records=[example(kind), instance("a")]))
    assert await stored(world, kind) == {}


@for_each(GENERIC_KINDS)
async def test_one_record_keeps_its_cluster_watched_and_the_ledger_in_use(world, redis, kind):
    activity = Activity(world.ledger)
    await activity.unpublished()
    assert (await activity.occupied(), await world.ledger.is_in_use()) == (["default"], False)

    await commit(world, Change(records=[example(kind)]))

    assert not is_idle(Cluster(await world.cluster_ledger.snapshot()))
    assert await world.ledger.is_in_use()
    await collect(world)
    assert await activity.occupied_among([world.name]) == [world.name]
    with Redis.from_url(redis.url) as raw:
        raw.delete("moorage:occupied")
    await activity.index_listed_clusters()
    assert await activity.occupied_among([world.name]) == [world.name]


@for_each(GENERIC_KINDS)
async def test_changes_and_deletions_since_the_backup_are_rolled_forward(world, kind):
    backup = await change_after_a_backup(world, kind)
    records = await stored(world, kind)

    await restore_and_roll_forward(world, backup)

    assert await stored(world, kind) == records


@for_each([kind for kind in GENERIC_KINDS if kind.observed])
async def test_going_back_leaves_what_was_observed_since(world, kind):
    backup = await change_after_a_backup(world, kind)
    before = await stored(world, kind)

    assert (await go_back(world.ledger, backup, dry_run=False)).changes == []
    assert await stored(world, kind) == before


@for_each([kind for kind in GENERIC_KINDS if not kind.observed])
async def test_going_back_undoes_changes_and_deletions_with_new_versions(world, kind):
    backup = await change_after_a_backup(world, kind)

    planned = await go_back(world.ledger, backup, dry_run=True)
    done = await go_back(world.ledger, backup, dry_run=False)

    assert await stored(world, kind) == {
        "changed": example(kind, "changed", 3),
        "deleted": example(kind, "deleted"),
        "untouched": example(kind, "untouched"),
    }
    assert (len(done.changes), done.changes) == (3, planned.changes)
    assert (await go_back(world.ledger, backup, dry_run=False)).changes == []


@for_each(GENERIC_KINDS)
async def test_a_new_cluster_of_the_same_name_does_not_inherit_it(world, kind):
    await commit(world, Change(records=[example(kind)]))

    await world.ledger.delete_cluster(world.name)
    await world.ledger.create_cluster(world.name)

    assert await stored(world, kind) == {}
