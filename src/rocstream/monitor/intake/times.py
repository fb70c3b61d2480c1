"""A column of event times, of any type, as the window of each row."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.numbers import to_floats
from rocstream.columns.text import parse_times
from rocstream.errors import CellError, InputError
from rocstream.forks import cached_property
from rocstream.kernels.jit import Array
from rocstream.monitor.calendar import DAY, HOUR, Calendar
from rocstream.spelling import parse_moment

TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# From the year 200, so that any window's ends are datetimes, to the end of 9999.
_EARLIEST, _LATEST = -1770 * 365 * DAY, 2_932_897 * DAY - 1
# Up to this many steps of time, listing them all beats finding those that occur.
_MOST_LISTED = 1 << 14
_SAMPLED = 64
_DAYS_IN_DIGITS = (19_000_101, 29_991_231)


@dataclass(eq=False)
class Times:
    """Some rows' times, as whole numbers since 1970."""

    ticks: Array
    per_second: int

    def __post_init__(self) -> None:
        self._ends = int(self.ticks.min()), int(self.ticks.max())
        self.oldest, self.newest = (end // self.per_second for end in self._ends)

    @cached_property
    def sample(self) -> Array:
        """In seconds and in order: both ends, and rows from all over."""
        some = np.sort(self.ticks[:: len(self.ticks) // _SAMPLED + 1])
        some[0], some[-1] = self._ends
        sample: Array = some / self.per_second
        return sample

    @cached_property
    def reach(self) -> int:
        """The newest that is not far ahead of nearly all others."""
        few = len(self.sample) // 16
        low, high = self.sample[[few, -1 - few]].tolist()
        if self.newest <= (fence := high + max(high - low, HOUR)):
            return self.newest
        return int(self.ticks[self.ticks <= fence * self.per_second].max()) // self.per_second


class Placed(NamedTuple):
    starts: list[int]  # windows, of which some may hold no row
    codes: Array | None  # each row's place in `starts`, or None if there is only one


def read_times(column: pa.Array, calendar: Calendar, unit: str | None) -> Times:
    """The times in a column that is not empty."""
    times = Times(*_ticks(buffers.plain(column), calendar, unit))
    if times.oldest < _EARLIEST or times.newest > _LATEST:
        row = int(times.ticks.argmin() if times.oldest < _EARLIEST else times.ticks.argmax())
        raise CellError("the time is outside the years 200 to 9999. Check it, and its unit.", row)
    return times


def place(times: Times, calendar: Calendar) -> Placed:
    if (start := calendar.start_of(times.oldest)) == calendar.start_of(times.newest):
        return Placed([start], None)
    step = calendar.step
    steps = times.ticks // (step * times.per_second)
    first, last = times.oldest // step, times.newest // step
    if last - first < min(_MOST_LISTED, len(steps)):
        listed, codes = np.arange(first, last + 1), np.subtract(steps, first, out=steps)
    else:
        listed, codes = np.unique(steps, return_inverse=True)
    starts = [calendar.start_of(each * step) for each in listed.tolist()]
    distinct, places = np.unique(starts, return_inverse=True)
    codes = codes if len(distinct) == len(starts) else places[codes]
    return Placed(distinct.tolist(), codes.astype(np.int32))


def _ticks(column: pa.Array, calendar: Calendar, unit: str | None) -> tuple[Array, int]:
    """The times as whole numbers since 1970, and how many of those make a second."""
    kind = column.type
    if column.null_count:
        raise _missing(buffers.values(column.is_null()))
    if pa.types.is_timestamp(kind):
        return buffers.values(column.view(pa.int64())), TICKS[kind.unit]
    is_iso = buffers.is_text(kind) and column[0].as_py()[4:5] == "-"
    if unit is not None and not (is_iso or pa.types.is_date(kind)):
        return _counted(column, unit)
    if buffers.is_text(kind):
        # A date is the zone's day, which only the calendar knows.
        if buffers.values(buffers.compute().binary_length(column)).min() > 10:
            with suppress(CellError):
                return _ticks(parse_times(column), calendar, None)
    elif not (pa.types.is_date(kind) or pa.types.is_integer(kind)):
        raise CellError(
            f"its type, {kind}, holds no times. Pass timestamps, dates or ISO text; for numbers "
            'since 1970, name their unit, as in time_unit="s".'
        )
    codes, distinct = buffers.encoded(column)
    places, moments = buffers.values(codes), list[int]()
    for text in (distinct if buffers.is_text(kind) else distinct.cast(pa.string())).to_pylist():
        try:
            fraction = getattr(parse_moment(text.strip()), "microsecond", 0) if "." in text else 0
            moments.append(calendar.moment(_in_digits(text) or text) * TICKS["us"] + fraction)
        except InputError as error:
            row = int(np.argmax(places == len(moments)))
            raise CellError(f"{error}{_advice_on_unit(text)}", row) from None
    return np.array(moments)[places], TICKS["us"]


def _counted(column: pa.Array, unit: str) -> tuple[Array, int]:
    try:
        ticks = buffers.values(column.cast(pa.int64()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        counted = to_floats(column, None)[0] / np.float64(TICKS[unit])
        if np.isnan(counted).any():
            raise _missing(np.isnan(counted)) from None
        return np.floor(counted.clip(_EARLIEST - 1, _LATEST + 1)).astype(np.int64), 1
    low, high = _DAYS_IN_DIGITS
    if low <= ticks[0] <= high and all(_in_digits(str(n)) for n in np.unique(ticks).tolist()):
        raise CellError(
            f"{ticks[0]} is a date, which as a number since 1970 would fall in that year. "
            "Leave out time_unit.",
            0,
        )
    return ticks, TICKS[unit]


def _in_digits(text: str) -> date | None:
    """A day or an hour as partitions name them: 20240301 or 2024030109."""
    low, high = _DAYS_IN_DIGITS
    if len(text) in (8, 10) and text.isdecimal() and low <= int(text[:8]) <= high:
        with suppress(ValueError):
            day = date.fromisoformat(text[:8])
            return datetime(*day.timetuple()[:3], int(text[8:]), tzinfo=UTC) if text[8:] else day
    return None


def _advice_on_unit(text: str) -> str:
    """Only a unit that would put the number between 1973 and 2286."""
    digits = text.partition(".")[0]
    units = {3 * i + n: unit for i, unit in enumerate(TICKS) for n in (9, 10)}
    unit = units.get(len(digits)) if digits.isdecimal() else None
    return f' For numbers since 1970, pass time_unit="{unit}".' if unit else ""


def _missing(where: Array) -> CellError:
    return CellError("the time is missing. Fill it in.", int(where.argmax()))
