"""A gang of standalone tasks: once one ends other than by exiting with 0, the rest are stopped.

Such a task is not retired until that has been done, so no crash can leave the others running.
"""

from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change
from moorage_core.model.gang import GANG
from moorage_core.model.lifecycle import STOPPED, WAITING, Instant
from moorage_core.rollout.gang_members import by_gang, lost_member_reason


def end_broken_runs(cluster: Cluster, group: str, now: Instant) -> list[Change]:
    """One change for each gang of the group that needs any."""
    changes = []
    gangs = by_gang(task for task in cluster.tasks_of(group) if task.gang and not task.service)
    for tasks in gangs.values():
        live = [task for task in tasks if task.live]
        failed = [task for task in tasks if not task.live and not task.clean_exit]
        waiting, gang = sum(task.state is WAITING for task in live), tasks[0].gang
        change = Change()
        if live and gang and (failed or 0 < waiting < gang.size):
            reason = lost_member_reason(live, failed)
            change.tasks = [task.stop(now, reason, cause=GANG) for task in live]
        change.retire = [task.id for task in (*tasks, *change.tasks) if task.state is STOPPED]
        if change.tasks or change.retire:
            changes.append(change)
    return changes
