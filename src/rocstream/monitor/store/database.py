"""The SQLite file. All that is read or written happens in a transaction of its own."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from rocstream.errors import InputError, RocstreamError, printable
from rocstream.monitor.settings import Settings
from rocstream.monitor.store.session import Session, damaged

SCHEMA_VERSION = 2
_APPLICATION = int.from_bytes(b"rocs")
# The index of ids is written all over. Without one, a large cache would only hold new windows.
_CACHE_KIB, _CACHE_KIB_WITH_IDS = 1 << 15, 1 << 17


class BusyError(RocstreamError):
    """Another writer has held the store for longer than the timeout."""


class Store:
    """A store's path and settings. It holds no connection, so threads and forks may share it."""

    def __init__(self, path: str | os.PathLike[str], keywords: Mapping[str, Any], timeout: float):
        self.path, self.name = Path(path).expanduser().resolve(), printable(os.fspath(path))
        self._timeout = timeout
        if not self.path.exists():
            Settings.parse(keywords)  # so that bad settings leave no file behind
        with self._connected(create=True) as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                _create(db, Settings.parse(keywords))
            self.is_current = self._version(db) == SCHEMA_VERSION
            self.settings = self._settings_in(db)
        self.settings.confirm(keywords, self.name)

    def _settings_in(self, db: sqlite3.Connection) -> Settings:
        saved = db.execute("SELECT value FROM facts WHERE name = 'settings'").fetchone()
        try:
            return _parsed(saved[0])
        except (ValueError, TypeError, AttributeError) as error:
            raise damaged(self.name) from error

    @contextmanager
    def _connected(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            # The threads of a pass take turns at it.
            how: dict[str, Any] = {"isolation_level": None, "uri": True, "check_same_thread": False}
            with closing(sqlite3.connect(uri, self._timeout, **how)) as db:
                yield db
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise BusyError(
                    f"Another process has been writing to {self.name} for more than "
                    f"{self._timeout:g} s. Try again when it has finished, or raise timeout."
                ) from error
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT) or "no such" in str(error):
                raise damaged(self.name) from error
            raise RocstreamError(
                f"Cannot use {self.name}: {error}. It needs a local folder that exists, can be "
                "written to and has room."
            ) from error

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self._connected() as db:
            self.settings = self._settings_in(db)  # which another process may have altered
            cache = _CACHE_KIB if self.settings.id is None else _CACHE_KIB_WITH_IDS
            db.execute(f"PRAGMA cache_size = -{cache}")
            yield Session(db, self.settings, self.name)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """One consistent view, which no writer blocks."""
        with self.session() as session:
            session.db.execute("BEGIN")
            yield session

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[Session]:
        with self.session() as session:
            if not wait:
                session.db.execute("PRAGMA busy_timeout = 0")
            with session.transaction():
                yield session

    def migrate(self, finish: Callable[[Session], None]) -> None:
        """From schema 1, in one transaction. `finish` does what SQL cannot."""
        with self.writing() as session:
            if self._version(session.db) < SCHEMA_VERSION:  # or another process was first
                before, after = _script("from_1.sql").split("-- schema.sql;\n")
                _run(session.db, before + _script("schema.sql") + after)
                finish(session)
        self.is_current = True

    def _version(self, db: sqlite3.Connection) -> int:
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise damaged(self.name)
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > SCHEMA_VERSION:
            raise InputError(
                f"{self.name} has schema version {version}, which is newer than the version "
                f"{SCHEMA_VERSION} that this rocstream reads. Upgrade rocstream."
            )
        return int(version)


@lru_cache(64)
def _parsed(saved: str) -> Settings:
    return Settings.parse(json.loads(saved))


def _script(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


def _run(db: sqlite3.Connection, script: str) -> None:
    """Within the open transaction, which `executescript` would commit."""
    for statement in script.split(";\n"):
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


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
        _run(db, _script("schema.sql"))
        db.execute(f"PRAGMA application_id = {_APPLICATION}")
        db.execute("INSERT INTO facts VALUES ('settings', ?)", (json.dumps(settings.keywords()),))
