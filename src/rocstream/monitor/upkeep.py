"""Changing a store's settings, and dropping its old windows."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rocstream.monitor.clock import set_clock
from rocstream.monitor.intake.joining import Joiner
from rocstream.monitor.reference import References
from rocstream.monitor.store.notes import discard_notes
from rocstream.monitor.store.session import ALL_TIME, Session
from rocstream.monitor.store.sources import SourcesRead

# These are applied as windows are read back. The others are applied as rows come in.
_FOR_ALL_WINDOWS = ("delay", "negative_after", "join_for")


def alter(session: Session, keywords: Mapping[str, Any]) -> dict[str, datetime | None]:
    changed, calendar = session.settings.differences(keywords), session.settings.calendar
    session.settings = session.settings.altered(keywords)
    session.set_fact("settings", session.settings.keywords())
    if "negative_after" in changed:
        discard_notes(session, ALL_TIME[0])
        session.reopen(ALL_TIME[0], labels_only=True)
    if "filter" in changed:  # a growing file's rows were counted after the old one
        SourcesRead(session, "scores").forget_digests()
    newest = [record.start for record in session.records(stop=session.clock + 1, most=-1)]
    first = calendar.to_datetime(calendar.end_of(*newest)) if newest else None
    return {name: None if name in _FOR_ALL_WINDOWS else first for name in changed}


def drop(session: Session, stop: int, *, for_good: bool) -> int:
    """Delete the windows that start before `stop`, and count them."""
    starts, joiner = session.starts(stop=stop), Joiner(session)
    SourcesRead(session, "scores").mark_dropped(stop, for_good=for_good)
    if not starts:
        return 0
    for period in References(session):
        if period.windows[0] <= starts[-1] and period.windows[1] > starts[0]:
            period.save(final=True)
    for start in starts:
        joiner.forget(start, keep_labels=True)  # for join_for, in case its rows are read in again
    session.drop_windows(stop)
    session.note_removal()
    set_clock(session)
    return len(starts)


def keep_all(session: Session) -> None:
    """Have what was dropped for its age read in again."""
    SourcesRead(session, "scores").mark_dropped(ALL_TIME[0], for_good=True)
