"""`moorage drain`: closes instances to new tasks, so that their services move the rest away."""

import asyncio
from collections.abc import Sequence

from moorage_cli import terminal
from moorage_cli.ledger_access import open_ledger
from moorage_core import ecs
from moorage_core.errors import Invalid
from moorage_core.explain import of_drain
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import STOPPED
from moorage_core.scheduler.feasibility import why_closed
from moorage_ledger import ClusterLedger, Ledger

_POLL_SECONDS = 0.5


async def drain_instances(
    names: Sequence[str], cluster: str, undo: bool, wait_seconds: float | None, as_json: bool
) -> bool:
    """False if the instances did not become empty within `wait_seconds`."""
    say = terminal.say_to_stderr if as_json else terminal.say
    async with open_ledger() as ledger:
        cluster_ledger = await ledger.existing_cluster(cluster)
        known = (await cluster_ledger.snapshot()).instances
        ids = list(dict.fromkeys(find_instance(name, known, cluster).id for name in names))
        await set_draining(ledger, cluster, ids, draining=not undo)
        state = Cluster(await cluster_ledger.snapshot())
        for name in ids:
            instance = state.instances[name]
            status = _as_active(instance) if undo else f"draining; {_left_on(state, name)} left"
            say(f"{_label(instance)} is {status}")
            if not undo and (warning := of_drain.data_warning(state, instance)):
                say(warning)
            for warning in () if undo else await host_path_warnings(cluster_ledger, state, name):
                say(warning)

        deadline = asyncio.get_running_loop().time() + (wait_seconds or 0)
        printed: set[str] = set()
        while wait_seconds and (left := [name for name in ids if _services_of_tasks(state, name)]):
            for line in sorted(_blockers(state, left) - printed):
                printed.add(line)
                say(line)
            if asyncio.get_running_loop().time() >= deadline:
                say(f"Timed out after {wait_seconds:g} s; the drain goes on.")
                break
            await asyncio.sleep(_POLL_SECONDS)
            state = Cluster(await cluster_ledger.snapshot())
    empty = not any(_services_of_tasks(state, name) for name in ids)
    if wait_seconds and empty:
        say("No task is left.")
    if as_json:
        terminal.json_document(
            [
                ecs.describe_instance(
                    cluster,
                    state.instances[name],
                    state.remaining_resources[name],
                    state.tasks_on(name),
                )
                for name in ids
            ]
        )
    return empty or not wait_seconds


async def set_draining(ledger: Ledger, cluster: str, ids: Sequence[str], *, draining: bool) -> None:
    """In one commit, so that no task is moved from one of them to another."""
    cluster_ledger = ledger.cluster(cluster)
    while True:
        changes = [
            Change(instance=instance.drained(draining, ledger.now()))
            for instance in (await cluster_ledger.instances(ids)).values()
            if instance.draining != draining or (instance.quarantined_until and not draining)
        ]
        verdicts = [
            each async for outcome in cluster_ledger.commit(changes) for each in outcome.verdicts
        ]
        if Verdict.STALE not in verdicts:
            return


async def host_path_warnings(ledger: ClusterLedger, cluster: Cluster, instance: str) -> list[str]:
    pinned = of_drain.pinned_services(cluster, instance)
    revisions = await ledger.task_definitions.revisions(pinned.values())
    return of_drain.host_path_warnings(cluster.instances[instance], pinned, revisions)


def find_instance(name: str, instances: Sequence[Instance], cluster: str) -> Instance:
    prefix = name.rpartition("/")[2]
    found = [each for each in instances if each.hostname == name]
    found = found or [each for each in instances if prefix and each.id.startswith(prefix)]
    if not found:
        raise Invalid(
            f"No instance of cluster {cluster} is {name}. `moorage instances` lists them."
        )
    if len(found) > 1:
        some = ", ".join(terminal.short(each.id) for each in found[:5])
        raise Invalid(f"{name} could be any of {len(found)} instances, such as {some}")
    return found[0]


def _label(instance: Instance) -> str:
    return f"{terminal.short(instance.id)} ({instance.hostname})"


def _as_active(instance: Instance) -> str:
    return "active" if instance.open else f"active, but takes no tasks: {why_closed(instance)}"


def _services_of_tasks(cluster: Cluster, instance: str) -> list[str]:
    """The service of each task that is still on an instance. A standalone task has ""."""
    return [task.service for task in cluster.tasks_on(instance) if task.state is not STOPPED]


def _left_on(cluster: Cluster, instance: str) -> str:
    return terminal.count(len(_services_of_tasks(cluster, instance)), "task")


def _blockers(cluster: Cluster, instances: Sequence[str]) -> set[str]:
    blockers = of_drain.blockers(cluster, instances)
    return {f"{name}: blocked: {why}" if name else why for name, why in blockers.items()}
