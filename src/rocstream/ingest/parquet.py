"""Reads Parquet: each thread decodes whole row groups of its own, a batch at a time."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from threading import local
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rocstream.errors import InputError
from rocstream.ingest import names as naming
from rocstream.ingest.batch import BATCH_ROWS, Batch, Piece, Place, reading
from rocstream.ingest.buffers import is_bytes, is_text
from rocstream.ingest.conditions import Condition
from rocstream.ingest.files import File
from rocstream.ingest.request import Request

_LOCAL_BUFFER = 1 << 20
# A remote row group is fetched whole, in a few joined requests, unless its columns pass this.
_REMOTE_BUFFER = 1 << 24


def parquet_pieces(file: File, request: Request, split: bool) -> Iterator[Piece]:
    """One piece for the file or, with `split`, one for about each batch's worth of row groups."""
    if not split:
        yield _whole(file, request)
        return
    reader = ParquetReader(file, request)
    for groups in reader.runs(BATCH_ROWS):
        yield reader.batches(groups)


def _whole(file: File, request: Request) -> Iterator[Batch]:
    reader = ParquetReader(file, request)
    for groups in reader.runs(BATCH_ROWS):
        yield from reader.batches(groups)


class ParquetReader:
    """An open file, whose handle and metadata the threads share."""

    def __init__(self, file: File, request: Request) -> None:
        self._file, self._request = file, request
        self._threads = local()
        self._metadata = None
        self._categories: list[str] = []
        with reading(file.name, "Parquet"):
            self._handle = file.filesystem.open_input_file(file.path)
            first = self._open(whole=False)
            self._metadata, self._schema = first.metadata, first.schema_arrow
        uses = request.select(self._schema.names, file.name, file.partition)
        self._columns = self._leaves(uses)
        # Text with few distinct values decodes many times faster as a dictionary.
        for name, use in uses.items():
            kind = self._schema.field(name).type if use & {"label", "by"} else None
            if kind is not None and (is_text(kind) or is_bytes(kind)):
                self._categories.append(name)
        if file.is_local and not self._categories:
            self._threads.reader = first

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
        with reading(file.name, "Parquet"):
            reader = self._reader(groups)
            for decoded in reader.iter_batches(
                BATCH_ROWS, groups, self._columns, use_threads=False
            ):
                batch = self._request.pick(decoded, Place(file.name, row), file.partition)
                batch.progress = len(decoded) * bytes_a_row
                row += len(decoded)
                yield batch
            if row != self._starts[groups[-1] + 1]:
                raise OSError("it holds fewer rows than its footer says")

    @cached_property
    def _starts(self) -> list[int]:
        metadata: Any = self._metadata
        if metadata.num_row_groups == 1:
            return [0, metadata.num_rows]
        sizes = (metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
        return list(accumulate(sizes, initial=0))

    def _open(self, whole: bool) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._handle,
            metadata=self._metadata,
            read_dictionary=self._categories or None,
            pre_buffer=whole,
            buffer_size=0 if whole else _LOCAL_BUFFER if self._file.is_local else _REMOTE_BUFFER,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
        )

    def _reader(self, groups: list[int]) -> pq.ParquetFile:
        if not self._file.is_local:
            rows = self._starts[groups[-1] + 1] - self._starts[groups[0]]
            return self._open(whole=8 * rows <= _REMOTE_BUFFER)
        if not hasattr(self._threads, "reader"):
            self._threads.reader = self._open(whole=False)
        return self._threads.reader

    def _leaves(self, uses: dict[str, set[str]]) -> list[str]:
        """The columns to decode: of a struct, only the fields that are named."""
        structs = [name for name in uses if pa.types.is_struct(self._schema.field(name).type)]
        if not structs:
            return list(uses)
        whole = {
            name for name, use in uses.items() if name not in structs or "an expression" in use
        }
        named = [
            naming.find_path(name, self._schema, self._file.name, use)
            for name, use in self._request.named()
            if naming.split(name, self._schema.names)[0]
        ]
        return sorted(whole | {".".join(path) for path in named if path[0] not in whole})

    def _wanted_groups(self) -> Sequence[int]:
        groups = self._file.row_groups
        groups = range(len(self._starts) - 1) if groups is None else groups
        if len(groups) < 2 or not self._request.filters:
            return groups
        from pyarrow import dataset

        with reading(self._file.name, "Parquet"):
            fragment = dataset.ParquetFileFormat().make_fragment(self._handle, row_groups=groups)
        for part in self._request.filters:
            try:
                if isinstance(part, Condition):
                    part = part.expression(self._schema, "")
                kinds = [
                    self._schema.field(n).type for n in naming.mentioned(part, self._schema.names)
                ]
                # Statistics leave out NaN, so they cannot rule out rows of a float column.
                if not any(pa.types.is_floating(k) or pa.types.is_nested(k) for k in kinds):
                    fragment = fragment.subset(filter=part, schema=self._schema)
            except (InputError, pa.ArrowException):
                continue  # it needs partition keys or text read as numbers: the rows will tell
        return [group.id for group in fragment.row_groups]
