"""The alerts that have fired."""

from typing import Any

from rocstream.monitor.store.session import Session

_UNTOLD = "NOT told AND NOT withdrawn"


def records(session: Session, *, untold: bool = False) -> list[Any]:
    """Each alert's window, rule, value and message, when it fired, and whether it is withdrawn."""
    query = "SELECT start, rule, value, message, fired, withdrawn FROM alerts"
    return session.db.execute(f"{query} WHERE {_UNTOLD if untold else 1} ORDER BY 1, 2").fetchall()


def add(session: Session, start: int, rule: str, value: float, message: str, fired: int) -> None:
    record = (start, rule, value, message, fired)
    session.db.execute("INSERT INTO alerts VALUES (?, ?, ?, ?, ?, 0, 0)", record)


def set_withdrawn(session: Session, start: int, rule: str, withdrawn: bool) -> None:
    query = "UPDATE alerts SET withdrawn = ? WHERE start = ? AND rule = ?"
    session.db.execute(query, (withdrawn, start, rule))


def mark_told(session: Session) -> None:
    session.db.execute(f"UPDATE alerts SET told = 1 WHERE {_UNTOLD}")
