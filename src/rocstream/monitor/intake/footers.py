"""Spares the time column where a Parquet footer already places a row group in one window.

Decoding distinct timestamps takes twice as long as all the rest of a fold.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from rocstream.columns.batch import Batch, Piece, file_errors
from rocstream.errors import CellError
from rocstream.monitor.calendar import now
from rocstream.monitor.intake.scores import ScoreRequest, without
from rocstream.monitor.intake.times import place, read_times
from rocstream.monitor.settings import Settings
from rocstream.sources.files import File
from rocstream.sources.source import Source, file_source

# Each run of row groups opens the file anew, which smaller ones would not repay.
_FEWEST_ROWS = 1 << 15


def parquet_source(file: File, request: ScoreRequest, settings: Settings) -> Source:
    """The file's rows in order. A batch that lies in one window has only its ends as times."""
    timeless = replace(request, columns=without(request.columns, "time"))
    groups = list(enumerate(_row_group_windows(file, settings)))

    def pieces(threads: int) -> Iterator[Piece]:
        for starts, alike in groupby(groups, key=lambda group: group[1] and group[1][0]):
            numbers, known = zip(*alike, strict=True)
            part = file_source([replace(file, row_groups=numbers)], timeless if starts else request)
            ends = pa.concat_arrays([found[1] for found in known]) if starts else None
            for piece in part.pieces(threads):
                yield piece if ends is None else _timed(piece, ends)

    return Source(pieces, repeatable=True) if groups else file_source([file], request)


def _timed(piece: Piece, time: pa.Array) -> Iterator[Batch]:
    for batch in piece:
        yield replace(batch, columns=batch.columns | {"time": time})


def _row_group_windows(file: File, settings: Settings) -> list[tuple[list[int], pa.Array] | None]:
    """For each row group that lies in one window, that and its oldest and newest time."""
    with file_errors(file.name, "Parquet"), file.filesystem.open_input_file(file.path) as handle:
        reader = pq.ParquetFile(handle)
        footer, schema = reader.metadata, reader.schema_arrow
    leaves = [footer.schema.column(i).path for i in range(footer.num_columns)]
    if leaves.count(settings.time) != 1 or schema.names.count(settings.time) != 1:
        return []
    kind, leaf = schema.field(settings.time).type, leaves.index(settings.time)
    if not pa.types.is_timestamp(kind) or footer.schema.column(leaf).physical_type != "INT64":
        return []

    def window(number: int) -> tuple[list[int], pa.Array] | None:
        group = footer.row_group(number)
        found = group.column(leaf).statistics if group.num_rows >= _FEWEST_ROWS else None
        if not (found and found.has_min_max and found.has_null_count) or found.null_count:
            return None
        ends = pa.array([found.min_raw, found.max_raw], pa.int64()).view(kind)
        try:
            times = read_times(ends, settings.calendar, None)
        except CellError:
            return None  # the rows will tell which is wrong
        if times.newest > now():
            return None  # some may have to be set aside
        placed = place(times, settings.calendar)
        return (placed.starts, ends) if placed.codes is None else None

    return [window(number) for number in range(footer.num_row_groups)]
