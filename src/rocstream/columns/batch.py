"""What every reader yields, and how an error finds its place in the source."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

import pyarrow as pa

from rocstream.errors import CellError, InputError, printable, quote

# Large enough that Python's share of a batch is small, and small enough to stay in the cache.
BATCH_ROWS = 1 << 17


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

    def error(self, column: str, cell: CellError) -> InputError:
        return InputError(f"{self(cell.row)}, column {quote(column)}: {cell}")


@dataclass(slots=True)
class Batch:
    """The requested columns of some rows, by role, after the filter."""

    columns: dict[str, pa.Array]
    location: RowLocation
    decimal: str | None = None  # the decimal mark of numbers in text, where it is known
    bfloat16: frozenset[str] = frozenset()  # roles that were widened, since Arrow lacks the type
    progress: float = 0  # its share of the source's size

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def pieces(self) -> list["Piece"]:
        """A batch of arrays of any size, as pieces that suit a thread."""

        def part(start: int) -> Batch:
            columns = {
                role: column.slice(start, BATCH_ROWS) for role, column in self.columns.items()
            }
            return replace(self, columns=columns, location=RowLocation(self.location.origin, start))

        return [[part(start)] for start in range(0, self.n_rows, BATCH_ROWS)]


# A unit of work. It reads only when it is iterated, which any one thread may do.
Piece: TypeAlias = Iterable[Batch]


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
        raise InputError(
            f"{printable(origin)} cannot be read as {kind}: {printable(error).rstrip('.')}. "
            "If it is damaged or still being written, replace it or leave it out."
        ) from error
