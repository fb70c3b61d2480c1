"""Reads CSV, TSV and columns that are lined up with spaces.

No type is inferred: a column is parsed as numbers if that is its use, and is text otherwise.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rocstream.columns.batch import Batch, Piece, RowLocation, file_errors, line
from rocstream.columns.buffers import as_text, compute, one_chunk, values, wrap
from rocstream.columns.numbers import may_be_rounded
from rocstream.columns.text import UNPROVEN, decimal_mark
from rocstream.errors import CellError, InputError, quote
from rocstream.kernels.quotes import last_row_end, single_spaced, unescaped
from rocstream.sources.files import File
from rocstream.sources.formats import blocks
from rocstream.sources.formats.blocks import (
    Block,
    count_lines,
    cut_blocks,
    last_line_end,
    not_utf8,
    open_bytes,
    read_head,
)
from rocstream.sources.formats.header import MOST_TITLE_LINES, SPACES, Head
from rocstream.sources.request import NUMERIC_USES, Request

_FEW_WORDS = 256
_POINT_OR_THOUSANDS = re.compile(rb"\.\d{3}(?!\d)")
_CATEGORICAL = {"label", "by"}
_NEVER_DECIMAL = {*_CATEGORICAL, "id", "cluster", "group", "time"}
_CATEGORY = pa.dictionary(pa.int32(), pa.string())


def pieces(file: File, request: Request) -> Iterator[Piece]:
    with file_errors(file.name, "CSV"), open_bytes(file, request.text.encoding) as stream:
        if head := read_head(stream, file):
            table = _Table(file, request, head)
            yield from map(table.batches, cut_blocks(stream, table.start, file.name, table.row_end))


class _Table:
    """The layout of one file."""

    def __init__(self, file: File, request: Request, text: bytes) -> None:
        self._file, self._request = file, request
        self._escape = ord(request.text.escape) if request.text.escape else -1
        whole = text if len(text) < blocks.BLOCK_BYTES - 3 else text[: last_line_end(text)]
        lines = whole.splitlines(keepends=True)[: 2 * MOST_TITLE_LINES]
        head = Head(self._unescaped(b"".join(lines)), file, request)
        header, self._delimiter, n_lines = found = head.header()
        self.start = Block(text[sum(map(len, lines[:n_lines])) :], n_lines + 1)
        try:
            self._uses = request.select(header, file.name, file.partition)
        except InputError as error:
            if any("\ufffd" in name for name in header):
                raise not_utf8(f"{error} The header") from None
            if head.lacks_header and not request.text.columns:
                raise InputError(
                    f"{file.name} has no header with the columns' names. Name all its columns in "
                    'order, as in columns=["id", "label", "score"].',
                    columns="NAME,NAME,...",
                ) from None
            raise
        # Where no cell can hold a comma, the first few rows say all that there is to say.
        commas = (b'"' if self._delimiter == "," else b",") in b"".join(lines[n_lines:])
        rows = islice(head.rows(found), None if commas else 8)
        self._decimal = request.text.decimal or self._shown_decimal(header, rows)
        self._header = [name if name in self._uses else f"\0{i}" for i, name in enumerate(header)]
        empty_cells = rf'(?<![^\r\n])(?:[ \t{self._delimiter}]|"")+(?![^\r\n])'
        self._blank = re.compile(empty_cells.encode())
        self._label_type = pa.int8()  # the quickest to parse, until a label is something else

    def row_end(self, block: Block, final: bool) -> int:
        if b'"' not in block.text:
            return last_line_end(block.text)
        end, opened, stray = self._walk(block.text, self._escape)
        if stray or (final and opened >= 0):
            number = block.first_line + count_lines(block.text[:opened])
            raise self._malformed(
                f"{self._file.name}, {line(number)}: a quote opens here and is never closed, so it "
                "would swallow the rows after it. Close it or remove it.",
                block,
            )
        return end

    def _walk(self, text: bytes, escape: int = -1) -> tuple[int, int, bool]:
        return last_row_end(np.frombuffer(text, np.uint8), ord(self._delimiter), escape)

    def _unescaped(self, text: bytes) -> bytes:
        if self._escape < 0:
            return text
        return unescaped(np.frombuffer(text, np.uint8), self._escape).tobytes()

    def _malformed(self, message: str, block: Block) -> InputError:
        if self._escape >= 0 or b'\\"' not in block.text:
            return InputError(message)
        hint = 'If a backslash escapes quotes, as Spark writes them, pass escape="\\\\".'
        return InputError(f"{message} {hint}", escape="\\")

    def batches(self, block: Block) -> Iterator[Batch]:
        text = self._unescaped(block.text)
        if self._delimiter == SPACES:
            text = single_spaced(np.frombuffer(text, np.uint8)).tobytes()
        with file_errors(self._file.name, "CSV"):
            columns = self._parse_clean(text)
            if columns is None:
                text = self._blank.sub(b"", text)
                if not text.strip():
                    return
                columns = self._parse_loose(Block(text, block.first_line))
        location = self._location(Block(text, block.first_line))
        parsed = pa.record_batch({name: _trimmed(column) for name, column in columns.items()})
        batch = self._request.pick(
            parsed, location, self._file.partition, untyped=True, decimal=self._decimal
        )
        batch.progress = len(block.text)
        yield batch

    def _shown_decimal(self, header: list[str], rows: Iterator[list[str]]) -> str | None:
        """The decimal mark for the whole file, if its first rows show it."""
        places = [i for i, n in enumerate(header) if self._uses.get(n, set()) - _NEVER_DECIMAL]
        cells = [row[i] for row in rows if len(row) == len(header) for i in places]
        if mark := decimal_mark(cells):
            return mark
        if self._delimiter != ",":
            return UNPROVEN
        return "." if any("." in cell for cell in cells) else None

    def _parse(self, text: bytes, types: dict[str, Any], ragged: Any = None) -> dict[str, pa.Array]:
        if ragged:  # pyarrow decodes a row strictly to show it to the handler
            text = text.decode(errors="replace").encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                column_names=self._header, use_threads=False, block_size=len(text) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                invalid_row_handler=ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
                decimal_point="," if self._decimal == "," else ".",
            ),
        )
        return {name: one_chunk(table.column(name)) for name in types}

    def _parse_clean(self, text: bytes) -> dict[str, pa.Array] | None:
        """The quick way, or None if a cell or a blank row needs a closer look."""
        if self._decimal == UNPROVEN and _POINT_OR_THOUSANDS.search(text):
            return None
        label_type = self._label_type
        types = {
            name: label_type if use == {"label"} else _type(use) for name, use in self._uses.items()
        }
        try:
            columns = self._parse(text, types)
        except pa.ArrowInvalid:
            self._label_type = _CATEGORY
            return None if label_type is _CATEGORY else self._parse_clean(text)
        numeric = [column for column in columns.values() if column.type == pa.float64()]
        if all(map(_has_blank_cell, numeric or columns.values())) and self._blank.search(text):
            return None
        large = any(may_be_rounded(values(column)) for column in numeric)
        return None if large else columns

    def _parse_loose(self, block: Block) -> dict[str, pa.Array]:
        """Every wanted column as text, or an error that names the line."""
        types = dict.fromkeys(self._uses, pa.binary())
        try:
            raw = self._parse(block.text, types)
        except pa.ArrowInvalid:
            self._refuse_ragged_row(block, types)
            raise
        columns = {}
        for name, column in raw.items():
            try:
                columns[name] = as_text(column).cast(pa.string())
            except CellError as error:
                raise self._location(block).error(name, error) from None
        return columns

    def _refuse_ragged_row(self, block: Block, types: dict[str, Any]) -> None:
        ragged: list[Any] = []

        def stop(row: Any) -> str:
            ragged.append(row)
            return "error"

        with suppress(pa.ArrowInvalid):
            self._parse(block.text, types, stop)
        for row in ragged:
            raise self._malformed(
                f"{self._location(block)(row.number - 1)}: {quote(row.text)} has "
                f"{row.actual_columns} cells where the header has {row.expected_columns}. "
                "Complete or remove the row, and quote any cell that holds "
                f"{quote(self._delimiter)}.",
                block,
            ) from None

    def _location(self, block: Block) -> RowLocation:
        return RowLocation(self._file.name, line_of=lambda row: self._line_of(block, row))

    def _line_of(self, block: Block, row: int) -> int:
        """The line on which a block's row starts. Only errors need it."""
        number, start, rows = block.first_line, 0, 0
        lines = block.text.splitlines(keepends=True)
        for i, text in enumerate(lines):
            if i == start and text.strip(b"\r\n"):
                if rows == row:
                    return number + i
                rows += 1
            record = b"".join(lines[start : i + 1])
            if b'"' not in record or self._walk(record)[1] < 0:
                start = i + 1
        return number


