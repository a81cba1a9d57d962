"""`moorage promote`, `rollback`, `scale` and `restart`: each publishes one deployment event."""

from collections.abc import Awaitable, Callable

from moorage import Client, Deployment
from moorage_cli.commands.deploy import Published, Report, wait_for_answers
from moorage_cli.options.shared import TimeLimit
from moorage_core.spec.deployment_event import parse_event

_BRIEFLY = TimeLimit(2, counts_planned_waits=True)
"""How long to listen without --wait, to show a rejection or what the event has set going."""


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
        report.note(event, "published")
        if limit is not None:
            await wait_for_answers([published], limit, report)
            return bool(published.answer and published.answer.ok)
        await wait_for_answers(
            [published], _BRIEFLY, report, "no answer yet; --wait would wait for it"
        )
    return published.answer is None or published.answer.ok
