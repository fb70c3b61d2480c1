"""Reads tables and data frames, known by their methods so that none becomes a dependency."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from rocstream.columns.batch import BATCH_ROWS, Batch, Piece, RowLocation, file_errors
from rocstream.columns.buffers import values, wrap
from rocstream.errors import InputError, quote
from rocstream.sources.arrays import as_column, check_aligned
from rocstream.sources.names import matches
from rocstream.sources.request import EXPRESSION, NO_PARTITION, Partition, Request


def library(source: Any) -> str:
    """The package of the source's class, or of the frame class that it derives from."""
    packages = [kind.__module__.partition(".")[0].strip("_") for kind in type(source).__mro__]
    known = ("pandas", "polars", "duckdb", "pyspark")
    return next((package for package in packages if package in known), packages[0])


def is_table(source: Any) -> bool:
    """Whether the source is in memory, and so can be read again and by any thread."""
    if isinstance(source, (pa.RecordBatch, pa.Table, Mapping)):
        return True
    eager = library(source) in ("pandas", "polars") and not hasattr(type(source), "collect")
    return eager and hasattr(type(source), "columns")


class Table:
    """The wanted columns of a source in memory."""

    def __init__(self, source: Any, request: Request, origin: str) -> None:
        self._request, self._origin = request, origin
        self._bfloat16: frozenset[str] = frozenset()
        if isinstance(source, pa.RecordBatch) and not request.filters:
            self._batches = [source]
        else:
            source, self._bfloat16 = _to_table(source, request, origin)
            self._batches = source.to_batches()
        self.n_rows: int = source.num_rows

    def pieces(self, row: int = 0) -> Iterator[Piece]:
        """The rows, numbered on from `row`."""
        for batch in self._batches:
            yield from sliced(batch, self._request, self._origin, row, bfloat16=self._bfloat16)
            row += len(batch)


def sliced(
    batch: pa.RecordBatch,
    request: Request,
    origin: str,
    row: int,
    partition: Partition = NO_PARTITION,
    bfloat16: frozenset[str] = frozenset(),
) -> list[Piece]:
    """A decoded batch of any size, as pieces that suit a thread."""
    if len(batch) <= BATCH_ROWS:
        return [_picked(batch, request, RowLocation(origin, row), partition, bfloat16)]
    return [
        _picked(
            batch.slice(i, BATCH_ROWS), request, RowLocation(origin, row + i), partition, bfloat16
        )
        for i in range(0, len(batch), BATCH_ROWS)
    ]


def _picked(
    batch: pa.RecordBatch,
    request: Request,
    location: RowLocation,
    keys: Partition,
    bfloat16: frozenset[str],
) -> Iterator[Batch]:
    picked = request.pick(batch, location, keys)
    picked.bfloat16 = bfloat16
    yield picked


def stream_of(source: Any, request: Request) -> Any:
    """The tables of a lazy frame, a query or an Arrow stream; None for any other source."""
    package, origin = library(source), "the stream"
    if package == "polars" and hasattr(source, "collect_batches"):
        wanted = request.select(source.collect_schema().names(), origin)
        return iter(source.select(list(wanted)).collect_batches(chunk_size=BATCH_ROWS))
    if package == "duckdb" and hasattr(source, "project"):
        quoted = (name.replace('"', '""') for name in request.select(source.columns, origin))
        source = source.project(", ".join(f'"{name}"' for name in quoted))
    if not isinstance(source, pa.RecordBatchReader):
        if not hasattr(source, "__arrow_c_stream__"):
            return None
        try:
            source = pa.RecordBatchReader.from_stream(source)
        except pa.ArrowInvalid:
            return None  # a single column
    request.select(source.schema.names, origin)
    return _read_stream(source)


def _read_stream(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    with file_errors("the stream", "Arrow"):
        yield from reader


def _to_table(frame: Any, request: Request, origin: str) -> tuple[pa.Table, frozenset[str]]:
    """Only the wanted columns: the others may be slow or impossible to convert."""
    if isinstance(frame, pa.RecordBatch | pa.Table):
        wanted = frame.select(list(request.select(frame.schema.names, origin)))
        return pa.Table.from_arrays(wanted.columns, schema=wanted.schema), frozenset()
    labels = list(frame if isinstance(frame, Mapping) else frame.columns)
    index = frame.index.names if library(frame) == "pandas" else ()
    labels += (levels := [name for name in index if name is not None and name not in labels])
    names = [str(label) for label in labels]
    columns, narrow, wanted = {}, set(), request.select(names, origin)
    if isinstance(frame, Mapping):
        check_aligned({quote(name): frame[labels[names.index(name)]] for name in wanted})
    for name, uses in wanted.items():
        label = labels[names.index(name)]
        own = frame.index.get_level_values(label).to_series() if label in levels else frame[label]
        columns[name], is_narrow = as_column(own, name)
        if EXPRESSION in uses and library(frame) == "pandas" and not request.asks_for_nan:
            columns[name] = _nan_as_null(columns[name])
        if is_narrow and "score" in uses:
            narrow |= {r for r, c in request.columns.items() if name in matches(str(c), names)}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{quote(name)} has {len(c)}" for name, c in columns.items())
        raise InputError(f"The columns differ in length: {lengths}. Pass one value for each row.")
    return pa.table(columns), frozenset(narrow)


def _nan_as_null(column: pa.Array) -> pa.Array:
    """As pandas means it, and writes it to files."""
    if not pa.types.is_floating(column.type) or column.null_count:
        return column
    floats = values(column)
    return wrap(floats, floats == floats)
