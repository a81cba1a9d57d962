"""What the gateway tells agents of the services, as a real ledger changes."""

import pytest

from moorage_agent_gateway import name_feed
from moorage_agent_gateway.name_feed import NameFeed
from moorage_core.model.agent_protocol import from_gateway
from moorage_core.model.commit import Change
from moorage_core.model.ingress_status import UnreachableHost
from moorage_core.routing.for_agents import service_names
from tests.support.specs import deletion, service
from tests.support.world import World


class Follower:
    """Stands in for a session, and keeps what an agent would."""

    def __init__(self):
        self.frames, self.services = [], {}

    def send(self, frame):
        self.frames.append(frame)
        names = from_gateway(frame)
        self.services |= {each.service: each for each in names.services}
        kept = set(self.services if names.only is None else names.only) - set(names.removed)
        self.services = {name: self.services[name] for name in kept}

    def hosts(self, service="web"):
        return sorted(each.address for each in self.services[service].endpoints)


@pytest.fixture
def feed():
    return NameFeed()


@pytest.fixture
async def world(ledger, feed):
    """After each commit, every follower must have just what a new one would be sent."""
    world = await World.create(ledger)
    world.followers, apply = [], world._apply

    def apply_and_send(commit):
        apply(commit)
        feed.on_commit(commit, world.cluster)
        feed.send(world.cluster, world.now)
        current = (service_names(world.cluster, each) for each in world.cluster.services.values())
        wanted = {each.service: each for each in current if each}
        assert all(each.services == wanted for each in world.followers)

    world._apply = apply_and_send
    return world


def follow(world, feed):
    world.followers.append(follower := Follower())
    feed.add(follower)
    feed.send(world.cluster, world.now)
    return follower


async def test_agents_follow_releases_hosts_and_deletions(world, feed):
    await world.join("a", address="192.0.2.1")
    await world.join("b", "b", address="192.0.2.2")
    early = follow(world, feed)
    await world.deploy(service("web", 2))
    late = follow(world, feed)
    assert late.hosts() == ["192.0.2.1", "192.0.2.2"]

    await world.amend("b", address="192.0.2.3")
    assert late.hosts() == ["192.0.2.1", "192.0.2.3"]
    await world.commit(Change(records=[UnreachableHost(name="a", version=1, since=world.now)]))
    assert late.hosts() == ["192.0.2.3"]
    await world.commit(Change(records=[UnreachableHost(name="a", version=2)]))
    await world.deploy(service("web", 3, env={"V": 2}))
    assert len(late.hosts()) == 3
    assert early.frames[-1] is late.frames[-1]

    await world.deploy(service("Web", 1))
    assert late.services["Web"].domain == ""
    await world.deploy(deletion("web"))
    assert list(late.services) == ["Web"]
    assert late.services["Web"].domain.startswith("web.")


async def test_a_name_changes_revision_at_the_shift_and_at_a_rollback(world, feed):
    def revisions():
        return {world.cluster.tasks[e.task].definition for e in follower.services["web"].endpoints}

    hook = {"targetType": "PAUSE", "lifecycleStages": ["POST_SCALE_UP"]}
    after_shift = hook | {"lifecycleStages": ["POST_PRODUCTION_TRAFFIC_SHIFT"]}
    paused = {
        "strategy": "BLUE_GREEN",
        "bakeTimeInMinutes": 0,
        "lifecycleHooks": [hook, after_shift],
    }
    await world.join("a", address="192.0.2.1")
    follower = follow(world, feed)
    await world.deploy(service("web", 2))
    for event, expected in (
        (service("web", 2, env={"V": 2}) | {"deploymentConfiguration": paused}, "web:1"),
        ({"action": "promote", "serviceName": "web"}, "web:2"),
        ({"action": "rollback", "serviceName": "web"}, "web:1"),
    ):
        await world.publish(event)
        await world.wait(120)  # Not so long that a pause times out.
        assert revisions() == {expected}


async def test_simulated_tasks_cause_no_message(world, feed):
    await world.join("a", address="240.0.0.1", simulated=True)
    await world.deploy(service("web", 1))
    follower = follow(world, feed)
    await world.deploy(service("web", 5))
    assert (len(follower.frames), follower.hosts()) == (1, [])


async def test_nothing_is_worked_out_while_no_agent_follows(world, feed, monkeypatch):
    await world.join("a", address="192.0.2.1")
    feed.remove(follow(world, feed))
    world.followers.clear()
    with monkeypatch.context() as patch:
        patch.delattr(name_feed, "service_names")
        await world.deploy(service("web", 1))
    assert follow(world, feed).hosts() == ["192.0.2.1"]


async def test_many_services_are_divided_among_messages(world, feed, monkeypatch):
    monkeypatch.setattr(name_feed, "BYTES_PER_MESSAGE", 1)
    for name in "abc":
        await world.deploy(service(name, 0))
    follower = follow(world, feed)
    assert [from_gateway(each).only is None for each in follower.frames] == [True, True, False]
    assert sorted(follower.services) == ["a", "b", "c"]
