"""`moorage tasks`: lists tasks, each with the reason for its state."""

from moorage_cli import terminal
from moorage_cli.ledger_access import open_ledger, refuse_if_empty
from moorage_cli.summaries import describe_exits
from moorage_core import ecs
from moorage_core.model import task_visibility
from moorage_core.model.lifecycle import RUNNING, Health, Instant
from moorage_core.model.task import Task
from moorage_core.model.task_visibility import Hosts
from moorage_core.spec.task_definition import parse_definition
from moorage_ledger import queries


async def print_tasks(cluster: str, service: str | None, stopped: bool, as_json: bool) -> None:
    async with open_ledger() as ledger:
        await refuse_if_empty(ledger)
        cluster_ledger = await ledger.existing_cluster(cluster)
        everything = await cluster_ledger.all_tasks(stopped=stopped)
        found = [each for each in everything if service in (None, each.record.service)]
        revisions = await cluster_ledger.revisions_to_describe(
            each.record.definition for each in found
        )
        instances = await cluster_ledger.instances({each.record.instance for each in found})
        hosts = await queries.read_hosts(cluster_ledger, instances)
        now = ledger.now()
    if as_json:
        definitions = {name: parse_definition(each.text) for name, each in revisions.items()}
        terminal.json_document(
            [
                ecs.describe_task_now(
                    cluster,
                    each.record,
                    definitions[each.record.definition],
                    each.updated_at,
                    hosts,
                )
                for each in found
            ]
        )
    elif found:
        tasks = sorted((each.record for each in found), key=lambda task: task.service)
        headings = ("TASK", "SERVICE", "STATE", "FOR", "INSTANCE", "DETAIL")
        terminal.table(headings, [_task_row(task, hosts, now) for task in tasks])
    else:
        whose = f" of service {service}" if service else ""
        hint = "" if stopped else " --all shows stopped ones too."
        terminal.say(f"No tasks{whose} in cluster {cluster}.{hint}")


def _task_row(task: Task, hosts: Hosts, now: Instant) -> tuple[str, ...]:
    unknown = task_visibility.why_unknown(task, hosts)
    detail = [unknown, f"last seen {task.state}"] if unknown else [task.reason]
    if task.state is RUNNING:
        ports = [str(each.host_port) for status in task.containers for each in status.bindings]
        if task.address and not task.simulated:
            detail.append(task.address)
        if ports:
            detail.append(f"port {', '.join(ports)}")
        if task.overall_health is not Health.UNKNOWN and not unknown:
            detail.append(task.overall_health.lower())
        if task.target_failure and not unknown:
            detail.append(task.target_failure)
    if task.deactivating and not unknown:
        detail.append("deactivating")
    restarted = (each for each in task.containers if each.restart_count)
    detail += [f"{each.name} restarted {each.how_often_restarted}" for each in restarted]
    if task.fault:
        detail += describe_exits((each.name, each.exit_code) for each in task.containers)
        detail += [each.reason for each in task.containers if each.exit_code]
        detail.append(f"{task.fault} fault")
    elif task.clean_exit:
        detail += describe_exits((each.name, each.exit_code) for each in task.containers)
    if task.simulated:
        detail.append("simulated")
    return (
        terminal.short(task.id),
        task.service or f"({task.group})",
        "UNKNOWN" if unknown else task.state,
        "-" if unknown else _duration(now - task.since),
        terminal.short(task.instance) or "-",
        "; ".join(filter(None, detail)),
    )


def _duration(millis: int) -> str:
    seconds = max(millis, 0) // 1000
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
