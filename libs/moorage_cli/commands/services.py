"""`moorage services`: lists services, and what blocks them."""

from moorage_cli import terminal
from moorage_cli.ledger_access import read_cluster
from moorage_cli.summaries import describe_next_release, describe_progress
from moorage_core import ecs
from moorage_core.model import task_visibility
from moorage_core.model.cluster import Cluster
from moorage_core.model.service import Service, ServiceState


async def print_services(name: str, as_json: bool) -> None:
    cluster = await read_cluster(name)
    services = [
        each
        for _, each in sorted(cluster.services.items())
        if each.state is not ServiceState.INACTIVE
    ]
    if as_json:
        terminal.json_document(
            [
                ecs.describe_service(name, each, cluster.tasks_of(each.group), cluster.instances)
                for each in services
            ]
        )
    elif services:
        headings = ("SERVICE", "DEFINITION", "RUNNING", "STATUS")
        terminal.table(headings, [_service_row(cluster, each) for each in services])
    else:
        terminal.say(f"No services in cluster {name}. `moorage deploy FILE` creates one.")


def _service_row(cluster: Cluster, service: Service) -> tuple[str, ...]:
    tasks, hosts = cluster.tasks_of(service.group), cluster.instances
    concerns = task_visibility.describe_concerns(task_visibility.count_concerns(tasks, hosts))
    if service.next_release:
        lead = "blocked" if service.next_release.blocker else "changing"
        status = "; ".join([*concerns, f"{lead}: {describe_next_release(service.next_release)}"])
    elif service.deployment.failure:
        status = "; ".join([*concerns, f"failed: {service.deployment.failure}"])
    elif service.status.blocker:
        status = "; ".join([*concerns, f"blocked: {service.status.blocker}"])
    elif service.state is ServiceState.DRAINING:
        status = "being deleted"
    elif service.status.steady:
        status = ", ".join(concerns) or "steady"
        if undone := service.deployment.rolled_back:
            status += f"; rolled back from {undone.definition}"
    else:
        status = f"changing: {describe_progress(service, tasks, hosts)}"
    if reasons := task_visibility.summarize_unknown(tasks, hosts):
        status += f" ({reasons})"
    running = task_visibility.count_running(tasks, hosts)
    return service.name, service.spec.target.definition, f"{running}/{service.spec.desired}", status
