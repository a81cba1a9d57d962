"""Reads `cron(...)`, `rate(...)` and `at(...)` in AWS's syntax, and says when each fires next.

When the clock changes, a time that is skipped fires as the clock jumps, and a time that comes twice
fires the first time. A cron expression for every hour goes on firing in each hour that passes.
A rate counts elapsed time, so its day always has 24 hours.
"""

import calendar
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias
from zoneinfo import ZoneInfo, available_timezones

from moorage_core.errors import Invalid, did_you_mean
from moorage_core.model.lifecycle import Instant

MAX_LENGTH = 256
LAST_YEAR = 2199

_UNITS = {"minute": 60_000, "hour": 3_600_000, "day": 86_400_000}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_SUNDAY, _SATURDAY = 1, 7
_EXAMPLES = "cron(0 3 * * ? *), rate(15 minutes) or at(2030-01-31T09:00:00)"


@dataclass(frozen=True, slots=True)
class At:
    instant: Instant

    def next_after(self, instant: Instant, start: Instant = 0) -> Instant | None:
        return self.instant if self.instant > instant else None


@dataclass(frozen=True, slots=True)
class Rate:
    milliseconds: int

    def next_after(self, instant: Instant, start: Instant = 0) -> Instant | None:
        """It fires at `start`, and at each interval from then on."""
        if instant < start:
            return start
        return instant + self.milliseconds - (instant - start) % self.milliseconds


@dataclass(frozen=True, slots=True)
class _Days:
    """Which days of a month fire. Exactly one field is set, except that L may join a list."""

    of_month: tuple[int, ...] = ()
    before_last: int | None = None
    """L is 0, and L-2 is 2."""
    weekday_nearest: int | None = None
    """15W is 15, and LW is 0."""
    of_week: tuple[int, ...] = ()
    nth_weekday: tuple[int, int] | None = None
    """A weekday, and its index among those of the month: 6#3 is (6, 2), and 6L is (6, -1)."""

    def in_month(self, year: int, month: int) -> list[int]:
        first, last = calendar.monthrange(year, month)
        weekday = {day: (first + day) % 7 + 1 for day in range(1, last + 1)}
        if self.nth_weekday:
            wanted, index = self.nth_weekday
            return [day for day in weekday if weekday[day] == wanted][index:][:1]
        if self.weekday_nearest is not None:
            aim = self.weekday_nearest or last
            working = [day for day in weekday if weekday[day] not in (_SATURDAY, _SUNDAY)]
            return [min(working, key=lambda day: abs(day - aim))] if aim <= last else []
        return [
            day
            for day in weekday
            if day in self.of_month
            or weekday[day] in self.of_week
            or last - day == self.before_last
        ]


