"""Whether a task's record can be believed now, for everything that shows tasks to users.

A record holds what the agent last reported. While that agent is disconnected, or its container
engine does not answer, the task may have died since. This is worked out from the instance at each
read and is never stored, so that a restart of the gateway does not rewrite every task.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum

from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import RUNNING, STOPPED, Health
from moorage_core.model.service import Service
from moorage_core.model.task import Task

Hosts = Mapping[str, Instance]
"""Instances by id."""


class Concern(StrEnum):
    """Why a task does not count as fine, whatever its state says."""

    UNKNOWN = "unknown"
    UNHEALTHY = "unhealthy"


def current_hosts(instances: Hosts, *, gateway_down: bool) -> Hosts:
    """With no gateway running, no agent is connected, but nothing is there to record that."""
    if not gateway_down:
        return instances
    return {name: instance.amend(gateway="") for name, instance in instances.items()}


def why_tasks_unknown(host: Instance) -> str | None:
    if not host.connected:
        return f"the agent on {host.hostname} is disconnected"
    if host.impairment:
        return f"{host.hostname} is impaired: {host.impairment}"
    return None


def why_unknown(task: Task, hosts: Hosts) -> str | None:
    host = hosts.get(task.instance)
    if host is None or task.state is STOPPED:
        return None
    return why_tasks_unknown(host)


def summarize_unknown(tasks: Iterable[Task], hosts: Hosts) -> str | None:
    """Why the state of some of the tasks that are meant to run is unknown, if it is."""
    reasons = {
        task.instance: why for task in tasks if task.live and (why := why_unknown(task, hosts))
    }
    if len(reasons) > 1:
        return f"{len(reasons):,} instances are disconnected or impaired"
    return next(iter(reasons.values()), None)


def concern(task: Task, hosts: Hosts) -> Concern | None:
    if why_unknown(task, hosts):
        return Concern.UNKNOWN
    if task.state is RUNNING and task.overall_health is Health.UNHEALTHY:
        return Concern.UNHEALTHY
    return None


def count_concerns(tasks: Iterable[Task], hosts: Hosts) -> Counter[Concern]:
    """Among the tasks that are meant to run."""
    return Counter(found for task in tasks if task.live and (found := concern(task, hosts)))


def describe_concerns(concerns: Counter[Concern]) -> list[str]:
    return [f"{concerns[each]:,} {each}" for each in Concern if concerns[each]]


def count_running(tasks: Iterable[Task], hosts: Hosts) -> int:
    """Those that are known to run, healthy or not."""
    return sum(task.state is RUNNING and not why_unknown(task, hosts) for task in tasks)


def is_steady(service: Service, tasks: Iterable[Task], hosts: Hosts) -> bool:
    return service.status.steady and not (service.next_release or count_concerns(tasks, hosts))
