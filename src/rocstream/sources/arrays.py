"""Lists, NumPy arrays, Series and tensors as Arrow columns. None of their libraries is imported."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import Batch, RowLocation
from rocstream.columns.buffers import one_chunk, wrap
from rocstream.columns.numbers import may_be_rounded
from rocstream.columns.pairs import one_hot_rows, sum_to_one
from rocstream.errors import InputError, printable, quote
from rocstream.kernels.jit import Array
from rocstream.options import Options

_LOCATION = RowLocation("the arrays")


@dataclass(slots=True)
class _Dense:
    """An array of any shape, and which of its values are masked."""

    data: Array
    mask: Array | None = None
    bfloat16: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def flat(self) -> pa.Array:
        data, mask = self.data.ravel(), None if self.mask is None else self.mask.ravel()
        if (column := wrap(data, None if mask is None else ~mask)) is not None:
            return column
        try:
            return one_chunk(pa.array(data, mask=mask, from_pandas=True))
        except (
            pa.ArrowException,
            OverflowError,
            TypeError,
        ):  # mixed types: each reader knows its text
            text = [None if value is None else str(value) for value in data.tolist()]
            return pa.array(text, pa.large_string(), mask=mask)

    def pairs(self) -> pa.Array:
        """A list for each two values along the last axis."""
        return pa.FixedSizeListArray.from_arrays(self.flat(), 2)


class ArrayReader:
    """Makes labels, scores and weights of matching shapes one flat batch.

    It reads labels with a last axis of 2 the same way in every batch: as one-hot, or as two rows.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._one_hot: bool | None = None

    def batch(self, y_true: Any, y_score: Any, sample_weight: Any) -> Batch:
        if isinstance(y_true, str | os.PathLike):
            raise InputError(f"y_true is the text {quote(y_true)}. For files, use evaluate_stream.")
        check_aligned({"y_true": y_true, "y_score": y_score, "sample_weight": sample_weight})
        given = {"label": _read(y_true, "y_true"), "score": _read(y_score, "y_score")}
        if sample_weight is not None:
            given["weight"] = _read(sample_weight, "sample_weight")
        shapes = {role: _shape(array) for role, array in given.items()}
        labels, scores = given["label"], given["score"]
        if isinstance(scores, _Dense) and scores.data.ndim > 1 and scores.shape[-1] == 2:
            rows = shapes["score"][:-1]
            if shapes["label"] == rows:
                given["score"], shapes["score"] = scores.pairs(), rows
            elif isinstance(labels, _Dense) and self._is_one_hot(labels, scores):
                given |= {"label": labels.pairs(), "score": scores.pairs()}
                shapes |= {"label": rows, "score": rows}
        for role, name in (("score", "y_score"), ("weight", "sample_weight")):
            if shapes.get(role, shapes["label"]) != shapes["label"]:
                raise InputError(
                    f"y_true has shape {_shape(labels, 0)} but {name} has shape "
                    f"{_shape(given[role], 0)}. Pass one {role} for each label."
                )
        columns = {r: a.flat() if isinstance(a, _Dense) else a for r, a in given.items()}
        narrow = frozenset(["score"] if isinstance(scores, _Dense) and scores.bfloat16 else [])
        names = {"label": _column_names(y_true), "score": _column_names(y_score)}
        return Batch(columns, _LOCATION, bfloat16=narrow, pair_names=names)

    def _is_one_hot(self, labels: _Dense, scores: _Dense) -> bool:
        numeric = labels.data.dtype.kind in "biuf" and scores.data.dtype.kind in "iuf"
        if not (numeric and labels.shape == scores.shape and labels.data.size):
            return False
        if self._one_hot is None:
            first, second = np.moveaxis(labels.data, -1, 0)
            one_hot, unlabelled = one_hot_rows(first, second, self._options.ignore)
            # A few rows of zeros may be padding, which is then refused. Two labels have many.
            zeros = (first == 0) & (second == 0)
            exclusive = (one_hot | unlabelled | zeros).all() and 4 * zeros.sum() <= one_hot.sum()
            with np.errstate(invalid="ignore", over="ignore"):
                softmax = sum_to_one(*np.moveaxis(scores.data, -1, 0))
            self._one_hot = bool(exclusive or softmax.all())
        return self._one_hot