def _type(use: set[str]) -> pa.DataType:
    if use <= NUMERIC_USES:
        return pa.float64()
    return _CATEGORY if use <= _CATEGORICAL else pa.string()


def _has_blank_cell(column: pa.Array) -> bool:
    if isinstance(column, pa.DictionaryArray):
        return bool(column.null_count) or _has_blank_cell(column.dictionary)
    return bool(_trimmed(column).null_count)


def _trimmed(column: pa.Array) -> pa.Array:
    """Text without its padding, and null where nothing else is left."""
    if isinstance(column, pa.DictionaryArray):
        words = column.dictionary[:_FEW_WORDS].to_pylist()
        if len(words) < _FEW_WORDS and all(w and w == w.strip().strip('"') for w in words):
            return column  # and pyarrow.compute need not be imported
        return pa.DictionaryArray.from_arrays(column.indices, _trimmed(column.dictionary))
    if column.type != pa.string():
        return column
    pc = compute()
    trimmed = pc.utf8_trim_whitespace(column)
    if pc.starts_with(trimmed, '"').true_count:  # padding hid the quotes from the parser
        trimmed = pc.replace_substring_regex(trimmed, r'^"([^"]*)"$', r"\1")
    filled = wrap(values(pc.binary_length(trimmed)) > 0)
    return pc.if_else(filled, trimmed, pa.nulls(len(trimmed), pa.string()))
