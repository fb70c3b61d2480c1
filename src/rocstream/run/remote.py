"""What engines share: a task's pass on a worker, and its outcome on the way back."""

import pickle
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from rocstream.errors import InputError
from rocstream.state.labels import Labels


def packed(value: object) -> bytes:
    """For a process of the same job, never for storing."""
    stream = pa.BufferOutputStream()
    with pa.CompressedOutputStream(stream, "zstd") as compressed:
        pickle.dump(value, compressed, pickle.HIGHEST_PROTOCOL)
    return bytes(stream.getvalue())


def unpacked(data: bytes) -> Any:
    return pickle.loads(pa.input_stream(pa.py_buffer(data), "zstd").read())


def outcome_of(task: Callable[[], tuple[Any, Labels]]) -> bytes:
    """Bad data is an outcome, so that no engine retries it or logs a crash."""
    try:
        return packed(task())
    except InputError as error:
        return packed(error)


def received(outcome: bytes) -> tuple[Any, Labels]:
    """A task's result, and the labels that it saw."""
    if isinstance(found := unpacked(outcome), InputError):
        raise found from None
    result, labels = found
    return result, labels
