"""BLUE_GREEN, CANARY and LINEAR releases, and pause hooks."""

from collections import Counter

import pytest

from moorage_core.errors import Invalid
from moorage_core.model.commit import Change
from moorage_core.model.events import ServiceAction
from moorage_core.model.strategy import Stage
from moorage_core.rollout import decisions
from tests.support.routed_specs import routed
from tests.support.specs import DISTINCT, deletion, member, queue, service, with_breaker
from tests.support.staged_specs import BLUE_GREEN, CANARY, LINEAR, pause, staged
from tests.support.timed_world import TimedWorld

COUNT = 3
PAUSES = (
    Stage.PRE_SCALE_UP,
    Stage.POST_SCALE_UP,
    Stage.POST_TEST_TRAFFIC_SHIFT,
    Stage.PRE_PRODUCTION_TRAFFIC_SHIFT,
    Stage.POST_PRODUCTION_TRAFFIC_SHIFT,
)


@pytest.fixture
async def world(ledger):
    """With three tasks of web:1 behind a proxy."""
    world = await TimedWorld.create(ledger)
    await world.join("a")
    await world.join("b")
    assert await world.release(web(1), 5) == "completed"
    world.forget()
    return world


def web(version, count=COUNT):
    return routed(count=count, env={"V": version})


def stage(world):
    return world.service().deployment.staged


def sizes(world):
    return Counter(int(task.definition[-1]) for task in world.tasks())


def announced(world, name):
    return [e.reason for e in world.events if isinstance(e, ServiceAction) and e.name == name]


async def commit(world, decided):
    change = Change(service=decided.service.amend(version=decided.service.version + 1))
    for event in decided.events:
        change.announce(event)
    await world.commit(change)
    await world.act_at_once()


async def promote(world):
    await commit(world, decisions.promote(world.service()))


async def roll_back(world):
    await commit(world, decisions.roll_back(world.service(), "It was asked for", world.now))


async def reach(world, wanted):
    await world.settle(until=lambda: stage(world).stage is wanted)
    await world.act_at_once()


@pytest.mark.parametrize(
    ("strategy", "timeline"),
    [
        (BLUE_GREEN, [100, 100]),
        (CANARY, [20, 100, 100]),
        (LINEAR, [40, 80, 100, 100]),
    ],
)
async def test_traffic_moves_by_steps_between_two_full_revisions(world, strategy, timeline):
    position = await world.publish(staged(web(2), strategy))
    await world.wait(35)
    assert (stage(world).stage, stage(world).percent) == (Stage.SCALE_UP, 0)

    await world.wait(35)
    for percent in timeline:
        assert (stage(world).percent, sizes(world), world.stopped) == (percent, {1: 3, 2: 3}, [])
        await world.wait(60)

    assert (world.result(position), sizes(world), stage(world)) == ("completed", {2: 3}, None)


async def test_a_release_stops_at_each_pause_and_outlasts_a_restart_there(world):
    position = await world.publish(staged(web(2), CANARY, pause(*PAUSES)))
    seen = []
    for _ in range(6):
        await world.wait(200)
        await world.reload()
        await world.wait(5)
        seen.append((stage(world).stage, stage(world).percent, len(world.running(2))))
        assert (len(world.running(1)), world.service().status.blocker) == (3, "")
        await promote(world)
    await world.wait(150)

    assert seen == [
        (Stage.PRE_SCALE_UP, 0, 0),
        (Stage.POST_SCALE_UP, 0, 3),
        (Stage.POST_TEST_TRAFFIC_SHIFT, 0, 3),
        (Stage.PRE_PRODUCTION_TRAFFIC_SHIFT, 0, 3),
        (Stage.PRE_PRODUCTION_TRAFFIC_SHIFT, 20, 3),
        (Stage.POST_PRODUCTION_TRAFFIC_SHIFT, 100, 3),
    ]
    assert len(announced(world, "HOOK_AWAITING_ACTION")) == 6
    assert (world.result(position), len(world.started)) == ("completed", 3)


