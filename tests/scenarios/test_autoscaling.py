"""Target tracking and scheduled limits, with every time at its default."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from moorage_cli.commands.restore_go_back import go_back
from moorage_core.autoscaling.readings import Tasks
from moorage_core.autoscaling.trend import Trend
from moorage_core.autoscaling.words import describe
from moorage_core.model.lifecycle import ASSIGNED
from tests.support.dashboard import logged_in
from tests.support.scaling_world import ScalingWorld, autoscaled
from tests.support.specs import DAEMON, deletion, mounting, queue, service

NIGHT_AND_DAY = [
    {"expression": "cron(0 8 * * ? *)", "timezone": "Europe/Berlin", "min": 6, "max": 9},
    {"expression": "cron(0 20 * * ? *)", "timezone": "Europe/Berlin", "min": 1, "max": 3},
]


@pytest.fixture
async def world(ledger):
    world = await ScalingWorld.create(ledger)
    await world.join("a", cpu=2000, memory=4000, eni=40)
    return world


async def warm(world, event):
    assert await world.deploy(event) == "completed"
    await world.wait(30)


def described(world):
    return list(describe(world.service(), Tasks.of(world.service(), world.cluster, world.now)))


def update(**fields):
    return {"action": "update", "serviceName": "web"} | fields


def set_clock(world, day, hour):
    world.now = int(datetime(2040, 1, day, hour, tzinfo=UTC).timestamp() * 1000)


async def test_it_scales_out_soon_and_in_slowly_and_says_why(world):
    await warm(world, autoscaled())
    world.cpu = 290
    assert await world.run(14) == [6]
    assert await world.run(400) == []
    assert len(world.tasks()) == 6
    world.cpu = 20
    assert await world.run(176) == []
    assert await world.run(290) == [3]
    assert await world.run(600) == [2]
    assert world.said()[:2] == [
        "scaled out from 2 to 6: CPU was at least 145% over 2 tasks for 10 s, "
        "and the target is 50%.",
        "scaled in from 6 to 3: CPU was at most 3.3% over 6 tasks for 180 s, "
        "and the target is 50%.",
    ]
    entries = await world.cluster_ledger.history.entries("web", 3)
    assert [(e.kind, e.change.by, e.cause) for e in entries[::-1]] == [
        ("scale", "autoscaling", said) for said in world.said()
    ]
    limits, last = described(world)
    assert (limits, last.partition(": ")[2]) == (
        "2 to 20 tasks, to keep CPU at 50%",
        world.said()[-1],
    )


async def test_neither_spikes_nor_a_load_near_the_target_change_the_count(world):
    await warm(world, autoscaled(4))
    for cpu, seconds in [(900, 8), (0, 170), (215, 200), (140, 400)] * 2:
        world.cpu = cpu
        assert await world.run(seconds) == []


async def test_the_busiest_metric_decides_and_all_must_agree_to_scale_in(world):
    port = {"portMappings": [{"containerPort": 80}]}
    route = {"ingress": [{"port": 8080, "containerPort": 80}]}
    await warm(world, autoscaled(2, route, port, memory=80, requestsPerTask=10))
    world.cpu, world.requests = 140, 48
    assert await world.run(14) == [5]
    assert "24 requests a second for each task over 2 tasks" in world.said()[0]
    world.cpu, world.requests, world.memory_of_each = 0, 0, 75
    assert await world.run(400) == []
    world.memory_of_each, world.requests = 10, None
    assert await world.run(400) == []
    world.requests = 0
    assert await world.run(190) == [3]


@pytest.mark.parametrize("silent", [1, 6])
async def test_it_never_scales_in_without_figures_from_every_task(world, silent):
    await warm(world, autoscaled(6))
    unreported = {task.id for task in world.tasks()[:silent]}
    world.reports = lambda task: task.id not in unreported
    assert await world.run(600) == []
    assert ["lacks figures on CPU" in each for each in world.warned()] == [True]
    unreported.clear()
    assert await world.run(176) == []
    assert await world.run(10) == [3]
    assert world.service().autoscaling.impairment is None


async def test_a_restart_delays_a_change_and_repeats_none(world):
    await warm(world, autoscaled(8))
    assert await world.run(170) == []
    world.trend = Trend()
    assert await world.run(170) == []
    assert await world.run(20) == [4]
    world.trend = Trend()
    assert await world.run(270) == []


async def test_tasks_that_start_slowly_or_are_busy_starting_cause_no_more(world):
    await warm(world, autoscaled())
    world.cpu, world.slow = 200, lambda task: task.state is ASSIGNED
    assert await world.run(120) == [4]
    world.slow = lambda task: False
    world.extra_cpu = lambda task: 150 * (world.now - task.started_at < 25_000)
    assert await world.run(400) == []


async def test_tasks_that_wait_for_capacity_neither_raise_the_count_nor_hold_it_up(world):
    await world.deploy(service("other", 1, 1700, 100))
    await warm(world, autoscaled())
    world.cpu = 300
    assert await world.run(300) == [6]
    assert len(world.tasks()) == 3
    world.cpu = 10
    assert await world.run(190) == [3]


async def test_during_a_release_it_scales_out_but_not_in(world):
    await warm(world, autoscaled(4))
    world.slow = lambda task: task.definition == "web:2"
    position = await world.publish(autoscaled(options={"env": {"V": 2}}))
    assert await world.run(400) == []
    world.cpu = 300
    assert await world.run(14) == [6]
    world.cpu, world.slow = 0, lambda task: False
    assert await world.run(170) == []
    assert world.result(position) == "completed"
    assert await world.run(100) == [3]


async def test_it_stops_at_the_limit_of_its_queue_and_at_its_max_and_says_so_once(world):
    await world.quota(queue("shop", cpu=500))
    await warm(world, autoscaled(2, {"queue": "root.shop"}, max=7))
    world.cpu = 500
    assert await world.run(300) == [5]
    [warning] = world.warned()
    assert "needs 10 tasks, but the quota of root.shop allows only 5: CPU was" in warning
    assert (world.errors(), world.service().status.steady) == ([], True)
    assert warning in described(world)[-1]
    world.trend = Trend()
    await world.run(100)
    await world.quota(queue("shop", cpu=5000))
    assert await world.run(300) == [7]
    assert ["its max is 7" in each for each in world.warned()] == [False, True]
    world.cpu = 340
    await world.run(4)
    assert world.service().autoscaling.impairment is None


async def test_deploying_a_file_again_keeps_the_count(world):
    await warm(world, autoscaled(2))
    world.cpu = 250
    assert await world.run(30) == [5]
    assert await world.deploy(autoscaled()) == "unchanged"
    position = await world.publish(autoscaled(2))
    assert "it is 5 and not 2" in world.answer(position).request.warnings[0]
    assert await world.deploy(autoscaled(2, options={"env": {"V": 2}})) == "completed"
    await world.deploy({"action": "rollback", "serviceName": "web"})
    assert (len(world.tasks()), world.service().autoscaling.max) == (5, 20)

    await world.deploy(autoscaled(max=4))
    assert len(world.tasks()) == 4
    await world.deploy(update(desiredCount=0))
    assert (await world.run(100), world.tasks(), world.warned()) == ([], [], [])
    await world.deploy(autoscaled(max=4))
    assert len(world.tasks()) == 2
    await world.deploy(autoscaled(3, {"autoscaling": None}))
    assert (len(world.tasks()), world.service().autoscaling) == (3, None)
    await world.deploy(update(autoscaling={"min": 4, "max": 5, "memory": 70}))
    assert len(world.tasks()) == 4
    await world.deploy(deletion("web"))
    assert world.service().autoscaling is None


async def test_a_release_that_waits_for_its_command_gets_the_new_count(world):
    await warm(world, autoscaled())
    world.slow = lambda task: bool(task.one_run)
    await world.publish(autoscaled(2, {"beforeRelease": {"command": ["x"]}}, {"env": {"V": 2}}))
    world.cpu = 200
    assert await world.run(14) == [4]
    assert world.service().next_release.spec.desired == 4


async def test_scheduled_limits_hold_through_a_deployment_and_an_outage(world):
    event = autoscaled(schedule=NIGHT_AND_DAY)
    set_clock(world, 1, 6)
    await warm(world, event)
    set_clock(world, 1, 7)
    assert await world.run(4) == [6]
    assert "the scheduled action schedule-1 set the limits to 6 to 9 tasks" in world.said()[0]
    await world.deploy(autoscaled(cpu=60, schedule=NIGHT_AND_DAY))
    assert await world.run(400) == []

    set_clock(world, 9, 12)  # The morning's action was the last to be missed.
    assert await world.run(4) == []
    world.slow = lambda task: task.definition == "web:2"
    await world.publish(autoscaled(options={"env": {"V": 2}}, schedule=NIGHT_AND_DAY))
    set_clock(world, 9, 19)
    assert (await world.run(20), world.service().autoscaling.max) == ([], 3)
    world.slow = lambda task: False
    assert await world.run(100) == [3]


async def test_going_back_to_a_backup_restores_autoscaling(world):
    await warm(world, autoscaled(3))
    backup = await world.ledger.back_up()
    world.cpu = 250
    assert await world.run(30) == [5]
    assert (await go_back(world.ledger, backup, dry_run=True)).changes == []
    await world.deploy(autoscaled(max=9, options={"env": {"V": 2}}))
    await go_back(world.ledger, backup, dry_run=False)
    await world.reload()
    web = world.service()
    assert (web.autoscaling.max, web.spec.target.definition) == (20, "web:1")
    assert (await go_back(world.ledger, backup, dry_run=True)).changes == []


async def test_what_cannot_work_is_rejected_by_name(world):
    cron = {"expression": "cron(0 8 * * ? *)", "min": 1}
    for event, reason in [
        (autoscaled(min=30), "autoscaling.min: is 30, which is more than max, 20"),
        (autoscaled(max=None), "autoscaling.max: is required"),
        (autoscaled(cpu=None), "autoscaling: needs cpu, memory"),
        (autoscaled(cpu=0.6), "autoscaling.cpu: must be a percentage from 1 to 100"),
        (autoscaled(cpu=True), "autoscaling.cpu: must be a number"),
        (autoscaled(cpuu=5), "autoscaling.cpuu: is not a known field"),
        (autoscaled(requestsPerTask=5), "autoscaling.requestsPerTask: needs an HTTP route"),
        (service("web", 1, 0, fields={"autoscaling": {"max": 2, "cpu": 5}}), "which is not stated"),
        (autoscaled(2, {"gang": True}), "autoscaling: a gang"),
        (autoscaled(fields=DAEMON), "autoscaling: a DAEMON"),
        (mounting("web") | {"autoscaling": {"max": 2, "cpu": 5}}, "only one task can write"),
        (autoscaled(schedule=[cron | {"timezone": "Berlin"}]), "schedule[0].timezone: must be"),
        (autoscaled(schedule=[cron, {"expression": "8", "min": 1}]), "schedule[1].expression:"),
        (autoscaled(schedule=[cron | {"min": None}]), "schedule[0]: needs min, max or both"),
    ]:
        answer = world.answer(await world.publish(event))
        assert (answer.result, reason in answer.reason) == ("rejected", True), answer.reason
    assert not world.cluster.services


async def test_a_plan_says_that_new_limits_start_tasks(world):
    await warm(world, autoscaled())
    plan = await world.plan(autoscaled(min=5))
    assert (dict(plan.changes)["autoscaling"], len(plan.forecast.start)) == ("scale", 3)


async def test_cpu_waits_for_new_tasks_for_a_bounded_time_and_says_so(world):
    def says_so():
        return any("under 30 s old" in each for each in described(world))

    await warm(world, autoscaled())
    world.cpu = 200
    assert (says_so(), await world.run(14)) == (False, [4])
    world.cpu = 400
    assert (await world.run(26), says_so()) == ([], True)
    [count] = await world.run(18)
    assert count > 4


async def test_the_dashboards_service_page_has_the_limits(world, api):
    await warm(world, autoscaled())
    viewer = await logged_in(SimpleNamespace(endpoints=api))
    page = await viewer.page("services/web", world.name)
    assert page["explanation"]["autoscaling"][0] == "2 to 20 tasks, to keep CPU at 50%"
