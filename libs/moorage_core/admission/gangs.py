"""What a service with `gang: true` may ask for, and what it is told."""

from collections.abc import Iterator, Mapping

from moorage_core.errors import Invalid
from moorage_core.model.gang import MAX_GANG_SIZE
from moorage_core.model.queue import Queue, lineage
from moorage_core.model.resources import Demand
from moorage_core.model.service import Service, ServiceState, Target
from moorage_core.scheduler.gang_fit import over_a_max


def check(
    stored: Service | None, wanted: Service, target: Target, queues: Mapping[str, Queue]
) -> None:
    """Raises `Invalid`."""
    spec = wanted.spec
    if stored and stored.state is not ServiceState.INACTIVE and stored.spec.gang != spec.gang:
        raise Invalid(
            f"gang: is {str(stored.spec.gang).lower()} for this service, and cannot change; "
            "delete the service first, and wait until its tasks have stopped"
        )
    if not spec.gang:
        return
    if spec.daemon:
        raise Invalid("gang: must be left out, since a DAEMON runs once on each instance")
    if spec.strategy.steps or spec.strategy.hooks:
        raise Invalid(
            "deploymentConfiguration: a gang's strategy must be ROLLING, with no lifecycleHooks, "
            "since all its old tasks stop before any new one starts"
        )
    if spec.desired > MAX_GANG_SIZE:
        raise Invalid(f"desiredCount: a gang has at most {MAX_GANG_SIZE} tasks")
    check_demand(target.demand)
    before = stored and (stored.spec.desired, stored.spec.target.demand, stored.spec.target.queue)
    if before != (spec.desired, target.demand, target.queue):
        above = (queues[name] for name in lineage(target.queue) if name in queues)
        if words := over_a_max(spec.desired, target.demand, above):
            raise Invalid(f"desiredCount: {words}")


def check_demand(demand: Demand) -> None:
    if demand.tied_volumes or demand.written_volumes:
        raise Invalid(
            "taskDefinition.volumes: a gang cannot mount a shared Docker volume, which belongs to "
            "one instance; use EFS or a host path"
        )


def warnings(wanted: Service, active: Service | None) -> Iterator[str]:
    spec = wanted.spec
    if not (spec.gang and active and active.spec.desired and spec.desired):
        return
    same_tasks = spec.target.template_hash == active.spec.target.template_hash
    if not same_tasks or spec.desired != active.spec.desired:
        yield "gang: all its tasks stop before any new one starts, despite minimumHealthyPercent"
