"""Real failovers of Redis."""

import contextlib
import os
import signal

import pytest

from moorage_core.errors import Unavailable
from moorage_ledger import Ledger
from tests.support.plane import until
from tests.support.sentinels import NAME, Sentinels
from tests.support.traffic import busy_plane


@contextlib.contextmanager
def cut_off(rig):
    """Meanwhile nothing that the primary writes reaches a replica."""
    primary = rig.primary()
    replicas = rig.replicas_in_step(primary)
    for replica in replicas:
        os.kill(replica.pid, signal.SIGSTOP)
    primary.ask("CLIENT", "KILL", "TYPE", "replica")
    try:
        yield primary
    finally:
        for replica in replicas:
            os.kill(replica.pid, signal.SIGCONT)


def commits_in(server):
    return int(server.ask("GET", "moorage:{default}:sequence"))


async def test_a_failover_loses_nothing_that_was_acted_on(kafka, tmp_path):
    with Sentinels(tmp_path / "redis") as rig:
        async with busy_plane(rig, kafka, tmp_path) as (plane, traffic):
            with cut_off(rig) as primary:
                with pytest.raises(Unavailable, match="Too few replicas"):
                    await plane.ledger.create_cluster("doomed")
                with pytest.raises(Unavailable, match="Too few replicas"):
                    await plane.ledger.clusters()
                assert primary.ask("SISMEMBER", "moorage:clusters", "doomed")
                primary.kill()
            await traffic.roll()
            await traffic.settle()

            assert await plane.ledger.clusters() == ["default"]
            assert [task for task in traffic.latest.values() if task.fault] == []


async def test_a_deposed_primary_is_left_though_it_still_takes_writes(tmp_path):
    with Sentinels(tmp_path / "redis", wait=0) as rig:
        async with Ledger(rig.url) as ledger:
            deposed = rig.primary()
            deposed.ask("ACL", "SETUSER", "default", "-replicaof", "-slaveof")
            os.kill(rig.sentinels[0].pid, signal.SIGSTOP)
            rig.sentinels[-1].ask("SENTINEL", "FAILOVER", NAME)
            await until(lambda: rig.primary() is not deposed)

            async def written_to_the_successor():
                with contextlib.suppress(Unavailable):
                    await ledger.create_cluster("new")
                return rig.primary().ask("SISMEMBER", "moorage:clusters", "new")

            await until(lambda: rig.replicas_in_step(deposed) == [])
            await until(written_to_the_successor)
            assert deposed.ask("ROLE")[0] == "master"

            async def refused():
                try:
                    await ledger.clusters()
                except Unavailable as error:
                    return "Only 1 of Redis's 3 Sentinels" in str(error)

            rig.sentinels[1].kill()
            await until(refused)
            os.kill(rig.sentinels[0].pid, signal.SIGCONT)
            await until(written_to_the_successor)
