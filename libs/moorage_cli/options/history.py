"""The arguments of `moorage history` and `moorage changes`."""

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


def changes(
    match: Annotated[
        str,
        typer.Argument(
            metavar="[TEXT]", help="Only those with this in a credential, operation or name."
        ),
    ] = "",
    refused: Annotated[bool, typer.Option("--refused", help="Show the refusals instead.")] = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show the last N.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show who has changed what, in every cluster, or who was refused."""
    from moorage_cli.commands.changes import print_changes

    run(print_changes(refused, match, limit, as_json))
