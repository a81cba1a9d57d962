"""The options of the commands that look after the ledger itself."""

from pathlib import Path
from typing import Annotated

import typer

from moorage_cli.commands import AnyCluster, AsJson, run

File = Annotated[Path, typer.Argument(metavar="FILE", readable=False)]


def audit(cluster: AnyCluster = None, as_json: AsJson = False) -> None:
    """Check the ledger against itself and against the agents."""
    from moorage_bus.settings import Endpoints
    from moorage_cli.auditing import audit_clusters, print_audits

    audits = run(audit_clusters(Endpoints.discover(), cluster))
    print_audits(audits, as_json)
    if any(each.mismatches for each in audits):
        raise typer.Exit(1)


def backup(file: File, as_json: AsJson = False) -> None:
    """Copy the whole ledger to a file, while Moorage runs. The file holds secrets."""
    from moorage_cli import backups

    backups.write(file, taken := run(backups.take_backup()))
    backups.report("Wrote", file, taken, as_json)


def restore(
    file: File,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard what the ledger holds now.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Put a backup into the ledger. Later deployment events are then applied again."""
    from moorage_cli import backups

    run(backups.restore_backup(taken := backups.read(file), replace))
    backups.report("Restored", file, taken, as_json)


def register(app: typer.Typer) -> None:
    for command in (audit, backup, restore):
        app.command()(command)
