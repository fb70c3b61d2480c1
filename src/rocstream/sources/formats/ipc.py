"""Reads Arrow IPC files, Feather among them, and IPC streams."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from rocstream.columns.batch import Piece, file_errors
from rocstream.sources.files import File
from rocstream.sources.formats import ARROW
from rocstream.sources.formats.blocks import open_bytes
from rocstream.sources.frames import sliced
from rocstream.sources.request import Request

_MAGIC = ARROW.magic[0]


def pieces(file: File, request: Request) -> Iterator[Piece]:
    row = 0
    with file_errors(file.name, "Arrow"):
        try:
            for batch in _read(file, request):
                batch.validate(full=True)  # the format has no checksums, and offsets are trusted
                yield from sliced(batch, request, file.name, row, file.partition)
                row += len(batch)
        except pa.ArrowMemoryError as error:  # a damaged length can be any number
            raise OSError(f"one of its batches does not fit in memory ({error})") from error


def _read(file: File, request: Request) -> Iterator[pa.RecordBatch]:
    def only_wanted(schema: pa.Schema) -> pa.ipc.IpcReadOptions:
        wanted = request.select(schema.names, file.name, file.partition)
        return pa.ipc.IpcReadOptions(included_fields=list(map(schema.get_field_index, wanted)))

    if file.is_pipe:
        with open_bytes(file) as stream:
            yield from pa.ipc.open_stream(stream)
            yield from _further_streams(stream)
        return
    with open_bytes(file) as stream:
        has_footer = stream.read(len(_MAGIC)) == _MAGIC
    if has_footer and not file.compression:
        with file.filesystem.open_input_file(file.path) as handle:
            reader = pa.ipc.open_file(handle, options=only_wanted(pa.ipc.open_file(handle).schema))
            yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    options = None
    for schema_only in (True, False):
        with open_bytes(file) as stream:
            stream.read(8 if has_footer else 0)  # after its padded magic, a file is a stream
            reader = pa.ipc.open_stream(stream, options=options)
            if schema_only:
                options = only_wanted(reader.schema)
            else:
                yield from reader
                yield from () if has_footer else _further_streams(stream)


def _further_streams(stream: Any) -> Iterator[pa.RecordBatch]:
    """A job that appends to a file starts a new stream in it."""
    while True:
        try:
            reader = pa.ipc.open_stream(stream)
        except pa.ArrowInvalid as error:
            if "null or length 0" in str(error):  # how pyarrow says that no byte is left
                return
            raise
        yield from reader
