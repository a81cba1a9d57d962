"""The arguments of `moorage history`."""

from typing import Annotated

import typer

from moorage_cli.options.shared import AsJson, OneCluster, run


def history(
    service: Annotated[str, typer.Argument(metavar="SERVICE")],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show the last N changes.")] = 20,
    everything: Annotated[bool, typer.Option("--all", help="Show all that are kept.")] = False,
    cluster: OneCluster = "default",
    as_json: AsJson = False,
) -> None:
    """Show what has changed in a service, and how each change ended."""
    from moorage_cli.commands.history import print_history

    run(print_history(service, cluster, None if everything else limit, as_json))