async def test_a_bake_begins_when_the_proxies_serve_the_shift_and_outlasts_a_restart(world):
    await world.publish(staged(web(2), CANARY, pause(Stage.PRE_PRODUCTION_TRAFFIC_SHIFT)))
    await world.wait(60)
    world.ingress_runs = False
    await promote(world)
    await world.wait(300)
    assert (stage(world).stage, stage(world).bake_ends) == (Stage.PRODUCTION_TRAFFIC_SHIFT, 0)
    assert "the proxies have not confirmed" in world.service().status.blocker

    world.ingress_runs = True
    await world.wait(30)
    await world.reload()
    await world.wait(28)
    assert stage(world).stage is Stage.PRODUCTION_TRAFFIC_SHIFT
    await world.wait(4)
    assert stage(world).stage is Stage.PRE_PRODUCTION_TRAFFIC_SHIFT


@pytest.mark.parametrize(
    "at",
    [Stage.SCALE_UP, Stage.PRODUCTION_TRAFFIC_SHIFT, Stage.BAKE_TIME],
)
async def test_a_rollback_returns_to_the_very_same_old_tasks(world, at):
    old = world.running(1)
    position = await world.publish(staged(web(2), CANARY))
    await reach(world, at)

    await roll_back(world)
    assert (world.result(position), world.running(2)) == ("failed", set())
    assert world.answer(position).reason == "It was asked for. Rolling back to web:1."
    await world.wait(30)
    assert (world.running(1), world.service().status.steady) == (old, True)


@pytest.mark.parametrize(
    ("action", "result", "left"), [("ROLLBACK", "failed", 1), ("CONTINUE", "completed", 2)]
)
async def test_a_pause_times_out(world, action, result, left):
    hook = pause(Stage.POST_SCALE_UP, minutes=2, action=action)
    position = await world.publish(staged(web(2), BLUE_GREEN, hook))
    await world.wait(155)
    assert stage(world).pause

    await world.wait(160)
    assert (world.result(position), sizes(world)) == (result, {left: 3})


async def test_two_hooks_at_one_stage_each_need_a_promotion(world):
    await world.publish(staged(web(2), CANARY, *[pause(Stage.PRE_SCALE_UP)] * 2))
    await world.wait(1)
    first = stage(world).pause.id
    await promote(world)

    with pytest.raises(Invalid, match="hookId"):
        decisions.promote(world.service(), first)
    assert world.started == []
    await promote(world)
    assert len(world.started) == 3
    with pytest.raises(Invalid, match="no release that is paused"):
        decisions.promote(world.service())


async def test_a_rolling_update_waits_at_its_hook(world):
    position = await world.publish(staged(web(2), {}, pause(Stage.PRE_SCALE_UP)))
    await world.wait(100)
    assert (world.started, world.stopped) == ([], [])

    await promote(world)
    await world.wait(70)
    assert (world.result(position), sizes(world)) == ("completed", {2: 3})


async def test_a_change_that_replaces_no_task_has_no_stages(world):
    gated = (CANARY, pause(Stage.PRE_SCALE_UP))
    assert await world.release(staged(web(1, 4), *gated), 10) == "completed"
    assert await world.release(staged(web(1, 2), *gated) | DISTINCT, 30) == "completed"
    assert await world.release(staged(routed("new"), *gated) | {"ingress": []}, 10) == "completed"
    assert await world.release(staged(web(2, 0), *gated), 30) == "completed"
    assert await world.release(staged(web(3), *gated), 50) == "completed"


@pytest.mark.parametrize("rollback", [True, False])
async def test_a_canary_that_crashes_once_it_has_traffic_costs_no_good_task(world, rollback):
    old = world.running(1)
    world.exits = lambda task: (50, 1) if task.definition == "web:2" else None
    event = with_breaker(web(2), rollback=rollback)

    assert await world.release(staged(event, CANARY), 200) == "failed"
    assert announced(world, "SERVICE_DEPLOYMENT_TRAFFIC_SHIFTED")
    assert (world.running(1), world.running(2), stage(world)) == (old, set(), None)


