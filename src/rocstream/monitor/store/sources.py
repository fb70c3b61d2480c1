"""The record of the files and batches that a feed has read, and of their parts in each window."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rocstream.monitor.calendar import now
from rocstream.monitor.sketch import BLUR, Part, Sketch
from rocstream.monitor.store.session import Session

# The source of tables without a batch_id, and of whatever a store of schema 1 held.
UNRECORDED = 0
_COLUMNS = (
    "number, is_file, name, size, modified, digest, n_rows, counted, due, departed, sketch NOT NULL"
)
_IN_PLACE = (
    "FROM sources INDEXED BY sources_in_place "
    "WHERE is_file AND counted AND oldest NOT NULL AND departed IS NULL AND name NOT NULL"
)
# A window keeps each source's state while they take no more than this. Past it, taking a source
# out means reading the others again.
_MOST_PART_BYTES = 1 << 18


class Record(NamedTuple):
    number: int
    is_file: bool
    name: str | None
    size: int | None = None
    modified: int | None = None
    digest: bytes | None = None
    n_rows: int | None = None
    counted: bool = True
    due: int | None = None
    departed: bool | None = None  # whether its folder has been seen without it
    sketched: bool = True  # not if a store of schema 1 has read it

    @property
    def is_due(self) -> bool:
        return self.due is not None and self.due <= now()


class SourcesRead:
    def __init__(self, session: Session, feed: str) -> None:
        self._session, self._db, self._feed = session, session.db, feed

    def named(self, name: str, *, is_file: bool = True) -> Record | None:
        return next(
            self._where("feed = ? AND is_file = ? AND name = ?", self._feed, is_file, name), None
        )

    def numbered(self, number: int) -> Record | None:
        return next(self._where("number = ?", number), None)

    def with_digest(self, digest: bytes) -> list[Record]:
        return list(self._where("digest = ? AND +feed = ? AND name NOT NULL", digest, self._feed))

    def unsketched_files(self) -> list[Record]:
        return list(self._where("feed = ? AND is_file AND counted AND sketch IS NULL", self._feed))

    def in_place_before(self, moment: float) -> Iterator[Record]:
        found = self._db.execute(f"SELECT {_COLUMNS} {_IN_PLACE} AND newest < ?", (moment,))
        return map(Record._make, found)

    def has_counted_before(self, moment: float) -> bool:
        return any(self._where("newest < ? AND is_file AND counted LIMIT 1", moment))

    def is_current(self, name: str, size: int | None, modified: int | None) -> bool:
        """Whether a file has been read as it is, and is not due."""
        query = (
            "SELECT due FROM sources "
            "WHERE feed = ? AND is_file = 1 AND name = ? AND size = ? AND modified IS ?"
        )
        found = self._db.execute(query, (self._feed, name, size, modified)).fetchone()
        return found is not None and (found[0] is None or found[0] > now())

    def overlapping(self, sketch: Sketch, *, batches: bool) -> list[tuple[Record, int]]:
        """The sources that have rows in its windows and its time, each with its total of hashes."""
        query = (
            f"SELECT {_COLUMNS.replace('n_rows', 'sources.n_rows')}, sum(total) FROM parts "
            "CROSS JOIN sources ON source = number WHERE start BETWEEN ? AND ? "
            "AND oldest <= ? AND newest >= ? AND (is_file OR ?) GROUP BY number"
        )
        span = min(sketch.parts), max(sketch.parts), sketch.newest + BLUR, sketch.oldest - BLUR
        found = self._db.execute(query, (*span, batches))
        return [(Record(*record), total) for *record, total in found]

    def next_number(self) -> int:
        return int(self._db.execute("SELECT total(seq) + 1 FROM sqlite_sequence").fetchone()[0])

    def add(self, *, is_file: bool, sketched: bool = True) -> int:
        """The number of a new source, which has no name until it is remembered."""
        query = "INSERT INTO sources (feed, is_file, counted, sketch) VALUES (?, ?, 1, ?)"
        values = self._feed, is_file, b"" if sketched else None
        return int(self._db.execute(query, values).lastrowid or 0)

    def remember(self, record: Record) -> None:
        """Whichever source had its name before loses it."""
        self._db.execute(
            "UPDATE sources SET name = NULL WHERE feed = ? AND is_file = ? AND name = ?",
            (self._feed, record.is_file, record.name),
        )
        self._db.execute(
            "UPDATE sources SET name = ?, size = ?, modified = ?, digest = ?, n_rows = ?, "
            "counted = ?, due = ?, departed = NULL WHERE number = ?",
            (*record[2:-2], record.number),
        )

    def delete(self, number: int) -> None:
        self._db.execute("DELETE FROM parts WHERE source = ?", (number,))
        self._db.execute("DELETE FROM sources WHERE number = ?", (number,))

    def sketch(self, number: int) -> Sketch | None:
        """None for a source that had no rows."""
        query = "SELECT sketch FROM sources WHERE number = ? AND length(sketch)"
        if (found := self._db.execute(query, (number,)).fetchone()) is None:
            return None
        query = "SELECT start, n_rows, total, label_total FROM parts WHERE source = ?"
        parts = {start: Part(*part) for start, *part in self._db.execute(query, (number,))}
        try:
            return Sketch.from_bytes(found[0], parts)
        except (ValueError, TypeError):
            self._session.require(False)
            raise

    def add_sketch(self, number: int, sketch: Sketch) -> None:
        self._db.executemany(
            "INSERT INTO parts VALUES (?, ?, ?, ?, ?) ON CONFLICT (start, source) DO UPDATE SET "
            "n_rows = n_rows + excluded.n_rows, total = (total + excluded.total) % (1 << 32), "
            "label_total = (label_total + excluded.label_total) % (1 << 32)",
            [(start, number, *part) for start, part in sketch.parts.items()],
        )
        if number != UNRECORDED:
            whole = Sketch.of([*filter(None, [self.sketch(number)]), sketch])
            query = "UPDATE sources SET oldest = ?, newest = ?, sketch = ? WHERE number = ?"
            self._db.execute(query, (whole.oldest, whole.newest, whole.to_bytes(), number))

    def unrecorded_rows(self, starts: Iterable[int]) -> dict[int, int]:
        query = "SELECT start, n_rows FROM parts WHERE start = ? AND source = 0"
        return {k: n for start in starts for k, n in self._db.execute(query, (start,))}

    def count_rows(self, parts: Iterable[tuple[int, int]]) -> int:
        """Each part is a window's start and a source."""
        query = "SELECT n_rows FROM parts WHERE start = ? AND source = ?"
        return sum(n for part in parts for (n,) in self._db.execute(query, part))

    def counted_in(self, start: int) -> set[int]:
        query = (
            "SELECT source FROM parts LEFT JOIN sources ON source = number "
            "WHERE start = ? AND counted IS NOT 0"
        )
        return {source for (source,) in self._db.execute(query, (start,))}

    def remove_parts(self, parts: Iterable[tuple[int, int]]) -> None:
        for start, source in parts:
            self._db.execute("DELETE FROM parts WHERE start = ? AND source = ?", (start, source))
            self.discard_states(start, [source])

    def files_in_place(self) -> list[tuple[int, str]]:
        """The numbers and names of the files that count, and have not been seen to go."""
        return self._db.execute(f"SELECT number, name {_IN_PLACE}").fetchall()

    def mark_departed(self, number: int) -> None:
        self._db.execute("UPDATE sources SET departed = 1 WHERE number = ?", (number,))

    def mark_unsketched_due(self) -> None:
        self._db.execute(
            "UPDATE sources SET due = 0 WHERE feed = ? AND sketch IS NULL", (self._feed,)
        )

    def forget_digests(self) -> None:
        """So that a file that grows is read from its start."""
        query = "UPDATE sources SET digest = NULL WHERE feed = ? AND sketch NOT NULL"
        self._db.execute(query, (self._feed,))

    def stop_counting(self, number: int) -> None:
        self._db.execute("UPDATE sources SET counted = 0 WHERE number = ?", (number,))

    def state_sizes(self, start: int, sources: Iterable[int]) -> Iterator[int | None]:
        query = (
            "SELECT total(length(labelled)) + total(length(pending)) + total(length(excluded)) "
            "FROM states WHERE kind = ? AND start = ?"
        )
        for source in sources:
            yield self._db.execute(query, (part_kind(source), start)).fetchone()[0] or None

    def has_room(self, start: int, sources: Iterable[int]) -> bool:
        """Whether all these have their states, with room for another beside them."""
        total = 0
        for size in self.state_sizes(start, sources):
            if size is None or (total := total + size) > _MOST_PART_BYTES:
                return False
        return True

    def discard_states(self, start: int, sources: Iterable[int]) -> None:
        for source in sources:
            self._session.discard(part_kind(source), start)

    def mark_dropped(self, stop: int, *, for_good: bool) -> None:
        """Before windows are dropped: have their sources read again.

        If that is `for_good`, only once a later drop would have spared them.
        """
        self._db.execute(
            "UPDATE sources SET due = 0, dropped = NULL "
            "WHERE dropped > ?1 AND coalesce(newest, ?1) >= ?1",
            (stop,),
        )
        if not self._session.records(stop=stop, most=1):
            return
        self._db.execute(
            f"UPDATE sources SET {'dropped = ?1' if for_good else 'due = 0'} WHERE feed = ?2 AND "
            "CASE WHEN sketch IS NULL THEN 0 ELSE number END IN "
            "(SELECT source FROM parts WHERE start < ?1)",
            (stop, self._feed),
        )

    def _where(self, condition: str, *values: object) -> Iterator[Record]:
        query = f"SELECT {_COLUMNS} FROM sources WHERE {condition}"
        return map(Record._make, self._db.execute(query, values))


def part_kind(source: int) -> str:
    return f"part {source}"
