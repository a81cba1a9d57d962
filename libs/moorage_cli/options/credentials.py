"""The arguments of `moorage credentials`."""

from pathlib import Path
from typing import Annotated

import typer

from moorage_cli.options.shared import AsJson
from moorage_core.model.credential_kinds import Kind

app = typer.Typer(
    help="Issue and revoke credentials for Kafka, Redis and the gateway.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="Who will use it, such as ci-web.")]


@app.command()
def issue(
    kind: Annotated[Kind, typer.Argument(metavar="KIND", help=f"One of {', '.join(Kind)}.")],
    name: Name,
    queue: Annotated[
        list[str] | None,
        typer.Option(
            "--queue",
            metavar="QUEUE",
            help="Bind it to this queue and those beneath. Repeatable; the first is its default.",
        ),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="If the name is taken, change its password.")
    ] = False,
    password_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this secret, and print no exports.")
    ] = None,
    wait: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", min=0, max=3600, help="How long to wait for servers to start."
        ),
    ] = 0,
    env_file: Annotated[
        bool, typer.Option("--env-file", help="Print NAME=VALUE, for systemd and Compose.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Issue a credential, and print it as shell exports. Its secret is not shown again."""
    from moorage_cli.commands.credentials import issue_credential

    issue_credential(
        kind,
        name,
        queues=queue or [],
        replace=replace,
        password_file=password_file,
        wait=wait,
        env_file=env_file,
        as_json=as_json,
    )


@app.command("list")
def list_credentials(as_json: AsJson = False) -> None:
    """List the issued credentials, without those that `moorage up` makes for itself."""
    from moorage_cli.commands.credentials import print_credentials

    print_credentials(as_json)


@app.command()
def revoke(name: Name) -> None:
    """Revoke a credential, even on open connections. Agents that have joined stay."""
    from moorage_cli.commands.credentials import revoke_credential

    revoke_credential(name)


@app.command()
def rotate_join_token() -> None:
    """Replace the join token that `moorage env` prints. Agents that have joined stay."""
    from moorage_cli.commands.credentials import replace_join_token

    replace_join_token()
