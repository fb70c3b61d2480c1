"""Reads Parquet: each thread decodes whole row groups of its own, a batch at a time."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from threading import get_ident
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rocstream.columns.batch import BATCH_ROWS, Batch, Piece, RowLocation, file_errors
from rocstream.errors import InputError
from rocstream.sources import names as naming
from rocstream.sources.conditions import Condition
from rocstream.sources.expression_text import mentioned, tests_for_null
from rocstream.sources.files import File
from rocstream.sources.request import EXPRESSION, ROW_COUNT, Request

_LOCAL_BUFFER = 1 << 20
# Looking for the footer reads this much anyway, so a smaller file is read once, whole.
_SMALL_FILE = 1 << 16
# From this many rows on, text with few distinct values decodes faster as a dictionary.
_DICTIONARY_ROWS = 4096
_DELTAS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # which pyarrow cannot decode that way
# A remote row group is fetched whole, in a few joined requests, unless its columns pass this.
_REMOTE_BUFFER = 1 << 24


def pieces(file: File, request: Request) -> Iterator[Piece]:
    """A piece for about each batch's worth of row groups."""
    reader = ParquetReader(file, request)
    yield from map(reader.batches, reader.runs(BATCH_ROWS))


class ParquetReader:
    """An open file, whose handle and metadata the threads share."""

    def __init__(self, file: File, request: Request) -> None:
        self._file, self._request = file, request
        self._readers: dict[int, pq.ParquetReader] = {}  # by thread
        self._metadata: Any = None
        self._categories: list[int] = []
        self._buffer = _LOCAL_BUFFER if file.is_local else _REMOTE_BUFFER
        with file_errors(file.name, "Parquet"):
            self._handle = file.filesystem.open_input_file(file.path)
            if file.size is not None and file.size <= _SMALL_FILE:
                self._handle, self._buffer = pa.BufferReader(self._handle.read_buffer()), 0
            first = self._open(whole=False)
            self._metadata = metadata = first.metadata
            self._schema = first.schema_arrow
            uses = request.select(self._schema.names, file.name, file.partition)
            paths = first.column_paths
            sizes = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        self._starts = list(accumulate(sizes, initial=0))
        self._columns = [i for i, path in enumerate(paths) if path[0] in uses]
        if len(self._columns) > len(uses):
            self._columns = self._named_fields(paths, uses)
        if self._starts[-1] >= _DICTIONARY_ROWS:
            groups = range(len(sizes))
            self._categories = [
                i
                for i in self._columns
                if len(paths[i]) == 1
                and uses[paths[i][0]] & {"label", "by"}
                and metadata.schema.column(i).physical_type == "BYTE_ARRAY"
                and not pa.types.is_decimal(self._schema.field(paths[i][0]).type)
                and not any(_DELTAS & {*metadata.row_group(g).column(i).encodings} for g in groups)
            ]
        if not self._categories:
            self._readers[get_ident()] = first

    def runs(self, rows: int) -> Iterator[list[int]]:
        """The row groups to read, in runs of neighbours that hold about `rows` rows."""
        starts, run = self._starts, list[int]()
        for group in self._wanted_groups():
            if run and (group != run[-1] + 1 or starts[group + 1] - starts[run[0]] > rows):
                yield run
                run = []
            run.append(group)
        if run:
            yield run

    def batches(self, groups: list[int]) -> Iterator[Batch]:
        file, row = self._file, self._starts[groups[0]]
        bytes_a_row = (file.size or 0) / max(self._starts[-1], 1)
        with file_errors(file.name, "Parquet"):
            reader = self._reader(groups)
            for decoded in reader.iter_batches(BATCH_ROWS, groups, self._columns, False):
                batch = self._request.pick(decoded, RowLocation(file.name, row), file.partition)
                batch.progress = len(decoded) * bytes_a_row
                row += len(decoded)
                yield batch
            if row != self._starts[groups[-1] + 1]:
                raise OSError("it holds fewer rows than its footer says")

    def _open(self, whole: bool) -> pq.ParquetReader:
        # What pq.ParquetFile wraps: that class spends Python time on every column of every file.
        reader = pq.ParquetReader()
        reader.open(
            self._handle,
            metadata=self._metadata,
            read_dictionary=self._categories or None,
            pre_buffer=whole,
            buffer_size=0 if whole else self._buffer,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
            arrow_extensions_enabled=True,
        )
        return reader

    def _reader(self, groups: list[int]) -> pq.ParquetReader:
        if self._buffer and not self._file.is_local:
            chunks = (self._metadata.row_group(g).column(c) for g in groups for c in self._columns)
            size = sum(chunk.total_compressed_size for chunk in chunks)
            return self._open(whole=size <= _REMOTE_BUFFER)
        if (thread := get_ident()) not in self._readers:
            self._readers[thread] = self._open(whole=False)
        return self._readers[thread]

    def _named_fields(self, paths: list[list[str]], uses: dict[str, set[str]]) -> list[int]:
        """The columns to decode: of a struct, only the fields that are named."""
        named = [
            list(naming.find_path(name, self._schema, self._file.name, use))
            for name, use in self._request.named()
            if naming.split(name, self._schema.names)[0]
        ]
        named += [[name] for name, use in uses.items() if use & {EXPRESSION, ROW_COUNT}]
        return [i for i in self._columns if any(paths[i][: len(path)] == path for path in named)]

    def _wanted_groups(self) -> Sequence[int]:
        groups = self._file.row_groups
        groups = range(len(self._starts) - 1) if groups is None else groups
        if len(groups) < 2 or not self._request.filters:
            return groups
        from pyarrow import dataset

        with file_errors(self._file.name, "Parquet"):
            fragment = dataset.ParquetFileFormat().make_fragment(self._handle, row_groups=groups)
        for part in self._request.filters:
            try:
                part = part.for_statistics(self._schema) if isinstance(part, Condition) else part
                if part is None or tests_for_null(part):  # some pyarrows skip all-null groups
                    continue
                names = mentioned(part, self._schema.names)
                kinds = [field.type for field in self._schema if field.name in names]
                # Statistics leave out NaN, so they cannot rule out rows of a float column.
                if not any(pa.types.is_floating(k) or pa.types.is_nested(k) for k in kinds):
                    fragment = fragment.subset(filter=part, schema=self._schema)
            except (InputError, pa.ArrowException):
                continue  # it needs partition keys or text read as numbers: the rows will tell
        return [group.id for group in fragment.row_groups]
