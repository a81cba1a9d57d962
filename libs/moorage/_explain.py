"""Finds the task or service that a name means, and reads what its explanation needs."""

import re

from moorage_core.errors import Invalid, did_you_mean
from moorage_core.explain import Explanation, Situation, explain_service, explain_task
from moorage_core.model.cluster import Cluster
from moorage_core.model.service import ServiceState
from moorage_core.model.task import Task
from moorage_ledger import ClusterLedger, Ledger, queries
from moorage_ledger.activity import Activity

_ID_PREFIX = re.compile("[0-9a-f]{1,32}")
_ARN = re.compile(r"arn:[^:]*:ecs:[^:]*:[^:]*:(task|service)/([^/]+)/([^/]+)")
_CANDIDATES = 5


async def explain(ledger: Ledger, name: str, cluster: str | None, jaeger_url: str) -> Explanation:
    """If `name` is both a service's name and the start of a task's id, the service wins."""
    kind = None
    if arn := _ARN.fullmatch(name := name.strip()):
        kind, cluster, name = arn.groups()
    if cluster:
        ledgers = [await ledger.existing_cluster(cluster)]
    else:
        ledgers = [ledger.cluster(each) for each in await Activity(ledger).occupied()]
    if kind != "task" and (cluster_ledger := await _find_service(ledgers, name)):
        situation = await _situation(ledger, cluster_ledger, jaeger_url)
        if service := situation.cluster.services.get(name):
            history = await cluster_ledger.history.read(service, "events")
            stopped = (
                () if service.status.steady else await queries.recently_stopped(cluster_ledger)
            )
            return explain_service(service, situation, history, stopped)
    if kind != "service" and (found := await _find_task(ledgers, name)):
        cluster_ledger, task = found
        situation = await _situation(ledger, cluster_ledger, jaeger_url)
        current = situation.cluster.tasks.get(task.id) or await queries.task(
            cluster_ledger, task.id
        )
        return explain_task(current or task, situation)
    services = [known for each in ledgers for known in await queries.service_names(each)]
    hint = did_you_mean(name, services) or ". Stopped tasks are forgotten after a while."
    if "deployment" in (await queries.read_control_plane_health(ledgers[0])).down:
        hint += " The deployment service is not running, so no new service is created."
    where = f" in cluster {cluster}" if cluster else ""
    raise Invalid(f"There is no task or service {name[:100]!r}{where}{hint}")


async def _situation(ledger: Ledger, cluster_ledger: ClusterLedger, jaeger_url: str) -> Situation:
    control_plane = await queries.read_control_plane_health(cluster_ledger)
    cluster = Cluster(await cluster_ledger.snapshot())
    definitions = await queries.definitions_to_explain(cluster_ledger, cluster)
    return Situation(cluster, ledger.now(), control_plane, jaeger_url, definitions=definitions)


async def _find_service(ledgers: list[ClusterLedger], name: str) -> ClusterLedger | None:
    """The cluster that has it. A deleted service counts only if no other has its name."""
    if not name.isprintable():
        return None
    found = {
        each: service for each in ledgers for service in (await each.services([name])).values()
    }
    existing = [each for each in found if found[each].state is not ServiceState.INACTIVE]
    candidates = existing or list(found)
    if len(candidates) > 1:
        names = ", ".join(each.name for each in candidates)
        raise Invalid(f"Several clusters have a service {name}: {names}. Name the cluster.")
    return candidates[0] if candidates else None


async def _find_task(ledgers: list[ClusterLedger], name: str) -> tuple[ClusterLedger, Task] | None:
    if not _ID_PREFIX.fullmatch(prefix := name.lower()):
        return None
    found = [
        (each, task) for each in ledgers for task in await queries.tasks_beginning(each, prefix)
    ]
    if len(found) > 1:
        some = ", ".join(sorted(task.id[: len(prefix) + 8] for _, task in found)[:_CANDIDATES])
        raise Invalid(f"{len(found)} tasks begin with {name}, such as {some}. Give more of the id.")
    return found[0] if found else None
