"""What an agent's hello does to its instance's tasks and reservations."""

from msgspec.structs import replace

from moorage_agent_gateway.instance_change import InstanceChange
from moorage_core.model.agent_protocol import Hello, Holding, Inventory, Report
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.model.lifecycle import RUNNING, STOPPING
from moorage_core.model.task import UNKNOWN_GROUP
from moorage_core.recovery.repair import LOST
from moorage_core.recovery.unknown_tasks import LostTask
from moorage_core.schedules.time_limits import limit_ends
from tests.support.records import NOW, assigned, instance, waiting
from tests.support.world import GATEWAY_POLICY


def hello_from(host, *holdings):
    return Hello(
        protocol=1,
        key="k" * 32,
        cluster="default",
        hostname="a",
        agent_version="1",
        attributes={},
        inventory=Inventory(capacity=host.capacity, holdings=holdings),
    )


def test_a_task_that_was_placed_and_stopped_since_the_reservations_were_read_is_released():
    host = instance("a")
    to_send = assigned(waiting(), "a")
    stopping = assigned(waiting(), "a").enter(STOPPING, NOW, "replaced")
    snapshot = Commit(
        cluster="default", sequence=1, at=NOW, instances=(host,), tasks=(to_send, stopping)
    )

    change = InstanceChange(Cluster(snapshot), host, NOW, GATEWAY_POLICY)
    change.connect(hello_from(host), (), "gateway", "url")

    assert change.change().reservations.release == [stopping.attempt_id]


def test_a_task_that_is_found_again_keeps_its_time_limit():
    host = instance("a")
    task = replace(assigned(waiting(), "a"), time_limit=60_000)
    running = Holding(Report(task=task.id, attempt=task.attempt, state=RUNNING), task.demand)
    lost = {task.id: LostTask(generation=100, record=task.as_lost(NOW, LOST))}
    cluster = Cluster(Commit(cluster="default", sequence=101, at=NOW, instances=(host,)))

    change = InstanceChange(cluster, host, NOW, GATEWAY_POLICY)
    change.connect(hello_from(host, running), (), "gateway", "url", lost)

    found = change.change().tasks[-1]
    assert (found.id, found.group) == (task.id, UNKNOWN_GROUP)
    assert limit_ends(found) == NOW + 60_000
