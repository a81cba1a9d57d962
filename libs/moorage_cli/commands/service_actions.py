"""`moorage promote`, `rollback`, `scale` and `restart`: each publishes one deployment event."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from moorage import Client, Deployment
from moorage_cli.commands.deploy import PROGRESS_SECONDS, Published, Report, wait_for_answers
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints
from moorage_core.errors import MoorageError
from moorage_core.spec.deployment_event import parse_event

REJECTION_SECONDS = 2
"""How long to listen without --wait, so that a mistake does not look like success."""


async def act(
    cluster: str,
    service: str,
    publish: Callable[[Client], Awaitable[Deployment]],
    wait_seconds: float | None,
    as_json: bool,
) -> bool:
    """Whether it succeeded. Without `wait_seconds`, having no answer yet counts as success."""
    event = parse_event({"action": "update", "cluster": cluster, "serviceName": service})
    report = Report(as_json)
    async with Client() as client:
        published = Published(event, await publish(client))
        if wait_seconds is not None:
            report.note(event, "published")
            await wait_for_answers(
                [published], wait_seconds, report, _show_progress(published, report)
            )
            return bool(published.answer and published.answer.ok)
        try:
            answer = await published.handle.wait(REJECTION_SECONDS)
        except TimeoutError:
            report.unanswered(published, "published; --wait would wait for the answer")
            return True
    report.answered(event, answer)
    return answer.ok


async def _show_progress(published: Published, report: Report) -> None:
    """Progress is read from the API, and left out for someone who can reach only Kafka."""
    event = published.event
    request = {"cluster": event.cluster, "services": [event.service_name]}
    with suppress(MoorageError):
        endpoints = Endpoints.discover()
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            for service in (await call(endpoints, "DescribeServices", request))["services"]:
                if not service["deployments"]:
                    return
                primary, *earlier = service["deployments"]
                progress = f"{primary['runningCount']} of {primary['desiredCount']} running"
                if outdated := sum(each["desiredCount"] for each in earlier):
                    progress += f", {outdated} to replace"
                if progress != published.progress and published.answer is None:
                    published.progress = progress
                    report.note(event, progress)
