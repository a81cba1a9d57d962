"""`moorage instances`: lists instances, and their free resources."""

from ipaddress import ip_address

from moorage_cli import terminal
from moorage_cli.ledger_access import read_cluster
from moorage_core import ecs
from moorage_core.ecs import listings
from moorage_core.model import task_visibility
from moorage_core.model.cluster import Cluster
from moorage_core.model.instance import INSTANCE_TYPE, LIMITS, Instance
from moorage_core.model.resources import KINDS


async def print_instances(name: str, everything: bool, as_json: bool) -> None:
    cluster = await read_cluster(name)
    instances = [
        each
        for each in cluster.instances.values()
        if everything or listings.is_listed(cluster, each)
    ]
    instances.sort(key=lambda each: (each.registered_at, each.id))
    if as_json:
        terminal.json_document(
            [
                ecs.describe_instance(
                    name, each, cluster.remaining_resources[each.id], cluster.tasks_on(each.id)
                )
                for each in instances
            ]
        )
    elif instances:
        headings = ("INSTANCE", "TASKS", *map(str.upper, KINDS), "HOST")
        terminal.table(headings, [_instance_row(cluster, each) for each in instances])
        terminal.say("Amounts are free/total: CPU in units of 1/1024 core, memory in MiB.")
        _warn_of_loopback([each for each in instances if each.address and not each.simulated])
        _warn_of_networks([each for each in instances if each.connected])
    else:
        terminal.say(f"No instances in cluster {name}. `moorage agent` joins one.")


def _warn_of_loopback(instances: list[Instance]) -> None:
    local = [each.hostname for each in instances if ip_address(each.address).is_loopback]
    if 0 < len(local) < len(instances):
        terminal.say(
            f"Other hosts cannot reach the host ports of {', '.join(local)} at a loopback address. "
            "Set one with `moorage agent --address`."
        )


def _warn_of_networks(instances: list[Instance]) -> None:
    for each in instances:
        name = f"{each.hostname} ({terminal.short(each.id)})"
        if each.network_problem:
            terminal.say(f"{name} takes no new awsvpc tasks: {each.network_problem}")
        for missing in each.missing_routes:
            terminal.say(f"{name}: {missing}")


def _instance_row(cluster: Cluster, instance: Instance) -> tuple[str, ...]:
    amounts = zip(
        cluster.remaining_resources[instance.id].amounts, instance.capacity.amounts, strict=True
    )
    kind = instance.attributes.get(INSTANCE_TYPE, "")
    host = f"simulated {kind}" if instance.simulated else f"{instance.hostname} {instance.address}"
    unenforced = "limits not enforced" if instance.attributes.get(LIMITS) == "unenforced" else ""
    tasks = listings.count_tasks_on(cluster, instance)
    remarks = (
        host.strip(),
        instance.zone,
        unenforced,
        _why_closed(instance),
        *instance.faults_in_words,
    )
    return (
        terminal.short(instance.id),
        f"{tasks} unknown" if tasks and task_visibility.why_tasks_unknown(instance) else str(tasks),
        *(f"{free}/{total}" if total else "-" for free, total in amounts),
        ", ".join(filter(None, remarks)),
    )


def _why_closed(instance: Instance) -> str:
    if not instance.connected:
        return "left" if instance.leaving else "disconnected"
    if instance.draining:
        return "deregistered" if instance.deregistered else "draining"
    if instance.leaving:
        return "closed: leaving"
    return "" if instance.open else "closed"
