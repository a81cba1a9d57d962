"""The faults that need root: a full disk, and a host that is cut off."""

import asyncio
import errno

import pytest

from moorage_stack.process_table import ProcessTable
from tests.host.rig import IDLE, RealHost, processes, run, shell
from tests.support.plane import until
from tests.support.stack import stack_in, wait_until_healthy
from tests.support.traffic import Traffic

NEAR, FAR = "192.0.2.1", "192.0.2.2"
DROP = """table ip cut {
    chain arriving { type filter hook input priority 0; iifname { "near", "far" } drop; }
}"""


@pytest.fixture
def small_disk(tmp_path):
    """A small file system, mounted only in the tests' own mount namespace."""
    (disk := tmp_path / "disk").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", disk)
    yield disk
    run("umount", "--lazy", disk)


def fill(ballast):
    with ballast.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**16))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


@pytest.mark.soak
@pytest.mark.timeout(400)
async def test_a_full_disk_stops_the_servers_and_loses_nothing(small_disk):
    with stack_in(small_disk / "home") as stack:
        stack.run("up", "--detach", "--no-agent", MOORAGE_HEALTHY_AFTER="0")
        members = ProcessTable.load(stack.home.process_table).entries
        stores = [each.process for each in members if each.program.name in ("redis", "kafka")]
        with stack.simulating(5, "--trunking"):
            async with Traffic(stack.endpoints()) as traffic:
                await traffic.roll()

                def both_have_failed():
                    fill(small_disk / "ballast")
                    return not any(each.is_alive() for each in stores)

                await until(both_have_failed, 120)
                (small_disk / "ballast").unlink()
                await traffic.roll()
                await traffic.settle()
            await asyncio.to_thread(wait_until_healthy, stack)
            assert [task for task in traffic.latest.values() if task.fault] == []
            assert stack.report("audit")[0]["misfits"] == 0


@pytest.fixture
def wire():
    """A network namespace, joined to the tests' own by a wire. Calling this cuts or mends it."""
    run("ip", "netns", "add", "far")
    run("ip", "link", "add", "near", "type", "veth", "peer", "far", "netns", "far")
    for inside, end, address in ((), "near", NEAR), (("-n", "far"), "far", FAR):
        run("ip", *inside, "address", "add", f"{address}/30", "dev", end)
        run("ip", *inside, "link", "set", end, "up")

    def set_cut(cut):
        """Packets vanish, and neither side is told."""
        for inside in (), ("nsenter", "--net=/run/netns/far"):
            run(*inside, "nft", DROP if cut else "delete table ip cut")

    yield set_cut
    run("ip", "link", "delete", "near")
    run("ip", "netns", "delete", "far")


async def test_a_host_that_is_cut_off_keeps_its_task_and_its_room_until_it_is_back(
    plane, wire, tmp_path
):
    plane.gateway_host, url = NEAR, f"http://{NEAR}:{plane.gateway_port}"
    await plane.up(agent_heartbeat=1, agent_lease=10, clear_text=True)
    host = RealHost(tmp_path / "agent", url, plane.endpoints.join_token)
    host.prefix += ["nsenter", "--net=/run/netns/far"]
    try:
        await host.start()
        stated = {"family": "web", "containerDefinitions": [shell(IDLE)]}
        await plane.complete({"serviceName": "web", "taskDefinition": stated})
        [task] = await until(lambda: plane.tasks("RUNNING"))
        task_id, name = task["taskArn"][-32:], host.instance_id
        other = await plane.join(url=url)

        wire(cut=True)
        await plane.until_ledger(lambda cluster: not cluster.instances[name].connected)
        wire(cut=False)
        await plane.until_ledger(lambda cluster: cluster.instances[name].connected)
        assert plane.tasks() == [task]

        wire(cut=True)
        await until(lambda: plane.tasks("RUNNING", on=other))
        [lost] = plane.tasks("STOPPED")
        assert (lost["taskArn"], lost["moorage"]["fault"]) == (task["taskArn"], "platform")
        assert processes(task_id)
        assert (await plane.remaining(host)).reservations == 1

        wire(cut=False)
        await plane.until_ledger(
            lambda cluster: cluster.remaining_resources[name].reservations == 0
        )
        assert processes(task_id) == []
        assert len(plane.tasks()) == 2
    finally:
        await host.close()
