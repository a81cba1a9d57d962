"""The arguments of `moorage audit`, `backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from moorage_cli.options.shared import AnyCluster, AsJson, run
from moorage_core.errors import Invalid

File = Annotated[Path, typer.Argument(metavar="FILE", readable=False)]


def audit(cluster: AnyCluster = None, as_json: AsJson = False) -> None:
    """Check the ledger against itself and against the agents."""
    from moorage_cli.commands.audit import audit_clusters, print_audits
    from moorage_controller.settings import Endpoints

    audits = run(audit_clusters(Endpoints.discover(), cluster))
    print_audits(audits, as_json)
    if any(each["mismatches"] for each in audits):
        raise typer.Exit(1)


def backup(file: File, as_json: AsJson = False) -> None:
    """Copy the whole ledger to a file, while Moorage runs. The file holds secrets."""
    from moorage_cli.commands.backup import report_backup, take_backup, write_backup

    write_backup(file, taken := run(take_backup()))
    report_backup(file, taken, as_json)


def restore(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", readable=False)] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard what the ledger holds now.")
    ] = False,
    without_backup: Annotated[
        bool, typer.Option("--without-backup", help="Rebuild it from Kafka's commit log alone.")
    ] = False,
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Start with an empty ledger. Every task is stopped.")
    ] = False,
    go_back: Annotated[
        bool, typer.Option("--go-back", help="Undo what was changed since the backup, by rollouts.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With --go-back, only show what it would do.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Put a backup into the ledger, and roll forward to the last published commit."""
    from moorage_cli.commands.restore import read_backup, report_restore, restore_ledger
    from moorage_core.recovery.generation import Cause

    if [file is not None, without_backup, afresh].count(True) != 1:
        raise typer.BadParameter("give one of FILE, --without-backup and --afresh")
    if dry_run and not go_back:
        raise Invalid("--dry-run: needs --go-back")
    if go_back:
        from moorage_cli.commands.restore_go_back import go_back_and_report

        if replace or file is None:
            raise Invalid("--go-back: needs a FILE, and cannot be used with --replace")
        run(go_back_and_report(read_backup(file), dry_run, as_json))
        return
    taken = read_backup(file) if file else None
    source = taken or (Cause.AFRESH if afresh else Cause.NO_BACKUP)
    report_restore(file, taken, run(restore_ledger(source, replace)), as_json)
