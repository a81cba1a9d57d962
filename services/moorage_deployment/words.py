"""Why a task is stopped, and why a service cannot go on.

Deploy tools fail a release on an event with the word "unable", so only real blocks use it.
"""

from moorage_core.service import Recheck, Service

DRAIN = "drain"
REBALANCING = "availabilityZoneRebalancing"
DEFINITION = "taskDefinition"
COUNT = "desiredCount"
DELETION = "action"


def stop_reason(service: Service, cause: str) -> str:
    deployment = f"(deployment {service.deployment})"
    return {
        DRAIN: "Its instance is draining",
        REBALANCING: "Moved by availabilityZoneRebalancing",
        DEFINITION: f"Replaced by {deployment}",
        COUNT: f"Scaling activity initiated by {deployment}",
        DELETION: f"Service {service.name} was deleted",
        Recheck.CONSTRAINTS: "Its instance does not satisfy placementConstraints",
    }.get(cause, f"Moved for {cause} by {deployment}")


def tasks(count: int) -> str:
    return "1 task" if count == 1 else f"{count} tasks"


def lower_the_floor(service: Service, healthy: int) -> str:
    """To the highest percentage that lets one of the healthy tasks stop."""
    percent = 100 * (min(healthy, service.desired) - 1) // service.desired
    return f"lower minimumHealthyPercent to {max(percent, 0)}"


def no_leeway(service: Service, doing: str, healthy: int) -> str:
    """When the ceiling lets no task start, and the floor lets none stop."""
    remedy = lower_the_floor(service, healthy)
    if not service.daemon:
        percent = -(-100 * (max(service.ceiling, service.desired) + 1) // service.desired)
        remedy = f"raise maximumPercent to {percent}, or {remedy}"
    return (
        f"unable to {doing}: with {tasks(service.desired)} desired, minimumHealthyPercent "
        f"{service.minimum_healthy_percent} keeps at least {service.floor} healthy, and "
        f"maximumPercent {service.maximum_percent} allows at most {service.ceiling}. "
        f"To go on, {remedy}"
    )


def held_by_floor(service: Service, doing: str, blocker: object, healthy: int) -> str:
    """When there is no room to start first, and the floor lets no task stop first."""
    return (
        f"unable to {doing}: {blocker}; and minimumHealthyPercent "
        f"{service.minimum_healthy_percent} lets no task stop first. "
        f"To go on, add an instance, or {lower_the_floor(service, healthy)}"
    )
