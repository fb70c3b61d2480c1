"""Reads CSV and TSV. The header is the first line with the wanted names, which gives the delimiter.

No type is inferred: a column is parsed as numbers if that is its use, and is text otherwise.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rocstream.columns.batch import Batch, Piece, RowLocation, file_errors, line
from rocstream.columns.buffers import as_text, compute, one_chunk, values, wrap
from rocstream.columns.numbers import decimal_mark, may_be_rounded
from rocstream.errors import CellError, InputError, printable, quote
from rocstream.kernels.quotes import last_row_end
from rocstream.sources import names as naming
from rocstream.sources.files import File
from rocstream.sources.formats.blocks import (
    Block,
    count_lines,
    cut_blocks,
    last_line_end,
    not_utf8,
    open_bytes,
    read_head,
)
from rocstream.sources.request import Request

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 100
_FEW_WORDS = 256
_NUMERIC, _CATEGORICAL = {"score", "weight", "count"}, {"label", "by"}
_CATEGORY = pa.dictionary(pa.int32(), pa.string())


def pieces(file: File, request: Request) -> Iterator[Piece]:
    with file_errors(file.name, "CSV"), open_bytes(file, request.encoding) as stream:
        table = _Table(file, request, read_head(stream, file.name))
        for block in cut_blocks(stream, table.start, file.name, table.row_end):
            yield table.batches(block)


class _Table:
    """The layout of one file."""

    def __init__(self, file: File, request: Request, head: bytes) -> None:
        self._file, self._request = file, request
        lines = head.splitlines(keepends=True)[: 2 * _MOST_TITLE_LINES]
        header, self._delimiter, n_lines = _find_header(lines, request, list(file.partition))
        self.start = Block(head[sum(map(len, lines[:n_lines])) :], n_lines + 1)
        try:
            self._uses = request.select(header, file.name, file.partition)
        except InputError as error:
            if any("\ufffd" in name for name in header):
                raise not_utf8(f"{error} The header") from None
            raise
        self._header = [name if name in self._uses else f"\0{i}" for i, name in enumerate(header)]
        empty_cells = rf'(?<![^\r\n])(?:[ \t{self._delimiter}]|"")+(?![^\r\n])'
        self._blank = re.compile(empty_cells.encode())
        self._label_type = pa.int8()  # the quickest to parse, until a label is something else
        self._sample = b"".join(lines[n_lines:-1])

    def row_end(self, block: Block, final: bool) -> int:
        if b'"' not in block.text:
            return last_line_end(block.text)
        end, opened, stray = last_row_end(np.frombuffer(block.text, np.uint8), ord(self._delimiter))
        if stray or (final and opened >= 0):
            number = block.first_line + count_lines(block.text[:opened])
            raise InputError(
                f"{printable(self._file.name)}, {line(number)}: a quote opens here and is never "
                "closed, so it would swallow the rows after it. Close it or remove it."
            )
        return end

    def batches(self, block: Block) -> Iterator[Batch]:
        text = block.text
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

    @cached_property
    def _decimal(self) -> str | None:
        """The decimal mark, if it was named or the first rows prove it."""
        numeric = [name for name, use in self._uses.items() if use & _NUMERIC]
        commas = b"," in self._sample and (self._delimiter != "," or b'"' in self._sample)
        if self._request.decimal or not (numeric and commas):
            return self._request.decimal
        sample = self._parse(self._sample, dict.fromkeys(numeric, pa.binary()), lambda _: "skip")
        return decimal_mark(*sample.values())

    def _parse(self, text: bytes, types: dict[str, Any], ragged: Any = None) -> dict[str, pa.Array]:
        if ragged:  # pyarrow decodes a row strictly to show it to the handler
            text = text.decode(errors="replace").encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                column_names=self._header, use_threads=False, block_size=len(text) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, invalid_row_handler=ragged),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
                decimal_point=(None if ragged else self._decimal) or ".",
            ),
        )
        return {name: one_chunk(table.column(name)) for name in types}

    def _parse_clean(self, text: bytes) -> dict[str, pa.Array] | None:
        """The quick way, or None if a cell or a blank row needs a closer look."""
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
            raise InputError(
                f"{self._location(block)(row.number - 1)}: {quote(row.text)} has "
                f"{row.actual_columns} cells where the header has {row.expected_columns}. "
                "Complete or remove the row, and quote any cell that holds "
                f"{quote(self._delimiter)}."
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
            data = np.frombuffer(record, np.uint8)
            if b'"' not in record or last_row_end(data, ord(self._delimiter))[1] < 0:
                start = i + 1
        return number


def _find_header(
    lines: list[bytes], request: Request, keys: list[str]
) -> tuple[list[str], str, int]:
    """The header's names, its delimiter, and the number of lines up to its end."""
    text = [raw.decode(errors="replace") for raw in lines]
    named = [name for name, _ in request.named() if not naming.split(name, keys)[0]]
    all_named = len(request.named()) == len(request.columns) + len(request.filters)
    best: tuple[tuple[int, int], list[str], str, int] = ((-1, 0), [], ",", 0)
    for first in range(min(len(text), _MOST_TITLE_LINES)):
        for delimiter in _DELIMITERS:
            reader = csv.reader(text[first:], delimiter=delimiter, skipinitialspace=True)
            try:
                cells = [cell.strip() for cell in next(reader)]
            except csv.Error:
                continue
            found = sum(bool(naming.split(name, cells)[0]) for name in named)
            # Where no line has the names, the widest makes the most helpful error.
            merit = (found + len(request.mentioned(cells)), sum(map(bool, cells)))
            if merit > best[0] if best[0][0] <= 0 else merit[0] > best[0][0]:
                best = (merit, cells, delimiter, first + reader.line_num)
        if all_named and len(named) == best[0][0]:
            break
    return best[1:]


def _type(use: set[str]) -> pa.DataType:
    return pa.float64() if use <= _NUMERIC else _CATEGORY if use <= _CATEGORICAL else pa.string()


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
