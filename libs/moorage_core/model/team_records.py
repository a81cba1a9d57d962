"""The part of a cluster's records that a credential may see if it is bound to queues.

It sees its queues, their services, tasks and listeners, and every instance. An instance shows what
is free on it, and nothing of who holds the rest. A kind of record that is not named here is hidden.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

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
    tasks = own_tasks(caller, cluster.tasks.values())
    services = own_services(caller, cluster.services.values())
    demands = chain((t.demand for t in tasks), (s.spec.target.demand for s in services.values()))
    volumes = sorted({v for each in demands for v in each.tied_volumes + each.written_volumes})
    held = Counter(each.instance for each in tasks if each.state is not STOPPED)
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
                reservations=held[each.instance],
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
