"""The variables with which AWS's tools reach the API, and how variables are printed."""

import shlex
from collections.abc import Mapping

from moorage_cli import terminal
from moorage_controller.api_client import REGION
from moorage_controller.home import home_dir
from moorage_controller.settings import Endpoints
from moorage_stack.ca import aws_ca_bundle
from moorage_stack.home import Home


def for_aws_tools(endpoints: Endpoints) -> dict[str, str]:
    """With no endpoint, they would call AWS itself. They differ in which region they read."""
    variables = {
        "AWS_ACCESS_KEY_ID": endpoints.access_key_id,
        "AWS_SECRET_ACCESS_KEY": endpoints.secret_access_key,
        "AWS_ENDPOINT_URL": endpoints.api_url,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
    }
    if bundle := aws_ca_bundle(Home(home_dir()), endpoints):
        variables["AWS_CA_BUNDLE"] = bundle
    return variables


def print_variables(variables: Mapping[str, str], *, export: bool = True) -> None:
    for name, value in variables.items():
        print(f"{'export ' if export else ''}{name}={shlex.quote(value)}")


def mention_files(variables: Mapping[str, str]) -> None:
    if bundle := variables.get("AWS_CA_BUNDLE"):
        who = "clients" if "MOORAGE_CA_FILE" in variables else "AWS's tools"
        terminal.say_to_stderr(f"On another host, {who} need a copy of {bundle}")
