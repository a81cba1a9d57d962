"""Which clusters have a gap after a failover, given the commits that Kafka still has."""

import pytest

from moorage_core.model.commit import Commit
from moorage_core.recovery.account import PublishedAccount
from moorage_core.recovery.generation import Cause, ClusterGeneration, Generation
from moorage_core.recovery.lost_commits import LostCommits, LostInCluster
from moorage_core.recovery.published import Published

KEPT, EARLIER_GENERATION, GENERATION = 5, 10**6, 10**9
NEXT = {"sequence": KEPT + 1}
AFTER_A_HOLE = {"sequence": KEPT + 3}
OF_AN_EARLIER_REPAIR = {"sequence": EARLIER_GENERATION + 1, "follows": KEPT}


@pytest.mark.parametrize(
    ("log_was_lost", "published", "with_a_gap"),
    [
        (False, {}, ""),
        (False, {"a": OF_AN_EARLIER_REPAIR}, ""),
        (False, {"a": NEXT, "b": AFTER_A_HOLE}, "b"),
        (True, {}, "ab"),
        (True, {"a": NEXT}, "b"),
        (True, {"a": OF_AN_EARLIER_REPAIR}, "ab"),
        (True, {"a": OF_AN_EARLIER_REPAIR, "b": AFTER_A_HOLE}, "ab"),
    ],
)
def test_the_clusters_with_a_gap(log_was_lost, published, with_a_gap):
    generation = Generation(
        number=GENERATION,
        founded=0,
        cause=Cause.FAILOVER,
        since=0,
        at=9,
        closed=True,
        reopened_at=0,
        recovered_commits=0,
        gap="",
    )
    own = ClusterGeneration(number=GENERATION, kept=KEPT, witnessed=0, closed=True)
    clusters = {name: LostInCluster(own, Published()) for name in "ab"}
    lost = LostCommits(generation, 0, PublishedAccount(), clusters, log_was_lost=log_was_lost)
    for name, fields in published.items():
        lost.add(Commit(cluster=name, at=1, **fields))

    assert lost.clusters_with_a_gap() == set(with_a_gap)
