"""How far event time has come, and how late scores usually are."""

from collections.abc import Sequence
from statistics import median_high, median_low

from rocstream.monitor.calendar import DAY, HOUR, now
from rocstream.monitor.sketch import Sketch
from rocstream.monitor.store.session import ALL_TIME, Session, WindowRecord

# Rows that are further than this ahead of the clock on the wall are set aside.
MOST_AHEAD = DAY
_WINDOWS_LOOKED_AT = 100
_DAYS_REMEMBERED = 15
_LONGEST_LATENESS = 2 * DAY


def set_clock(session: Session) -> None:
    """By the newest window that holds more than strays, and any that follow close on it."""
    records = session.records(stop=now() + MOST_AHEAD, most=-_WINDOWS_LOOKED_AT)
    fewest, newest = _fewest_rows(records), None
    for record in records:
        if record.volume >= fewest or (
            newest is not None and record.newest - newest <= session.settings.window + HOUR
        ):
            newest = record.newest
    session.set_fact("newest", newest)


def advance_clock(session: Session, last: int, reach: int) -> None:
    """After rows were only added: up to the window at `last`, and but for strays up to `reach`."""
    newest = session.fact("newest", ALL_TIME[0])
    if last <= reach <= newest + session.settings.window + HOUR:
        session.set_fact("newest", max(newest, reach))
    else:
        set_clock(session)


def first_window(session: Session) -> int | None:
    """The first that holds more than strays."""
    records = session.records(most=_WINDOWS_LOOKED_AT)
    fewest = _fewest_rows(records)
    return next((record.start for record in records if record.volume >= fewest), None)


def _fewest_rows(records: Sequence[WindowRecord]) -> float:
    volumes = sorted(record.volume for record in records)
    total, below = sum(volumes), 0
    for volume in volumes:  # up to the window of the middle row, which strays cannot sway
        if (below := below + volume) >= total / 2:
            return max(volume / 10, min(total / 50, 3))
    return 0


class Delivery:
    """One call's scores. Each day of event time keeps its longest pause and its latest rows."""

    def __init__(self, session: Session) -> None:
        self._session, self.clock = session, session.clock
        self._last = session.fact("scores_arrived", None)

    def note(self, source: Sketch, late: int | None) -> None:
        """`late` is the first window that has lacked much of this source."""
        session, span = self._session, source.newest - source.oldest
        delays: dict[str, list[int]] = session.fact("delays", {})
        if self._last is None or self.clock == ALL_TIME[0]:
            # Before there has been a pause, a source of up to about a day tells what to expect.
            delays = {"first": [int(span) if span < 1.1 * DAY else 0, 0]}
        else:
            end = self.clock if late is None else session.settings.calendar.end_of(late)
            # Time in which nothing was scored, such as a night, was no wait.
            idle = max(int(source.spans[0, 2]) - self.clock, 0)
            found = now() - self._last - idle, min(self.clock - end + HOUR, _LONGEST_LATENESS)
            day = str(self.clock // DAY)
            delays.pop("first", None)
            delays[day] = list(map(max, found, delays.get(day, (0, 0))))
        session.set_fact("delays", dict(list(delays.items())[-_DAYS_REMEMBERED:]))
        session.set_fact("scores_arrived", now())
        session.set_fact("clock_before", self.clock)


def silence(session: Session) -> int:
    """The seconds since scores last came."""
    return max(now() - int(session.fact("scores_arrived", now())), 0)


def complete_until(session: Session) -> int:
    """The moment up to which, by the usual delays, nearly all rows should have come."""
    pauses, lateness = zip(*session.fact("delays", {}).values() or [(0, 0)], strict=True)
    overdue = max(silence(session) - 1.5 * median_high(pauses), 0)
    heard = min(session.clock + overdue, now())
    return int(heard - max(session.settings.delay, median_low(lateness), HOUR))