def check_aligned(arrays: Mapping[str, Any]) -> None:
    """Refuse pandas objects that would pair up differently by their labels than by position."""
    indexed = [(name, a) for name, a in arrays.items() if hasattr(a, "iloc")]
    for (first, a), (second, b) in pairwise(indexed):
        for what in ("index", "columns")[: min(a.ndim, b.ndim)]:
            mine, theirs = getattr(a, what), getattr(b, what)
            if len(mine) == len(theirs) and not mine.equals(theirs) and mine.isin(theirs).all():
                raise InputError(
                    f"{first} and {second} have the same {what} in different "
                    "orders. Align them with reindex. Only if they do belong together by "
                    "position, pass .to_numpy()."
                )


def _column_names(frame: Any) -> list[str]:
    names = list(getattr(frame, "column_names", getattr(frame, "columns", ())))
    return [] if names == [0, 1] else list(map(str, names))  # those are pandas' own numbers


def as_column(array: Any, name: str) -> tuple[pa.Array, bool]:
    """One column of a table, and whether it was bfloat16. Each row of a matrix becomes a list."""
    read = _read(array, f"The column {quote(name)}")
    if not isinstance(read, _Dense):
        return read, False
    if read.data.ndim <= 1 or not read.data.size:
        return read.flat(), read.bfloat16
    width = read.data.size // len(read.data)
    column = read.flat() if width == 1 else pa.FixedSizeListArray.from_arrays(read.flat(), width)
    return column, read.bfloat16


def _shape(array: "_Dense | pa.Array", ignored: int = 1) -> tuple[int, ...]:
    """The shape, less its axes of length `ignored`."""
    shape = array.shape if isinstance(array, _Dense) else (len(array),)
    return tuple([length for length in shape if length != ignored]) if ignored else shape


def _is_arrow_series(array: Any) -> bool:
    """Whether this is a Series whose type NumPy does not have."""
    own_type = hasattr(array, "dtype") and not isinstance(array.dtype, np.dtype)
    return own_type and hasattr(array, "__arrow_c_stream__")


def _from_list(items: Sequence[Any]) -> Array:
    try:
        array = np.asarray(items)
    except ValueError:  # such as pairs with a None among them
        return np.fromiter(items, object)
    # NumPy would spell a NaN among text as "nan", and round large integers beside small ones.
    large = array.dtype == np.float64 and may_be_rounded(array)
    return np.array(items, object) if large or array.dtype.kind in "SU" else array


def _read(array: Any, name: str) -> "_Dense | pa.Array":
    bfloat16, mask = False, None
    if type(array) is not np.ndarray:
        if isinstance(array, pa.Array | pa.ChunkedArray):
            return one_chunk(array)
        if isinstance(array, np.ma.MaskedArray):
            array, mask = array.data, np.ma.getmaskarray(array)
        elif _is_arrow_series(array):
            with suppress(pa.ArrowException, TypeError):  # sparse, or of mixed categories
                return one_chunk(pa.chunked_array(array))
        try:
            if hasattr(array, "detach"):  # a tensor
                array = array.detach().cpu()
                bfloat16 = "bfloat16" in str(array.dtype)
                array = (array.float() if bfloat16 else array).numpy()
            array = _from_list(array) if isinstance(array, list | tuple) else np.asarray(array)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"{name} cannot be read as an array: {printable(error).rstrip('.')}. "
                "Pass a dense array, with rows of one length."
            ) from error
    dtype = array.dtype
    if dtype.type.__name__ == "bfloat16":
        array, bfloat16 = array.astype(np.float32), True
    elif dtype.kind == "f" and dtype.itemsize > 8:
        array = array.astype(np.float64)
    elif not dtype.isnative:
        array = array.astype(dtype.newbyteorder("="))
    elif dtype.kind == "c" or (dtype.kind == "O" and not array.ndim):
        given = type(array.item()).__name__ if dtype.kind == "O" else "complex array"
        raise InputError(f"{name} is a {given}. Pass a list or an array of real values.")
    return _Dense(array, mask, bfloat16)
