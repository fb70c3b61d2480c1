"""A column of labels, of any type, as classes."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.errors import CellError, InputError
from rocstream.forks import ForkSafeLock
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import POSITIVE, UNLABELLED
from rocstream.kernels.rows import classify, mark_used
from rocstream.options import Label, Options, canonical_label
from rocstream.state.labels import Labels, not_classes

# A dictionary this small is worth spelling out in full, used or not.
_SMALL_DICTIONARY = 16
_TELLING = 64  # of a column's distinct values, enough to see what it holds


class LabelReader:
    """Remembers the labels that it has seen. Threads share one, so a third label has a place."""

    def __init__(self, options: Options, seen: Labels | None = None) -> None:
        self.seen = seen or Labels()
        self._options = options
        self._lock = ForkSafeLock()

    def classes(self, column: pa.Array) -> tuple[Array, bool]:
        """Each row's class, and whether all rows have a label."""
        if (raw := buffers.numbers(column)) is not None and raw.dtype != np.float16:
            seen = self.seen
            if found := self._match(
                raw, column, self._guess(raw.dtype, seen), self._expected(seen)
            ):
                return found
        if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
            raise CellError(f"its type, {column.type}, holds no labels. Choose another column.")
        codes, dictionary = buffers.encoded(column)
        if len(dictionary) <= _SMALL_DICTIONARY:
            spelt, expected = _spelt(dictionary), self._expected(self.seen)
            places = [spelt.index(label) if label in spelt else -1 for label in expected]
            raw = buffers.values(codes)
            if found := self._match(raw, codes, np.array(places).astype(raw.dtype), expected):
                return found
        return self._look_up(buffers.dense_codes(codes, len(dictionary)), dictionary)

    def pair(self, dtype: np.dtype[Any]) -> Array | None:
        """The negative and the positive label in a column of this type, once both are known."""
        seen = self.seen
        if seen.negative is None or seen.positive is None or dtype == np.float16:
            return None
        known = self._guess(dtype, seen)
        # One compiled kernel serves bytes of either sign, and classes.
        return known.view(np.uint8) if known is not None and dtype.itemsize == 1 else known

    def _guess(self, dtype: np.dtype[Any], seen: Labels) -> Array | None:
        return _as_type(self._expected(seen), dtype)

    def _expected(self, seen: Labels) -> tuple[Label, Label, Label | None]:
        """The likely negative, positive and ignored label."""
        options = self._options
        positive = next(x for x in (seen.positive, options.positive, 1) if x is not None)
        negative = seen.negative if seen.negative is not None else int(positive == 0)
        return negative, positive, next(iter(options.ignore), None)

    def _match(
        self, raw: Array, column: pa.Array, known: Array | None, labels: tuple[Label | None, ...]
    ) -> tuple[Array, bool] | None:
        """The quick way, which works if every value is one of the three that are expected."""
        if known is None or (labels[2] is not None and labels[2] in labels[:2]):
            return None
        classes = np.empty(len(raw), np.uint8)
        counts = classify(raw, buffers.validity(column), known, classes)
        if sum(counts) < len(raw):
            return None
        for side, seen in enumerate((self.seen.negative, self.seen.positive)):
            if counts[side] and seen != labels[side]:
                self._admit(labels[side], int(np.argmax(classes == side)))
        return classes, not counts[UNLABELLED]

    def _look_up(self, codes: Array, dictionary: pa.Array) -> tuple[Array, bool]:
        table = np.full(len(dictionary) + 1, UNLABELLED, np.uint8)
        used = np.flatnonzero(mark_used(codes, len(table))[:-1])
        if len(used) > 2:  # the odd one out is the last to turn up, wherever its code lies
            firsts = np.full(len(table), len(codes))
            firsts[codes[::-1]] = np.arange(len(codes))[::-1]
            used = used[firsts[used].argsort()]
            self._refuse_many_numbers(codes, used[:_TELLING], dictionary)
        for code in used.tolist():
            label = _spelt(dictionary[code : code + 1])[0]
            try:
                table[code] = self._admit(label, None)
            except CellError as error:
                row = int(np.argmax(codes == code))
                raise CellError(str(error), row, **error.suggested) from None
        classes = table.take(codes)
        return classes, bool(classes.max(initial=0) <= POSITIVE)

    def _refuse_many_numbers(self, codes: Array, used: Array, dictionary: pa.Array) -> None:
        """Judged one at a time, scores or counts would earn advice that does harm."""
        spelt = zip(_spelt(dictionary.take(buffers.wrap(used))), used.tolist(), strict=True)
        numbers = {
            label: code
            for label, code in reversed(list(spelt))
            if isinstance(label, int | float) and label not in self._options.ignore
        }
        if len(numbers) > 3:
            labels = [label for label in reversed(numbers) if label not in (0, 1)]
            raise CellError(not_classes(labels), int(np.argmax(codes == numbers[labels[0]])))
        if len(numbers) == 3 and self._options.positive is None:
            for label in (0, 1):  # so that the other is a third value, wherever it comes
                if label in numbers:
                    self._admit(label, int(np.argmax(codes == numbers[label])))

    def _admit(self, label: Label | None, row: int | None) -> int:
        with self._lock:
            try:
                self.seen, kind = self.seen.admit(label, self._options)
            except InputError as error:
                raise CellError(str(error), row, **error.suggested) from None
        return kind


def _spelt(dictionary: pa.Array) -> list[Label | None]:
    # NumPy spells a float32 0.1 as 0.1, where Python would add digits.
    if pa.types.is_floating(dictionary.type) and not dictionary.null_count:
        return [canonical_label(value) for value in buffers.values(dictionary)]
    return [canonical_label(value) for value in dictionary.to_pylist()]


@lru_cache
def _as_type(labels: tuple[Label, Label, Label | None], dtype: np.dtype[Any]) -> Array | None:
    """The labels as values of a column's type, or None if it cannot hold both classes."""

    def held(label: Label | None) -> bool:
        if dtype.kind == "f":
            return isinstance(label, int | float) and abs(label) < 2**24
        return isinstance(label, int) and np.iinfo(dtype).min <= label <= np.iinfo(dtype).max

    negative, positive, ignored = labels
    if not (held(negative) and held(positive)):
        return None
    return np.array([negative, positive, ignored if held(ignored) else positive], dtype)
