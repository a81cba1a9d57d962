"""`moorage changes`: who asked for what, and who was refused."""

from moorage_cli import terminal
from moorage_controller.api_client import pages
from moorage_controller.settings import Endpoints
from moorage_core.ecs import Json

_NAMED_BY_REPLY = "ecs:RunTask", "ecs:StartTask", "Moorage:CreateAccessKey"


async def print_changes(refused: bool, match: str, limit: int, as_json: bool) -> None:
    found: list[Json] = []
    async for page in pages(Endpoints.discover(), "Moorage.GetChanges", {"refused": refused}, Json):
        found += (each for each in page if any(match in text for text in _searched(each)))
        if len(found) > limit:
            break
    if as_json:
        terminal.json_document(found[:limit])
        return
    for each in found[:limit]:
        when = each["at"][:19].replace("T", " ")
        terminal.say(f"{when}  {_sender(each)}  {each['operation']}  {_subject(each)}".rstrip())
        if outcome := _outcome(each):
            terminal.say_wrapped("    ", outcome)
    if not found:
        terminal.say("None is recorded.")
    elif len(found) > limit:
        terminal.say("There are earlier ones. --limit shows more.")


def _searched(record: Json) -> list[str]:
    names = *record["request"].values(), *record["resources"], *record["queues"]
    return [_sender(record), record["operation"], *names]


def _sender(record: Json) -> str:
    if record["by"]:
        return f"{record['by']}{', in the dashboard' if record['via'] == 'dashboard' else ''}"
    return "unknown (on the shared topic)" if record["via"] == "kafka" else "an administrator"


def _subject(record: Json) -> str:
    stated = [f"{field}={value}" for field, value in record["request"].items()]
    if not stated or record["operation"] in _NAMED_BY_REPLY:
        stated += (arn.split(":", 5)[-1] for arn in record["resources"])
    return " ".join(stated)


def _outcome(record: Json) -> str:
    if record["result"] == "unknown":
        return "It got no answer, and may or may not have been made."
    times = f" (the last of {record['count']})" if record["count"] > 1 else ""
    return ": ".join(filter(None, (record["error"], record["reason"]))) + times
