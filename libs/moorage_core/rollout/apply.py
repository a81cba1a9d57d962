"""Carries out a phase's action: adds it to the results, and brings the view up to date."""

from typing import assert_never

from moorage_core.model.lifecycle import STOPPED, WAITING, after
from moorage_core.model.task import Task
from moorage_core.rollout import causes, messages, protection
from moorage_core.rollout.actions import (
    Action,
    Announce,
    Ignore,
    MarkForReplacement,
    Postpone,
    Retire,
    Stall,
    Start,
    Stop,
    UpdateService,
    UpdateTask,
    WakeAt,
    WakeOnCapacity,
    Warn,
)
from moorage_core.rollout.view import ServiceView
from moorage_core.routing import draining


def apply(view: ServiceView, action: Action) -> None:
    results, tasks = view.results, view.tasks
    match action:
        case UpdateService(service):
            view.service = service
        case Start():
            for _ in range(action.count):
                _write(view, _new_task(view, action))
        case Stop(task) if protection.holds_off(view, action):
            results.protected.add(task.id)
            results.wake_at.append(task.protected_until)
            results.postponed = True
        case Stop():
            _stop(view, action)
        case UpdateTask(task):
            _write(view, task)
        case Retire(task):
            results.change.retire.append(task.id)
            tasks.reserving.pop(task.id, None)
        case Announce(event):
            results.change.announce(event)
        case MarkForReplacement(task):
            tasks.being_replaced[task.id] = tasks.current.pop(task.id)
        case Ignore(task):
            tasks.remove(task)
        case Stall() if results.protected:
            pass  # It may be able to go on once those have stopped.
        case Stall(reason):
            results.stall = reason
        case Warn(reason):
            results.warning = reason
        case Postpone():
            results.postponed = True
        case WakeAt(instant):
            results.wake_at.append(instant)
        case WakeOnCapacity():
            results.wake_on_capacity = True
        case _:
            assert_never(action)


def _write(view: ServiceView, task: Task) -> None:
    view.results.change.tasks.append(task)
    if task.live:
        view.tasks.put(task)


def _new_task(view: ServiceView, start: Start) -> Task:
    service, now = view.service, view.now
    target = start.target or service.spec.target
    return Task(
        id=view.context.new_id(),
        version=1,
        group=service.group,
        definition=target.definition,
        template_hash=target.template_hash,
        deployment=service.deployment.id,
        demand=target.demand,
        runtime=target.runtime,
        capabilities=target.capabilities,
        stop_timeout=target.stop_timeout,
        health_checked=target.health_checked,
        ports=target.ports,
        target_checks=target.routing.checks,
        deregistration_delay=target.routing.deregistration_delay,
        exec_enabled=service.spec.exec_enabled,
        queue=target.queue,
        priority=target.priority,
        state=WAITING,
        since=now,
        reason=messages.WAITING_FOR_PLACEMENT,
        deadline=after(now, view.policy.stuck_after),
        avoid=service.status.avoid,
        created_at=now,
        nominated_instance=start.nominated_instance,
        reserved_for_replacement=start.reserved_for_replacement,
        replaces=start.replaces,
        cause=start.cause,
        gang=start.gang,
    )


def _stop(view: ServiceView, stop: Stop) -> None:
    task, change = stop.task, view.results.change
    stopped = draining.stop(
        task,
        view.service,
        view.now,
        stop.reason or causes.stop_reason(view.service, stop.cause),
        cause=stop.cause,
        # A waiting task holds no capacity to pass on.
        reserved_for_replacement="" if task.state is WAITING else stop.reserved_for_replacement,
        fault=stop.fault,
    )
    change.tasks.append(stopped)
    view.tasks.remove(task)
    if stopped.state is STOPPED:
        change.retire.append(task.id)
    else:
        view.tasks.stopping.append(stopped)
