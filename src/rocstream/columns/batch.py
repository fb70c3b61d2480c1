"""What every reader yields, and how an error finds its place in the source."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar

import pyarrow as pa

from rocstream.columns.buffers import compute, filterable, values, wrap
from rocstream.errors import CellError, InputError, UnreadableError, printable, quote
from rocstream.kernels.jit import Array

# Large enough that Python's share of a batch is small, and small enough to stay in the cache.
BATCH_ROWS = 1 << 17
# With this many rows, the cost of handling a batch no longer matters.
_ENOUGH_ROWS = 1 << 15
T = TypeVar("T")


@dataclass(slots=True)
class RowLocation:
    """Where a batch's rows come from."""

    origin: str
    first_row: int = 0
    positions: Callable[[int], int] | None = None  # where rows before this batch were left out
    line_of: Callable[[int], int] | None = None  # for text files

    def __call__(self, row: int | None) -> str:
        origin = printable(self.origin)
        if row is None:
            return origin
        row = row if self.positions is None else self.positions(row)
        if self.line_of is not None:
            return f"{origin}, {line(self.line_of(row))}"
        return f"{origin}, row {self.first_row + row + 1} (counting from 1)"

    def where(self, mask: pa.Array) -> "RowLocation":
        """The location of the rows that pass a filter."""
        return self.moved(lambda row: int(values(compute().indices_nonzero(mask))[row]))

    def moved(self, former: Callable[[int], int]) -> "RowLocation":
        """The location of rows that each had a `former` place here."""
        own = self.positions
        return replace(self, positions=former if own is None else lambda row: own(former(row)))

    def error(self, column: str, cell: CellError) -> InputError:
        return InputError(f"{self(cell.row)}, column {quote(column)}: {cell}", **cell.suggested)


@dataclass(slots=True)
class Batch:
    """The requested columns of some rows, by role, after the filter."""

    columns: dict[str, pa.Array]
    location: RowLocation
    decimal: str | None = None  # the decimal mark of numbers in text, where it is known
    bfloat16: frozenset[str] = frozenset()  # roles that were widened, since Arrow lacks the type
    pair_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a frame's, by role
    progress: float = 0  # its share of the source's size

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def read(self, role: str, name: object, reader: Callable[[pa.Array], T]) -> T:
        """Apply `reader` to a column, and give its errors their location."""
        try:
            return reader(self.columns[role])
        except CellError as error:
            raise self.location.error(str(name), error) from None

    def where(self, kept: Array) -> "Batch":
        mask = wrap(kept)
        columns = {role: filterable(column).filter(mask) for role, column in self.columns.items()}
        return replace(self, columns=columns, location=self.location.where(mask))

    def part(self, start: int, stop: int) -> "Batch":
        columns = {role: column[start:stop] for role, column in self.columns.items()}
        location, share = self.location.moved(start.__add__), (stop - start) / len(self)
        return replace(self, columns=columns, location=location, progress=share * self.progress)

    def take(self, places: Array) -> "Batch":
        indices = wrap(places)
        columns = {role: filterable(column).take(indices) for role, column in self.columns.items()}
        return replace(self, columns=columns, location=self.location.moved(places.item))

    def to_bytes(self) -> pa.Buffer:
        """An Arrow stream of the rows, which does not say where they came from."""
        notes = {"read_as": json.dumps([self.decimal, sorted(self.bfloat16)])}
        rows, stream = pa.record_batch(self.columns, metadata=notes), pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, rows.schema) as writer:
            writer.write_batch(rows)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, origin: str) -> "Batch":
        rows = pa.ipc.open_stream(data).read_next_batch()
        rows.validate(full=True)
        decimal, bfloat16 = json.loads(rows.schema.metadata[b"read_as"])
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        return cls(columns, RowLocation(origin), decimal, frozenset(bfloat16))

    def pieces(self) -> list["Piece"]:
        """A batch of arrays of any size, as pieces that suit a thread."""
        starts = range(0, len(self), BATCH_ROWS)
        return [[self.part(start, min(start + BATCH_ROWS, len(self)))] for start in starts]


# A unit of work. It reads only when it is iterated, which any one thread may do.
Piece: TypeAlias = Iterable[Batch]


def by_role(index: int) -> str:
    return f"by:{index}"


def gathered(
    batches: Iterable[T], kind: Callable[[T], object], most_rows: int = _ENOUGH_ROWS
) -> Iterator[list[T]]:
    """Runs of small neighbours of one kind, which are cheaper to handle once they are joined."""
    run: list[T] = []
    run_kind, n_rows = None, 0
    for batch in batches:
        own_kind, size = kind(batch), len(batch)  # type: ignore[arg-type]
        if run and (own_kind != run_kind or n_rows + size > most_rows):
            yield run
            run, n_rows = [], 0
        run.append(batch)
        run_kind, n_rows = own_kind, n_rows + size
    if run:
        yield run


def line(number: int) -> str:
    return f"row {number} (line {number} of the file)"


@contextmanager
def file_errors(origin: str, kind: str) -> Iterator[None]:
    """Name the file in what pyarrow and the system raise about it."""
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError):
            raise
        raise UnreadableError(
            f"{printable(origin)} cannot be read as {kind}: {printable(error).rstrip('.')}. "
            "If it is damaged or still being written, replace it or leave it out."
        ) from error
