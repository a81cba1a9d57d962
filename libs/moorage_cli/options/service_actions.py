"""The arguments of `moorage promote`, `rollback`, `scale` and `restart`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from moorage_cli.options.shared import AsJson, ReleaseTimeout, TimeLimit, run, time_limit

if TYPE_CHECKING:
    from moorage import Client, Deployment

Service = Annotated[str, typer.Argument(metavar="SERVICE", help="The service's name.")]
Cluster = Annotated[str, typer.Option(metavar="NAME", help="The service's cluster.")]
Wait = Annotated[
    bool, typer.Option("--wait", help="Wait for the answer, and fail unless it is a success.")
]


def promote(
    service: Service,
    wait: Wait = False,
    timeout: ReleaseTimeout = None,
    cluster: Cluster = "default",
    as_json: AsJson = False,
) -> None:
    """Let a paused release go on."""
    limit = time_limit(wait, timeout)
    _act(cluster, service, lambda sdk: sdk.promote(service, cluster=cluster), limit, as_json)


def rollback(
    service: Service,
    to: Annotated[
        str | None,
        typer.Option(metavar="REVISION", help="A task definition that it ran, such as web:3."),
    ] = None,
    wait: Wait = False,
    timeout: ReleaseTimeout = None,
    cluster: Cluster = "default",
    as_json: AsJson = False,
) -> None:
    """End the release that is under way, or go back to the previous good revision."""
    limit = time_limit(wait, timeout)
    _act(
        cluster,
        service,
        lambda sdk: sdk.rollback(service, to=to, cluster=cluster),
        limit,
        as_json,
    )


def scale(
    service: Service,
    count: Annotated[int, typer.Argument(metavar="COUNT", min=0, help="How many tasks to run.")],
    wait: Wait = False,
    timeout: ReleaseTimeout = None,
    cluster: Cluster = "default",
    as_json: AsJson = False,
) -> None:
    """Change a service's number of tasks."""
    limit = time_limit(wait, timeout)
    _act(cluster, service, lambda sdk: sdk.scale(service, count, cluster=cluster), limit, as_json)


def restart(
    service: Service,
    wait: Wait = False,
    timeout: ReleaseTimeout = None,
    cluster: Cluster = "default",
    as_json: AsJson = False,
) -> None:
    """Replace a service's tasks, by a release of the revision that it has."""
    limit = time_limit(wait, timeout)
    _act(cluster, service, lambda sdk: sdk.restart(service, cluster=cluster), limit, as_json)


def _act(
    cluster: str,
    service: str,
    publish: Callable[["Client"], Awaitable["Deployment"]],
    limit: TimeLimit | None,
    as_json: bool,
) -> None:
    from moorage_cli.commands.service_actions import act

    if not run(act(cluster, service, publish, limit, as_json)):
        raise typer.Exit(1)
