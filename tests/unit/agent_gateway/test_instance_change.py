"""What an agent's hello does to its instance's reservations."""

from moorage_agent_gateway.instance_change import InstanceChange
from moorage_core.model.agent_protocol import Hello, Inventory
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.model.lifecycle import STOPPING
from tests.support.records import NOW, assigned, instance, waiting
from tests.support.world import GATEWAY_POLICY


def test_a_task_that_was_placed_and_stopped_since_the_reservations_were_read_is_released():
    host = instance("a")
    to_send = assigned(waiting(), "a")
    stopping = assigned(waiting(), "a").enter(STOPPING, NOW, "replaced")
    snapshot = Commit(
        cluster="default", sequence=1, at=NOW, instances=(host,), tasks=(to_send, stopping)
    )
    hello = Hello(
        protocol=1,
        key="k" * 32,
        cluster="default",
        hostname="a",
        agent_version="1",
        attributes={},
        inventory=Inventory(capacity=host.capacity),
    )

    change = InstanceChange(Cluster(snapshot), host, NOW, GATEWAY_POLICY)
    change.connect(hello, (), "gateway", "url")

    assert change.change().reservations.release == [stopping.attempt_id]
