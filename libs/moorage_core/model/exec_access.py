"""Whether a command may be run in a task."""

from moorage_core.errors import Invalid
from moorage_core.model.cluster import Cluster
from moorage_core.model.exec_protocol import EXEC
from moorage_core.model.lifecycle import STOPPED
from moorage_core.model.task import Task


def check_may_exec(cluster: Cluster, task: Task) -> None:
    """Raises `Invalid`, with what to do about it.

    As on ECS, `enableExecuteCommand` is for tasks that are created after it is set. Unlike there,
    turning it off also closes a service's existing tasks to new commands.
    """
    name, service = f"Task {task.id[:8]}", cluster.services.get(task.service)
    if service and not service.spec.exec_enabled:
        raise Invalid(
            f"enableExecuteCommand: is not set for the service {service.name}. Set it, and then "
            f"replace the tasks: moorage restart {service.name} --cluster {cluster.name}"
        )
    if service and not task.exec_enabled:
        raise Invalid(
            f"{name} was created before enableExecuteCommand was set. Replace the tasks: "
            f"moorage restart {service.name} --cluster {cluster.name}"
        )
    if not task.exec_enabled:
        raise Invalid(
            f"{name} was run without enableExecuteCommand. Run another with it: "
            "moorage run --enable-exec"
        )
    instance = cluster.instances.get(task.instance)
    if instance is None or task.state is STOPPED or not running_containers(task):
        raise Invalid(f"{name} has no running container. It is {task.state}: {task.reason}")
    if instance.simulated:
        raise Invalid(f"{name} is on a simulated instance, which runs no commands")
    if instance.lacks([EXEC]):
        raise Invalid(
            f"{name} is on {instance.hostname}, whose agent is of an earlier release and lacks "
            f"the capability {EXEC}. Upgrade that agent"
        )
    if not instance.connected:
        raise Invalid(f"{name} is on {instance.hostname}, whose agent is not connected")


def running_containers(task: Task) -> list[str]:
    return [each.name for each in task.containers if each.status == "RUNNING"]
