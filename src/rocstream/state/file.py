"""The container of saved results, which docs/saving.md describes: JSON and numbers, no pickle."""

import json
import math
import os
import struct
import zlib
from collections.abc import Callable
from datetime import date, datetime
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from rocstream.errors import InputError
from rocstream.kernels.jit import Array
from rocstream.state.replace import replacing

T = TypeVar("T")
# What JSON holds, and also times and float arrays.
Document: TypeAlias = dict[str, Any]

VERSION = 2
_MAGIC = b"ROCSTREAM\n"
# The version, then the CRC-32 of all that follows it.
_PREFIX = struct.Struct(f"<{len(_MAGIC)}sII")
# The size of the header, and of the header and the arrays together, before compression.
_SIZES = struct.Struct("<QQ")
_OF_A_BAD_DOCUMENT = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError),
    *(OSError, MemoryError, RecursionError),
)
_TIMES: dict[str, Any] = {"datetime": datetime, "date": date}


def pack(document: Document) -> bytes:
    arrays: list[bytes] = []

    def tagged(value: Any) -> dict[str, Any]:
        if not isinstance(value, np.ndarray):
            return {type(value).__name__: value.isoformat()}
        # Column by column, like values lie together and compress well.
        arrays.append(value.astype("<f8", copy=False).tobytes("F"))
        return {"array": value.shape}

    text = json.dumps(document, default=tagged).encode()
    plain = b"".join([text, *arrays])
    body = _SIZES.pack(len(text), len(plain)) + pa.compress(plain, "zstd", asbytes=True)
    return bytes(_PREFIX.pack(_MAGIC, VERSION, zlib.crc32(body)) + body)


def unpack(data: bytes, name: str, restore: Callable[[Document], T]) -> T:
    """What `restore` makes of the document, in the form of today's version."""
    if not data or not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise InputError(f"{name} is not a saved evaluation. Pass a file that save() wrote.")
    damaged = InputError(f"{name} is damaged or cut short. Restore it, or evaluate the data again.")
    if len(data) < _PREFIX.size + _SIZES.size:
        raise damaged
    _, version, checksum = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise InputError(
            f"{name} has format version {version}, which is newer than the version {VERSION} that "
            "this rocstream reads. Upgrade rocstream."
        )
    body = memoryview(data)[_PREFIX.size :]
    if version < 1 or zlib.crc32(body) != checksum:
        raise damaged
    try:
        return restore(_parse(body, version))
    except _OF_A_BAD_DOCUMENT as error:
        raise damaged from error


def write(document: Document, path: str | os.PathLike[str]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(pack(document))


def read(path: str | os.PathLike[str], restore: Callable[[Document], T]) -> T:
    try:
        with open(Path(path).expanduser(), "rb") as file:
            start = file.read(len(_MAGIC))
            data = start + file.read() if start == _MAGIC else start
    except OSError as error:
        raise InputError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from error
    return unpack(data, os.fspath(path), restore)


def _parse(body: memoryview, version: int) -> Document:
    offset, size = _SIZES.unpack_from(body)
    plain = pa.decompress(body[_SIZES.size :], size, "zstd", asbytes=True)

    def next_array(shape: list[int]) -> Array:
        nonlocal offset
        flat = np.frombuffer(plain, "<f8", math.prod(shape), offset)
        offset += flat.nbytes
        return np.array(flat.reshape(shape, order="F"), np.float64, order="C")

    def untagged(entries: dict[str, Any]) -> Any:
        if len(entries) != 1:
            return entries
        ((tag, value),) = entries.items()
        if tag in _TIMES:
            return _TIMES[tag].fromisoformat(value)
        return next_array(value) if tag == "array" else entries

    document: Document = json.loads(plain[:offset], object_hook=untagged)
    if version == 1:
        arrays = [next_array(shape) for shape in document["shapes"]]
        overall, slices = (
            dict(zip(("sums", "extents", "shapes", "bins"), part, strict=False))
            for part in (arrays[:4], arrays[4:])
        )
        document["overall"] = overall | {"exact_areas": document["exact_areas"]}
        document["slices"], document["float_type"] = slices, document["precision"]
    return document
