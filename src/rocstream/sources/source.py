"""Turns whatever a user passes as a source into pieces of work."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from rocstream.columns.batch import BATCH_ROWS, Batch, Piece, file_errors
from rocstream.errors import InputError
from rocstream.sources import frames
from rocstream.sources.files import File, check_unchanged, list_files
from rocstream.sources.formats import ARROW, CSV, PARQUET, Format, by_start
from rocstream.sources.formats.blocks import open_bytes
from rocstream.sources.request import Request
from rocstream.sources.small_files import joined
from rocstream.state.state import Matches

_PATH = (str, os.PathLike)
STANDARD_INPUT = "-"
_RUN_BYTES = 1 << 19
_TINY = 1 << 15


@dataclass(slots=True)
class Source:
    """Rows to read. `pieces` takes the number of threads that will share them."""

    pieces: Callable[[int], Iterable[Piece]]
    # Otherwise it is read once, by the caller's thread alone: a generator may be tied to its
    # thread, or reuse its buffers for the next batch.
    repeatable: bool
    files: Sequence[File] = ()
    n_rows: int | None = None  # known for a table
    listed: Callable[[], Sequence[File]] = tuple  # lists its files anew
    # For a join: after a pass, it checks the ids and says what became of them.
    matched: Callable[[], Matches] | None = None

    def batches(self) -> Iterator[Batch]:
        """All of them in order, for one thread."""
        return (batch for piece in self.pieces(1) for batch in piece)

    def confirm(self) -> Matches:
        """After a pass: refuse a blend of what a file held before and after a write."""
        if self.matched is not None:
            return self.matched()
        check_unchanged(self.files, self.listed)
        return Matches()

    @property
    def size(self) -> int | None:
        """What the batches' progress adds up to, where that is known."""
        known = all(f.size and not f.compression and f.format != ARROW for f in self.files)
        return sum(file.size or 0 for file in self.files) if known and self.files else None


def open_source(source: Any, request: Request, filesystem: Any = None) -> Source:
    if frames.is_table(source):
        table = frames.Table(source, request, "the table")
        return Source(lambda _: table.pieces(), True, n_rows=table.n_rows)
    paths = [source] if isinstance(source, _PATH) else source
    if isinstance(paths, list | tuple) and paths and all(isinstance(p, _PATH) for p in paths):
        named = [path for path in paths if path != STANDARD_INPUT]
        piped = [File(None, STANDARD_INPUT, "standard input", None, format=CSV)]
        files = list_files(named, filesystem) + piped[: len(paths) - len(named)]
        listed = partial(list_files, named, filesystem, required=False)
        return replace(file_source(files, request), listed=listed)
    dataset = sys.modules.get("pyarrow.dataset")  # whoever made one has paid for the import
    if dataset and isinstance(source, dataset.Dataset | dataset.Scanner | dataset.Fragment):
        return _dataset_source(source, request)
    if frames.library(source) == "pyspark":
        raise InputError("Only evaluate_stream and compare take a Spark DataFrame.")
    if (stream := frames.stream_of(source, request)) is not None:
        return Source(lambda _: _table_pieces(stream, request), False)
    if (
        isinstance(source, Iterable)
        and not hasattr(source, "read")
        and not hasattr(source, "shape")
    ):
        items = iter(source)
        first = list(islice(items, 1))
        if first and isinstance(first[0], _PATH):  # such as Path.glob()
            paths = [*first, *items]
            if all(isinstance(path, _PATH) for path in paths):
                return open_source(paths, request, filesystem)
        elif isinstance(source, list | tuple) and all(map(frames.is_table, source)):
            return Source(lambda _: _table_pieces(source, request), True)
        else:
            return Source(lambda _: _table_pieces(chain(first, items), request), False)
    raise _not_a_source(source)


