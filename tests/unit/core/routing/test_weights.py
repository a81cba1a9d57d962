import pytest

from moorage_core.explain import weights_of
from moorage_core.model.lifecycle import RUNNING, WAITING
from moorage_core.routing.endpoints import endpoints
from moorage_core.routing.service_table import service_table
from moorage_core.routing.table import Server, weighted
from tests.support.clusters import cluster_of, task
from tests.support.records import instance
from tests.support.releases_under_way import at_percent, revisions

OLD, NEW = revisions()


def cluster_with(web, old=RUNNING, new=RUNNING):
    """Three old tasks and one new, whose addresses end in their revision."""
    tasks = [
        task(owner, state, instance="a" * (state is RUNNING), address=address, ports=(80,))
        for owner, state, address in [(OLD, old, "240.0.0.1")] * 3 + [(NEW, new, "240.0.0.2")]
    ]
    return cluster_of([instance("a")], tasks, web)


def served(web, **states):
    """The weights at the proxy by revision, the revisions under its name, and what users see."""
    cluster = cluster_with(web, **states)
    [backend] = service_table(cluster, web).backends
    return (
        {int(servers[0].address[-1]): weight for _, servers, weight in weighted(backend.servers)},
        {int(each.address[-1]) for each in endpoints(cluster, web)},
        [each.percent for each in weights_of(web, cluster)],
    )


@pytest.mark.parametrize(
    ("percent", "expected"),
    [
        (0, ({1: 1}, {1}, [0, 100])),
        (0.1, ({1: 999, 2: 1}, {1}, [0.1, 99.9])),
        (20, ({1: 4, 2: 1}, {1}, [20, 80])),
        (100, ({2: 1}, {2}, [100, 0])),
    ],
)
def test_proxies_follow_the_percent_and_names_change_at_the_last_step(percent, expected):
    assert served(at_percent(NEW, percent)) == expected


def test_in_a_rolling_update_every_task_gets_the_same():
    assert served(NEW) == ({1: 3, 2: 1}, {1, 2}, [25, 75])


@pytest.mark.parametrize("percent", [0, 20, 100])
def test_a_revision_with_no_ready_task_gets_no_share(percent):
    assert served(at_percent(NEW, percent), new=WAITING) == ({1: 1}, {1}, [0, 100])
    assert served(at_percent(NEW, percent), old=WAITING) == ({2: 1}, {2}, [100, 0])


def test_a_withdrawn_revision_serves_only_if_nothing_else_can():
    rolled_back = OLD.with_deployment(withdrawn=("new",))
    assert served(rolled_back) == ({1: 1}, {1}, [100, 0])
    assert served(rolled_back, old=WAITING)[:2] == ({2: 1}, {2})


def test_a_release_leaves_the_other_services_of_a_target_group_their_share():
    web = at_percent(NEW, 50)
    [backend] = service_table(cluster_with(web), web).backends
    other = Server(task="t", instance="a", address="240.0.0.9", port=80)
    assert [weight for *_, weight in weighted([*backend.servers, other])] == [2, 2, 1]
