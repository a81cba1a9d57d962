"""`moorage deploy`: checks every event, publishes them in order, and waits for their answers."""

import asyncio
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from moorage import Answer, Client, Deployment, ServiceAction
from moorage_cli import terminal
from moorage_cli.event_files import InvalidEvent, ValidEvent, read_events
from moorage_cli.options.shared import TimeLimit
from moorage_controller.settings import Endpoints
from moorage_core import ecs
from moorage_core.ecs.summaries import service_label
from moorage_core.errors import MoorageError
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_core.spec.deployment_event import DeploymentEvent

PROGRESS_SECONDS = 1
_MOST_PER_REQUEST = 250
_PAUSED = "HOOK_AWAITING_ACTION"
_OF_STAGES = (_PAUSED, "HOOK_SUCCEEDED", "SERVICE_DEPLOYMENT_TRAFFIC_SHIFTED")
"""The names of the service actions that tell how far a staged release has got."""


@dataclass
class Published:
    event: DeploymentEvent
    handle: Deployment
    progress: str = ""
    blocker: str = ""
    stage: str = ""
    planned_until: float = 0
    """When the bake, pause or other planned wait that it is in ends, by `time.monotonic`."""
    answer: Answer | None = None


class Report:
    """With `as_json`, standard output has one object for each event, and the rest is on stderr."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def invalid(self, invalid: InvalidEvent) -> None:
        reason = f"{invalid.source}: {invalid.reason}"
        if not self._as_json:
            terminal.say_wrapped("rejected: ", reason)
            return
        request, service = (invalid.data.get(key) for key in ("id", "serviceName"))
        terminal.json_line(
            {
                "requestId": request if isinstance(request, str) else None,
                "position": None,
                "recordTimestamp": None,
                "result": "rejected",
                "warnings": [],
                "clusterArn": None,
                "serviceName": service if isinstance(service, str) else "",
                "reason": reason,
            }
        )

    def note(self, event: DeploymentEvent, text: str) -> None:
        lead = f"{service_label(event.cluster, event.service_name)}: "
        terminal.say_wrapped(lead, text, to=sys.stderr if self._as_json else sys.stdout)

    def answered(self, event: DeploymentEvent, answer: Answer) -> None:
        if self._as_json:
            terminal.json_line(answer.raw["detail"])
            return
        for warning in answer.warnings:
            if warning not in event.warnings:  # Those were printed when it was published.
                self.note(event, f"warning: {warning}")
        reason, *last_lines = answer.reason.split("\n")
        self.note(event, f"{answer.result}: {reason}")
        for line in last_lines:
            self.note(event, f"  {line}")
        for address in answer.addresses:
            self.note(event, f"at {address}")

    def unanswered(self, published: Published, reason: str) -> None:
        event = published.event
        if not self._as_json:
            self.note(event, reason)
            return
        terminal.json_line(
            {
                "requestId": event.id,
                "position": published.handle.position,
                "recordTimestamp": published.handle.record_timestamp,
                "result": None,
                "warnings": event.warnings,
                "clusterArn": ecs.cluster_arn(event.cluster),
                "serviceName": event.service_name,
                "reason": reason,
            }
        )


async def deploy_files(
    files: Sequence[str], cluster: str | None, limit: TimeLimit | None, as_json: bool
) -> bool:
    """Whether every event was valid and, with a `limit`, succeeded in time."""
    report = Report(as_json)
    read = [each for name in files for each in read_events(name, cluster)]
    valid = [each for each in read if isinstance(each, ValidEvent)]
    if len(valid) < len(read):
        for each in read:
            if isinstance(each, InvalidEvent):
                report.invalid(each)
        terminal.say_to_stderr("Nothing was published.")
        return False

    async with Client() as client:
        deployments = []
        for each in valid:
            handle = await client.deploy(each.data, traceparent=os.environ.get("TRACEPARENT"))
            deployments.append(published := Published(each.event, handle))
            for warning in each.event.warnings:
                report.note(each.event, f"warning: {warning}")
            if limit is None:
                report.unanswered(published, "published; --wait would wait for the answer")
            else:
                report.note(each.event, "published")
        if limit is None:
            return True
        await wait_for_answers(deployments, limit, report)
    return all(each.answer and each.answer.ok for each in deployments)


async def wait_for_answers(
    deployments: list[Published], limit: TimeLimit, report: Report, if_unanswered: str = ""
) -> None:
    async def wait_for(published: Published) -> None:
        await _follow_within(published, limit, report)
        if published.answer is None:
            report.unanswered(published, if_unanswered or _why_no_answer(published, limit.seconds))

    progress = asyncio.create_task(_show_progress(deployments, report))
    try:
        await asyncio.gather(*map(wait_for, deployments))
    finally:
        progress.cancel()
        await asyncio.wait([progress])


async def _follow_within(published: Published, limit: TimeLimit, report: Report) -> None:
    following, left = asyncio.create_task(_follow(published, report)), limit.seconds
    try:
        while left > 0:
            began = time.monotonic()
            await asyncio.wait([following], timeout=min(left, PROGRESS_SECONDS))
            if following.done():
                return following.result()
            if limit.counts_planned_waits or time.monotonic() > published.planned_until:
                left -= time.monotonic() - began
    finally:
        following.cancel()
        await asyncio.wait([following])


async def _follow(published: Published, report: Report) -> None:
    # The service announces an existing blocker again for each new event.
    async for action in published.handle.actions():
        if action.level != "INFO":
            _note_blocker(published, action.reason, report)
        elif action.name in _OF_STAGES:
            _note_stage(published, action, report)
    published.answer = await published.handle.wait()
    report.answered(published.event, published.answer)


def _note_stage(published: Published, action: ServiceAction, report: Report) -> None:
    event, published.stage, published.blocker = published.event, action.reason, ""
    report.note(event, action.reason)
    if action.name == _PAUSED:
        where = "" if event.cluster == DEFAULT_CLUSTER else f" --cluster {event.cluster}"
        report.note(event, f"`moorage promote {event.service_name}{where}` lets it go on")


def _note_blocker(published: Published, blocker: str, report: Report) -> None:
    if blocker and blocker != published.blocker:
        report.note(published.event, f"blocked: {blocker}")
    published.blocker = blocker


def _why_no_answer(published: Published, wait_seconds: float) -> str:
    if published.blocker:
        state = f" Still blocked: {published.blocker}"
    elif published.stage:
        state = f" The latest news: {published.stage}"
    else:
        state = f" No blocker is reported: {published.progress}." if published.progress else ""
        state += " `moorage status` shows whether the services are running."
    return f"timed out after {wait_seconds:g} s; the deployment goes on.{state}"


async def _show_progress(deployments: list[Published], report: Report) -> None:
    """Progress is read from the API, and left out for someone who can reach only Kafka."""
    with suppress(MoorageError):
        endpoints = Endpoints.discover()
        endpoints.require("api_url")
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            waiting = [each for each in deployments if each.answer is None]
            for start in range(0, len(waiting), _MOST_PER_REQUEST):
                with suppress(MoorageError):  # The api service may be restarting.
                    batch = waiting[start : start + _MOST_PER_REQUEST]
                    await _note_progress(endpoints, batch, report)


async def _note_progress(endpoints: Endpoints, waiting: list[Published], report: Report) -> None:
    from moorage_controller.api_client import call  # Not at the top: it is slow to load.

    events = [
        {
            "cluster": each.event.cluster,
            "service": each.event.service_name,
            "position": each.handle.position,
            "recordTimestamp": each.handle.record_timestamp,
        }
        for each in waiting
    ]
    reply = await call(endpoints, "Moorage.GetDeploymentProgress", {"events": events})
    for published, state in zip(waiting, reply["items"], strict=True):
        if state and published.answer is None:
            published.planned_until = time.monotonic() + state["plannedSeconds"]
            if state["progress"] not in (None, published.progress):
                published.progress = state["progress"]
                report.note(published.event, published.progress)
            _note_blocker(published, state["blocker"], report)