def file_source(files: Sequence[File], request: Request) -> Source:
    files = _not_ruled_out(files, request) if request.filters else files
    total = sum(file.size or 0 for file in files)

    def batches(run: list[File]) -> Iterator[Batch]:
        for file in run:
            for piece in _file_pieces(file, request):
                yield from piece

    def pieces(threads: int) -> Iterator[Piece]:
        # Opening a tiny file is nearly all Python, in which threads only hold each other up.
        tiny = all(f.is_local and f.format == PARQUET and 0 < (f.size or 0) < _TINY for f in files)
        for run in [list(files)] if tiny and files else _runs(files):
            # A file is shared out only where it would hold up the rest.
            if len(run) > 1:
                yield joined(batches(run))
            elif len(files) < 4 * threads or (run[0].size or 0) * 4 * threads > total:
                yield from _file_pieces(run[0], request)
            else:
                yield batches(run)

    repeatable = not any(file.is_pipe for file in files)
    return Source(pieces, repeatable, files)


def _not_ruled_out(files: Sequence[File], request: Request) -> list[File]:
    """The files whose partition keys may pass the filter.

    A file's own column wins over a key. So a key decides nothing where it is null, or the same for
    all files, as is that of a folder above them such as "country=all".
    """
    folders = {id(file.partition): file.partition for file in files}
    first = files[0].partition if files else {}
    varying = {key for keys in folders.values() for key in keys if keys[key] != first.get(key)}
    ruled_out = {
        folder
        for folder, keys in folders.items()
        if request.rules_out({k: v for k, v in keys.items() if k in varying and not v.null_count})
    }
    return [file for file in files if id(file.partition) not in ruled_out]


def _runs(files: Sequence[File]) -> Iterator[list[File]]:
    """Each file alone, but small local ones together. A remote one is mostly waiting."""
    run: list[File] = []
    room = 0
    for file in files:
        size = file.size if file.size and file.is_local else _RUN_BYTES + 1
        if size > room:
            yield from [run] if run else []
            run, room = [], _RUN_BYTES
        run.append(file)
        room -= size
    yield from [run] if run else []


def _file_pieces(file: File, request: Request) -> Iterator[Piece]:
    yield from format_of(file).pieces(file, request)


def format_of(file: File) -> Format:
    """By its ending or, failing that, by its first bytes."""
    if file.format or file.is_pipe:
        return file.format or CSV
    with file_errors(file.name, "data"):
        with file.filesystem.open_input_file(file.path) as raw:
            kind = by_start(raw.read(64))
        if file.compression and kind != PARQUET:  # whose ending may name its own codec
            with open_bytes(file) as stream:
                kind = by_start(stream.read(64))
    return kind or CSV


def _table_pieces(tables: Iterable[Any], request: Request) -> Iterator[Piece]:
    row = 0
    for table in _flattened(tables, request):
        selected = frames.Table(table, request, "the stream")
        yield from selected.pieces(row)
        row += selected.n_rows


def _flattened(tables: Iterable[Any], request: Request) -> Iterator[Any]:
    for table in tables:
        if frames.is_table(table):
            yield table
        elif (stream := frames.stream_of(table, request)) is not None:
            yield from stream
        else:
            raise _not_a_source(table)


def _dataset_source(source: Any, request: Request) -> Source:
    from pyarrow import dataset

    from rocstream.sources.datasets import parquet_files

    if isinstance(source, dataset.Scanner):
        return open_source(source.to_reader(), request)
    if (files := parquet_files(source, request)) is not None:
        return file_source(files, request)
    columns = list(request.select(source.schema.names, "the dataset"))

    def pieces(threads: int) -> Iterator[Piece]:
        with file_errors("the dataset", "a dataset"):
            batches = source.to_batches(
                columns=columns,
                batch_size=BATCH_ROWS,
                batch_readahead=1,
                fragment_readahead=1,
                use_threads=threads > 1,
            )
            yield from _table_pieces(batches, request)

    return Source(pieces, repeatable=True)


def _not_a_source(source: Any) -> InputError:
    return InputError(
        f"Cannot read rows from a {type(source).__name__}. Pass paths, a table, a data frame, or "
        "an iterable of those. For arrays of labels and scores, call evaluate() or update_arrays()."
    )
