"""From commits to spans."""

import uuid

import msgspec
import pytest

from moorage_core.commit import Commit
from moorage_core.lifecycle import (
    ASSIGNED,
    RUNNING,
    STARTING,
    STOPPED,
    WAITING,
    Fault,
    Health,
    StopCode,
)
from moorage_core.resources import Demand
from moorage_core.task import ContainerStatus, Task
from moorage_watchdog.journal import Journal, Page
from moorage_watchdog.span import ROOT_ID


def created(task_id=None):
    return Task(
        id=task_id or uuid.uuid4().hex,
        version=1,
        group="service:web",
        definition="web:1",
        template="t",
        deployment="ecs-svc/1",
        demand=Demand(),
        queue="root.default",
        state=WAITING,
        since=100,
        reason="new",
        created_at=100,
    )


def eventful_life(task_id=None):
    life = [created(task_id)]
    for step in (
        lambda t: t.revise(blocker="RESOURCE:ENI", reason="no slot"),
        lambda t: t.enter(ASSIGNED, 200, "sent", instance="i-a", zone="a"),
        lambda t: t.enter(
            WAITING, 300, "no memory", attempt=2, instance="", zone="", fault=Fault.PLATFORM
        ),
        lambda t: t.enter(ASSIGNED, 400, "sent", instance="i-b", zone="b", fault=None),
        lambda t: t.enter(STARTING, 500, "pulling"),
        lambda t: t.enter(RUNNING, 600, "started", started_at=600),
        lambda t: t.revise(health=Health.HEALTHY),
        lambda t: t.stop(700, "scaled in"),
        lambda t: t.revise(health=Health.UNKNOWN),
        lambda t: t.enter(STOPPED, 800, t.reason),
    ):
        life.append(step(life[-1]))
    return life


def commits(versions):
    return [
        Commit(cluster="default", sequence=number, at=150 + number, tasks=(task,))
        for number, task in enumerate(versions, 1)
    ]


def trace(*batch, table=None):
    """The spans of one batch, whose pages are then written to `table`."""
    table = {} if table is None else table
    journal = Journal(table.get)
    for commit in batch:
        journal.record(commit)
    table |= journal.changed_pages()
    return journal.spans


def by_name(versions):
    return {span.name: span for span in trace(*commits(versions))}


def test_each_state_is_a_span_under_its_owner_with_the_ledgers_times():
    assert [(s.service, s.name, s.start, s.end) for s in trace(*commits(eventful_life()))] == [
        ("deployment", "task web", 100, 100),
        ("placement", "blocked: RESOURCE:ENI", 152, 152),
        ("placement", "WAITING", 100, 200),
        ("agent-gateway", "ASSIGNED", 200, 300),
        ("agent-gateway", "refused", 300, 300),
        ("placement", "WAITING", 300, 400),
        ("agent-gateway", "ASSIGNED", 400, 500),
        ("agent", "STARTING", 500, 600),
        ("agent", "reached RUNNING", 600, 600),
        ("agent", "RUNNING", 600, 700),
        ("agent", "STOPPING", 700, 800),
        ("agent", "STOPPED: ServiceSchedulerInitiated", 800, 800),
    ]


def test_spans_carry_the_tasks_id_and_have_ids_in_the_order_of_the_story():
    life = eventful_life()
    spans = trace(*commits(life))
    assert {(f"{s.trace:032x}", s.tags["task.id"]) for s in spans} == {(life[0].id, life[0].id)}
    assert spans[0].id == ROOT_ID
    ids = [span.id for span in sorted(spans, key=lambda span: (span.start, span.end))]
    assert ids == sorted(set(ids))


def test_a_refusal_is_the_only_error_and_names_its_cause_and_the_host():
    [refused] = [span for span in trace(*commits(eventful_life())) if span.error]
    expected = {"reason": "no memory", "instance": "i-a", "attempt": 1, "fault": "platform"}
    assert expected.items() <= refused.tags.items()


def test_a_blocker_is_told_when_it_changes_and_not_when_its_wording_does():
    life = [created()]
    for blocker, reason in (("RESOURCE:CPU", "a"), ("RESOURCE:CPU", "b"), ("RESOURCE:ENI", "c")):
        life.append(life[-1].revise(blocker=blocker, reason=reason))
    assert [span.tags["reason"] for span in trace(*commits(life))[1:]] == ["a", "c"]


def test_a_crash_ends_in_an_error_with_its_exit_codes():
    life = eventful_life()[:7]
    crash = {
        "stop_code": StopCode.ESSENTIAL_CONTAINER_EXITED,
        "fault": Fault.USER,
        "containers": (ContainerStatus("app", "STOPPED", 3), ContainerStatus("log", "STOPPED", 0)),
    }
    spans = by_name([*life, life[-1].enter(STOPPED, 900, "app exited", **crash)])
    end = spans["STOPPED: EssentialContainerExited"]
    assert end.error
    assert (end.tags["container.app.exit_code"], end.tags["container.log.exit_code"]) == (3, 0)
    assert (spans["RUNNING"].start, spans["RUNNING"].end) == (600, 900)


def test_a_task_that_never_ran_ends_under_placement():
    task = created()
    spans = by_name([task, task.stop(200, "deleted")])
    assert [span.service for span in spans.values()] == ["deployment", "placement", "placement"]


def test_a_task_first_seen_halfway_still_gets_its_root():
    assert list(by_name(eventful_life()[5:7])) == ["task web", "STARTING", "reached RUNNING"]


def test_versions_in_one_commit_tell_the_same_story():
    life = eventful_life()
    at_once = Commit(cluster="default", sequence=1, at=152, tasks=tuple(life))
    assert trace(at_once) == trace(*commits(life))


@pytest.mark.parametrize("cut", range(12))
def test_a_restart_and_a_replay_neither_lose_nor_repeat_a_span(cut):
    stream, table = commits(eventful_life()), {}
    assert trace(*stream[:cut], table=table) + trace(*stream, table=table) == trace(*stream)


def test_a_replay_brings_forward_only_the_pages_that_a_crash_left_unwritten():
    both = Commit(cluster="default", sequence=1, at=1, tasks=(created("a" * 32), created("b" * 32)))
    table = {}
    trace(both, table=table)
    del table["default/bb"]
    assert [span.tags["task.id"] for span in trace(both, table=table)] == ["b" * 32]


def test_a_wiped_ledger_is_not_taken_for_a_repeat():
    table = {}
    trace(Commit(cluster="default", sequence=9, at=1, tasks=(created("a" * 32),)), table=table)
    anew = Commit(cluster="default", sequence=1, at=2, tasks=(created("0" + "a" * 31),))
    assert len(trace(anew, table=table)) == 1


@pytest.mark.parametrize("versions", [7, 11])
def test_nothing_is_kept_of_a_running_or_a_stopped_task(versions):
    table = {}
    trace(*commits(eventful_life()[:versions]), table=table)
    assert [msgspec.msgpack.decode(page, type=Page).stays for page in table.values()] == [{}]


def test_a_commit_with_an_impossible_id_changes_nothing():
    journal = Journal({}.get)
    with pytest.raises(ValueError, match="not a task's id"):
        journal.record(Commit(cluster="c", sequence=1, at=1, tasks=(created(), created("x"))))
    assert (journal.spans, journal.changed_pages()) == ([], {})
