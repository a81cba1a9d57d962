"""When the simulator lets an event have a second, different answer."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import msgspec
import pytest

from moorage_controller import kafka
from moorage_core.ecs.eventbridge import DEPLOYMENT_RESULT
from moorage_core.model.commit import Commit
from moorage_core.model.events import Answer, Result
from moorage_core.model.service import Request
from tests.simulator.facts import FactChecks

REQUEST = Request(id="one", position="0:0", timestamp=5)


def publish(checks, result):
    answer = Answer(request=REQUEST, service="web", result=result, reason="")
    commit = Commit(cluster="default", sequence=1, at=1, events=(answer,))
    detail = {"position": "0:0", "recordTimestamp": 5, "result": result}
    for topic, value in {
        kafka.COMMIT_LOG: msgspec.msgpack.encode(commit),
        kafka.CLUSTER_EVENTS: json.dumps({"detail-type": DEPLOYMENT_RESULT, "detail": detail}),
    }.items():
        checks.saw_record(SimpleNamespace(topic=topic, value=value))


@pytest.mark.parametrize("by_redis", [False, True])
@pytest.mark.parametrize("by_kafka", [False, True])
def test_only_if_both_stores_lost_the_first_and_only_once(by_kafka, by_redis):
    checks = FactChecks()
    publish(checks, Result.SUPERSEDED)
    if by_kafka:
        checks.saw_kafka_lost()
    checks.saw_repair([SimpleNamespace(unanswered=[REQUEST] if by_redis else [])])

    with nullcontext() if by_kafka and by_redis else pytest.raises(AssertionError):
        publish(checks, Result.COMPLETED)
    with pytest.raises(AssertionError):
        publish(checks, Result.FAILED)
