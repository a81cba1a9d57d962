from datetime import UTC, datetime

import pytest

from moorage_cli.commands.logs import read_since

NOW = datetime(2026, 3, 2, 9, 0, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("1h30m", "2026-03-02T07:30Z"),
        ("8:15", "2026-03-02T08:15Z"),
        ("23:00:30", "2026-03-01T23:00:30Z"),
        ("2026-03-01T10:00+02:00", "2026-03-01T08:00Z"),
        ("999999d", "1970-01-01T00:00Z"),
    ],
)
def test_since_is_a_duration_or_a_time(text, meant):
    assert read_since(text, NOW) == datetime.fromisoformat(meant).timestamp() * 1000


@pytest.mark.parametrize("text", ["", "10", "-5m", "25:00", "yesterday"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"isoformat|hour"):
        read_since(text, NOW)
