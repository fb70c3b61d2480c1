"""A column of event times, of any type, as the window of each row."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.numbers import to_floats
from rocstream.columns.text import parse_times
from rocstream.errors import CellError, InputError
from rocstream.kernels.jit import Array
from rocstream.monitor.calendar import DAY, Calendar

TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# From the year 200 to 9800, so that any window's ends are datetimes.
_EARLIEST, _LATEST = -1770 * 365 * DAY, 7830 * 365 * DAY
# Up to this many steps of time, listing them all beats finding those that occur.
_MOST_LISTED = 1 << 14


class Placed(NamedTuple):
    starts: list[int]  # windows, of which some may hold no row
    codes: Array | None  # each row's place in `starts`, or None if there is only one
    newest: int


def place(column: pa.Array, calendar: Calendar, unit: str | None) -> Placed:
    """The windows of a column that is not empty."""
    ticks, per_second = _ticks(buffers.plain(column), calendar, unit)
    oldest, newest = int(ticks.min()) // per_second, int(ticks.max()) // per_second
    if oldest < _EARLIEST or newest > _LATEST:
        row = int(ticks.argmin() if oldest < _EARLIEST else ticks.argmax())
        raise CellError("the time is outside the years 200 to 9800. Check it, and its unit.", row)
    if (start := calendar.start_of(oldest)) == calendar.start_of(newest):
        return Placed([start], None, newest)
    step = calendar.step
    steps, first, last = ticks // (step * per_second), oldest // step, newest // step
    if last - first < min(_MOST_LISTED, len(ticks)):
        listed, codes = np.arange(first, last + 1), np.subtract(steps, first, out=steps)
    else:
        listed, codes = np.unique(steps, return_inverse=True)
    starts = [calendar.start_of(each * step) for each in listed.tolist()]
    distinct, places = np.unique(starts, return_inverse=True)
    codes = codes if len(distinct) == len(starts) else places[codes]
    return Placed(distinct.tolist(), codes.astype(np.int32), newest)


def _ticks(column: pa.Array, calendar: Calendar, unit: str | None) -> tuple[Array, int]:
    """The times as whole numbers since 1970, and how many of those make a second."""
    kind = column.type
    if column.null_count:
        raise _missing(buffers.values(column.is_null()))
    if pa.types.is_timestamp(kind):
        return buffers.values(column.view(pa.int64())), TICKS[kind.unit]
    if unit is not None and not pa.types.is_date(kind):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return buffers.values(column.cast(pa.int64())), TICKS[unit]
        counted = to_floats(column, None)[0] / np.float64(TICKS[unit])
        if np.isnan(counted).any():
            raise _missing(np.isnan(counted))
        return np.floor(counted.clip(_EARLIEST - 1, _LATEST + 1)).astype(np.int64), 1
    if buffers.is_text(kind):
        # A date is the zone's day, which only the calendar knows.
        if buffers.values(buffers.compute().binary_length(column)).min() > 10:
            with suppress(CellError):
                return _ticks(parse_times(column), calendar, None)
    elif not pa.types.is_date(kind):
        raise CellError(
            f"its type, {kind}, holds no times. Pass timestamps, dates or ISO text; for numbers "
            'since 1970, name their unit, as in time_unit="s".'
        )
    codes, distinct = buffers.encoded(column)
    places, moments = buffers.values(codes), list[int]()
    for value in (distinct if buffers.is_text(kind) else distinct.cast(pa.string())).to_pylist():
        try:
            moments.append(calendar.moment(value))
        except InputError as error:
            hint = ' For numbers since 1970, pass time_unit="s".' * value[:9].isdigit()
            raise CellError(f"{error}{hint}", int(np.argmax(places == len(moments)))) from None
    return np.array(moments)[places], 1


def _missing(where: Array) -> CellError:
    return CellError(
        "the time is missing, so the row has no window. Fill it in.", int(where.argmax())
    )
