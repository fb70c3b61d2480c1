"""The rows that are kept by id until their labels come, and the labels that came early."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, cast

import pyarrow as pa

from rocstream.columns.batch import Batch
from rocstream.monitor.store.session import Session

Id: TypeAlias = int | str
# The values bound to one statement. SQLite allows 999 at the least.
_A_STATEMENT = 900


class KeptRows:
    """Rows are numbered. A chunk holds those of one window from its `first` on."""

    def __init__(self, session: Session) -> None:
        self._db, self._require = session.db, session.require

    def number_new(self, ids: Sequence[Id], rows: Sequence[int]) -> int:
        """Record the row of each id that has none yet, and count those."""
        pairs: list[Id] = [0] * (2 * len(ids))
        pairs[::2], pairs[1::2] = ids, rows
        before = self._db.total_changes
        # Many rows to a statement cost half as much as one statement for each.
        for first in range(0, len(pairs), _A_STATEMENT):
            some = pairs[first : first + _A_STATEMENT]
            marks = ",".join(["(?,?)"] * (len(some) // 2))
            self._db.execute(f"INSERT OR IGNORE INTO ids VALUES {marks}", some)
        return self._db.total_changes - before

    def numbers(self, ids: Sequence[Id]) -> dict[Id, int]:
        return dict(self._where_in("SELECT id, row FROM ids", ids))

    def add_chunk(self, first: int, start: int, arrived: int, labels: bytes, rows: Any) -> None:
        chunk = (first, start, arrived, labels, rows)
        self._db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", chunk)

    def chunk_with(self, row: int) -> Any:
        """Its first row, its window and its labels."""
        query = "SELECT first, start, labels FROM chunks WHERE first <= ? ORDER BY 1 DESC LIMIT 1"
        found = self._db.execute(query, (row,)).fetchone()
        self._require(found and isinstance(found[2], bytes) and row < found[0] + len(found[2]))
        return found

    def relabel_chunk(self, first: int, labels: bytes) -> None:
        self._db.execute("UPDATE chunks SET labels = ? WHERE first = ?", (labels, first))

    def chunks(self, start: int) -> Iterator[tuple[Batch, bytes]]:
        """The rows of each, and their labels."""
        query = "SELECT columns, labels FROM chunks WHERE start = ?"
        for columns, labels in self._db.execute(query, (start,)):
            rows = None
            with suppress(pa.ArrowException, OSError, ValueError, TypeError, LookupError):
                rows = Batch.from_bytes(columns, "the store")
            self._require(rows is not None and len(rows) == len(labels))
            yield cast(Batch, rows), labels

    def windows_idle(self, started_by: int, arrived_by: int) -> list[int]:
        query = "SELECT start FROM chunks WHERE start <= ? GROUP BY start HAVING max(arrived) <= ?"
        return [start for (start,) in self._db.execute(query, (started_by, arrived_by))]

    def forget(self, start: int, ids: Iterable[Sequence[Id]]) -> None:
        for some in ids:
            self._where_in("DELETE FROM ids", some)
        self._db.execute("DELETE FROM chunks WHERE start = ?", (start,))

    def add_early_labels(self, labels: Iterable[tuple[Id, int, int]]) -> None:
        self._db.executemany("REPLACE INTO early_labels VALUES (?, ?, ?)", labels)

    def count_early_labels(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM early_labels").fetchone()[0])

    def take_early_labels(self, ids: Sequence[Id]) -> dict[Id, int]:
        if not self._db.execute("SELECT 1 FROM early_labels").fetchone():
            return {}
        early = dict(self._where_in("SELECT id, label FROM early_labels", ids))
        self._where_in("DELETE FROM early_labels", list(early))
        return early

    def expire_early_labels(self, arrived_by: int) -> int:
        query = "DELETE FROM early_labels WHERE arrived <= ?"
        return self._db.execute(query, (arrived_by,)).rowcount

    def _where_in(self, statement: str, ids: Sequence[Id]) -> list[Any]:
        found: list[Any] = []
        for first in range(0, len(ids), _A_STATEMENT):
            some = ids[first : first + _A_STATEMENT]
            found += self._db.execute(
                f"{statement} WHERE id IN ({','.join('?' * len(some))})", some
            )
        return found