async def test_old_tasks_stay_while_the_new_ones_keep_failing(world):
    old = world.running(1)
    await world.publish(staged(web(2), BLUE_GREEN))
    await reach(world, Stage.BAKE_TIME)
    world.exits = lambda task: (0, 1) if task.definition == "web:2" else None
    world.can_start = lambda task: False

    await world.wait(200)
    assert (stage(world).stage, world.running(1)) == (Stage.BAKE_TIME, old)


async def test_both_revisions_follow_scaling_drains_and_failures_during_a_pause(world):
    gated = (BLUE_GREEN, pause(Stage.POST_SCALE_UP))
    await world.release(staged(web(2), *gated), 60)
    hook = stage(world).pause

    await world.release(staged(web(2, 4), *gated), 30)
    assert sizes(world) == {1: 4, 2: 4}
    await world.release(staged(web(2, 2), *gated), 30)
    assert sizes(world) == {1: 2, 2: 2}

    world.forget()
    await world.drain("a")
    await world.wait(60)
    assert (sizes(world), world.layout(), world.fewest_running) == (
        {1: 2, 2: 2},
        {"b": 4},
        {"web": 4},
    )

    crashed, sick = sorted(world.running(1))
    world.exits = lambda task: (0, 1) if task.id == crashed else None
    world.target_failure = lambda task, age: "refused" if task.id == sick else ""
    await world.wait(90)
    assert (sizes(world), world.running(1) & {crashed, sick}) == ({1: 2, 2: 2}, set())
    assert stage(world).pause == hook


async def test_a_change_of_rules_carries_the_stages_on(world):
    gated = (CANARY, pause(Stage.POST_SCALE_UP))
    await world.release(staged(web(2), *gated), 60)
    before = stage(world)

    await world.release(staged(web(2), *gated) | {"priority": 3}, 30)
    assert (stage(world), sizes(world)) == (before, {1: 3, 2: 3})


async def test_a_newer_release_withdraws_the_canary_and_begins_again(world):
    old = world.running(1)
    await world.publish(staged(web(2), CANARY))
    await reach(world, Stage.PRODUCTION_TRAFFIC_SHIFT)
    canary = world.service().spec.target.template_hash

    position = await world.publish(staged(web(3), CANARY))
    assert (stage(world).percent, world.service().deployment.withdrawn) == (0, (canary,))
    await world.wait(20)
    assert (sizes(world), world.running(1)) == ({1: 3, 3: 3}, old)
    await world.wait(260)
    assert (world.result(position), sizes(world)) == ("completed", {3: 3})


async def test_a_service_can_be_deleted_during_a_pause(world):
    await world.release(staged(web(2), CANARY, pause(Stage.POST_SCALE_UP)), 60)
    assert (await world.release(deletion("web"), 30), world.tasks()) == ("completed", [])


async def test_maximum_percent_bounds_each_revision_alone(world):
    tight = {"minimumHealthyPercent": 50, "maximumPercent": 100}
    assert await world.release(staged(web(2), BLUE_GREEN | tight), 200) == "completed"
    assert world.fewest_running == {"web": 3}


def job(version, count=2, **options):
    return member("job", count, of="q", env={"V": version}, **options)


@pytest.mark.parametrize(
    ("options", "limit", "blocker"),
    [
        ({}, {"tasks": 3}, "QUOTA"),
        ({"fields": DISTINCT}, {}, "istinct"),
        ({"network": "host", "portMappings": [{"containerPort": 81}]}, {}, "RESOURCE:PORTS"),
    ],
)
async def test_it_says_when_both_revisions_do_not_fit(world, options, limit, blocker):
    await world.quota(queue("q", **limit))
    await world.release(job(1, **options), 10)

    assert await world.release(staged(job(2, **options), CANARY), 100) == "blocked"
    said = world.service("job").status.blocker
    assert blocker in said
    assert "CANARY runs both revisions at full size" in said
    assert world.stopped == []

    rolling = {"strategy": "ROLLING", "minimumHealthyPercent": 50}
    assert await world.release(staged(job(2, **options), rolling), 100) == "completed"