@dataclass(frozen=True, slots=True)
class Cron:
    times: tuple[time, ...]
    every_hour: bool
    days: _Days
    months: tuple[int, ...]
    years: tuple[int, ...]
    zone: tzinfo

    def next_after(self, instant: Instant, start: Instant = 0) -> Instant | None:
        local = datetime.fromtimestamp(instant // 1000, self.zone)
        # If the clock is about to go back, times that it has already shown will come again.
        ahead = (local.utcoffset() or timedelta()) - (
            local.replace(fold=1).utcoffset() or timedelta()
        )
        repeated: list[Instant] = []
        for wall in self._from(local.replace(tzinfo=None) - ahead):
            first, *again = _instants(wall, self.zone)
            if first > instant:
                return min([first, *repeated])
            if self.every_hour:
                repeated += (each for each in again if each > instant)
        return min(repeated, default=None)

    def _from(self, earliest: datetime) -> Iterator[datetime]:
        """The times on the clock that match, in order."""
        for year in self.years[bisect_left(self.years, earliest.year) :]:
            for month in self.months:
                if (year, month) < (earliest.year, earliest.month):
                    continue
                for day in (date(year, month, each) for each in self.days.in_month(year, month)):
                    if day >= earliest.date():
                        today = day == earliest.date()
                        skip = bisect_left(self.times, earliest.time()) if today else 0
                        yield from (datetime.combine(day, each) for each in self.times[skip:])


Expression: TypeAlias = At | Rate | Cron
"""`next_after(instant, start)` is its first firing after `instant`, or None if none is left."""


@lru_cache(maxsize=1024)
def read_expression(
    text: str, timezone: str = "", field: str = "expression", zone_field: str = "timezone"
) -> Expression:
    """With no `timezone`, times are in UTC. Raises `Invalid`, which begins with a field's name."""
    zone = read_zone(timezone, zone_field)
    match = re.fullmatch(r"(cron|rate|at) ?\(([ -~]*)\)", text.strip(), re.IGNORECASE)
    if not match or len(text) > MAX_LENGTH:
        raise Invalid(f"{field}: must be like {_EXAMPLES}")
    kind, inside = match[1].lower(), match[2].strip()
    try:
        if kind == "cron":
            return _read_cron(inside.upper(), zone)
        return _read_rate(inside.lower()) if kind == "rate" else _read_at(inside, zone)
    except ValueError as error:
        raise Invalid(f"{field}: {error}") from None


def read_zone(name: str, field: str = "timezone") -> tzinfo:
    if name in ("", "UTC"):
        return UTC
    if name not in _zone_names():
        cities = (each for each in _zone_names() if each.lower().endswith(f"/{name.lower()}"))
        hint = did_you_mean(min(cities, default=name), _zone_names())
        raise Invalid(f"{field}: must be a name in the IANA database, such as Europe/Berlin{hint}")
    return ZoneInfo(name)


def local_time(instant: Instant, timezone: str = "") -> str:
    """Such as "2030-01-31 09:00:00 CET"."""
    return f"{datetime.fromtimestamp(instant // 1000, read_zone(timezone)):%Y-%m-%d %H:%M:%S %Z}"


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"})  # That one differs between hosts.


def _instants(wall: datetime, zone: tzinfo) -> list[Instant]:
    """When the clock shows that time: once or twice. If it never does, when it jumps past it."""
    first, second = (int(wall.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    if first <= second:
        return sorted({first * 1000, second * 1000})
    around = range(second, first + 1)
    jump = bisect_left(
        around, wall, key=lambda each: datetime.fromtimestamp(each, zone).replace(tzinfo=None)
    )
    return [around[jump] * 1000]


def _read_at(text: str, zone: tzinfo) -> At:
    if not re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", text):
        raise ValueError("at() takes a time such as 2030-01-31T09:00:00, with no zone or offset")
    try:
        wall = datetime.fromisoformat(text)
    except ValueError as error:
        raise ValueError(f"there is no such time as {text}: {error}") from None
    if not 1970 < wall.year <= LAST_YEAR:
        raise ValueError(f"the year must be from 1971 to {LAST_YEAR}")
    return At(_instants(wall, zone)[0])


def _read_rate(text: str) -> Rate:
    match = re.fullmatch(r"(\d{1,5}) *(minute|hour|day)s?", text)
    if not match or not int(match[1]):
        raise ValueError("rate() takes a number from 1 to 99999, and then minutes, hours or days")
    return Rate(int(match[1]) * _UNITS[match[2]])


class _Field(NamedTuple):
    place: str
    least: int
    most: int
    names: tuple[str, ...] = ()

    def number(self, text: str) -> int:
        if text in self.names:
            return self.least + self.names.index(text)
        if text.isdigit() and self.least <= int(text) <= self.most:
            return int(text)
        names = f", or {self.names[0]} to {self.names[-1]}" if self.names else ""
        raise self.error(f"{text or 'an empty value'} is not {self.least} to {self.most}{names}")

    def values(self, text: str) -> tuple[int, ...]:
        return tuple(sorted({value for part in text.split(",") for value in self._part(part)}))

    def error(self, problem: str) -> ValueError:
        return ValueError(f"in cron's {self.place}, {problem}")

    def _part(self, text: str) -> list[int]:
        span, slash, step = text.partition("/")
        if slash and not (step.isdigit() and 1 <= int(step) <= self.most):
            raise self.error(f"the step of {text} must be 1 to {self.most}")
        low, dash, high = span.partition("-")
        if span == "*":
            first, last = self.least, self.most
        elif dash:
            first, last = self.number(low), self.number(high)
        else:
            first = self.number(low)
            last = self.most if slash else first
        if first <= last:
            return list(range(first, last + 1, int(step or 1)))
        if self is _YEAR:
            raise self.error(f"{span} ends before it begins")
        return [*range(first, self.most + 1), *range(self.least, last + 1)][:: int(step or 1)]


_MINUTES = _Field("minutes (field 1)", 0, 59)
_HOURS = _Field("hours (field 2)", 0, 23)
_DAY_OF_MONTH = _Field("day-of-month (field 3)", 1, 31)
_MONTH = _Field("month (field 4)", 1, 12, _MONTHS)
_DAY_OF_WEEK = _Field("day-of-week (field 5)", 1, 7, _WEEKDAYS)
_YEAR = _Field("year (field 6)", 1970, LAST_YEAR)


def _read_cron(text: str, zone: tzinfo) -> Cron:
    if len(fields := text.split()) != 6:
        raise ValueError(
            f"cron() takes 6 fields, not {len(fields)}: minutes, hours, day-of-month, month, "
            "day-of-week and year, as in cron(0 3 * * ? *)"
        )
    minutes, hours = _MINUTES.values(fields[0]), _HOURS.values(fields[1])
    times = tuple(time(hour, minute) for hour in hours for minute in minutes)
    days, months = _read_days(fields[2], fields[4]), _MONTH.values(fields[3])
    cron = Cron(times, len(hours) == 24, days, months, _YEAR.values(fields[5]), zone)
    if not any(days.in_month(year, month) for year in cron.years for month in months):
        raise ValueError("it would never fire, since none of its months has that day")
    return cron


def _read_days(of_month: str, of_week: str) -> _Days:
    if (of_month == "?") == (of_week == "?"):
        raise ValueError("one of day-of-month (field 3) and day-of-week (5), not both, must be ?")
    return _read_days_of_month(of_month) if of_week == "?" else _read_days_of_week(of_week)


def _read_days_of_month(text: str) -> _Days:
    if text.endswith("W"):
        return _Days(weekday_nearest=0 if text == "LW" else _DAY_OF_MONTH.number(text[:-1]))
    if text.startswith("L-"):
        return _Days(before_last=_DAY_OF_MONTH.number(text[2:]))
    numbered = [each for each in text.split(",") if each != "L"]
    days = _DAY_OF_MONTH.values(",".join(numbered)) if numbered else ()
    return _Days(of_month=days, before_last=0 if "L" in text.split(",") else None)


def _read_days_of_week(text: str) -> _Days:
    if text == "L":
        return _Days(of_week=(_SATURDAY,))
    if text.endswith("L"):
        return _Days(nth_weekday=(_DAY_OF_WEEK.number(text[:-1]), -1))
    weekday, hash_sign, nth = text.partition("#")
    if not hash_sign:
        return _Days(of_week=_DAY_OF_WEEK.values(text))
    if nth not in ("1", "2", "3", "4", "5"):
        raise _DAY_OF_WEEK.error("# must be followed by 1 to 5, and cannot be part of a list")
    return _Days(nth_weekday=(_DAY_OF_WEEK.number(weekday), int(nth) - 1))
