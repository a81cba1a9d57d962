"""The arguments of `moorage deploy`, `plan`, `services` and `routes`."""

from typing import Annotated

import typer

from moorage_cli.options.shared import (
    AsEcsJson,
    AsJson,
    AsJsonLines,
    OneCluster,
    ReleaseTimeout,
    run,
    time_limit,
)

Files = Annotated[
    list[str], typer.Argument(metavar="FILE", help="JSON or YAML; - is standard input.")
]


EventCluster = Annotated[
    str | None, typer.Option(metavar="NAME", help="The cluster for events that name none.")
]


def deploy(
    files: Files,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the answers, and fail unless all succeed.")
    ] = False,
    timeout: ReleaseTimeout = None,
    cluster: EventCluster = None,
    as_json: AsJsonLines = False,
) -> None:
    """Create, change or delete services, from deployment events in files."""
    from moorage_cli.commands.deploy import deploy_files

    if not run(deploy_files(files, cluster, time_limit(wait, timeout), as_json)):
        raise typer.Exit(1)


def plan(
    files: Files,
    cluster: EventCluster = None,
    as_json: AsJson = False,
) -> None:
    """Show what deploying the files would start, stop and move. It changes nothing."""
    from moorage_cli.commands.plan import plan_files

    if not run(plan_files(files, cluster, as_json)):
        raise typer.Exit(1)


def services(cluster: OneCluster = "default", as_json: AsEcsJson = False) -> None:
    """List services, and what blocks them."""
    from moorage_cli.commands.services import print_services

    run(print_services(cluster, as_json))


def routes(
    service: Annotated[
        str | None, typer.Argument(metavar="[SERVICE]", help="Only this one, with every target.")
    ] = None,
    cluster: OneCluster = "default",
    as_json: AsJson = False,
) -> None:
    """Show each service's addresses and names, its targets, and why one gets no traffic."""
    from moorage_cli.commands.routes import print_routes

    run(print_routes(service, cluster, as_json))
