"""The part of a cluster's records that a credential may see if it is bound to queues.

It sees its queues, their services, tasks and listeners, and every instance. An instance shows what
is free on it, and nothing of who holds the rest. A kind of record that is not named here is hidden.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from moorage_core.model.caller import Caller
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.model.ingress_status import RouteStatus, UnreachableHost
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import RUNNING, STOPPED
from moorage_core.model.load_balancing import Listener, LoadBalancer
from moorage_core.model.other_names import without_other_names
from moorage_core.model.schedule import Schedule, ScheduleStatus
from moorage_core.model.service import Service
from moorage_core.model.task import Task

_FEW_TASKS = 1000


def owns_service(caller: Caller, service: Service) -> bool:
    return caller.owns(service.spec.target.queue)


def own_tasks(caller: Caller, tasks: Iterable[Task]) -> list[Task]:
    return [_shown_task(each) for each in tasks if caller.owns(each.queue)]


def own_services(caller: Caller, services: Iterable[Service]) -> dict[str, Service]:
    return {each.name: _shown_service(each) for each in services if owns_service(caller, each)}


def _shown_task(task: Task) -> Task:
    if task.state is RUNNING:  # Most are, and their reasons name nothing.
        return task
    return replace(task, reason=without_other_names(task.reason))


def _shown_service(service: Service) -> Service:
    status, latest, waiting = service.status, service.deployment, service.next_release
    return replace(
        service,
        status=replace(status, blocker=without_other_names(status.blocker)),
        deployment=replace(latest, failure=without_other_names(latest.failure)),
        next_release=waiting and replace(waiting, blocker=without_other_names(waiting.blocker)),
    )


def _shown_runs(status: ScheduleStatus) -> ScheduleStatus:
    runs = (replace(run, reason=without_other_names(run.reason)) for run in status.runs)
    return replace(status, runs=tuple(runs))


def shown_instance(instance: Instance, own_volumes: Iterable[str] = ()) -> Instance:
    """The reason for a quarantine is some task's failure, which may name its image."""
    volumes = tuple(each for each in own_volumes if each in instance.volumes)
    return replace(instance, volumes=volumes, quarantine_reason="", failed_starts={})


def to_decide_on(caller: Caller, whole: Commit) -> Commit:
    """For a plan or an explanation: all of it, but with no other team's name in a reason."""
    if not caller.is_bound:
        return whole
    instances = tuple(replace(each, quarantine_reason="") for each in whole.instances)
    tasks, services = map(_shown_task, whole.tasks), map(_shown_service, whole.services)
    return replace(whole, instances=instances, tasks=tuple(tasks), services=tuple(services))


def visible_to(caller: Caller, cluster: Cluster) -> Commit:
    """As a snapshot. It is for showing, and no change may be decided on it."""
    tasks, totals = own_tasks(caller, cluster.tasks.values()), _Totals()
    totals.add(tasks, 1)
    return _snapshot(caller, cluster, tasks, totals)


class TeamCache:
    """Keeps what `visible_to` gives up to date. It reads only the tasks that have changed."""

    def __init__(self, caller: Caller, whole: Cluster) -> None:
        self._caller, self._whole = caller, whole
        self._totals, self._stale = _Totals(), True
        self._cluster = Cluster(Commit(cluster=whole.name, sequence=whole.sequence, at=0))
        self._changed = {each.id for each in whole.tasks.values() if caller.owns(each.queue)}

    def on_commit(self, commit: Commit) -> None:
        self._stale = True
        self._changed.update([each.id for each in commit.tasks], commit.retired)

    @property
    def is_far_behind(self) -> bool:
        """Whether a new one would be no more work."""
        return len(self._changed) > max(len(self._whole.tasks), _FEW_TASKS)

    def cluster(self) -> Cluster:
        if self._stale:
            known, ids = self._cluster.tasks, self._changed
            before = list(filter(None, map(known.get, ids)))
            tasks = own_tasks(self._caller, filter(None, map(self._whole.tasks.get, ids)))
            self._totals.add(before, -1)
            self._totals.add(tasks, 1)
            gone = {each.id for each in before} - {each.id for each in tasks}
            snapshot = _snapshot(self._caller, self._whole, tasks, self._totals)
            self._cluster.refresh(replace(snapshot, retired=tuple(gone)))
            self._changed, self._stale = set(), False
        return self._cluster


class _Totals:
    """How many of a caller's tasks are on each instance, and how many mount each shared volume."""

    def __init__(self) -> None:
        self.held, self.volumes = Counter[str](), Counter[str]()

    def add(self, tasks: Iterable[Task], each: int) -> None:
        for task in tasks:
            if task.state is not STOPPED:
                self.held[task.instance] += each
            for name in task.demand.tied_volumes + task.demand.written_volumes:
                self.volumes[name] += each


def _snapshot(caller: Caller, cluster: Cluster, tasks: list[Task], totals: _Totals) -> Commit:
    services = own_services(caller, cluster.services.values())
    demands = (each.spec.target.demand for each in services.values())
    asked_for = {name for each in demands for name in each.tied_volumes + each.written_volumes}
    volumes = sorted(asked_for | {name for name, count in totals.volumes.items() if count})
    queues = tuple(each for each in cluster.tree.queues if caller.owns(each.name))
    balancers = {b.arn: b for b in cluster.records(LoadBalancer).values() if caller.owns(b.queue)}
    listeners = cluster.records(Listener).values()
    statuses = cluster.records(RouteStatus)
    schedules = {s.name: s for s in cluster.records(Schedule).values() if caller.owns(s.queue)}
    of_schedules = filter(None, map(cluster.records(ScheduleStatus).get, schedules))
    return Commit(
        cluster=cluster.name,
        sequence=cluster.sequence,
        at=0,
        tasks=tuple(tasks),
        services=tuple(services.values()),
        instances=tuple(shown_instance(each, volumes) for each in cluster.instances.values()),
        remaining_resources=tuple(
            replace(
                each,
                reservations=totals.held[each.instance],
                tied_volumes=tuple(name for name in each.tied_volumes if name in volumes),
                written_volumes=tuple(name for name in each.written_volumes if name in volumes),
            )
            for each in cluster.remaining_resources.values()
        ),
        trees=(replace(cluster.tree, queues=queues),),
        usage=tuple(each for name, each in cluster.usage.items() if caller.owns(name)),
        load_balancers=tuple(balancers.values()),
        listeners=tuple(each for each in listeners if each.load_balancer in balancers),
        route_statuses=tuple(statuses[name] for name in services if name in statuses),
        schedules=tuple(schedules.values()),
        schedule_statuses=tuple(map(_shown_runs, of_schedules)),
        unreachable_hosts=tuple(cluster.records(UnreachableHost).values()),
    )
