"""What an operator or a gate can decide about a release under way: promote it, or fail it."""

from typing import NamedTuple

from msgspec.structs import replace

from moorage_core.errors import Invalid
from moorage_core.model.deployment import DeploymentState, Proof, RolledBack
from moorage_core.model.events import Answer, DeploymentChange, Event, Result, ServiceAction
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service
from moorage_core.rollout import deployment
from moorage_core.rollout.actions import Actions, Announce, UpdateService
from moorage_core.spec.strategy import stored_strategy


class Decided(NamedTuple):
    service: Service
    """At the same version."""
    events: list[Event]

    def actions(self) -> Actions:
        """For a phase of the reconciler."""
        yield from map(Announce, self.events)
        yield UpdateService(self.service)


def promote(service: Service, hook_id: str = "", why: str = "it was promoted") -> Decided:
    """Ends the pause. With a `hook_id` it ends only that one, so that a retry passes no other."""
    latest = service.deployment
    if not (latest.in_progress and latest.staged and latest.staged.pause):
        raise Invalid(f"serviceName: {service.name} has no release that is paused at a hook")
    staged, pause = latest.staged, latest.staged.pause
    if hook_id not in ("", pause.id):
        raise Invalid(f"hookId: the release of {service.name} is paused at the hook {pause.id}")
    reason = f"deployment {latest.id} goes on from {staged.stage}: {why}"
    event = ServiceAction(service=service.name, level="INFO", name="HOOK_SUCCEEDED", reason=reason)
    staged = replace(staged, pause=None, hooks_passed=staged.hooks_passed + 1)
    return Decided(service.with_deployment(staged=staged), [event])


def can_fail(service: Service) -> bool:
    """A rollback cannot: there is nothing better to go back to."""
    return service.deployment.state is DeploymentState.IN_PROGRESS


def roll_back(service: Service, reason: str, now: Instant) -> Decided:
    """Fails the release under way, and returns to the last good revision if there is one.

    `reason` is a sentence, to which the outcome is added.
    """
    if not can_fail(service):
        raise Invalid(f"serviceName: {service.name} has no release under way to roll back")
    reason = f"{reason.removesuffix('.')}. {describe_rollback(service)}"
    return fail(service, reason, now, rolled_back_by="ECS deployment failed")


def describe_rollback(service: Service) -> str:
    if last_good := service.status.last_good:
        return f"Rolling back to {last_good.definition}."
    return "There is no completed deployment to go back to, so nothing more is launched."


def fail(
    service: Service, reason: str, now: Instant, rolled_back_by: str = "", failed_task: str = ""
) -> Decided:
    """Answers the release's events. Old tasks that it kept get all the traffic again at once."""
    name, failed = service.name, service.deployment
    events: list[Event] = [
        DeploymentChange(service=name, deployment=failed.id, state="FAILED", reason=reason)
    ]
    for request in service.status.pending:
        events.append(Answer(request=request, service=name, result=Result.FAILED, reason=reason))
    service = service.unsettled(now).with_status(pending=()).with_deployment(proof_ends=0)

    last_good = service.status.last_good
    if last_good is None or not rolled_back_by:
        service = service.with_deployment(
            state=DeploymentState.FAILED,
            failure=reason,
            staged=None,
            withdrawn=deployment.withdrawn_on_leaving(service),
            # Or old tasks would be stopped for the sake of new ones that look healthy.
            proof=Proof.NEEDED if failed.keeps_old_tasks else failed.proof,
        )
        return Decided(service.with_status(blocker=reason), events)
    why = f"{rolled_back_by}: rolling back from {failed.id} to {last_good.definition}."
    fields = service.status.last_extra_fields
    service = service.with_spec(extra_fields=fields, strategy=stored_strategy(fields))
    service = service.with_status(blocker="")
    rollback = deployment.begin(service, last_good, now, failed.id, rollback_reason=why)
    undone = RolledBack(
        definition=service.spec.target.definition, reason=reason, failed_task=failed_task
    )
    return Decided(rollback.service.with_deployment(rolled_back=undone), [*events, rollback.event])
