"""`moorage credentials`: issues and revokes credentials."""

from pathlib import Path

from moorage_cli import exports, terminal
from moorage_cli.options.shared import run
from moorage_controller.home import home_dir
from moorage_controller.settings import Endpoints, read_secret
from moorage_core.ecs import timestamp
from moorage_core.errors import Invalid
from moorage_core.model.credential_kinds import Kind
from moorage_ledger import Ledger
from moorage_ledger.credentials import Credential
from moorage_stack.access import builtin_users, issuing
from moorage_stack.home import Home


def issue_credential(
    kind: Kind,
    name: str,
    *,
    queues: list[str],
    replace: bool,
    password_file: Path | None,
    wait: float,
    env_file: bool,
    as_json: bool,
) -> None:
    if env_file and as_json:
        raise Invalid("--env-file: cannot be used with --json")
    password = read_secret(password_file, "--password-file") if password_file else None
    issuing.check(name, password)
    issuing.check_binding(kind, queues)
    admin = _administrator()
    run(issuing.wait_for_servers(admin, kind, wait))
    held = run(issuing.issue(admin, kind, name, password, replace, _warn, queues))
    variables = held.as_env() | (exports.for_aws_tools(held) if held.access_key_id else {})
    if as_json:
        terminal.json_document(variables)
    elif env_file or not password_file:
        exports.print_variables(variables, export=not env_file)
        exports.mention_files(variables)
    elif held.access_key_id:
        terminal.say_to_stderr(f"Its access key is {held.access_key_id}, with the same secret.")


def print_credentials(as_json: bool) -> None:
    async def read() -> dict[str, Credential]:
        async with Ledger(_administrator().require("redis_url")) as ledger:
            return await ledger.credentials.all()

    issued = run(read()).values()
    for each in issued:
        if each.lacks_key:
            again = f"moorage credentials issue {each.kind} {each.name} --replace"
            _warn(f"{each.name} has a Redis login, and not the key that commands need: `{again}`")
    rows = [(each.name, each.kind, timestamp(each.issued_at), each.queues) for each in issued]
    if as_json:
        fields = "name", "kind", "issuedAt", "queues"
        terminal.json_document([dict(zip(fields, row, strict=True)) for row in rows])
    else:
        cells = [(*row, ",".join(queues) or "all") for *row, queues in rows]
        terminal.table(("NAME", "KIND", "ISSUED", "QUEUES"), cells)


def revoke_credential(name: str) -> None:
    revoked = run(issuing.revoke(_administrator(), name, _warn))
    staying = " Agents that have joined with it stay." if revoked.kind is Kind.AGENT else ""
    terminal.say(f"{name} is revoked.{staying}")


def replace_join_token() -> None:
    print(f"export MOORAGE_JOIN_TOKEN={builtin_users.rotate_join_token(Home(home_dir()))}")


def _administrator() -> Endpoints:
    return builtin_users.administrator(Home(home_dir()), Endpoints.discover())


def _warn(warning: str) -> None:
    terminal.say_to_stderr(f"warning: {warning}")
