"""A connection to a store, with its facts and its windows."""

import json
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from rocstream.errors import InputError
from rocstream.monitor.calendar import now
from rocstream.monitor.settings import Settings
from rocstream.monitor.window import Window
from rocstream.state.labels import Labels
from rocstream.state.saved import from_bytes, to_bytes
from rocstream.state.state import State

ALL_TIME = (-(2**62), 2**62)


def damaged(name: str) -> InputError:
    return InputError(
        f"{name} is not a monitor's store, or is damaged. Restore it, or name a new file."
    )


class WindowRecord(NamedTuple):
    start: int
    volume: int
    newest: int
    scores_version: int
    version: int


def _json_kind(value: Any) -> type:
    return list if isinstance(value, tuple) else int if isinstance(value, float) else type(value)


class Session:
    """Only the modules of this folder use `db`."""

    def __init__(self, db: sqlite3.Connection, settings: Settings, name: str) -> None:
        self.db, self.settings, self._name = db, settings, name
        self._facts: dict[str, str] | None = None  # as JSON, while a transaction holds them still

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE")
        try:
            with self.db:
                yield
        finally:
            self._facts = None

    @contextmanager
    def syncing_once(self) -> Iterator[None]:
        """Around many transactions. Each outlasts a kill, and from the end on, a power cut too."""
        self.db.execute("PRAGMA synchronous = NORMAL")
        try:
            yield
        finally:
            self.db.execute("PRAGMA synchronous = FULL")
        self.set_fact("synced", secrets.randbits(62))

    @contextmanager
    def undoable(self) -> Iterator[Callable[[], None]]:
        """Within a transaction. It gives a function that undoes what has been done since."""

        def undo() -> None:
            self.db.execute("ROLLBACK TO undoable")
            self._facts = None

        self.db.execute("SAVEPOINT undoable")
        yield undo
        self.db.execute("RELEASE undoable")

    def fact(self, name: str, default: Any = None) -> Any:
        facts = self._facts or dict(self.db.execute("SELECT name, value FROM facts"))
        self._facts = facts if self.db.in_transaction else None
        try:
            value = json.loads(facts[name]) if name in facts else default
        except (ValueError, TypeError):
            raise damaged(self._name) from None
        self.require(default is None or _json_kind(value) == _json_kind(default))
        return value

    def removals(self) -> int:
        """It changes whenever parts are taken out of windows, or that is undone."""
        return int(self.fact("removals", 0))

    def note_removal(self) -> None:
        self.set_fact("removals", secrets.randbits(62))

    def require(self, holds: object) -> None:
        """For what only damage can make untrue."""
        if not holds:
            raise damaged(self._name)

    def set_fact(self, name: str, value: Any) -> None:
        """None takes it away."""
        facts, text = self._facts or {}, json.dumps(value)
        if value is None:
            self.db.execute("DELETE FROM facts WHERE name = ?", (name,))
            facts.pop(name, None)
        elif facts.get(name) != text:
            self.db.execute("REPLACE INTO facts VALUES (?, ?)", (name, text))
            facts[name] = text

    @property
    def labels(self) -> Labels:
        return Labels(*self.fact("labels", ()))

    @labels.setter
    def labels(self, seen: Labels) -> None:
        self.set_fact("labels", [seen.negative, seen.positive])

    @property
    def clock(self) -> int:
        """How far event time has come, which is never past the present."""
        return int(min(self.fact("newest", ALL_TIME[0]), now()))

    @property
    def mature_until(self) -> int:
        """Windows that end by this moment have all the labels that they will get."""
        if (wait := self.settings.negative_after) is None:
            return ALL_TIME[1]
        return int(max(self.clock, self.fact("as_of", ALL_TIME[0]))) - wait

    def is_mature(self, start: int) -> bool:
        return self.settings.calendar.end_of(start) <= self.mature_until

    def first_immature(self) -> int:
        """The first window that has rows waiting to become negative."""
        query = (
            "SELECT start FROM states WHERE kind = 'window' AND start >= ? AND pending NOT NULL "
            "ORDER BY start"
        )
        near = self.mature_until - 2 * self.settings.window
        starts = (start for (start,) in self.db.execute(query, (near,)))
        return next((start for start in starts if not self.is_mature(start)), ALL_TIME[1])

    def starts(self, first: int = ALL_TIME[0], stop: int = ALL_TIME[1]) -> list[int]:
        query = "SELECT start FROM windows WHERE start >= ? AND start < ? ORDER BY start"
        return [start for (start,) in self.db.execute(query, (first, stop))]

    def records(
        self, first: int = ALL_TIME[0], stop: int = ALL_TIME[1], *, most: int | None = None
    ) -> list[WindowRecord]:
        """In order. With `most`, that many from the first on or, if negative, up to the last."""
        order = "DESC" if most and most < 0 else ""
        query = f"SELECT * FROM windows WHERE start >= ? AND start < ? ORDER BY 1 {order} LIMIT ?"
        found = self.db.execute(query, (first, stop, abs(most) if most else -1))
        return sorted(map(WindowRecord._make, found))

    def labelled_starts(self) -> Iterator[int]:
        """From the newest back."""
        query = (
            "SELECT start FROM states WHERE kind = 'window' AND labelled NOT NULL ORDER BY 1 DESC"
        )
        return (start for (start,) in self.db.execute(query))

    def reopen(self, start: int, *, labels_only: bool = False) -> None:
        """Have the windows from `start` on judged again."""
        query = "UPDATE judged SET until = ?1 WHERE until > ?1 AND (needs_labels OR NOT ?2)"
        self.db.execute(query, (start, labels_only))

    def drop_windows(self, stop: int) -> None:
        for rows in (
            *(f"{table} WHERE start" for table in ("windows", "parts", "notes", "arrivals")),
            "states WHERE kind NOT IN ('reference', 'span') AND start",
            "alerts WHERE coalesce(end - 1, CASE WHEN withdrawn THEN found END)",
        ):
            self.db.execute(f"DELETE FROM {rows} < ?", (stop,))

    def load(self, kind: str, start: int) -> Window | None:
        query = "SELECT labelled, pending, excluded FROM states WHERE kind = ? AND start = ?"
        found = self.db.execute(query, (kind, start)).fetchone()
        if found is None:
            return None
        window = self._unpacked(found)
        return window if kind == "reference" else window.under(self.settings.options)

    def save(self, kind: str, start: int, window: Window) -> None:
        blobs = [None if state.is_empty else to_bytes(state) for state in window]
        query = (
            "REPLACE INTO states (kind, start, labelled, pending, excluded) VALUES (?, ?, ?, ?, ?)"
        )
        self.db.execute(query, (kind, start, *blobs))

    def has(self, kind: str, start: int) -> bool:
        query = "SELECT 1 FROM states WHERE kind = ? AND start = ?"
        return bool(self.db.execute(query, (kind, start)).fetchone())

    def discard(self, kind: str, start: int) -> None:
        self.db.execute("DELETE FROM states WHERE kind = ? AND start = ?", (kind, start))

    def _unpacked(self, blobs: Sequence[Any]) -> Window:
        self.require(all(isinstance(blob, bytes | None) for blob in blobs))
        states = [blob and from_bytes(blob, f"A window in {self._name}") for blob in blobs]
        empty = State.empty(next(filter(None, states), self.settings).options)
        return Window(*(state or empty for state in states))

    def replace_window(self, start: int, window: Window, newest: int = ALL_TIME[0]) -> None:
        """`newest` is how far the source that changed it reaches."""
        self.reopen(start)
        if window.is_empty:
            self.db.execute("DELETE FROM windows WHERE start = ?", (start,))
            self.discard("window", start)
            return
        self.save("window", start, window.compact())
        self.db.execute(
            "REPLACE INTO windows SELECT ?1, ?2, max(coalesce(max(newest), ?1), ?3), random(), "
            "random() FROM windows WHERE start = ?1",
            (start, window.volume, min(newest, self.settings.calendar.end_of(start) - 1)),
        )

    def reach(self, start: int, newest: int) -> None:
        query = "UPDATE windows SET newest = max(newest, ?) WHERE start = ?"
        self.db.execute(query, (min(newest, self.settings.calendar.end_of(start) - 1), start))

    def relabel_window(self, start: int, window: Window) -> None:
        self.reopen(start, labels_only=True)
        self.save("window", start, window.compact())
        self.db.execute("UPDATE windows SET version = random() WHERE start = ?", (start,))

    def window(self, start: int) -> tuple[Window, bool]:
        """A window as it stands today, and whether it is mature."""
        if (window := self.load("window", start)) is None:
            raise damaged(self._name)
        window = replace(window, labelled=replace(window.labelled, labels=self.labels))
        if self.settings.negative_after is None or window.pending.is_empty:
            return window, True
        return (window.matured(), True) if self.is_mature(start) else (window, False)
