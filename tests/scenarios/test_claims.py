"""Claims on addresses, through the ledger: across clusters, in races, rollbacks and restores."""

import pytest

from moorage_cli.commands.plan import print_plan
from moorage_cli.commands.restore_go_back import go_back
from moorage_controller.key_holder import KeyHolder
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.load_balancing import Listener
from moorage_core.model.record_kinds import RecordVersion
from moorage_core.plan.deployment_plan import describe_for_client
from moorage_core.spec.ingress import certificate_reference
from moorage_ledger.encryption import KeyFile
from moorage_ledger.lookup import load_admission
from tests.support.admission import request
from tests.support.recovery import reopen
from tests.support.routed_specs import aliased, routed
from tests.support.specs import deletion, with_breaker
from tests.support.world import World


@pytest.fixture
async def other(ledger):
    """A second cluster."""
    return await World.create(ledger)


@pytest.fixture
async def world(world):
    await world.join("a")
    return world


async def rejection(world, event):
    answer = world.answer(await world.publish(event))
    return answer.reason if answer and answer.result == "rejected" else None


async def decided(world, *events):
    requests = [request(each | {"cluster": world.name}) for each in events]
    admission = await load_admission(world.cluster_ledger, world.cluster, requests)
    return [admission.admit(each, world.now).change for each in requests]


async def verdicts(world, changes):
    return await world.follow(world.cluster_ledger.commit(changes))


async def test_an_address_is_claimed_in_all_clusters_until_its_service_is_deleted(world, other):
    assert await world.deploy(routed()) == "completed"
    reason = f"ingress[0]: http://*:8080 already belongs to service web of cluster {world.name}"

    assert await rejection(other, routed()) == reason
    assert (await other.plan(routed())).reason == reason
    await world.publish(deletion("web"))
    assert await rejection(other, routed()) is None


async def test_an_alias_is_claimed_only_in_its_cluster(world, other):
    await world.publish(aliased("postgres", "db", 5432))
    assert "service postgres" in await rejection(world, aliased("mysql", "db", 5432))
    assert "service postgres" in await rejection(world, aliased("db", "sql", 5432))
    assert await rejection(other, aliased("mysql", "db", 5432)) is None


async def test_of_two_that_decide_at_once_only_the_first_commits(world, other):
    first = await decided(world, routed(), routed("api", path="/api"))
    second = await decided(other, routed("shop", port=9090), routed("blog"))

    assert await verdicts(world, first) == [Verdict.DONE] * 2
    assert await verdicts(other, second) == [Verdict.STALE] * 2
    assert await rejection(other, routed("shop", port=9090)) is None
    assert "service web" in await rejection(other, routed("blog"))


async def test_a_listener_races_with_ingress_and_holds_its_port_until_it_is_deleted(world):
    default = await World.create(world.ledger, name="default")
    change = Change(records=[listener := Listener(name="8080", version=1)])
    (await default.cluster_ledger.claims()).check_listener("default", listener, change)
    late = await decided(world, routed())

    assert await verdicts(default, [change]) + await verdicts(world, late) == ["done", "stale"]
    assert "an ELB listener" in await rejection(world, routed())
    await default.commit(Change(delete=[RecordVersion.of(listener)]))
    assert await rejection(world, routed()) is None


async def test_a_rollback_gets_its_route_back_because_nobody_could_take_it(world, other):
    await world.deploy(with_breaker(routed(host="old.test")))
    before = world.service().spec
    world.crashes = lambda task: task.definition == "web:2"

    release = await world.publish(with_breaker(routed(host="new.test", env={"V": 2})))
    assert "keeps it for a rollback" in await rejection(other, routed(host="old.test"))
    await world.settle()

    assert (world.result(release), world.service().spec) == ("failed", before)
    assert await rejection(other, routed(host="new.test")) is None
    assert await world.deploy(with_breaker(routed(host="third.test"))) == "completed"
    assert await rejection(other, routed("api", host="old.test")) is None


async def test_a_restore_brings_back_the_backups_claims_and_no_others(world):
    await world.deploy(routed())
    backup = await world.ledger.back_up()
    await world.deploy(routed(port=9090))

    await world.ledger.restore(backup)
    await reopen(world.ledger)
    await world.reload()

    assert "service web" in await rejection(world, routed("api"))
    assert await rejection(world, routed("api", port=9090)) is None


async def test_services_that_swapped_addresses_can_go_back(world):
    for event in routed(port=1), routed("api", port=2):
        await world.deploy(event)
    backup = await world.ledger.back_up()
    for event in routed(port=3), routed("api", port=1), routed(port=2):
        assert await world.deploy(event) == "completed"

    await go_back(world.ledger, backup, dry_run=False)
    await world.reload()

    assert "service web" in await rejection(world, routed("new", port=1))
    assert "service api" in await rejection(world, routed("new", port=2))


async def test_a_plan_of_several_clusters_sees_its_own_earlier_events(world, other):
    await world.deploy(routed())
    events = [(other, routed("a")), (world, routed(port=1)), (other, routed("b"))]
    events.append((world, routed("c")))
    plans = await world.plan_events(each | {"cluster": where.name} for where, each in events)
    assert [each.result == "rejected" for each in plans] == [True, False, False, True]


async def test_a_changed_route_touches_no_task_as_its_plan_says(world, capsys):
    await world.deploy(routed())
    print_plan(describe_for_client(await world.plan(routed(host="shop.test"))))

    assert await world.deploy(routed(host="shop.test")) == "completed"

    assert world.started == world.stopped == []
    assert capsys.readouterr().out.splitlines()[1:] == [
        "  change   ingress (changes where traffic goes, and touches no task)",
        "  route    add http://shop.test:8080",
        "  route    remove http://*:8080",
    ]


async def test_a_certificate_must_exist_for_a_deployment_but_not_for_scaling(world, tmp_path):
    event = routed(protocol="https", certificate="shop-tls")
    reason = "ingress[0].certificate: secret shop-tls does not exist"
    assert (await world.plan(event)).reason == await rejection(world, event) == reason

    keys, secret = KeyFile(tmp_path / "keys"), certificate_reference("shop-tls")
    await world.ledger.create_if_missing()
    keys.add_key()
    await KeyHolder(world.ledger, "gateway-1", keys).report()
    await world.ledger.secrets.put(secret, "PEM")
    assert await world.deploy(event) == "completed"

    await world.ledger.secrets.delete(secret)
    scaling = await world.publish({"action": "update", "serviceName": "web", "desiredCount": 3})
    await world.settle()
    assert world.answer(scaling).request.warnings == (reason,)
    assert len(world.tasks()) == 3
