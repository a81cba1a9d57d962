"""What the rollout does with the proxies' word, and a load balancer's `advancedConfiguration`."""

import pytest
from msgspec.structs import replace

from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change
from moorage_core.model.ingress_status import FailingRelease, Requests, RouteStatus
from moorage_core.routing.endpoints import in_rotation
from moorage_core.routing.listener_table import listener_table
from moorage_core.routing.service_table import service_table
from moorage_core.routing.table import by_port
from tests.support.load_balancers import (
    apis_without_kafka,
    balanced,
    forward,
    give_addresses,
    on_path,
    weighted,
)
from tests.support.routed_specs import routed
from tests.support.timed_world import TimedWorld

CANARY = {"strategy": "CANARY", "canaryConfiguration": {"canaryPercent": 20}}
PAUSED_FOR_TESTS = {
    "strategy": "BLUE_GREEN",
    "bakeTimeInMinutes": 5,
    "lifecycleHooks": [{"targetType": "PAUSE", "lifecycleStages": ["POST_TEST_TRAFFIC_SHIFT"]}],
}


@pytest.fixture
async def world(ledger):
    world = await TimedWorld.create(ledger)
    await world.join("a")
    return world


@pytest.fixture
async def elb(ledger, redis):
    async with apis_without_kafka(redis) as served:
        yield served.elb


def serving(world):
    return {task.definition for task in in_rotation(world.cluster, world.service())}


async def find_failing(world):
    stored = world.cluster.records(RouteStatus)["web"]
    failing = FailingRelease(
        deployment=world.service().deployment.id,
        seconds=8,
        new=Requests(40, 40),
        old=Requests(160, 1),
        concurrent=True,
    )
    await world.commit(
        Change(records=[replace(stored, version=stored.version + 1, failing=failing)])
    )


@pytest.mark.parametrize(("configuration", "seconds"), [({}, 20), (CANARY, 120)])
async def test_a_failing_release_is_rolled_back_and_may_be_tried_again(
    world, configuration, seconds
):
    await world.release(routed(), 5)
    good, event = (
        world.running(1),
        routed(env={"V": 2}) | {"deploymentConfiguration": configuration},
    )
    position = await world.publish(event)
    await world.wait(seconds)
    assert serving(world) == {"web:1", "web:2"}

    await find_failing(world)
    await world.wait(1)
    assert (world.result(position), serving(world)) == ("failed", {"web:1"})
    assert world.answer(position).reason == (
        "Too many failed requests: web:2 failed 40 of 40 requests (100.0%) with a 5xx status in "
        "the last 8 s, and web:1 failed 1 of 160 requests (0.6%) in the same time. "
        "Rolling back to web:1."
    )
    await world.wait(60)
    assert (world.running(1), world.running(2)) == (good, set())

    position = await world.publish(event)
    await world.wait(seconds)
    assert serving(world) == {"web:1", "web:2"}


async def test_a_test_listener_reaches_the_new_tasks_before_the_shift(world, elb, ledger):
    blue, green = await elb.group("blue"), await elb.group("green")
    listener = await elb.listener()
    production = await elb.rule(listener, 2, on_path("/*"), weighted({blue: 0, green: 1}))
    test = await elb.rule(listener, 1, on_path("/test"), forward(green))
    default = Cluster(snapshot := await ledger.cluster("default").snapshot())

    def event(version, **changes):
        advanced = {
            "alternateTargetGroupArn": green,
            "productionListenerRule": production,
            "testListenerRule": test,
        }
        stated = balanced(blue, env={"V": version}) | {"deploymentConfiguration": PAUSED_FOR_TESTS}
        stated["loadBalancers"][0]["advancedConfiguration"] = advanced | changes
        return stated

    async def reached():
        """The revisions behind the production rule, and behind the test rule."""
        await give_addresses(world)
        own = service_table(world.cluster, world.service())
        served = by_port([listener_table(default, *snapshot.listeners), own])[8080]
        backends = {each.name: each.servers for each in served.backends}
        behind = {r.name: backends[r.forward[0].backend] for r in served.rules if r.forward}
        return [
            {world.cluster.tasks[each.task].definition for each in behind[rule]}
            for rule in (production, test)
        ]

    for field, value, words in (
        ("alternateTargetGroupArn", blue, "must forward to"),
        ("testListenerRule", "arn:rule", "testListenerRule: there is no listener or rule"),
        ("testListenerRule", listener, "testListenerRule: must forward to"),
        ("testListenerRule", production, "testListenerRule: must differ"),
    ):
        position = await world.publish(event(1, **{field: value}))
        await world.wait(1)
        assert words in world.answer(position).reason

    assert await world.release(event(1), 5) == "completed"
    assert await reached() == [{"web:1"}, {"web:1"}]
    await world.publish(event(2))
    await world.wait(120)
    assert await reached() == [{"web:1"}, {"web:2"}]
    await world.publish({"action": "promote", "serviceName": "web"})
    await world.wait(5)
    assert await reached() == [{"web:2"}, {"web:2"}]
