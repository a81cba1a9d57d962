"""All tasks of a release run one digest, wherever its tag has moved since."""

import msgspec
import pytest

from moorage_core.model.commit import Change
from moorage_core.model.events import Answer
from moorage_core.model.image_pins import StaleImage
from moorage_core.model.lifecycle import ASSIGNED
from tests.support.image_digests import ONE, THREE, TWO, Hosts
from tests.support.specs import DAEMON, service, with_breaker


@pytest.fixture
async def hosts(world):
    for name in "abc":
        await world.join(name)
    return Hosts(world)


async def test_replacements_moves_and_scale_outs_run_the_releases_digest(world, hosts):
    await world.deploy(service("web", 3))
    hosts.push(TWO)
    await world.lose("a")
    await world.drain("b")
    assert await world.deploy(service("web", 5, fields={"priority": 1})) == "completed"
    assert hosts.running() == [ONE] * 5


@pytest.mark.parametrize("change", [{"fields": {"forceNewDeployment": True}}, {"env": {"A": 1}}])
async def test_a_release_that_replaces_tasks_resolves_the_tag_again(world, hosts, change):
    await world.deploy(service("web", 3))
    assert hosts.stale_image is StaleImage.IF_UNREACHABLE
    hosts.push(TWO)
    assert await world.deploy(service("web", 3, **change)) == "completed"
    assert (hosts.running(), hosts.stale_image) == ([TWO] * 3, StaleImage.NEVER)


@pytest.mark.parametrize("rollback", [True, False])
async def test_a_rollback_and_fallback_tasks_run_the_last_good_digest(world, hosts, rollback):
    await world.deploy(service("web", 3))
    hosts.push(TWO)
    world.crashes = lambda task: task.containers[0].image_digest == TWO
    release = with_breaker(service("web", 3, env={"A": 1}, bounds=(0, 100)), rollback=rollback)
    assert await world.deploy(release) == "failed"
    await world.lose("a")
    await world.settle()
    assert hosts.running() == [ONE] * 3

    hosts.push(THREE)
    assert await world.deploy(release) == "completed"
    assert hosts.running() == [THREE] * 3


@pytest.mark.parametrize("fields", [{}, DAEMON], ids=["replica", "daemon"])
@pytest.mark.parametrize("first_release", [True, False])
async def test_a_first_wave_that_got_several_digests_ends_with_one(
    world, hosts, fields, first_release
):
    if not first_release:
        await world.deploy(service("web", 3, fields=fields, env={"A": 1}))
    hosts.tag = lambda task: {"a": ONE, "b": TWO, "c": THREE}[task.instance]
    # No host is told a digest until all three have pulled.
    world.slow = lambda task: task.state is ASSIGNED
    position = await world.publish(service("web", 3, fields=fields, bounds=(0, 100)))
    await world.act_at_once()
    world.slow = lambda task: False
    while await world._agents():
        pass
    assert len(set(hosts.running())) > 1

    await world.settle()
    assert world.result(position) == "completed"
    assert hosts.running() in ([ONE] * 3, [TWO] * 3, [THREE] * 3)
    assert world.service().deployment.failed_tasks == 0


async def test_naming_an_earlier_revision_brings_back_its_digest(world, hosts):
    def go_to(revision, **fields):
        return {"action": "update", "serviceName": "web", "taskDefinition": revision} | fields

    await world.deploy(service("web", 2))
    hosts.push(TWO)
    await world.deploy(service("web", 2, env={"A": 1}))
    hosts.push(THREE)
    for event, digest in [
        (go_to("web:1"), ONE),
        (go_to("web:2"), TWO),
        (go_to("web:1", forceNewDeployment=True), THREE),
        (service("web", 2, env={"A": 1}), THREE),
    ]:
        assert await world.deploy(event) == "completed"
        assert hosts.running() == [digest] * 2


async def test_a_release_that_completes_on_a_hosts_own_copy_says_so(world, hosts):
    hosts.warning = stale = "The host runs a copy that may be out of date"
    on_a_copy = await world.publish(service("web", 2))
    await world.settle()
    hosts.warning = ""
    pulled = await world.publish(service("web", 2, env={"A": 1}))
    await world.settle()

    first, second = [
        each for each in world.events if isinstance(each, Answer) and each.result == "completed"
    ]
    assert (first.request.position, second.request.position) == (on_a_copy, pulled)
    assert f"could not pull the image of app. {stale}" in first.reason
    assert "but" not in second.reason


async def test_a_container_may_opt_out(world, hosts):
    await world.deploy(service("web", 1, versionConsistency="disabled"))
    hosts.push(TWO)
    await world.deploy(service("web", 2, versionConsistency="disabled"))
    assert hosts.running() == [ONE, TWO]


async def test_a_service_from_before_the_upgrade_is_not_pinned_until_its_next_release(world, hosts):
    await world.deploy(service("web", 0))
    stored = world.service()
    target = msgspec.structs.replace(stored.spec.target, image_pins=None)
    await world.commit(
        Change(service=stored.with_spec(target=target).amend(version=stored.version + 1))
    )
    await world.deploy(service("web", 1))
    hosts.push(TWO)
    await world.deploy(service("web", 2))
    assert (hosts.running(), hosts.stale_image) == ([ONE, TWO], StaleImage.ALWAYS)
