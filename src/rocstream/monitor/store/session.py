"""A connection to a store, with its facts and its windows."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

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


def _json_kind(value: Any) -> type:
    return list if isinstance(value, tuple) else int if isinstance(value, float) else type(value)


class Session:
    """Only the modules of this folder use `db`."""

    def __init__(self, db: sqlite3.Connection, settings: Settings, name: str) -> None:
        self.db, self.settings, self._name = db, settings, name

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield

    def fact(self, name: str, default: Any = None) -> Any:
        found = self.db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        try:
            value = default if found is None else json.loads(found[0])
        except (ValueError, TypeError):
            raise damaged(self._name) from None
        self.require(default is None or _json_kind(value) == _json_kind(default))
        return value

    def require(self, holds: object) -> None:
        """For what only damage can make untrue."""
        if not holds:
            raise damaged(self._name)

    def set_fact(self, name: str, value: Any) -> None:
        self.db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    @property
    def labels(self) -> Labels:
        return Labels(*self.fact("labels", ()))

    @labels.setter
    def labels(self, seen: Labels) -> None:
        self.set_fact("labels", [seen.negative, seen.positive])

    @property
    def clock(self) -> int:
        """How far event time has come. A row from the future cannot take it past the present."""
        return int(min(self.fact("newest", ALL_TIME[0]), now()))

    @property
    def mature_until(self) -> int:
        """Windows that end by this moment have all the labels that they will get."""
        if (wait := self.settings.negative_after) is None:
            return ALL_TIME[1]
        return int(max(self.clock, self.fact("as_of", ALL_TIME[0]))) - wait

    def starts(self, first: int = ALL_TIME[0], stop: int = ALL_TIME[1]) -> list[int]:
        query = "SELECT start FROM windows WHERE start >= ? AND start < ? ORDER BY start"
        return [start for (start,) in self.db.execute(query, (first, stop))]

    def volumes(self) -> list[tuple[int, int, int | None]]:
        """Each window's start, its volume, and how far along it was when it was last judged."""
        return self.db.execute("SELECT start, volume, judged FROM windows ORDER BY 1").fetchall()

    def labelled_starts(self) -> Iterator[int]:
        """From the newest back."""
        query = (
            "SELECT start FROM states WHERE kind = 'window' AND labelled NOT NULL ORDER BY 1 DESC"
        )
        return (start for (start,) in self.db.execute(query))

    def mark_judged(self, start: int, stage: int) -> None:
        self.db.execute("UPDATE windows SET judged = ? WHERE start = ?", (stage, start))

    def reopen_windows(self) -> None:
        """Have every window judged again."""
        self.db.execute("UPDATE windows SET judged = NULL")

    def drop_windows(self, stop: int) -> None:
        for table in ("windows WHERE", "alerts WHERE", "states WHERE kind != 'reference' AND"):
            self.db.execute(f"DELETE FROM {table} start < ?", (stop,))

    def load(self, kind: str, start: int = 0) -> Window | None:
        query = "SELECT labelled, pending FROM states WHERE kind = ? AND start = ?"
        if (found := self.db.execute(query, (kind, start)).fetchone()) is None:
            return None
        self.require(all(isinstance(blob, bytes | None) for blob in found))
        states = [blob and from_bytes(blob, f"A window in {self._name}") for blob in found]
        empty = State.empty(next(filter(None, states), self.settings).options)
        return Window(*(state or empty for state in states))

    def save(self, kind: str, start: int, window: Window) -> None:
        blobs = (None if s.is_empty else to_bytes(s) for s in (window.labelled, window.pending))
        self.db.execute("REPLACE INTO states VALUES (?, ?, ?, ?)", (kind, start, *blobs))

    def replace_reference(self, window: Window) -> None:
        query = "SELECT labelled, pending FROM states WHERE kind = 'reference'"
        before = self.db.execute(query).fetchone()
        self.save("reference", 0, window)
        if self.db.execute(query).fetchone() != before:
            self.reopen_windows()

    def replace_window(self, start: int, window: Window) -> None:
        self.save("window", start, window.compact())
        self.db.execute("REPLACE INTO windows VALUES (?, ?, NULL)", (start, window.volume))

    def add_windows(self, windows: Mapping[int, Window]) -> None:
        for start, window in sorted(windows.items()):
            known = self.load("window", start)
            self.replace_window(start, window if known is None else known.merged(window))

    def window(self, start: int) -> tuple[Window, bool]:
        """A window as it stands today, and whether it is mature."""
        if (window := self.load("window", start)) is None:
            raise damaged(self._name)
        window = replace(window, labelled=replace(window.labelled, labels=self.labels))
        if self.settings.negative_after is None or window.pending.is_empty:
            return window, True
        if self.settings.calendar.end_of(start) <= self.mature_until:
            return window.matured(), True
        return window, False
