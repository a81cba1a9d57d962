from datetime import UTC, datetime

import pytest

from moorage_core.errors import Invalid
from moorage_core.model.schedule_expression import read_expression

BERLIN = "Europe/Berlin"


def instant(utc: str) -> int:
    return int(datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp() * 1000)


@pytest.mark.parametrize(
    ("text", "zone", "after", "firings"),
    [
        ("cron(0 3 * * ? *)", "", "2030-01-01 03:00", "01-02 03:00, 01-03 03:00"),
        ("cron(0 3 * * ? *)", BERLIN, "2030-01-01 00:00", "01-01 02:00, 01-02 02:00"),
        ("cron(5/30 9 ? * 2 *)", "", "2030-01-01 00:00", "01-07 09:05, 01-07 09:35, 01-14 09:05"),
        ("cron(0 0 ? * sat-sun *)", "", "2030-01-01 00:00", "01-05 00:00, 01-06 00:00"),
        ("cron(0 0 L * ? *)", "", "2030-01-01 00:00", "01-31 00:00, 02-28 00:00"),
        ("cron(0 0 L-1 * ? *)", "", "2030-01-01 00:00", "01-30 00:00, 02-27 00:00"),
        ("cron(0 0 LW MAR ? *)", "", "2030-01-01 00:00", "03-29 00:00"),
        ("cron(0 0 1W 6,9 ? *)", "", "2030-01-01 00:00", "06-03 00:00, 09-02 00:00"),
        ("cron(0 0 ? * 6L *)", "", "2030-01-01 00:00", "01-25 00:00, 02-22 00:00"),
        ("cron(0 0 ? * TUE#5 *)", "", "2030-01-01 00:00", "01-29 00:00, 04-30 00:00"),
        ("rate(90 minutes)", BERLIN, "2030-01-01 00:07", "01-01 01:37, 01-01 03:07"),
        ("at(2030-07-01T12:00:00)", BERLIN, "2030-01-01 00:00", "07-01 10:00"),
        # Berlin's clocks go forward at 01:00 UTC on March 31, and back at 01:00 on October 27.
        ("cron(15,30 2 * * ? *)", BERLIN, "2030-03-30 12:00", "03-31 01:00, 04-01 00:15"),
        ("at(2030-03-31T02:30:00)", BERLIN, "2030-03-30 12:00", "03-31 01:00"),
        ("cron(30 2 * * ? *)", BERLIN, "2030-10-26 12:00", "10-27 00:30, 10-28 01:30"),
        ("cron(30 * * * ? *)", BERLIN, "2030-10-27 00:00", "10-27 00:30, 10-27 01:30, 10-27 02:30"),
        ("cron(0 * * * ? *)", BERLIN, "2030-03-31 00:30", "03-31 01:00, 03-31 02:00"),
    ],
)
def test_when_an_expression_fires(text: str, zone: str, after: str, firings: str) -> None:
    expression, last = read_expression(text, zone), instant(after)
    for each in firings.split(", "):
        assert expression.next_after(last, instant(after)) == instant(f"2030-{each}")
        last = instant(f"2030-{each}")


@pytest.mark.parametrize("text", ["at(2029-01-01T00:00:00)", "cron(* * * * ? 2028-2029)"])
def test_an_expression_can_run_out(text: str) -> None:
    assert read_expression(text).next_after(instant("2030-01-01 00:00")) is None


@pytest.mark.parametrize(
    ("text", "zone", "message"),
    [
        ("0 3 * * *", "", "expression: must be like cron(0 3 * * ? *)"),
        ("cron(0 3 * * *)", "", "takes 6 fields, not 5"),
        ("cron(60 3 * * ? *)", "", "minutes (field 1), 60 is not 0 to 59"),
        ("cron(*/0 3 * * ? *)", "", "minutes (field 1), the step of */0"),
        ("cron(0 3, * * ? *)", "", "hours (field 2), an empty value"),
        ("cron(0 3 * * * *)", "", "must be ?"),
        ("cron(0 3 ? * 0 *)", "", "day-of-week (field 5), 0 is not 1 to 7, or SUN to SAT"),
        ("cron(0 3 ? * 2#1,3#1 *)", "", "cannot be part of a list"),
        ("cron(0 3 30 FEB ? *)", "", "would never fire"),
        ("rate(30 seconds)", "", "minutes, hours or days"),
        ("rate(0 minutes)", "", "a number from 1"),
        ("at(2030-02-30T00:00:00)", "", "no such time"),
        ("at(2030-02-03T00:00:00Z)", "", "with no zone"),
        ("rate(1 hour)", "berlin", "did you mean Europe/Berlin?"),
        ("rate(1 hour)", "../zone.tab", "timezone: must be a name in the IANA database"),
    ],
)
def test_a_bad_expression_is_refused_with_its_place(text: str, zone: str, message: str) -> None:
    with pytest.raises(Invalid) as refusal:
        read_expression(text, zone)
    assert message in str(refusal.value)
