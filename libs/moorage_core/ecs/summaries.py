"""Short descriptions of services and tasks, which several commands print."""

import math
from collections import Counter
from collections.abc import Collection, Iterable

from moorage_core.model import task_visibility
from moorage_core.model.backlog import count_uncreated
from moorage_core.model.lifecycle import ASSIGNED, RUNNING, STARTING, STOPPING, WAITING, Instant
from moorage_core.model.service import NextRelease, Service
from moorage_core.model.task import Task
from moorage_core.model.task_visibility import Hosts


def describe_progress(service: Service, tasks: Collection[Task], hosts: Hosts) -> str:
    known = [task for task in tasks if not task_visibility.why_unknown(task, hosts)]
    current = Counter(
        task.state for task in known if task.template_hash == service.spec.target.template_hash
    )
    live = {task.id for task in tasks if task.live}
    others = {
        "moving": sum(task.live and task.replaces in live for task in tasks),
        "starting": current[ASSIGNED] + current[STARTING],
        "waiting": current[WAITING] + count_uncreated(service, tasks),
        "to replace": sum(
            task.live and task.template_hash != service.spec.target.template_hash for task in tasks
        ),
        "stopping": sum(task.state is STOPPING for task in tasks),
    }
    parts = [f"{number} {words}" for words, number in others.items() if number]
    parts += task_visibility.describe_concerns(task_visibility.count_concerns(tasks, hosts))
    return ", ".join([f"{current[RUNNING]} of {service.spec.desired} running", *parts])


def describe_next_release(release: NextRelease) -> str:
    task = f", task {release.task[:8]}" if release.task else ""
    return release.blocker or f"{release.spec.target.definition} waits for beforeRelease{task}"


def describe_countdown(service: Service, now: Instant) -> str | None:
    """Rounded up to five seconds, so that a CI log gets few lines of it."""
    if service.deployment.proof_ends <= now:
        return None
    seconds = 5 * math.ceil((service.deployment.proof_ends - now) / 5000)
    return f"the new tasks must stay up for {seconds} s more"


def describe_exits(exit_codes: Iterable[tuple[str, int | None]]) -> list[str]:
    """From (name, exit code) pairs. ECS's own reason names neither."""
    return [f"container {name} exited with {code}" for name, code in exit_codes if code is not None]


def service_label(cluster: str, service: str) -> str:
    return service if cluster == "default" else f"{cluster}/{service}"
