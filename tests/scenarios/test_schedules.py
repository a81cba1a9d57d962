"""Schedules and time limits, from an event to the record of each run."""

import pytest

from moorage_agent_gateway.instance_change import InstanceChange
from moorage_core.admission.request import direct_request
from moorage_core.ecs.eventbridge import cluster_event
from moorage_core.model.agent_protocol import Report
from moorage_core.model.caller import Caller
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.events import RunEnded
from moorage_core.model.lifecycle import RUNNING, STOPPED, WAITING, Fault, StopCode
from moorage_core.model.schedule import Schedule, ScheduleStatus
from moorage_core.model.task import UNKNOWN_GROUP, ContainerStatus
from moorage_core.recovery.going_back import ClusterInBackup, generic_changes
from moorage_core.schedules import firing
from moorage_core.schedules.report import result_of, runs_of
from moorage_core.spec.deployment_event import parse_event
from moorage_ledger.lookup import load_admission
from tests.support.schedules import advance, next_step, scheduled
from tests.support.specs import definition, deletion, member, queue, service
from tests.support.world import GATEWAY_POLICY

HOUR = 3600


@pytest.fixture(autouse=True)
async def host(world):
    await world.join("a")


def live(world):
    return [task for task in world.cluster.tasks.values() if task.schedule]


def results(world):
    runs = runs_of(world.cluster.records(Schedule)["report"], world.cluster)
    return [": ".join(filter(None, result_of(run, world.cluster))) for run in runs]


async def create(world, **schedule):
    assert await world.deploy(scheduled(**schedule)) == "completed"
    await advance(world)


async def exits(world, code, task=None):
    task = task or live(world)[0]
    host = InstanceChange(world.cluster, world.cluster.instances["a"], world.now, GATEWAY_POLICY)
    host.apply_report(
        Report(
            task=task.id,
            attempt=task.attempt,
            state=STOPPED,
            fault=Fault.USER,
            stop_code=StopCode.ESSENTIAL_CONTAINER_EXITED,
            reason="Essential container in task exited",
            containers=(ContainerStatus("app", "STOPPED", exit_code=code),),
        )
    )
    await world.commit(host.change())
    await advance(world)


async def test_each_firing_starts_one_run_and_its_result_is_kept(world):
    await create(world)
    [task] = live(world)
    assert (task.state, task.deployment) == (RUNNING, "schedule/report")
    await exits(world, 0)
    await advance(world, HOUR - 5)
    assert results(world) == ["succeeded: exited with 0"]
    await advance(world, 5)
    await exits(world, 3)
    assert results(world) == ["succeeded: exited with 0", "failed: app exited with 3"]
    assert await world.deploy(scheduled()) == "unchanged"
    assert await world.deploy(scheduled(retries=1)) == "completed"
    await advance(world)
    assert (len(results(world)), live(world)) == (2, [])


async def test_each_result_is_announced_once_even_if_nothing_started(world):
    await create(world, retries=1, startWithin="10m")
    for _ in range(2):
        await advance(world, HOUR)
    await exits(world, 0)
    await advance(world, 3 * HOUR)
    await exits(world, 3)
    await advance(world, 10)
    [last] = live(world)
    await exits(world, 4)

    ended = (each for each in world.events if isinstance(each, RunEnded))
    details = [cluster_event("default", each, 0, world.now)["detail"] for each in ended]
    assert [(it["result"], it["firings"], it["attempts"]) for it in details] == [
        ("skipped", 1, 0),
        ("skipped", 2, 0),
        ("succeeded", 1, 1),
        ("missed", 2, 0),
        ("failed", 1, 2),
    ]
    assert (details[-1]["scheduleName"], details[-1]["reason"]) == ("report", "app exited with 4")
    assert [arn[-32:] for arn in details[-1]["taskArns"]] == [last.id]


async def test_of_two_replicas_that_decide_a_firing_only_one_commits_it(world):
    await world.deploy(scheduled())
    changes = [(await next_step(world, "report")).change for _ in range(2)]
    assert await world.follow(world.cluster_ledger.commit(changes)) == [Verdict.DONE, Verdict.STALE]
    assert len(live(world)) == 1


async def test_a_firing_that_was_decided_before_a_delete_starts_nothing(world):
    await world.deploy(scheduled())
    late = (await next_step(world, "report")).change
    assert await world.deploy(deletion("report")) == "completed"
    assert await world.follow(world.cluster_ledger.commit([late])) == [Verdict.STALE]


