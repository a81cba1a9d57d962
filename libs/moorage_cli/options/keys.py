"""The arguments of `moorage keys` and `moorage open`."""

from typing import Annotated

import typer

from moorage_cli.options.shared import AsJson

app = typer.Typer(help="Create and revoke access keys for the ECS API.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What it is for.")] = "",
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Allow only Describe, List, logs and the dashboard.")
    ] = False,
    queues: Annotated[
        list[str] | None,
        typer.Option(
            "--queue", metavar="QUEUE", help="Bind it to this queue and those beneath. Repeatable."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key, and print it with the API's address. Its secret is not shown again."""
    from moorage_cli.commands.keys import create_key

    create_key(name, read_only, queues or [], as_json)


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the created keys, without the one that `moorage env` prints."""
    from moorage_cli.commands.keys import print_keys

    print_keys(as_json)


@app.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="KEY", help="Its id.")]) -> None:
    """Revoke a key, from the next request on."""
    from moorage_cli.commands.keys import revoke_key

    revoke_key(key_id)


def open_dashboard(
    url: Annotated[
        str,
        typer.Option("--url", metavar="URL", help="The API's address, as your browser sees it."),
    ] = "",
    browser: Annotated[
        bool, typer.Option(help="Also open it, when run in a terminal on a desktop.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Print a link that logs in to the dashboard. It works once, within 10 minutes."""
    from moorage_cli.commands.open import print_login_link

    print_login_link(url, browser, as_json)
