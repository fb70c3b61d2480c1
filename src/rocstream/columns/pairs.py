"""Two numbers a row, which mean one score or one label only where that is certain."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.buffers import compute, wrap
from rocstream.columns.numbers import to_floats
from rocstream.errors import CellError, quote
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import NEGATIVE, POSITIVE
from rocstream.options import canonical_label
from rocstream.state.labels import PARTNERS, Labels

SPARK_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
# Probabilities in bfloat16, or cut to two decimals, miss a sum of 1 by this much.
_ROUNDING = 0.011
_LIKELY_OTHER: dict[Any, Any] = {1: 0, "yes": "no", **PARTNERS}


def holds_pairs(column: pa.Array) -> bool:
    """Whether it is a Spark ML vector, or lists of which some hold several values."""
    if not pa.types.is_nested(kind := getattr(column.type, "storage_type", column.type)):
        return False
    if pa.types.is_struct(kind):
        return _outline(kind) == _outline(SPARK_VECTOR)
    return hasattr(kind, "value_type") and _lengths(buffers.plain(column)).max(initial=0) > 1


def to_scores(
    column: pa.Array, decimal: str | None, *, logits: bool, place: int
) -> tuple[Array, str]:
    """As `to_floats`, and of a pair the probability or log-odds of the class at `place`."""
    if not pa.types.is_nested(getattr(column.type, "storage_type", column.type)):
        return to_floats(column, decimal)
    column = buffers.plain(column)
    if not holds_pairs(column):
        lists = hasattr(column.type, "value_type")
        return to_floats(_list_pair(column)[1] if lists else column, decimal)
    is_vector = pa.types.is_struct(column.type)
    pair = _spark_pair(column) if is_vector else _list_pair(column)
    (first, _), (second, float_type) = (
        to_floats(side, decimal) for side in (pair if place else pair[::-1])
    )
    with np.errstate(invalid="ignore", over="ignore"):
        if logits and not is_vector:
            return second - first, second.dtype.name
        if logits:
            odd = np.abs(first + second) > 0
            problem = "do not mirror each other, so neither is the log-odds. Pass the difference."
        else:
            odd = ~sum_to_one(first, second) & ~np.isnan(first) & ~np.isnan(second)
            problem = (
                "are not probabilities that sum to 1. If they are logits, pass logits=True; if "
                "they are counts or votes, divide by their sum; if they score two separate "
                "labels, flatten labels and scores; or else pass one of them."
            )
    if odd.any():
        row = int(odd.argmax())
        raise CellError(f"its two values, {first[row]:.6g} and {second[row]:.6g}, {problem}", row)
    return second, float_type


def sum_to_one(first: Array, second: Array) -> Array:
    within: Array = (np.abs(first + second - 1) <= _ROUNDING) & (np.minimum(first, second) >= 0)
    return within


def positive_place(names: Sequence[str], known: Labels, labels: Any, classes: Array) -> int:
    """Which of two scores is the positive class's: by the columns' names, or else their order."""
    positive = PARTNERS.get(known.negative or 0) if known.positive is None else known.positive
    negative = _LIKELY_OTHER.get(positive) if known.negative is None else known.negative
    words = [set(map(canonical_label, re.findall(r"[^\W\d_]+|\d+", name))) for name in names]
    for place in range(len(names)):
        own, others = words[place], words[1 - place]
        if (
            (positive in own - others and negative in others - own)
            or (isinstance(positive, str) and canonical_label(names[place]) == positive)
            or (own & {"pos", "positive"} and others & {"neg", "negative"})
        ):
            return place
    spellings: list[Any] = [(positive, negative)]
    firsts = [np.flatnonzero(classes == side)[:1].tolist() for side in (POSITIVE, NEGATIVE)]
    if labels is not None and all(firsts):  # as written, since capitals sort first
        spellings.append([labels[row].as_py() for (row,) in firsts])
    for first, second in spellings:
        with suppress(TypeError):
            if first < second:
                raise CellError(
                    f"it holds a score for each class, and the positive label {quote(first)} sorts "
                    f"before {quote(second)}, so its score may be the first. For all rows, earlier "
                    "ones too, pass only that class's score, as in y_score[:, 0]."
                )
    return 1


def one_hot_rows(first: Array, second: Array, ignore: Sequence[Any]) -> tuple[Array, Array]:
    """Which pairs of labels are one-hot, and which stand for no label."""
    ignored = (first == second) & np.isin(first, [x for x in ignore if not isinstance(x, str)])
    unlabelled = ignored | (first != first) | (second != second)
    return ((first == 1) & (second == 0)) | ((first == 0) & (second == 1)), unlabelled


def from_one_hot(lists: pa.Array, names: Sequence[str], ignore: Sequence[Any]) -> pa.Array:
    """Labels such as [0, 1] as the place of their 1, or as the name of that column."""
    first, second = (to_floats(side)[0] for side in _list_pair(buffers.plain(lists)))
    one_hot, unlabelled = one_hot_rows(first, second, ignore)
    if (odd := ~(one_hot | unlabelled)).any():
        row = int(odd.argmax())
        raise CellError(
            f"its two values, {first[row]:.6g} and {second[row]:.6g}, are not one-hot, though the "
            "scores seem to be those of two classes. Pass one label for each row or, for two "
            "separate labels, flatten labels and scores.",
            row,
        )
    places = wrap((second == 1).astype(np.int8), one_hot)
    if not names:
        return places
    shared = re.match(r"(.*[\W_]).*\0\1", "\0".join(names))  # a prefix, as in y_bad and y_good
    prefix = shared[1] if shared else ""
    return pa.DictionaryArray.from_arrays(places, pa.array([n[len(prefix) :] for n in names]))


def _outline(struct: pa.StructType) -> list[tuple[str, bool]]:
    return [(field.name, pa.types.is_integer(field.type)) for field in struct]


def _lengths(lists: pa.Array) -> Array:
    return buffers.dense_codes(compute().list_value_length(lists), 0)


def _items(lists: pa.Array, from_end: int, present: Array) -> pa.Array:
    places = np.where(present, _lengths(lists).cumsum() - from_end, 0)
    return compute().list_flatten(lists).take(wrap(places, present))


def _refuse_sizes(sizes: Array, odd: Array) -> None:
    if odd.any():
        row = int(odd.argmax())
        raise CellError(
            f"it holds {sizes[row]} values where one probability for each of two classes is "
            "expected. Pick the positive class's with pyarrow.compute.list_element.",
            row,
        )


def _list_pair(lists: pa.Array) -> tuple[pa.Array, pa.Array]:
    if pa.types.is_fixed_size_list(lists.type) and lists.type.list_size == 2:
        items = lists.flatten()
        raw = buffers.numbers(items)
        if raw is not None and not (lists.null_count or items.null_count):
            return wrap(raw[::2]), wrap(raw[1::2])
    sizes = _lengths(lists)
    _refuse_sizes(sizes, (sizes > 2) | ((sizes == 1) & (sizes.max(initial=0) == 2)))
    return _items(lists, 2, sizes == 2), _items(lists, 1, sizes > 0)


def _spark_pair(vectors: pa.Array) -> tuple[pa.Array, pa.Array]:
    kind, size, indices, items = vectors.flatten()
    kinds, stored = buffers.dense_codes(kind, -1), _lengths(items)
    sparse, present = kinds == 0, kinds >= 0
    sizes = np.where(sparse, buffers.dense_codes(size, 0), stored)
    _refuse_sizes(sizes, present & (sizes != 2))
    # A sparse vector leaves out its zeros, so a lone value may be either class's.
    lone = sparse & (stored == 1)
    lone_is_first = buffers.dense_codes(_items(indices, 1, lone), -1) == 0
    last = to_floats(_items(items, 1, stored > 0), None)[0]
    before = to_floats(_items(items, 2, stored == 2), None)[0]
    first = np.where(stored == 2, before, np.where(lone_is_first, last, 0))
    second = np.where((stored > 0) & ~lone_is_first, last, 0)
    return wrap(first, present), wrap(second, present)
