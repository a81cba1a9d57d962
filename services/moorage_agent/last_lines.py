"""The end of a container's output, without its secrets, since it is published on Kafka."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator

from moorage_core.model.before_release import MAX_LAST_LINES
from moorage_core.model.container_secrets import ContainerSecrets

LINES = 20
MASK = "***"
WITHHELD = "(They are left out, since the agent no longer has the secrets to mask in them.)"
SHORTEST_PART = 4
"""A shorter part of a secret, such as a brace or a digit, would match all over the output."""
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^@\s]+)@")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def last_lines(output: bytes, secrets: Iterable[ContainerSecrets]) -> str:
    """It masks before it shortens, so that no cut leaves half of a secret."""
    text = _plain(output.decode(errors="replace"))
    masked = {_plain(value) for each in secrets for value in _to_mask(each)} - {""}
    spans = sorted(each.span() for value in masked for each in re.finditer(re.escape(value), text))
    parts, position = list[str](), 0
    for start, end in spans:  # Secrets that overlap get one mask.
        if start >= position:
            parts += text[position:start], MASK
        position = max(position, end)
    return "".join((*parts, text[position:])).rstrip()[-MAX_LAST_LINES:]


def _plain(text: str) -> str:
    return _ESCAPES.sub("", text)


def _to_mask(secrets: ContainerSecrets) -> Iterator[str]:
    files = (each.decode(errors="replace") for each in secrets.files.values())
    passwords = [secrets.login.password] if secrets.login else []
    for value in (*secrets.variables.values(), *secrets.log_options.values(), *files, *passwords):
        yield value.strip()
        yield from (part for part in _parts(value) if len(part) >= SHORTEST_PART)
    for value in secrets.file_variables.values():
        yield from (part for part in _parts(value) if len(part) >= SHORTEST_PART)


def _parts(value: str) -> Iterator[str]:
    """What a program may print by itself: a line, a URL's password, or a JSON object's value."""
    yield from map(str.strip, value.splitlines())
    yield from _URL_PASSWORD.findall(value)
    yield json.dumps(value)[1:-1]
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(value), dict):
            yield from map(str, fields.values())
