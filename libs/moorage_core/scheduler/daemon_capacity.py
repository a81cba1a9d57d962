"""Keeps capacity free for each daemon, on the instances where it could run but has no task yet.

Other tasks come and go, but daemons stay. So a daemon could run wherever the instance's whole
capacity, less what other daemons need there, is enough. Capacity that other tasks free is then
kept for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage_core.model.lifecycle import LIFECYCLE, WAITING
from moorage_core.model.queue import charge_of
from moorage_core.model.resources import Demand
from moorage_core.model.service import CRASH_LOOP_ATTEMPTS, Service
from moorage_core.quota.headroom import Headroom
from moorage_core.scheduler.feasibility import Fit, Need
from moorage_core.scheduler.fleet import Fleet, Ints, Mask


class DaemonTasks(NamedTuple):
    """Where one daemon's tasks are."""

    holding: dict[Demand, Mask]
    """Where its placed tasks are. Those of different revisions may have different demands."""
    waiting: Mask
    preempting: Mask
    """Where a task waits for its victims to stop, which frees their quota too."""

    @classmethod
    def of(cls, fleet: Fleet, daemon: Service) -> "DaemonTasks":
        tasks = fleet.cluster.tasks_of(daemon.group)
        placed = [task for task in tasks if LIFECYCLE[task.state].holds_capacity]
        waiting = [task for task in tasks if task.state is WAITING]
        holding = {
            demand: fleet.count(task for task in placed if task.demand == demand) > 0
            for demand in {task.demand for task in placed}
        }
        preempting = fleet.count(task for task in waiting if task.held_until) > 0
        return cls(holding, fleet.count(waiting) > 0, preempting)


class _LeftByDaemons:
    """What each instance would have free if it ran nothing but daemons."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._amounts: Ints = fleet.capacity.copy()
        self._ports: dict[str, Mask] = {}

    def take(self, demand: Demand, where: Mask) -> None:
        self._amounts -= np.outer(demand.amounts, where)
        for port in demand.ports:
            self._ports.setdefault(port, np.zeros_like(where))[where] = True

    def fits(self, demand: Demand) -> Mask:
        enough = np.array(demand.amounts) <= self._amounts.clip(min=0).T
        fits: Mask = np.asarray(enough.all(axis=1))
        if ports := set(demand.ports):
            hosts = self._fleet.instances
            fits &= np.array([ports.isdisjoint(each.reserved_ports) for each in hosts], np.bool_)
            for port in ports & self._ports.keys():
                fits &= ~self._ports[port]
        return fits


def keep_for_daemons(fleet: Fleet, daemons: Sequence[tuple[Service, DaemonTasks]]) -> None:
    left, quota = _LeftByDaemons(fleet), fleet.headroom.draft()
    for _, located in daemons:
        for demand, where in located.holding.items():
            left.take(demand, where)
    for daemon, located in daemons:
        _keep_for_daemon(fleet, daemon, located, left, quota)


def _keep_for_daemon(
    fleet: Fleet, daemon: Service, located: DaemonTasks, left: _LeftByDaemons, quota: Headroom
) -> None:
    """Also subtracts what it keeps from `left` and `quota`, which the daemons after it see."""
    demand, queue = daemon.spec.target.demand, daemon.spec.target.queue
    needs_task = _may_start(fleet, daemon, located) & left.fits(demand)
    if not needs_task.any():
        return
    fit = Fit(fleet, Need.of(daemon), nominated=True)
    needs_task &= fit.max_tasks > 0
    fits_now = fit.slots() > 0

    # Its quota may not cover every instance. Those where it is preempting come first, and then
    # those where it can start at once.
    best_first = np.lexsort((~fleet.open, ~fits_now, ~located.preempting))
    rows = best_first[needs_task[best_first]][: quota.tasks_that_fit(queue, demand, nominated=True)]
    quota.drafted.add(queue, charge_of(demand), int(fleet.open[rows].sum()))
    within_quota = np.zeros(fleet.size, np.bool_)
    within_quota[rows] = True

    if (kept := within_quota | (needs_task & located.preempting)).any():
        fleet.keep(daemon.group, demand, np.flatnonzero(kept).tolist())
        left.take(demand, kept)
    if not daemon.status.backoff.attempts:
        fleet.daemon_due |= within_quota & fits_now


def _may_start(fleet: Fleet, daemon: Service, located: DaemonTasks) -> Mask:
    """Where it has no task. If it will create none for a long time, only where one is waiting."""
    may_start = np.full(fleet.size, not daemon.deployment.failure)
    for where in located.holding.values():
        may_start &= ~where
    status = daemon.status
    if status.held_until_deployed or status.backoff.attempts >= CRASH_LOOP_ATTEMPTS:
        may_start &= located.waiting
    return may_start
