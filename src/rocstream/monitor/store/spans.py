"""When each reference takes effect, and the windows that it goes by."""

from typing import NamedTuple

from rocstream.monitor.store.session import Session


class Span(NamedTuple):
    effective: int
    # The windows in [first, stop) stand in for what a reference lacks. None once they are dropped.
    first: int | None
    stop: int | None
    stamp: str | None = None  # how they were when they were last merged


def spans(session: Session) -> list[Span]:
    return list(map(Span._make, session.db.execute("SELECT * FROM spans ORDER BY effective")))


def put_span(session: Session, span: Span) -> None:
    session.db.execute("REPLACE INTO spans VALUES (?, ?, ?, ?)", span)


def delete_spans(session: Session, effective: int) -> None:
    """The references that take effect then or later."""
    session.db.execute("DELETE FROM spans WHERE effective >= ?", (effective,))
    query = "DELETE FROM states WHERE kind IN ('reference', 'span') AND start >= ?"
    session.db.execute(query, (effective,))
