"""Which bound credentials get which events."""

import pytest

from moorage_core.ecs.team_events import without_other_teams
from moorage_core.model.commit import Commit
from moorage_core.model.credential_kinds import Kind
from moorage_core.model.events import Answer, QuotaChange, Result, RunEnded, ServiceAction
from moorage_core.model.queue import UNUSED
from moorage_core.model.schedule import Run, RunState
from moorage_core.model.service import Request
from moorage_ledger.credentials import Credential, Readers
from moorage_relay import own_streams, render
from tests.support.clusters import queue, service
from tests.support.records import NOW

BOUND = {"shop": ("root.shop", "root.shop.web"), "web": ("root.shop.web",), "lab": ("root.lab",)}
READERS = Readers(
    Credential(name=name, kind=Kind.PUBLISHER, queues=queues, topics_id=number)
    for number, (name, queues) in enumerate(BOUND.items(), start=1)
)


def action(name):
    return ServiceAction(service=name, level="INFO", name="SERVICE_STEADY_STATE", reason="")


def answer(**request):
    request = Request(id="1", position="0:1", **request)
    return Answer(request=request, service="front", result=Result.REJECTED, reason="no")


def quota_change(name):
    return QuotaChange(queue=queue(name), usage=UNUSED, name="QUOTA_OVERDUE", reason="")


@pytest.mark.parametrize(
    ("event", "names"),
    [
        (action("front"), {"shop", "web"}),
        (action("train"), {"lab"}),
        (action("lookalike"), set()),
        (action("gone"), set()),
        (quota_change("shop"), {"shop"}),
        (quota_change("root"), set()),
        (
            RunEnded(schedule="a", queue="root.lab", run=Run(firing=1, state=RunState.MISSED)),
            {"lab"},
        ),
        (answer(by="lab", topics_id=3), {"lab"}),
        (answer(by="lab", topics_id=9), set()),  # An earlier holder of the name sent it.
        (answer(by="lab"), set()),  # An access key of that name did.
    ],
)
def test_an_event_goes_to_those_who_own_its_queue_and_an_answer_to_its_sender(event, names):
    written = service("front", queue="shop.web"), service("lookalike", queue="shopping")
    commit = Commit(cluster="default", sequence=1, at=NOW, services=written, events=(event,))
    stored = {"train": service("train", queue="lab"), "front": service("front", queue="lab")}

    addressed = list(own_streams.cluster_events([commit], stored, READERS))

    assert {each.name for owners, _ in addressed for each in owners} == names
    assert all(sent in render.cluster_events([commit], {}) for _, sent in addressed)


@pytest.mark.parametrize(
    "reason",
    [
        "Preempted in queue root.shop for service theirs, which has the higher priority 9",
        "Preempted for service x, which is within the guarantee of queue root.theirs",
        "host port 80 is kept for a, theirs and 2 more",
        "the shared volume data is written by task 0123abcd (family:theirs)",
    ],
)
def test_no_reason_names_another_team(reason):
    event = {"detail": {"reason": reason, "stoppedReason": reason, "moorage": {"reason": reason}}}
    assert "theirs" not in str(without_other_teams(event))
