"""Keeps a fleet in step with its cluster, and marks the room that is meant for particular tasks.

Room is kept for a task that has a seat, for the successor of one that made way, and for each
daemon wherever it has yet to run. Every placer works this out from the same records, so none
gives that room to another task.
"""

import numpy as np

from moorage_core.cluster import Cluster
from moorage_core.commit import Commit
from moorage_core.fit import Fit, Need
from moorage_core.fleet import Fleet, Mask
from moorage_core.headroom import Charges
from moorage_core.lifecycle import STOPPED, STOPPING
from moorage_core.queues import charge_of
from moorage_core.resources import Demand
from moorage_core.service import Service, Status


class Survey:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._fleet: Fleet | None = None
        self._rooms: set[str] = set()
        self._instances: set[str] = set()
        self.daemons = {name for name, each in cluster.services.items() if each.daemon}
        self._served: dict[str, Mask] = {}
        """For each daemon, the instances on which one of its tasks holds room."""
        self._keeping = False
        self._stale = True
        self.edition = 0
        """Rises whenever `fleet` returns something new."""

    def notice(self, commit: Commit) -> None:
        self._rooms.update(room.instance for room in commit.rooms)
        self._instances.update(instance.id for instance in commit.instances)
        self.daemons.update(service.name for service in commit.services if service.daemon)
        if any(each.table == "instances" for each in commit.expired):
            self._fleet = None
        if self._served:
            for name in {task.service for task in commit.tasks}:
                self._served.pop(name, None)
        self._stale |= any(
            (commit.rooms, commit.usage, self._keeping, self._cluster.seated, self.daemons)
        )

    def fleet(self) -> Fleet:
        cluster, fleet = self._cluster, self._fleet
        if fleet and not self._stale:
            return fleet
        if fleet and all(fleet.amend(cluster.instances[name]) for name in self._instances):
            fleet.update(cluster.rooms[name] for name in self._rooms)
        else:
            fleet = self._fleet = Fleet(cluster)
            self._served.clear()
        self._rooms.clear()
        self._instances.clear()
        self._keep_room(fleet)
        self._stale = False
        self.edition += 1
        return fleet

    def _keep_room(self, fleet: Fleet) -> None:
        services = self._cluster.services
        self.daemons = {
            name
            for name in self.daemons & services.keys()
            if services[name].daemon and services[name].status is Status.ACTIVE
        }
        fleet.kept, fleet.kept_ports = np.zeros_like(fleet.kept), {}
        fleet.headroom.kept = Charges()
        fleet.daemon_due = np.zeros(fleet.size, np.bool_)
        self._keeping = bool(self._cluster.seated or self.daemons)

        seats: dict[Demand, list[int]] = {}
        for task in self._cluster.seated.values():
            # One that leaves its heir its own room still holds that in the ledger, until it stops.
            vacant = task.state is STOPPED or task.keeps_room_on != task.instance
            if task.service in self.daemons and not task.held_until:
                continue
            if vacant and task.service not in self.daemons:
                seats.setdefault(task.demand, []).append(fleet.row[task.keeps_room_on])
            if task.state is not STOPPING:
                fleet.headroom.kept.add(task.queue, charge_of(task.demand))
        for demand, rows in seats.items():
            _keep(fleet, rows, demand)
        for name in self.daemons:
            self._keep_for_daemon(fleet, services[name])

    def _keep_for_daemon(self, fleet: Fleet, daemon: Service) -> None:
        if daemon.failure:
            return
        if daemon.name not in self._served:
            self._served[daemon.name] = fleet.holding(daemon.group) > 0
        demand, fit = daemon.target.demand, Fit(fleet, Need.of(daemon), seated=True)
        large_enough = (np.array(demand.amounts) <= fleet.capacity.T).all(axis=1)
        unserved = ~self._served[daemon.name] & (fit.allowance > 0) & large_enough
        if unserved.any():
            _keep(fleet, np.flatnonzero(unserved).tolist(), demand)
            if not daemon.backoff.rounds and fit.quota():
                fleet.daemon_due |= unserved & (fit.places() > 0)


def _keep(fleet: Fleet, rows: list[int], demand: Demand) -> None:
    fleet.kept += np.outer(demand.amounts, np.bincount(rows, minlength=fleet.size))
    for row in rows if demand.ports else ():
        fleet.kept_ports[row] = fleet.kept_ports.get(row, ()) + demand.ports
