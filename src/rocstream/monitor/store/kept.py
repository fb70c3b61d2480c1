"""The rows that are kept by id until their labels come, and each id's latest label."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import Batch
from rocstream.columns.ids import Id
from rocstream.kernels.jit import Array
from rocstream.monitor.calendar import now
from rocstream.monitor.store.session import Session

# A label has its row, or has not found it yet, or has lost it to a rewrite. An inherited one is
# what a replaced row had of its own, and gives way to any other.
MATCHED, WAITING, ORPHANED, INHERITED = range(4)
# The values bound to one statement. SQLite allows 999 at the least.
_A_STATEMENT = 900


class Chunk(NamedTuple):
    """Rows are numbered. A chunk holds those of one window and source from its `first` on."""

    first: int
    start: int
    source: int
    labels: Array


class StoredLabel(NamedTuple):
    label: int
    time: int | None
    standing: int


class KeptRows:
    def __init__(self, session: Session) -> None:
        self._db, self._require = session.db, session.require

    def number_new(self, ids: Sequence[Id], slices: Array | None, rows: Array) -> int:
        """Record the row of each id that has none in its slice yet, and count those."""
        columns = [ids, rows.tolist()] if slices is None else [ids, slices.tolist(), rows.tolist()]
        before = self._db.total_changes
        self._insert("INSERT OR IGNORE INTO ids", "?,0,?" if slices is None else "?,?,?", columns)
        return self._db.total_changes - before

    def rows_of(self, ids: Sequence[Id]) -> tuple[list[Id], Array]:
        """The id and the number of each row that has one of these."""
        found = self._where_in("SELECT id, row FROM ids", ids)
        return [id for id, _ in found], np.array([row for _, row in found], np.int64)

    def numbers(self, ids: Sequence[Id], slices: Array | None) -> Array:
        """The row of each id in its slice, or -1."""
        if slices is None:
            known: dict[Any, int] = dict(self._where_in("SELECT id, row FROM ids", ids))
        else:
            found = self._where_in("SELECT id, slice, row FROM ids", ids)
            known = {(id, slice): row for id, slice, row in found}
        keys = ids if slices is None else zip(ids, slices.tolist(), strict=True)
        return np.array([known.get(key, -1) for key in keys], np.int64)

    def release(self, ids: Sequence[Id], slices: Array | None) -> None:
        """Let other rows have these ids."""
        if slices is None:
            self._where_in("DELETE FROM ids", ids)
        else:
            pairs = zip(ids, slices.tolist(), strict=True)
            self._db.executemany("DELETE FROM ids WHERE id = ? AND slice = ?", pairs)

    def release_all(self) -> None:
        self._db.execute("DELETE FROM ids")

    def add_chunk(self, chunk: Chunk, rows: Batch) -> None:
        self._db.execute(
            "INSERT INTO chunks (first, start, source, labels, columns, arrived) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (*chunk[:-1], chunk.labels.tobytes(), rows.to_bytes(), now()),
        )

    def chunk_with(self, row: int) -> Chunk:
        found = next(self._chunks("first <= ? ORDER BY 1 DESC LIMIT 1", row), None)
        self._require(found and row < found.first + len(found.labels))
        return cast(Chunk, found)

    def chunks_in(self, start: int) -> list[Chunk]:
        return sorted(self._chunks("start = ?", start), key=lambda chunk: chunk.first)

    def all_chunks(self) -> Iterator[Chunk]:
        firsts = self._db.execute("SELECT first FROM chunks ORDER BY 1").fetchall()
        return (self.chunk_with(first) for (first,) in firsts)

    def rows(self, chunk: Chunk) -> Batch:
        query, rows = "SELECT columns FROM chunks WHERE first = ?", None
        (columns,) = self._db.execute(query, (chunk.first,)).fetchone()
        with suppress(pa.ArrowException, OSError, ValueError, TypeError, LookupError):
            rows = Batch.from_bytes(columns, "the store")
        self._require(rows is not None and len(rows) == len(chunk.labels))
        return cast(Batch, rows)

    def relabel(self, chunk: Chunk, labels: Array) -> None:
        query = "UPDATE chunks SET labels = ? WHERE first = ?"
        self._db.execute(query, (labels.tobytes(), chunk.first))

    def delete(self, chunk: Chunk) -> None:
        self._db.execute("DELETE FROM chunks WHERE first = ?", (chunk.first,))

    def windows_idle(self, started_by: int, arrived_by: int) -> list[int]:
        query = "SELECT start FROM chunks WHERE start <= ? GROUP BY start HAVING max(arrived) <= ?"
        return [start for (start,) in self._db.execute(query, (started_by, arrived_by))]

    def labels(self, ids: Sequence[Id]) -> dict[Id, StoredLabel]:
        if not self._db.execute("SELECT 1 FROM labels").fetchone():
            return {}
        found = self._where_in("SELECT id, label, time, standing FROM labels", ids)
        return {id: StoredLabel(*rest) for id, *rest in found}

    def put_labels(self, labels: dict[Id, int], times: dict[Id, int] | None, standing: int) -> None:
        columns: list[list[Any]] = [list(labels), list(labels.values())]
        columns += [] if times is None else [[times[id] for id in labels]]
        time = "NULL" if times is None else "?"
        self._insert("REPLACE INTO labels", f"?,?,{time},{standing:d},{now():d}", columns)

    def bequeath(self, labels: Iterable[tuple[Id, int]]) -> None:
        """Keep the labels of rows that go, for the rows that may take their place."""
        self._db.executemany(
            f"INSERT INTO labels VALUES (?, ?, NULL, {INHERITED}, {now():d}) ON CONFLICT (id) DO "
            f"UPDATE SET standing = {ORPHANED}, arrived = excluded.arrived WHERE NOT standing",
            labels,
        )

    def mark_matched(self, ids: Sequence[Id]) -> None:
        self._where_in(f"UPDATE labels SET standing = {MATCHED}", ids)

    def delete_labels(self, ids: Sequence[Id]) -> None:
        self._where_in("DELETE FROM labels", ids)

    def waiting_labels(self) -> list[tuple[Id, int]]:
        query = f"SELECT id, label FROM labels WHERE standing AND standing = {WAITING}"
        return self._db.execute(query).fetchall()

    def count_waiting_labels(self) -> int:
        query = f"SELECT count(*) FROM labels WHERE standing AND standing = {WAITING}"
        return int(self._db.execute(query).fetchone()[0])

    def expire_labels(self, arrived_by: int) -> int:
        """Delete old labels that have no row, and count those that never had one."""
        query = "DELETE FROM labels WHERE standing AND standing = ? AND arrived <= ?"
        self._db.executemany(query, [(ORPHANED, arrived_by), (INHERITED, arrived_by)])
        return self._db.execute(query, (WAITING, arrived_by)).rowcount

    def _insert(self, statement: str, row: str, columns: Sequence[Sequence[Any]]) -> None:
        """Many rows to a statement cost half as much as one statement for each."""
        width = len(columns)
        values: list[Any] = [0] * (width * len(columns[0]))
        for place, column in enumerate(columns):
            values[place::width] = column
        for first in range(0, len(values), _A_STATEMENT):
            some = values[first : first + _A_STATEMENT]
            marks = ",".join([f"({row})"] * (len(some) // width))
            self._db.execute(f"{statement} VALUES {marks}", some)

    def _chunks(self, condition: str, value: int) -> Iterator[Chunk]:
        query = f"SELECT first, start, source, labels FROM chunks WHERE {condition}"
        for first, start, source, labels in self._db.execute(query, (value,)).fetchall():
            self._require(isinstance(labels, bytes))
            yield Chunk(first, start, source, np.frombuffer(labels, np.uint8))

    def _where_in(self, statement: str, ids: Sequence[Id]) -> list[Any]:
        found: list[Any] = []
        for first in range(0, len(ids), _A_STATEMENT):
            some = ids[first : first + _A_STATEMENT]
            found += self._db.execute(
                f"{statement} WHERE id IN ({','.join('?' * len(some))})", some
            )
        return found