async def test_it_says_when_both_revisions_lack_eni_slots_and_goes_on_with_more(ledger):
    world = await TimedWorld.create(ledger)
    await world.join("a", eni=4)
    await world.release(web(1), 5)
    release = await world.publish(staged(web(2), CANARY))
    await world.wait(100)

    said = world.service().status.blocker
    assert "RESOURCE:ENI" in said
    assert "only 1 of 3 new tasks fit beside the old ones" in said
    assert world.stopped == []
    await world.join("b", eni=2)
    await world.wait(300)
    assert world.result(release) == "completed"


@pytest.mark.parametrize(("end", "freed"), [(promote, 8080), (roll_back, 8081)])
async def test_both_revisions_ports_are_claimed_until_the_release_ends(world, end, freed):
    moved = routed(count=COUNT, env={"V": 2}, port=8081)
    await world.release(staged(moved, BLUE_GREEN, pause(Stage.POST_SCALE_UP)), 60)
    for port in 8080, 8081:
        assert await world.release(routed("api", 1, port=port), 5) == "rejected"

    await end(world)
    await world.wait(200)
    assert await world.release(routed("api", 1, port=freed), 5) == "completed"


async def test_a_release_that_does_not_fit_leaves_an_old_tasks_place_to_its_replacement(world):
    await world.quota(queue("q", tasks=3))
    await world.release(job(1), 10)
    await world.release(staged(job(2), CANARY), 60)

    for _ in range(4):
        crashed = min(world.running(1, "job"))
        world.exits = lambda task, crashed=crashed: (0, 1) if task.id == crashed else None
        await world.wait(90)
        assert (len(world.running(1, "job")), len(world.running(2, "job"))) == (2, 1)


async def test_old_tasks_that_were_waiting_when_the_release_began_still_start(world):
    await world.quota(queue("q", tasks=1))
    await world.release(job(1, 1), 10)
    await world.release(job(1, 2), 10)
    await world.release(staged(job(2), CANARY, pause(Stage.PRE_SCALE_UP)), 10)
    assert "job:1, has only 1 of 2 tasks: QUOTA" in world.service("job").status.blocker

    await world.quota(queue("q", tasks=4))
    await world.wait(10)
    assert (len(world.running(1, "job")), world.service("job").status.blocker) == (2, "")


async def test_the_new_revision_preempts_nobody(world):
    await world.quota(queue("q", tasks=3))
    await world.release(member("low", 1, of="q"), 10)
    await world.release(job(1, priority=5), 10)

    assert await world.release(staged(job(2, priority=5), CANARY), 60) == "blocked"
    assert world.stopped == []


@pytest.mark.parametrize(("old_cpu", "old_tasks"), [(1024, 3), (2048, 2)])
async def test_capacity_that_new_tasks_preempted_goes_to_missing_old_ones(
    ledger, old_cpu, old_tasks
):
    """Not back to the victims' service, which the next new tasks would preempt again."""

    def shop(version, count, cpu):
        return member("shop", count, cpu, of="shop", env={"V": version})

    world = await TimedWorld.create(ledger)
    await world.join("a")
    await world.quota(queue("shop"), queue("lab"))
    await world.release(shop(1, 1, old_cpu), 10)
    await world.release(member("high", 4, 1024, of="lab", priority=5), 10)
    await world.release(member("low", 1, 1024, of="lab"), 10)
    await world.release(shop(1, 3, old_cpu), 10)
    await world.release(staged(shop(2, 3, 1024), BLUE_GREEN), 10)
    assert len(world.running(1, "shop")) == 1

    await world.quota(queue("shop", guaranteed={"tasks": 3}), queue("lab"))
    await world.wait(60)

    assert len(world.running(1, "shop")) == old_tasks
    assert [task.service for task in world.victims] == ["high", "high"]


async def test_a_service_with_no_ports_bakes_too(world):
    await world.release(service("job", 2), 10)
    position = await world.publish(staged(service("job", 2, env={"V": 2}), BLUE_GREEN))
    await world.wait(150)
    assert len(world.tasks("job")) == 4
    await world.wait(20)
    assert (world.result(position), len(world.tasks("job"))) == ("completed", 2)
