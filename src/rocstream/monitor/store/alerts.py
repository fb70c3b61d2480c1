"""The faults that rules have found."""

import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from rocstream.monitor.store.session import Session
from rocstream.state.slices import SliceKey


@dataclass(eq=False)
class Fault:
    """A row of the table of alerts."""

    rule: str
    slice: SliceKey  # as text, and empty for all rows
    start: int
    found: int
    size: float  # on the scale of its rule's limit
    value: float | None
    message: str
    fired: int
    last: int  # the start of the latest pool that has failed
    end: int | None = None
    cleared: int | None = None
    withdrawn: bool = False
    told: bool = False
    number: int | None = None


def faults(session: Session, *, untold: bool = False) -> list[Fault]:
    condition = "NOT told AND NOT withdrawn" if untold else 1
    found = session.db.execute(f"SELECT * FROM alerts WHERE {condition} ORDER BY start, number")
    return [Fault(rule, tuple(json.loads(key)), *rest) for rule, key, *rest in found]


def put_fault(session: Session, fault: Fault) -> None:
    rule, key, *rest = astuple(fault)
    query = f"REPLACE INTO alerts VALUES (?, ?{', ?' * len(rest)})"
    session.db.execute(query, (rule, json.dumps(key), *rest))


def mark_told(session: Session, told: Iterable[Fault]) -> None:
    query = "UPDATE alerts SET told = 1 WHERE number = ?"
    session.db.executemany(query, [(fault.number,) for fault in told])
