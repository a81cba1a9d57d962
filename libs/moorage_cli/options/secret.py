"""The arguments of `moorage secret`."""

from pathlib import Path
from typing import Annotated

import typer

from moorage_cli.options.shared import AsJson
from moorage_core.errors import Invalid

app = typer.Typer(help="Store the secrets that tasks are given.", no_args_is_help=True)

Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="As in a task definition: a name such as /shop/db-password, or the ARN of a "
        "parameter, of a secret or of a .env file.",
    ),
]


# Extra arguments are let through, since Typer's own error would print what may be the value.
@app.command("set", context_settings={"allow_extra_args": True})
def set_secret(
    context: typer.Context,
    name: Name,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file", metavar="FILE", help="Read the value from here, not standard input."
        ),
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Keep the line ending of a value that is one line.")
    ] = False,
    queue: Annotated[
        str | None,
        typer.Option(
            "--queue",
            metavar="QUEUE",
            help="The team that owns it. A new one is otherwise your credential's.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a secret, or give it a new value. In a terminal, it asks for the value."""
    if context.args:
        raise Invalid(
            "The value cannot be an argument, which other users and your shell's history can see. "
            "Give it on standard input, or with --file."
        )
    from moorage_cli.commands.secret import set_secret

    set_secret(name, file, exact, queue, as_json)


@app.command()
def move(
    name: Name,
    queue: Annotated[
        str, typer.Option("--queue", metavar="QUEUE", help='Its new owner, or "" for none.')
    ],
) -> None:
    """Hand a secret to a team. Other teams' tasks are no longer given it."""
    from moorage_cli.commands.secret import move_secret

    move_secret(name, queue)


@app.command("list")
def list_secrets(as_json: AsJson = False) -> None:
    """List the secrets, without their values."""
    from moorage_cli.commands.secret import print_secrets

    print_secrets(as_json)


@app.command()
def delete(name: Name) -> None:
    """Delete a secret and all its versions, at once. Running tasks keep their values."""
    from moorage_cli.commands.secret import delete_secret

    delete_secret(name)


@app.command()
def rotate_key(
    lost: Annotated[
        bool, typer.Option("--lost", help="Go on although the current key is lost for good.")
    ] = False,
) -> None:
    """Add an encryption key to the key file, and encrypt all secrets and access keys with it.

    The file is MOORAGE_ENCRYPTION_KEY_FILE, or else the home's. If this is interrupted, run it
    again.
    """
    from moorage_cli.commands.secret import rotate_key

    rotate_key(lost)
