"""The saved format, which docs/saving.md describes. It holds numbers and JSON, never a pickle."""

import json
import os
import struct
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.errors import InputError, RocstreamError
from rocstream.kernels.jit import Array
from rocstream.options import Options
from rocstream.state.groups import Groups
from rocstream.state.histograms import Histograms
from rocstream.state.labels import Labels
from rocstream.state.slices import Slices
from rocstream.state.state import State

VERSION = 1
_MAGIC = b"ROCSTREAM\n"
# The version, then the CRC-32 of all that follows it.
_PREFIX = struct.Struct(f"<{len(_MAGIC)}sII")
# The size of the header, and of the header and the arrays together, before compression.
_SIZES = struct.Struct("<QQ")
_TIMES: dict[str, Any] = {"datetime": datetime, "date": date}


def to_bytes(state: State) -> bytes:
    arrays = _arrays(state.overall) + (_arrays(state.slices.groups) if state.slices else [])
    header = {
        "options": state.options.to_dict(),
        "labels": [state.labels.negative, state.labels.positive],
        "precision": state.float_type,
        "weighted": state.weighted,
        "n_files": state.n_files,
        "exact_areas": state.exact_areas,
        "slice_keys": state.slices.keys if state.slices else None,
        "shapes": [array.shape for array in arrays],
    }
    text = json.dumps(header, default=lambda time: {type(time).__name__: time.isoformat()}).encode()
    # Column by column, like values lie together and compress well.
    plain = b"".join([text, *(array.astype("<f8", copy=False).tobytes("F") for array in arrays)])
    body = _SIZES.pack(len(text), len(plain)) + pa.compress(plain, "zstd", asbytes=True)
    return bytes(_PREFIX.pack(_MAGIC, VERSION, zlib.crc32(body)) + body)


def from_bytes(data: bytes, name: str = "The saved evaluation") -> State:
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
        return _parse(body)
    except (ValueError, KeyError, TypeError, OSError, MemoryError) as error:
        raise damaged from error


def save(state: State, path: str | os.PathLike[str]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(to_bytes(state))


def load(path: str | os.PathLike[str]) -> State:
    try:
        with open(Path(path).expanduser(), "rb") as file:
            start = file.read(len(_MAGIC))
            data = start + file.read() if start == _MAGIC else start
    except OSError as error:
        raise InputError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from error
    return from_bytes(data, os.fspath(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which then replaces `path` in one step, or leaves it as it was."""
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            yield target
            return
        yield scratch
        with open(scratch, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise RocstreamError(f"Cannot write {os.fspath(path)}: {reason}.") from error
    finally:
        if os.path.exists(scratch):
            scratch.unlink()


def _arrays(groups: Groups) -> list[Array]:
    histograms = groups.histograms
    bins = np.concatenate([histograms.bins[:0], *map(histograms.__getitem__, range(len(groups)))])
    shapes = np.column_stack([histograms.sizes, histograms.grains])
    return [groups.sums, groups.extents, shapes, bins]


def _groups(sums: Array, extents: Array, shapes: Array, bins: Array) -> Groups:
    sizes, grains = shapes.astype(np.int64).T
    # The kernels trust these numbers.
    fits = (shapes >= 0).all() and sizes.sum() == len(bins) and (grains <= 64).all()
    if not fits or bins.shape[1] not in (4, 6) or not len(sums) == len(extents) == len(sizes):
        raise ValueError("the arrays do not agree")
    stops = sizes.cumsum()
    return Groups(sums, extents, Histograms(bins, np.column_stack([stops - sizes, stops, grains])))


def _time(tagged: dict[str, Any]) -> Any:
    if len(tagged) == 1 and (kind := next(iter(tagged))) in _TIMES:
        return _TIMES[kind].fromisoformat(tagged[kind])
    return tagged


def _parse(body: memoryview) -> State:
    offset, size = _SIZES.unpack_from(body)
    plain = pa.decompress(body[_SIZES.size :], size, "zstd", asbytes=True)
    header = json.loads(plain[:offset], object_hook=_time)
    arrays = []
    for n_rows, n_columns in header["shapes"]:
        flat = np.frombuffer(plain, "<f8", n_rows * n_columns, offset)
        arrays.append(np.array(flat.reshape(n_columns, n_rows).T, np.float64, order="C"))
        offset += flat.nbytes
    keys, areas = header["slice_keys"], header["exact_areas"]
    return State(
        Options.from_dict(header["options"]),
        _groups(*arrays[:4]),
        None if keys is None else Slices([tuple(key) for key in keys], _groups(*arrays[4:])),
        Labels(*header["labels"]),
        header["precision"],
        header["weighted"],
        header["n_files"],
        areas and tuple(areas),
    )
