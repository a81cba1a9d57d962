"""No secret of a task reaches Kafka in the last lines of its `beforeRelease`."""

import pytest

from moorage_agent.last_lines import last_lines
from moorage_core.model.before_release import MAX_LAST_LINES
from moorage_core.model.container_secrets import ContainerSecrets


@pytest.mark.parametrize(
    ("secret", "printed", "shown"),
    [
        ("pw", "a pw b\n", "a *** b"),
        ("postgres://u:hunter2@db", "bad password hunter2", "bad password ***"),
        ('{"password": "hunter2"}', "got hunter2", "got ***"),
        ("first line\nsecond line\n", "second line\r\nend", "***\nend"),
        ('say "hi"', '{"v": "say \\"hi\\""}', '{"v": "***"}'),
        ("hunter2", "\x1b[31mhun\x1b[0mter2", "***"),
    ],
)
def test_a_secret_and_its_parts_are_masked(secret, printed, shown):
    assert last_lines(printed.encode(), [ContainerSecrets(variables={"A": secret})]) == shown
    assert last_lines(printed.encode(), [ContainerSecrets(files={"A": secret.encode()})]) == shown


def test_neither_an_overlap_nor_the_limit_of_size_leaves_part_of_a_secret():
    secrets = [ContainerSecrets(variables={"A": "abcdef"}, file_variables={"B": "defghi"})]
    assert last_lines(b"abcdefghi", secrets) == "***"
    shown = last_lines(b"x" * 50 + b"abcdef" + b"." * (MAX_LAST_LINES - 2), secrets)
    assert (len(shown), shown.rstrip(".")) == (MAX_LAST_LINES, "**")