@pytest.mark.parametrize(
    ("overlap", "running", "expected"),
    [
        ("forbid", 1, ["running", "skipped: an earlier run had not ended (2 firings)"]),
        ("allow", 3, ["running"] * 3),
        ("replace", 1, [*["stopped: a later run of its schedule replaces it"] * 2, "running"]),
    ],
)
async def test_a_firing_while_a_run_goes_on(world, overlap, running, expected):
    await create(world, overlap=overlap)
    for _ in range(2):
        await advance(world, HOUR)
    assert (len(live(world)), results(world)) == (running, expected)


@pytest.mark.parametrize(
    ("within", "expected"),
    [
        ("1h", ["missed: Moorage could not start it in time (4 firings)", "running"]),
        ("10m", ["missed: Moorage could not start it in time (5 firings)"]),
    ],
)
async def test_after_an_outage_only_the_latest_firing_runs_if_it_may(world, within, expected):
    await create(world, startWithin=within)
    await exits(world, 0)
    await advance(world, 5.5 * HOUR)
    assert results(world)[1:] == expected


async def test_only_the_failed_tasks_are_tried_again_and_only_so_often(world):
    await world.deploy(scheduled(retries=1) | {"desiredCount": 2})
    await advance(world)
    await exits(world, 0)
    await exits(world, 7)
    assert results(world) == ["retrying: 1 of 2 tasks failed; app exited with 7"]
    await advance(world, 10)
    assert len(live(world)) == 1
    await exits(world, 8)
    await advance(world, 600)
    assert (results(world), live(world)) == (["failed: app exited with 8"], [])


async def test_a_run_waits_for_quota_with_a_reason_and_starts_when_it_has_it(world):
    await world.quota(queue("shop", "0s", tasks=0))
    await world.deploy(scheduled() | {"queue": "root.shop"})
    await advance(world)
    await advance(world, HOUR / 2)
    [task] = live(world)
    assert task.state is WAITING
    assert "root.shop" in task.reason
    assert results(world) == [f"waiting: {task.reason}"]
    await world.quota(queue("shop", "0s", tasks=1))
    await advance(world)
    assert results(world) == ["running"]


async def test_a_run_that_gets_no_instance_in_time_fails(world):
    await world.drain("a")
    await create(world, startWithin="5m")
    await advance(world, 300)
    assert results(world)[0].startswith("failed: it got no instance within 5m of its firing: ")


async def test_a_task_is_stopped_at_its_time_limit(world):
    await create(world, timeLimit="10m")
    await advance(world, 599)
    assert results(world) == ["running"]
    await advance(world, 1)
    assert results(world) == ["failed: it reached its time limit of 10m"]


async def test_a_run_whose_task_was_found_again_after_a_gap_still_has_its_time_limit(world):
    await create(world, timeLimit="10m")
    [task] = live(world)
    as_found = task.revise(group=UNKNOWN_GROUP, schedule="", time_limit=None)
    await world.commit(Change(tasks=[as_found]))
    await advance(world, 600)
    assert results(world) == ["failed: it reached its time limit of 10m"]


async def test_a_failure_outlasts_many_later_successes(world):
    await create(world)
    await exits(world, 1)
    for _ in range(firing.RECENT_RUNS + 2):
        await advance(world, HOUR)
        await exits(world, 0)
    assert [each[:6] for each in results(world)] == ["failed", *["succee"] * firing.RECENT_RUNS]


async def test_a_deleted_schedule_stops_its_waiting_task_and_is_forgotten_after_a_day(world):
    await world.drain("a")
    await create(world)
    await world.publish(deletion("report"))
    await advance(world)
    assert live(world) == []
    await advance(world, 24 * HOUR)
    assert not world.cluster.records(ScheduleStatus)


async def test_going_back_to_a_deleted_schedule_repeats_no_firing(world):
    await world.deploy(scheduled())
    backup = ClusterInBackup(records=await world.cluster_ledger.snapshot())
    await advance(world)
    await exits(world, 0)
    await world.deploy(deletion("report"))
    await advance(world)
    for change in list(generic_changes(world.cluster, backup)):
        await world.commit(change)
    await advance(world)
    assert "report" in world.cluster.records(Schedule)
    assert live(world) == []


