"""The arguments of `moorage schedules`."""

from typing import Annotated

import typer

from moorage_cli.options.shared import AsJson, OneCluster, run


def schedules(
    name: Annotated[
        str | None, typer.Argument(metavar="[SCHEDULE]", help="Show this one, with its runs.")
    ] = None,
    cluster: OneCluster = "default",
    as_json: AsJson = False,
) -> None:
    """List schedules, with their next firings and last results."""
    from moorage_cli.commands.schedules import print_schedules

    run(print_schedules(name, cluster, as_json))
