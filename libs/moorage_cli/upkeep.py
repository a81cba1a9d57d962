"""The options of the commands that look after the ledger itself."""

from typing import Annotated

import typer

from moorage_cli.commands import AnyCluster, run


def audit(
    cluster: AnyCluster = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check the ledger against itself and against the agents."""
    from moorage_bus.settings import Endpoints
    from moorage_cli.auditing import audit_clusters, print_audits

    audits = run(audit_clusters(Endpoints.discover(), cluster))
    print_audits(audits, as_json)
    if any(each.mismatches for each in audits):
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(audit)
