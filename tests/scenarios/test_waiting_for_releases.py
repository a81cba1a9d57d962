"""What the commands say, and how long they wait, while a release takes its planned time."""

import asyncio
from types import SimpleNamespace

import pytest

from moorage import Answer, Client
from moorage_api.extensions import logs
from moorage_api.extensions.table_rows import service_row
from moorage_cli.commands import deploy
from moorage_cli.options.shared import TimeLimit
from moorage_controller.api_client import call
from moorage_core.explain import Situation, checked_advice, explain_service
from moorage_core.model.explanation import when
from moorage_core.model.strategy import Stage
from moorage_core.rollout.planned_waits import planned_until
from moorage_core.spec.deployment_event import parse_event
from tests.support.dashboard import logged_in
from tests.support.routed_specs import routed
from tests.support.specs import service
from tests.support.staged_specs import BLUE_GREEN, CANARY, pause, staged
from tests.support.timed_world import TimedWorld

MIGRATE = {"beforeRelease": {"command": ["./migrate"], "timeout": "10m"}}
GATED = BLUE_GREEN, pause(Stage.POST_SCALE_UP)


def web(version, count=3, **ingress):
    return routed(count=count, env={"V": version}, **ingress)


def scaling(count):
    return {"action": "update", "serviceName": "web", "desiredCount": count}


@pytest.fixture
async def timed(ledger):
    world = await TimedWorld.create(ledger)
    await world.join("a")
    await world.join("b")
    assert await world.release(web(1), 5) == "completed"
    return world


def is_planned(world):
    web = world.service()
    return planned_until(web, web.unanswered[-1], world.cluster) > world.now


async def test_a_release_that_goes_well_spends_nearly_all_its_time_in_planned_waits(timed):
    timed.exits = lambda task: (50, 0) if task.one_run else None
    hook = pause(Stage.POST_SCALE_UP, minutes=1, action="CONTINUE")
    release, planned = await timed.publish(staged(web(2), CANARY, hook) | MIGRATE), []
    await timed.wait(1)
    while not timed.answer(release):
        planned.append(is_planned(timed))
        await timed.wait(10)

    assert timed.result(release) == "completed"
    assert len(planned) > 30
    assert planned.count(False) <= 2


async def test_a_release_whose_tasks_keep_failing_is_in_no_planned_wait(timed):
    timed.exits = lambda task: (20, 1) if task.definition == "web:2" else None
    await timed.release(staged(web(2), CANARY), 25)
    assert timed.service().deployment.proof_ends
    assert not is_planned(timed)


class Unanswered:
    """In place of the SDK's handle, which needs Kafka."""

    def __init__(self, request):
        self.position, self.record_timestamp = request.position, request.timestamp

    async def actions(self):
        yield await asyncio.Future[Answer]()


@pytest.mark.usefixtures("api")
async def test_only_a_stated_timeout_counts_a_pause(world, ledger, monkeypatch, capsys):
    monkeypatch.setattr(deploy, "PROGRESS_SECONDS", 0.01)
    world.now = ledger.now()
    await world.join("a")
    await world.deploy(service("web", 1))
    event = staged(service("web", 1, env={"V": 2}), *GATED)
    await world.publish(event)
    await world.settle(until=lambda: world.service().deployment.staged.pause)

    def wait(limit):
        handle = Unanswered(world.service().unanswered[0])
        published = deploy.Published(parse_event(event | {"cluster": world.name}), handle)
        return asyncio.create_task(
            deploy.wait_for_answers([published], limit, deploy.Report(False))
        )

    patient = wait(TimeLimit(0.5, counts_planned_waits=False))
    await wait(TimeLimit(0.7, counts_planned_waits=True))
    assert capsys.readouterr().out.count("timed out") == 1
    assert not patient.done()

    await world.publish({"action": "promote", "serviceName": "web"})  # And then nothing happens.
    await patient
    assert "timed out after 0.5 s" in capsys.readouterr().out


