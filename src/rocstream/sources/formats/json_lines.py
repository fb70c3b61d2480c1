"""Reads JSON Lines. The first records give each wanted field's type; no later one is bent to it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from rocstream.columns.batch import Batch, Piece, RowLocation, file_errors, line
from rocstream.columns.buffers import one_chunk, values
from rocstream.columns.numbers import may_be_rounded
from rocstream.columns.pairs import SPARK_VECTOR
from rocstream.errors import InputError, quote
from rocstream.sources.files import File
from rocstream.sources.formats.blocks import (
    Block,
    cut_blocks,
    last_line_end,
    open_bytes,
    read_head,
)
from rocstream.sources.names import split
from rocstream.sources.request import NUMERIC_USES, Request

_SAMPLE = 100


def pieces(file: File, request: Request) -> Iterator[Piece]:
    with file_errors(file.name, "JSON Lines"), open_bytes(file, request.text.encoding) as stream:
        start, schema = Block(read_head(stream, file), 1), None
        for block in cut_blocks(stream, start, file.name, lambda b, _: last_line_end(b.text)):
            schema = schema or _schema(block, file, request)
            yield _batches(block, schema, file, request)


def _schema(block: Block, file: File, request: Request) -> pa.Schema:
    records = list(islice(_records(block, file), _SAMPLE))
    named = [name for name, _ in request.named() if not split(name, list(file.partition))[0]]
    if not all(any(_has(record, name) for record in records) for name in named):
        records = list(_records(block, file))  # a writer may leave out a field where it is null
    names = list({name: None for record in records for name in record})
    uses = request.select(names, file.name, file.partition)
    types = {name: _column(records, name).type for name in uses}
    numeric = [name for name, use in uses.items() if use <= NUMERIC_USES]
    return pa.schema(types | {name: pa.float64() for name in numeric if types[name] == pa.int64()})


def _has(record: Any, name: str) -> bool:
    """Whether the record has a value for a name such as "a.b"."""
    found, rest = split(name, list(record)) if isinstance(record, dict) else ([], "")
    return any(_has(record[key], rest) if rest else record[key] is not None for key in found)


def _batches(block: Block, schema: pa.Schema, file: File, request: Request) -> Iterator[Batch]:
    columns = _parse_quickly(block.text, schema)
    if columns is None:
        records = list(_records(block, file))
        columns = {name: _column(records, name) for name in schema.names}
    location = RowLocation(
        file.name, line_of=lambda row: [n for n, _ in _lines(block)][: row + 1][-1]
    )
    batch = request.pick(pa.record_batch(columns), location, file.partition)
    batch.progress = len(block.text)
    yield batch


def _parse_quickly(text: bytes, schema: pa.Schema) -> dict[str, pa.Array] | None:
    if text.startswith(b"null"):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    columns = {name: one_chunk(table.column(name)) for name in schema.names}
    # Some pyarrows take a line of just null for a record without fields.
    if all(column.null_count for column in columns.values()) and b"\nnull" in text:
        return None
    floats = [values(column) for column in columns.values() if column.type == pa.float64()]
    return None if any(map(may_be_rounded, floats)) else columns


def _lines(block: Block) -> Iterator[tuple[int, bytes]]:
    numbered = enumerate(block.text.splitlines(), block.first_line)
    return ((number, text) for number, text in numbered if text.strip())


def _records(block: Block, file: File) -> Iterator[dict[str, Any]]:
    for number, text in _lines(block):
        try:
            record = json.loads(text.decode(errors="surrogateescape"))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{file.name}, {line(number)}: {quote(text.decode(errors='replace'))} "
                "is not one whole JSON object. Write each record on a line of its own."
            )
        yield record


def _column(records: list[dict[str, Any]], name: str) -> pa.Array:
    cells = [record.get(name) for record in records]
    present = [cell for cell in cells if cell is not None]
    # Spark leaves out the fields that a dense vector has no use for.
    vectors = present and all(type(c) is dict and c.keys() >= {"type", "values"} for c in present)
    if len({type(cell) is bool for cell in present}) < 2:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(cells, SPARK_VECTOR if vectors else None)
    # Mixed types become text, which each use of a column knows how to read, or to refuse.
    text = [None if cell is None else str(cell).encode(errors="surrogatepass") for cell in cells]
    return pa.array(text, pa.binary()).view(pa.string())
