"""How far each rule has been judged, and what was measured on the way."""

from collections.abc import Iterable
from typing import Any

from rocstream.monitor.store.session import Session


def judged_until(session: Session) -> dict[str, int]:
    return dict(session.db.execute("SELECT rule, until FROM judged"))


def mark_judged(session: Session, rule: str, until: int, *, needs_labels: bool) -> None:
    session.db.execute("REPLACE INTO judged VALUES (?, ?, ?)", (rule, needs_labels, until))


def forget_rules(session: Session, rules: Iterable[str]) -> None:
    for rule in rules:
        session.db.execute("DELETE FROM judged WHERE rule = ?", (rule,))
        session.db.execute("DELETE FROM notes WHERE name = ?", (rule,))


def notes(session: Session, name: str, first: int, stop: int) -> dict[int, tuple[str, Any]]:
    """By their start, each with the stamp of what it was measured on."""
    query = "SELECT start, stamp, note FROM notes WHERE name = ? AND start >= ? AND start < ?"
    found = session.db.execute(query, (name, first, stop))
    return {start: (stamp, note) for start, stamp, note in found}


def put_note(session: Session, name: str, start: int, stamp: str, note: bytes | str) -> None:
    session.db.execute("REPLACE INTO notes VALUES (?, ?, ?, ?)", (name, start, stamp, note))


def discard_notes(session: Session, first: int) -> None:
    session.db.execute("DELETE FROM notes WHERE start >= ?", (first,))