async def test_a_paused_release_is_named_and_both_revisions_are_counted(timed):
    await timed.release(staged(web(2), *GATED), 60)
    stage = "the BLUE_GREEN release is paused at POST_SCALE_UP"

    found = explain_service(timed.service(), Situation(timed.cluster, timed.now))
    assert found.cause.startswith(f"6 tasks running (3 new, 3 old), 3 desired; {stage}")
    assert found.since == when(timed.service().deployment.staged.since)
    assert service_row(timed.cluster, timed.service(), timed.now)[-1].startswith(stage)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("plan", [GATED, (CANARY,), (BLUE_GREEN,)])
async def test_a_scaling_is_answered_before_a_staged_release_ends(timed, plan, count):
    release = await timed.publish(staged(web(2), *plan))
    await timed.wait(50)

    assert await timed.release(scaling(count), 20) == "completed"
    assert (len(timed.running(1)), len(timed.running(2))) == (count, count)
    assert timed.answer(release) is None
    await timed.release({"action": "promote", "serviceName": "web"}, 300)
    assert timed.result(release) == "completed"


async def test_a_scaling_waits_for_its_tasks_and_a_whole_file_for_the_release(timed):
    await timed.release(staged(web(2), *GATED), 60)
    assert await timed.release(staged(web(2, 4), *GATED), 30) == "blocked"

    timed.slow = lambda task: True
    assert await timed.release(scaling(5), 20) == "blocked"
    assert not is_planned(timed)


@pytest.mark.usefixtures("api")
async def test_the_history_has_a_release_from_when_it_waits_for_its_migration(timed):
    async def latest(count=1):
        return await Client().history("web", cluster=timed.name, limit=count)

    await timed.release(web(2) | MIGRATE, 10)
    [waiting] = await latest()
    assert (waiting.task_definition, waiting.result) == ("web:2", "in progress")
    assert "beforeRelease" in waiting.reason

    await asyncio.sleep(0.01)  # The history goes by Redis's clock.
    await timed.release({"action": "rollback", "serviceName": "web"}, 10)
    [failed] = await latest()
    assert (failed.result, failed.at) == ("failed", waiting.at)
    assert failed.ended_at > failed.at

    await timed.release(web(3) | MIGRATE, 10)
    await timed.release(web(4) | MIGRATE, 10)
    assert [each.result for each in await latest(3)] == ["in progress", "superseded", "failed"]


async def test_the_logs_of_a_large_service_are_those_of_its_newest_tasks(world, api, monkeypatch):
    monkeypatch.setattr(logs, "MAX_RUNNING", 2)
    await world.join("a")
    await world.deploy(service("web", 1))
    await world.deploy(service("web", 3))

    found = await call(api, "Moorage.ListLogSources", {"cluster": world.name, "service": "web"})
    newest = {task.id for task in world.started}
    assert ({each["task"] for each in found["sources"]}, found["omitted"]) == (newest, 1)


async def test_the_dashboard_checks_advice_once_for_many_polls(world, api, monkeypatch):
    dry_runs, finishes = [], checked_advice.finishes
    monkeypatch.setattr(checked_advice, "finishes", lambda *a: dry_runs.append(a) or finishes(*a))
    await world.join("a", cpu=1024)
    assert await world.deploy(service("web", 3, 512)) == "blocked"
    viewer = await logged_in(SimpleNamespace(endpoints=api))

    async def poll(find):  # Each search has a response of its own.
        dry_runs.clear()
        page = await viewer.page("services/web", world.name, find=find)
        return page["explanation"]["advice"], bool(dry_runs)

    advice, checked = await poll("a")
    assert advice
    assert checked
    assert await poll("b") == (advice, False)
    await world.deploy(service("web", 4, 512))
    assert (await poll("c"))[1]


async def test_the_progress_of_a_rollback_names_its_revision(timed, api):
    await timed.release(web(2), 100)
    await timed.publish({"action": "rollback", "serviceName": "web"})
    [request] = timed.service().unanswered
    event = {"cluster": timed.name, "service": "web", "position": request.position}
    asked = {"events": [event | {"recordTimestamp": request.timestamp}]}

    [state] = (await call(api, "Moorage.GetDeploymentProgress", asked))["items"]
    assert state["progress"].startswith("rolling back to web:1: 0 of 3 running, 3 to replace")
