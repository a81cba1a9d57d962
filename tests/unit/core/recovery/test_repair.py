"""What a repair does with tasks that are declared lost, and with their reservations."""

import pytest

from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.recovery import repair
from moorage_core.recovery.published import Published
from tests.support.clusters import service
from tests.support.records import NOW, assigned, instance, waiting

AWAY = instance("a", gateway="")


def changes_for(latest):
    published = Published()
    published.add(Commit(cluster="default", sequence=2, at=NOW, instances=(latest,)))
    plan = repair.Repair(
        cluster=Cluster(Commit(cluster="default", sequence=1, at=NOW, instances=(AWAY,))),
        reservations={"a": ["lost/1"]},
        published=published,
        generation=10,
        now=NOW,
        lease=60,
    )
    return list(repair.writes(plan))


def test_it_stays_while_the_agent_has_not_been_back():
    assert not any(each.reservations for each in changes_for(AWAY.amend(draining=True)))


@pytest.mark.parametrize(
    "latest",
    [instance("a", epoch=2), instance("a", registered_at=NOW + 1)],
    ids=["reconnected", "expired and joined again"],
)
def test_it_ends_if_the_agent_has_been_back_and_before_that_is_overwritten(latest):
    release, overwrite = changes_for(latest)

    assert (release.reservations.instance, release.reservations.release) == (AWAY, ["lost/1"])
    assert overwrite.instance.id == "a"


def test_a_task_whose_definition_is_lost_is_retired_so_that_it_can_be_adopted():
    task, published = assigned(waiting("web"), "a"), Published()
    published.add(Commit(cluster="default", sequence=5, at=NOW, tasks=(task,)))
    kept = Commit(
        cluster="default", sequence=1, at=NOW, instances=(AWAY,), services=(service("web"),)
    )
    plan = repair.Repair(
        cluster=Cluster(kept),
        reservations={},
        published=published,
        generation=10,
        now=NOW,
        lease=60,
        gap=True,
        lost_definitions={task.definition},
    )

    [change] = [each for each in repair.writes(plan) if each.tasks]
    assert (change.tasks[0].reason, change.tasks[0].service) == (repair.LOST, "web")
    assert change.retire == [task.id]
