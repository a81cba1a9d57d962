"""The arguments of `moorage exec`."""

from typing import Annotated

import typer

from moorage_cli.options.shared import run
from moorage_core.errors import MoorageError

NOT_RUN = 255
"""As with ssh, so that a script can tell Moorage's failure from the command's."""


def exec_command(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TASK|SERVICE", help="A service's name, the start of a task's id, or an ARN."
        ),
    ],
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="A program and its arguments.")
    ],
    container: Annotated[
        str, typer.Option(metavar="NAME", help="Rather than the first essential one.")
    ] = "",
    tty: Annotated[
        bool | None,
        typer.Option(
            "--tty/--no-tty",
            "-t/-T",
            help="Give it a terminal, or pipes. By default, a terminal if you are at one.",
            show_default=False,
        ),
    ] = None,
    cluster: Annotated[str, typer.Option(metavar="NAME", help="Its cluster.")] = "default",
) -> None:
    """Run a command in a running task, and exit with its exit code."""
    from moorage_cli.commands.exec import run_in_task

    try:
        code = run(run_in_task(cluster, target, container, command, tty))
    except MoorageError as error:
        typer.echo(f"moorage: {error}", err=True)
        code = NOT_RUN
    raise typer.Exit(code)
