"""Lists the commands, and turns the errors that a user can fix into plain messages."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from moorage_cli.options import (
    agent,
    credentials,
    history,
    instances,
    keys,
    ledger,
    quota,
    schedules,
    secret,
    service_actions,
    services,
    stack,
    tasks,
    volumes,
)
from moorage_cli.options.exec import exec_command
from moorage_core.errors import MoorageError

app = typer.Typer(
    name="moorage",
    help="A self-hosted task orchestrator that speaks Amazon ECS's formats.",
    no_args_is_help=True,
    # Plain help and plain tracebacks: Rich would read a user's text as markup, could show
    # credentials among a frame's locals, and takes longer to import than all the rest.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

command: Callable[..., None]
for command in (stack.up, stack.down, stack.status, stack.env, stack.serve, agent.agent):
    app.command()(command)
for command in (services.deploy, services.plan, services.services, services.routes):
    app.command()(command)
for command in (
    service_actions.promote,
    service_actions.rollback,
    service_actions.scale,
    service_actions.restart,
    history.history,
    history.changes,
):
    app.command()(command)
app.command()(schedules.schedules)
app.command("run")(tasks.run_task)
for command in (tasks.stop, tasks.watch, tasks.tasks, tasks.explain, tasks.logs, tasks.stats):
    app.command()(command)
for command in (instances.instances, instances.drain, ledger.audit, ledger.backup, ledger.restore):
    app.command()(command)
app.command("exec")(exec_command)
app.command("open")(keys.open_dashboard)
app.add_typer(credentials.app, name="credentials")
app.add_typer(quota.app, name="quota")
app.add_typer(volumes.app, name="volume")
app.add_typer(keys.app, name="keys")
app.add_typer(secret.app, name="secret")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"moorage {version('moorage')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        try:
            app(prog_name="moorage")
        except SystemExit as system_exit:
            # Typer turns a closed pipe into status 1, which here means that a command failed.
            if isinstance(system_exit.__context__, BrokenPipeError):
                raise system_exit.__context__ from None
            raise
        finally:
            sys.stdout.flush()  # here, where a closed pipe can still be caught
    except MoorageError as error:
        sys.exit(f"moorage: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the pipe again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
