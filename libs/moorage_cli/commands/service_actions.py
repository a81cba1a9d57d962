"""`moorage promote`, `rollback`, `scale` and `restart`: each publishes one deployment event."""

from collections.abc import Awaitable, Callable

from moorage import Client, Deployment
from moorage_cli.commands.deploy import Published, Report, wait_for_answers
from moorage_cli.options.shared import TimeLimit
from moorage_core.spec.deployment_event import parse_event

REJECTION_SECONDS = 2
"""How long to listen without --wait, so that a mistake does not look like success."""


async def act(
    cluster: str,
    service: str,
    publish: Callable[[Client], Awaitable[Deployment]],
    limit: TimeLimit | None,
    as_json: bool,
) -> bool:
    """Whether it succeeded. Without `limit`, having no answer yet counts as success."""
    event = parse_event({"action": "update", "cluster": cluster, "serviceName": service})
    report = Report(as_json)
    async with Client() as client:
        published = Published(event, await publish(client))
        if limit is not None:
            report.note(event, "published")
            await wait_for_answers([published], limit, report)
            return bool(published.answer and published.answer.ok)
        try:
            answer = await published.handle.wait(REJECTION_SECONDS)
        except TimeoutError:
            report.unanswered(published, "published; --wait would wait for the answer")
            return True
    report.answered(event, answer)
    return answer.ok
