"""ECS's deployment circuit breaker: fails a deployment whose tasks keep failing, and rolls back."""

from moorage_core.model.deployment import DeploymentState
from moorage_core.model.early_pulls import EarlyPull
from moorage_core.model.service import Service
from moorage_core.model.task import Task
from moorage_core.rollout import decisions
from moorage_core.rollout.actions import Actions
from moorage_core.rollout.backoff import cause_of
from moorage_core.rollout.view import ServiceView


def count(service: Service, failed: int, healthy: int) -> Service:
    """Both figures are of the tasks that this deployment started.

    Only a new high in healthy tasks resets the count. If any healthy task did, tasks that crash
    soon after they count as healthy would reset it for ever.
    """
    latest, breaker = service.deployment, service.spec.breaker
    if not latest.in_progress:
        return service
    if breaker and breaker.reset_on_healthy_task and healthy > latest.most_healthy:
        return service.with_deployment(consecutive_failures=failed, most_healthy=healthy)
    return service.with_deployment(consecutive_failures=latest.consecutive_failures + failed)


def trips(service: Service) -> bool:
    """A rollback has no breaker: there is nothing better to go back to, so it keeps trying."""
    latest, breaker = service.deployment, service.spec.breaker
    if not breaker or latest.state is not DeploymentState.IN_PROGRESS:
        return False
    # One failure ends a whole gang's attempt, as it does that of a service with one task.
    size = 1 if service.spec.gang else service.spec.desired
    return latest.consecutive_failures >= breaker.threshold(size)


def fail_deployment(view: ServiceView, last_failed: Task | EarlyPull) -> Actions:
    service = view.service
    by = "ECS deployment circuit breaker" if _asks_for_rollback(service) else ""
    task = last_failed.id if isinstance(last_failed, Task) else ""
    yield from decisions.fail(service, _reason(service, last_failed), view.now, by, task).actions()


def _asks_for_rollback(service: Service) -> bool:
    return service.spec.breaker is not None and service.spec.breaker.rollback


def _reason(service: Service, last_failed: Task | EarlyPull) -> str:
    if isinstance(last_failed, EarlyPull):
        what, cause = "attempts to start", last_failed.error
    else:
        what, cause = "tasks of", cause_of(last_failed)
        if last_failed.clean_exit and service.status.backoff.cause:
            cause = service.status.backoff.cause  # It says why an exit with 0 counted as a failure.
    if not _asks_for_rollback(service):
        outcome = "Rollback is off, so nothing more is launched until the next deployment."
    else:
        outcome = decisions.describe_rollback(service)
    return (
        f"ECS deployment circuit breaker: {service.deployment.consecutive_failures} {what} "
        f"{service.spec.target.definition} failed; the last with: {cause.removesuffix('.')}. "
        f"{outcome}"
    )
