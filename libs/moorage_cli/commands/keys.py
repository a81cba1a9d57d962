"""`moorage keys`: creates and revokes access keys for the API."""

from collections.abc import Sequence
from pathlib import Path

from moorage_cli import exports, terminal
from moorage_cli.options.shared import run
from moorage_controller.api_client import REGION, call
from moorage_controller.settings import Endpoints
from moorage_core.ecs import Json


def create_key(name: str, read_only: bool, queues: Sequence[str], as_json: bool) -> None:
    own = Endpoints.discover()
    request = {"name": terminal.printable(name), "readOnly": read_only, "queues": queues}
    reply = run(call(own, "Moorage.CreateAccessKey", request))
    for warning in reply["warnings"]:
        terminal.say_to_stderr(f"warning: {warning}")
    key = reply["key"]
    held = Endpoints(
        api_url=own.api_url,
        access_key_id=key["accessKeyId"],
        secret_access_key=key["secretAccessKey"],
        ca_file=own.ca_file,
        ca_certificate=own.ca_certificate,
    )
    variables = exports.for_aws_tools(held) | held.as_env()
    if not as_json:
        exports.print_variables(variables)
        exports.mention_files(variables)
        return
    key |= {"endpointUrl": held.api_url, "region": REGION}
    if bundle := variables.get("AWS_CA_BUNDLE"):
        key |= {"caBundle": bundle, "caCertificate": Path(bundle).read_text()}
    terminal.json_document(key)


def print_keys(as_json: bool) -> None:
    keys = run(call(Endpoints.discover(), "Moorage.ListAccessKeys", {}))["items"]
    if as_json:
        terminal.json_document(keys)
    else:
        terminal.table(("KEY", "ACCESS", "QUEUES", "NAME"), [_row(key) for key in keys])


def revoke_key(key_id: str) -> None:
    request = {"accessKeyId": terminal.printable(key_id)}
    run(call(Endpoints.discover(), "Moorage.RevokeAccessKey", request))
    terminal.say(f"{key_id} is revoked.")


def _row(key: Json) -> tuple[str, ...]:
    access = "read-only" if key["readOnly"] else "full+keys" if key["managesKeys"] else "full"
    name = f"{key['name']} (a credential)" if key["ofCredential"] else key["name"]
    return key["accessKeyId"], access, ",".join(key["queues"]) or "all", name
