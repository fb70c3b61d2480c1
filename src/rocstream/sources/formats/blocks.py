"""Cuts a text file into blocks of whole rows, which threads then parse side by side."""

import codecs
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import line
from rocstream.errors import InputError
from rocstream.sources.files import File

BLOCK_BYTES = 1 << 20
MAX_ROW_BYTES = 1 << 24
_WIDE_TEXT = re.compile(rb"\0?([\t-~]\0){4}")
# Zip, gzip, old Excel, ORC, Avro, HDF5 and pickles.
_OTHER_FORMATS = (b"PK\3\4", b"\x1f\x8b", b"\xd0\xcf\x11", b"ORC\n", b"Obj\1", b"\x89HDF", b"\x80")


@dataclass(slots=True)
class Block:
    text: bytes
    first_line: int  # counting from 1


@contextmanager
def open_bytes(file: File, encoding: str | None = None) -> Iterator[Any]:
    """The file's bytes, decompressed and, given an `encoding`, turned into UTF-8."""
    with ExitStack() as stack:
        if file.compression not in (None, "gzip", "bz2", "zstd", "lz4"):
            raise not_supported(file)
        if file.filesystem is None:
            stream: Any = sys.stdin.buffer
        elif file.is_pipe:
            pipe = stack.enter_context(open(file.path, "rb"))
            stream = pa.input_stream(pipe, file.compression)
        else:
            # Remote reads are requests, so each should be large.
            size = None if file.is_local else 1 << 24
            opened = file.filesystem.open_input_stream(file.path, file.compression, size)
            stream = stack.enter_context(opened)
        if encoding is not None:
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        yield stream


def read_head(stream: Any, file: File) -> bytes:
    """The first block or more, up to at least one line's end, without a byte order mark."""
    head: bytes = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    name = file.name
    if not head or head.isspace():
        if file.may_be_empty:
            return b""
        raise InputError(f"{name} is empty. Replace it or leave it out.")
    if head.startswith(b"\x93NUMPY"):
        raise InputError(
            f"{name} is a NumPy array. Load it with numpy.load and call evaluate(), or save labels "
            "and scores together as Parquet or CSV."
        )
    # In UTF-16 without its mark, every other byte of a header is 0.
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or _WIDE_TEXT.match(head):
        raise not_utf8(name, likely="utf-16")
    if head.startswith(_OTHER_FORMATS) or b"\0" in head[:256].partition(b"\n")[0]:
        raise not_supported(file)
    while b"\n" not in head and b"\r" not in head and (more := stream.read(BLOCK_BYTES)):
        head += more
        _check_length(head, name, 1)
    return head


def not_supported(file: File) -> InputError:
    return InputError(
        f"{file.name} is a workbook, an archive or another format that rocstream does "
        "not read. Save it as Parquet or CSV; if compressed, ending in .gz, .bz2, .zst or .lz4."
    )


def not_utf8(where: str, likely: str = "cp1252") -> InputError:
    return InputError(
        f"{where} is not UTF-8 text. Name its encoding, as in "
        f'encoding="utf-16" or encoding="cp1252", or save it as UTF-8.',
        encoding=likely,
    )


def last_line_end(text: bytes) -> int:
    return (text.rfind(b"\n") + 1) or (text.rfind(b"\r") + 1)


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r")


def cut_blocks(
    stream: Any, start: Block, name: str, row_end: Callable[[Block, bool], int]
) -> Iterator[Block]:
    """Blocks from `start` on. `row_end` tells where a block's last whole row ends."""
    block = start
    while more := stream.read(BLOCK_BYTES):
        _check_length(block.text, name, block.first_line)
        if end := row_end(block, False):
            whole = Block(block.text[:end], block.first_line)
            yield whole
            block = Block(block.text[end:] + more, whole.first_line + count_lines(whole.text))
        else:
            block.text += more
    if block.text.strip():
        _check_length(block.text, name, block.first_line)
        row_end(block, True)
        yield block


def _check_length(text: bytes, name: str, number: int) -> None:
    # A block with a line of the limit's length may hold up to a read's worth of others.
    if len(text) > MAX_ROW_BYTES + BLOCK_BYTES:
        raise InputError(
            f"{name}, {line(number)}: the line is longer than the limit of "
            f"{MAX_ROW_BYTES >> 20} MiB. Look for a quote that is never closed, or for missing "
            "line ends."
        )
