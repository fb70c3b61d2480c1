"""The SQLite file. All that is read or written happens in a transaction of its own."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from rocstream.errors import InputError, RocstreamError, printable
from rocstream.monitor.calendar import now
from rocstream.monitor.settings import Settings
from rocstream.monitor.window import Window
from rocstream.state.file import from_bytes, to_bytes
from rocstream.state.labels import Labels
from rocstream.state.state import State

SCHEMA_VERSION = 1
ALL_TIME = (-(2**62), 2**62)
_APPLICATION = int.from_bytes(b"rocs")
_CACHE_KIB = 1 << 17


class BusyError(RocstreamError):
    """Another writer has held the store for longer than the timeout."""


class Store:
    """A store's path and settings. It holds no connection, so threads and forks may share it."""

    def __init__(self, path: str | os.PathLike[str], keywords: Mapping[str, Any], timeout: float):
        self.path, self.name = Path(path).expanduser().resolve(), printable(os.fspath(path))
        self._timeout = timeout
        if not self.path.exists():
            Settings.parse(keywords)  # so that bad settings leave no file behind
        with self.connected(create=True) as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                _create(db, Settings.parse(keywords))
            self._check_version(db)
            saved = db.execute("SELECT value FROM facts WHERE name = 'settings'").fetchone()[0]
        self.settings = Settings.parse(json.loads(saved))
        self.settings.confirm(keywords, self.name)

    @contextmanager
    def connected(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            with closing(sqlite3.connect(uri, self._timeout, isolation_level=None, uri=True)) as db:
                db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
                yield db
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise BusyError(
                    f"Another process has been writing to {self.name} for more than "
                    f"{self._timeout:g} s. Try again when it has finished, or raise timeout."
                ) from error
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise self._not_a_store() from error
            raise RocstreamError(
                f"Cannot use {self.name}: {error}. It needs a local folder that exists, can be "
                "written to and has room."
            ) from error

    @contextmanager
    def reading(self) -> Iterator["Session"]:
        """One consistent view, which no writer blocks."""
        with self.connected() as db:
            db.execute("BEGIN")
            yield Session(db, self)

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator["Session"]:
        with self.connected() as db:
            if not wait:
                db.execute("PRAGMA busy_timeout = 0")
            session = Session(db, self)
            with session.transaction():
                yield session

    def _check_version(self, db: sqlite3.Connection) -> None:
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise self._not_a_store()
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > SCHEMA_VERSION:
            raise InputError(
                f"{self.name} has schema version {version}, which is newer than the version "
                f"{SCHEMA_VERSION} that this rocstream reads. Upgrade rocstream."
            )

    def _not_a_store(self) -> InputError:
        return InputError(
            f"{self.name} is not a monitor's store, or is damaged. Restore it, or name a new file."
        )


class Session:
    """A connection, with what the other modules read and write through it."""

    def __init__(self, db: sqlite3.Connection, store: Store) -> None:
        self.db, self.settings, self._name = db, store.settings, store.name

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield

    def fact(self, name: str, default: Any = None) -> Any:
        found = self.db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return default if found is None else json.loads(found[0])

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

    def load(self, kind: str, start: int = 0) -> Window | None:
        query = "SELECT labelled, pending FROM states WHERE kind = ? AND start = ?"
        if (found := self.db.execute(query, (kind, start)).fetchone()) is None:
            return None
        states = [blob and from_bytes(blob, f"A window in {self._name}") for blob in found]
        empty = State.empty(next(filter(None, states), self.settings).options)
        return Window(*(state or empty for state in states))

    def save(self, kind: str, start: int, window: Window) -> None:
        blobs = (None if s.is_empty else to_bytes(s) for s in (window.labelled, window.pending))
        self.db.execute("REPLACE INTO states VALUES (?, ?, ?, ?)", (kind, start, *blobs))

    def replace_window(self, start: int, window: Window) -> None:
        self.save("window", start, window.compact())
        self.db.execute("REPLACE INTO windows VALUES (?, ?, NULL)", (start, window.volume))

    def add_windows(self, windows: Mapping[int, Window]) -> None:
        for start, window in sorted(windows.items()):
            known = self.load("window", start)
            self.replace_window(start, window if known is None else known.merged(window))

    def window(self, start: int) -> tuple[Window, bool]:
        """A window as it stands today, and whether it is mature."""
        window = self.load("window", start)
        assert window is not None
        window = replace(window, labelled=replace(window.labelled, labels=self.labels))
        if self.settings.negative_after is None or window.pending.is_empty:
            return window, True
        if self.settings.calendar.end_of(start) <= self.mature_until:
            return window.matured(), True
        return window, False


def _create(db: sqlite3.Connection, settings: Settings) -> None:
    # Of two processes that switch at once, SQLite fails one without waiting.
    for _ in range(100):
        with suppress(sqlite3.OperationalError):
            db.execute("PRAGMA journal_mode = WAL")
            break
        time.sleep(0.01)
    db.execute("BEGIN IMMEDIATE")
    with db:
        if db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return  # another process was first
        for statement in files(__package__).joinpath("schema.sql").read_text().split(";\n"):
            db.execute(statement)
        db.execute(f"PRAGMA application_id = {_APPLICATION}")
        db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        db.execute("INSERT INTO facts VALUES ('settings', ?)", (json.dumps(settings.keywords()),))
