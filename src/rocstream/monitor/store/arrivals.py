"""How many new labels have come, by how far the scores had come at the time."""

from typing import NamedTuple

from rocstream.monitor.calendar import HOUR
from rocstream.monitor.store.session import ALL_TIME, Session


class Arrival(NamedTuple):
    start: int  # of an hour
    matched: int
    unmatched: int
    since: int  # where the scores were before their last update


def note_arrival(session: Session, matched: int, unmatched: int, clock: int) -> None:
    if clock == ALL_TIME[0] or not (matched or unmatched):
        return
    start, since = clock - clock % HOUR, min(session.fact("clock_before", clock), clock)
    session.db.execute(
        "INSERT INTO arrivals VALUES (?, ?, ?, ?) ON CONFLICT (start) DO UPDATE SET "
        "matched = matched + excluded.matched, unmatched = unmatched + excluded.unmatched",
        (start, matched, unmatched, since),
    )
    query = "UPDATE judged SET until = min(until, ?) WHERE rule = 'arrivals'"
    session.db.execute(query, (since,))


def arrivals(session: Session, first: int) -> list[Arrival]:
    query = "SELECT * FROM arrivals WHERE start >= ? ORDER BY start"
    return list(map(Arrival._make, session.db.execute(query, (first,))))
