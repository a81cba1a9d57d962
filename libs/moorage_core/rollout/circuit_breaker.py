"""ECS's deployment circuit breaker: fails a deployment whose tasks keep failing, and rolls back."""

from moorage_core.model.deployment import DeploymentState, RolledBack
from moorage_core.model.early_pulls import EarlyPull
from moorage_core.model.events import Answer, DeploymentChange, Result
from moorage_core.model.service import Service
from moorage_core.model.task import Task
from moorage_core.rollout import deployment
from moorage_core.rollout.actions import Actions, Announce, UpdateService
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
    return latest.consecutive_failures >= breaker.threshold(service.spec.desired)


def fail_deployment(view: ServiceView, last_failed: Task | EarlyPull) -> Actions:
    service = view.service
    name, failed, reason = service.name, service.deployment.id, _reason(service, last_failed)
    yield Announce(DeploymentChange(service=name, deployment=failed, state="FAILED", reason=reason))
    for request in service.status.pending:
        yield Announce(Answer(request=request, service=name, result=Result.FAILED, reason=reason))
    service = service.unsettled(view.now).with_status(pending=()).with_deployment(proof_ends=0)

    last_good = service.status.last_good
    if last_good is None or not _asks_for_rollback(service):
        service = service.with_deployment(state=DeploymentState.FAILED, failure=reason)
        yield UpdateService(service.with_status(blocker=reason))
        return
    why = f"ECS deployment circuit breaker: rolling back from {failed} to {last_good.definition}."
    service = service.with_spec(extra_fields=service.status.last_extra_fields).with_status(
        blocker=""
    )
    rollback = deployment.begin(service, last_good, view.now, failed, rollback_reason=why)
    yield Announce(rollback.event)
    task_id = last_failed.id if isinstance(last_failed, Task) else ""
    undone = RolledBack(
        definition=service.spec.target.definition, reason=reason, failed_task=task_id
    )
    yield UpdateService(rollback.service.with_deployment(rolled_back=undone))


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
    elif service.status.last_good:
        outcome = f"Rolling back to {service.status.last_good.definition}."
    else:
        outcome = "There is no completed deployment to go back to, so nothing more is launched."
    return (
        f"ECS deployment circuit breaker: {service.deployment.consecutive_failures} {what} "
        f"{service.spec.target.definition} failed; the last with: {cause.removesuffix('.')}. "
        f"{outcome}"
    )
