"""Completes a deployment once only its own healthy tasks are left, and answers its events."""

from moorage_core.model.deployment import DeploymentState, Proof
from moorage_core.model.events import Answer, DeploymentChange, Result, ServiceAction
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service, ServiceState
from moorage_core.rollout import blockers, fallback, messages, routes
from moorage_core.rollout.actions import Actions, Announce, UpdateService
from moorage_core.rollout.image_digests import failed_pull_warning, remember_last_good
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.ignored_images import warn_on_completion


def conclude(view: ServiceView) -> Actions:
    service, tasks, results = view.service, view.tasks, view.results
    if service.deployment.failure:
        yield from _answer_scaling_after_failure(view)
        return
    if service.deployment.keeps_old_tasks:
        yield from _answer_scaling_between_stages(view)
        service = view.service
    all_up = tasks.healthy == tasks.current.keys() and len(tasks.current) == service.spec.desired
    any_leaving = tasks.outdated or tasks.being_replaced or tasks.stopping
    busy = not all_up or any_leaving or results.stall or results.postponed
    busy = busy or service.deployment.keeps_old_tasks
    if busy or not (yield from routes.may_complete(view)):
        # With all tasks up, the instance that last failed one may be the only place for a move.
        avoid = "" if all_up else service.status.avoid
        yield UpdateService(service.unsettled(view.now).with_status(avoid=avoid))
        yield from blockers.announce(view)
    elif not service.status.steady:
        yield from _announce_completion(view)
        yield UpdateService(_completed(service, view.now))
    elif service.status.recheck:
        yield UpdateService(service.with_status(recheck=frozenset()))


def _answer_scaling_after_failure(view: ServiceView) -> Actions:
    """The only events that wait on a FAILED deployment are those that changed just the count."""
    service, failure = view.service, view.service.deployment.failure
    if not service.status.pending or view.tasks.stopping:
        return
    if len(view.tasks.healthy) >= service.spec.desired:
        running = messages.running(service.spec.desired)
        result = Result.COMPLETED
        reason = f"{running}; but the last deployment is still FAILED. {failure}"
    elif not fallback.fallback_of(service):
        result, reason = Result.FAILED, failure
    else:
        return
    for request in service.status.pending:
        yield Announce(Answer(request=request, service=service.name, result=result, reason=reason))
    yield UpdateService(service.with_status(pending=()))


def _answer_scaling_between_stages(view: ServiceView) -> Actions:
    """A staged release may last for days, so a scaling does not wait for its end."""
    service, tasks, staged = view.service, view.tasks, view.service.deployment.staged
    scalings = [each for each in service.status.pending if each.only_scales]
    if not (scalings and staged) or tasks.stopping:
        return
    desired = service.spec.desired
    for revision, share in (tasks.current, staged.percent), (tasks.outdated, 100 - staged.percent):
        if len(revision) > desired or (share and len(tasks.healthy & revision.keys()) < desired):
            return
    reason = f"{messages.running(desired)}; the release of {service.spec.target.definition} goes on"
    for request in scalings:
        yield Announce(
            Answer(request=request, service=service.name, result=Result.COMPLETED, reason=reason)
        )
    others = tuple(each for each in service.status.pending if not each.only_scales)
    yield UpdateService(service.with_status(pending=others))


def _announce_completion(view: ServiceView) -> Actions:
    service, name, latest = view.service, view.service.name, view.service.deployment
    if latest.in_progress:
        reason = f"ECS deployment {latest.id} completed."
        yield Announce(
            DeploymentChange(service=name, deployment=latest.id, state="COMPLETED", reason=reason)
        )
    if service.state is ServiceState.ACTIVE:
        reason = messages.running(service.spec.desired)
        for warning in filter(None, (view.results.warning, failed_pull_warning(view))):
            reason += f"; but {warning}"
        yield Announce(
            ServiceAction(service=name, level="INFO", name="SERVICE_STEADY_STATE", reason=reason)
        )
    else:
        reason = "the service is deleted, and all of its tasks have stopped"
    addresses = routes.addresses(view) if service.state is ServiceState.ACTIVE else ()
    for pending in service.status.pending:
        hosts = (view.instances[t.instance] for t in view.tasks.current.values() if t.instance)
        request = warn_on_completion(pending, service.spec.target, hosts)
        yield Announce(
            Answer(
                request=request,
                service=name,
                result=Result.COMPLETED,
                reason=reason,
                addresses=addresses,
            )
        )


def _completed(service: Service, now: Instant) -> Service:
    spec, last_good = service.spec, service.status.last_good
    # A deployment of no tasks has shown nothing, so it is not one to roll back to.
    if spec.desired:
        service = remember_last_good(service)
        service = service.with_status(last_good=spec.target, last_extra_fields=spec.extra_fields)
    elif last_good and last_good.queue != spec.target.queue:
        service = service.with_status(last_good=None)  # Or its old queue could never be removed.

    deleted = service.state is not ServiceState.ACTIVE
    service = service.amend(state=ServiceState.INACTIVE if deleted else ServiceState.ACTIVE)
    service = service.with_deployment(
        state=DeploymentState.STOPPED if deleted else DeploymentState.COMPLETED,
        proof=Proof.NEEDED if service.deployment.proof is Proof.NEEDED else Proof.NOT_NEEDED,
        proof_ends=0,
        staged=None,
        withdrawn=(),
    )
    return service.with_status(
        steady=True,
        steady_at=now,
        recheck=frozenset(),
        pending=(),
        blocker="",
        stalled=False,
        avoid="",
    )