async def test_a_firing_in_a_gap_of_the_commit_log_is_not_run_again(world):
    await world.deploy(scheduled())
    await world.commit(
        firing.after_a_gap(world.cluster.records(Schedule)["report"], None, world.now)
    )
    await advance(world)
    assert live(world) == []
    assert results(world)[0].startswith("unknown: ")


async def test_a_plan_tells_the_next_firing_and_changes_nothing(world):
    plan = await world.plan(scheduled(expression="at(2199-01-01T03:00:00)", timezone="Asia/Tokyo"))
    assert (plan.schedule, plan.reason) == (
        "create",
        "the next firing is at 2199-01-01 03:00:00 JST",
    )
    await world.reload()
    assert not world.cluster.records(Schedule)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (scheduled(expression="cron(0 25 * * ? *)"), "schedule.expression: in cron's hours"),
        (scheduled(expression="at(2001-01-01T00:00:00)"), "schedule.expression: has no firing"),
        (scheduled(timezone="Mars"), "schedule.timezone: "),
        (scheduled(timelimit="1h"), "schedule.timelimit: is not a known field; did you mean timeL"),
        (scheduled() | {"minHealthyTime": "5s"}, "minHealthyTime: is for a service"),
        (scheduled() | {"desiredCount": 11}, "desiredCount: a run has 1 to 10"),
        (scheduled() | {"queue": "root.none"}, "queue: there is none"),
        (scheduled() | {"action": "update"}, "action: "),
        (scheduled() | {"serviceName": "web"}, "schedule: web is a service"),
        (service("report", 1), "schedule: is required, since report is a schedule"),
    ],
)
async def test_a_bad_event_changes_nothing(world, event, reason):
    await world.deploy(service("web", 1))
    await world.deploy(scheduled())
    before = dict(world.cluster.records(Schedule))
    assert world.answer(await world.publish(event)).reason.startswith(reason)
    assert world.cluster.records(Schedule) == before


async def as_team(world, team, event):
    event = parse_event(event | {"cluster": world.name})
    request = direct_request(event, "api", Caller(team, (f"root.{team}",)))
    admission = await load_admission(world.cluster_ledger, world.cluster, [request])
    decision = admission.admit(request, world.now)
    await world.commit(decision.change)
    return decision.rejection


async def test_a_schedule_has_only_the_rights_that_its_author_has_at_each_firing(world):
    event = scheduled() | {"taskDefinition": definition("report", privileged=True)}
    await world.quota(queue("shop") | {"grants": ["privileged"]}, queue("blog"))
    assert "needs the grant privileged" in await as_team(world, "blog", event)
    assert await as_team(world, "shop", event) is None
    assert "is not available" in await as_team(world, "blog", scheduled())
    await as_team(world, "blog", deletion("report"))
    await world.quota(queue("shop"), queue("blog"))
    await advance(world)
    assert live(world) == []
    assert "needs the grant privileged" in results(world)[0]


async def test_a_gang_is_placed_whole(world):
    await world.quota(queue("shop", "0s", tasks=3))
    await world.deploy(service("web", 1) | {"queue": "root.shop"})
    await world.deploy(scheduled() | {"queue": "root.shop", "desiredCount": 3, "gang": True})
    await advance(world)
    assert [task.state for task in live(world)] == [WAITING] * 3
    await world.deploy(deletion("web"))
    assert [task.state for task in live(world)] == [RUNNING] * 3


@pytest.mark.parametrize("limits", [{}, {"cpu": 4096}], ids=["capacity", "quota"])
async def test_small_tasks_do_not_starve_a_gang(world, limits):
    """Each small task that ends is replaced at once by one that wants the same capacity."""
    if limits:
        await world.join("b")
    await world.quota(queue("lab", **limits))
    await world.deploy(member("small", 6, 1024, of="lab"))
    training = {"taskDefinition": definition("report", 2048), "desiredCount": 2, "gang": True}
    await world.publish(scheduled() | training | {"queue": "root.lab"})
    await advance(world)
    await advance(world, 31)
    assert all("It has its turn" in task.reason for task in live(world))

    for task in world.tasks("small"):
        stopped = task.stop(world.now, "done", stop_code=StopCode.USER_INITIATED)
        await world.commit(Change(tasks=[stopped]))
        await world.wait(1)

    assert [task.state for task in live(world)] == [RUNNING] * 2
