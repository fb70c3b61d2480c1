"""Durations, moments and the windows that they fall in. A moment is whole seconds since 1970."""

import math
import re
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from rocstream.errors import InputError, quote
from rocstream.forks import cached_property
from rocstream.spelling import parse_moment

HOUR, DAY, WEEK = 3600, 86_400, 604_800
# The mean month. No other unit but the second divides it, so a length tells that it is in months.
MONTH = 2_629_746
_UNITS = {"mo": MONTH, "w": WEEK, "d": DAY, "h": HOUR, "m": 60, "s": 1}
_LONGEST = 36_500 * DAY
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONDAY = 4 * DAY
# Every zone's offset, and every change of one, is a multiple of this.
_ZONE_STEP = 900


def now() -> int:
    return int(time.time())


def seconds(name: str, duration: Any, least: int = 1) -> int:
    """The length of "15m", "1h", "90d" or a timedelta."""
    length = -1
    if isinstance(duration, timedelta) and not duration.microseconds:
        length = int(duration.total_seconds())
    elif match := re.fullmatch(r"(\d{1,10}) ?(mo|[wdhms])", str(duration), re.ASCII):
        length = int(match[1]) * _UNITS[match[2]]
    if not least <= length <= _LONGEST:
        raise InputError(
            f'{name} must be a duration such as "30s", "15m", "1h", "90d", "1w" or "1mo", of up '
            f"to 100 years, not {quote(duration)}."
        )
    return length


def spelt(length: int) -> str:
    """A duration in the largest unit, other than weeks, that divides it."""
    unit = next(u for u in ("mo", *"dhms") if length % _UNITS[u] == 0) if length else "s"
    return f"{length // _UNITS[unit]}{unit}"


def duration_in_words(length: int) -> str:
    return f"{length / DAY:.3g} days" if length >= 2 * DAY else f"{length / HOUR:.3g} h"


@dataclass(frozen=True)
class Calendar:
    """Windows of one length, which follow a zone's clocks. Weeks start on a Monday."""

    length: int
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        length = self.length
        fits = HOUR % length == 0 or length % DAY == 0 or length % HOUR == DAY % length == 0
        if self.zone is not UTC and not (fits or self.months):
            raise InputError(
                f"Windows of {spelt(length)} cannot follow the clocks of a timezone. Choose a "
                "length that divides an hour, whole hours that divide a day, or whole days."
            )

    @cached_property
    def zone(self) -> tzinfo:
        try:
            return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)
        except (KeyError, ValueError, TypeError, OSError):
            raise InputError(
                f'Unknown timezone {quote(self.timezone)}. Name one as in "Europe/Berlin".'
            ) from None

    @property
    def months(self) -> int:
        """The calendar months in a window, or 0 if it has a fixed length."""
        return 0 if self.length % MONTH else self.length // MONTH

    @property
    def step(self) -> int:
        """Every window starts at a multiple of this."""
        if self.months:
            return DAY if self.zone is UTC else _ZONE_STEP
        return math.gcd(self.length, self._origin if self.zone is UTC else _ZONE_STEP)

    @property
    def _origin(self) -> int:
        return _MONDAY if self.length % WEEK == 0 else 0

    def start_of(self, moment: int) -> int:
        """The start of the window that holds `moment`."""
        if self.months:
            local = self.to_datetime(moment)
            month = (12 * local.year + local.month - 1) // self.months * self.months
            return self.moment(date(month // 12, month % 12 + 1, 1))
        if self.zone is UTC:
            return moment - (moment - self._origin) % self.length
        local = self.to_datetime(moment)
        on_clock = self.moment(local.replace(tzinfo=UTC))
        since = (on_clock - self._origin) % self.length
        if self.length <= HOUR:  # the hour that clocks repeat has windows of its own
            return moment - since
        return self.moment(local - timedelta(seconds=since))

    def end_of(self, start: int) -> int:
        """The start of the next window."""
        if self.months:
            return self.start_of(start + self.length + WEEK)
        if self.zone is UTC or self.length <= HOUR:
            return start + self.length
        moment = start + self.length - HOUR
        while self.start_of(moment) <= start:
            moment += _ZONE_STEP
        return moment

    def starts(self, first: int, stop: int) -> list[int]:
        """The start of each window that holds any time in [first, stop)."""
        found, start = [], self.start_of(first)
        while start < stop:
            found.append(start)
            start = self.end_of(start)
        return found

    def to_datetime(self, moment: int) -> datetime:
        return (_EPOCH + timedelta(seconds=moment)).astimezone(self.zone)

    def in_words(self, moment: int) -> str:
        return f"{self.to_datetime(moment):%a %d %b %H:%M}"

    def moment(self, when: Any) -> int:
        """A datetime, a date or ISO text. A naive time is UTC, and a date is the zone's day."""
        given = when
        if not isinstance(when, date):
            when = parse_moment(str(when).strip())
        if when is None or when != when:
            raise InputError(
                f'{quote(given)} is not a time. Write it as in "2026-03-01", '
                '"2026-03-01 14:30:00" or "2026-03-01T14:30:00+01:00".'
            )
        if not isinstance(when, datetime):
            when = datetime(when.year, when.month, when.day, tzinfo=self.zone)
        aware: datetime = when if when.tzinfo else when.replace(tzinfo=UTC)
        return (aware - _EPOCH) // timedelta(seconds=1)
