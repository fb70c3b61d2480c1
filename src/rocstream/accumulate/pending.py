"""A state with small updates waiting beside it, so that adding one costs little."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rocstream.accumulate.accumulator import fold_held
from rocstream.accumulate.exact import most_exact_bins
from rocstream.columns.check import FLOAT_TYPES
from rocstream.columns.classes import LabelReader
from rocstream.columns.rows import Rows
from rocstream.errors import InputError
from rocstream.kernels.jit import Array
from rocstream.kernels.rows import mark_used, stage
from rocstream.state.labels import Labels
from rocstream.state.slices import SliceKey
from rocstream.state.state import State

_MOST_ROWS, _MOST_BATCHES = 1 << 22, 1 << 13
_BUFFER_ROWS = 1 << 18
_NO_BUFFER: Array = np.empty(0)


class PendingRows:
    """Each change is one assignment, so one that raises or is interrupted has changed nothing."""

    def __init__(self, state: State) -> None:
        self.state = state  # of the rows that are not waiting
        self.labels = state.labels  # of all rows
        self._batches: list[Rows] = []
        self._n_rows = self._n_staged = 0
        self._new_keys: set[SliceKey] = set()
        self._types: tuple[Any, ...] = ()  # of the labels and the scores that the buffer takes
        self._pair = self._scores = self._classes = _NO_BUFFER

    def stage(self, labels: object, scores: object) -> bool:
        """Copy flat arrays into the buffer, if nothing about them is odd, and say whether it did.

        Checking a small update in full costs more than its rows.
        """
        if type(labels) is not np.ndarray or type(scores) is not np.ndarray:
            return False
        end = self._n_staged + scores.size
        if labels.ndim != 1 or labels.shape != scores.shape or end > _BUFFER_ROWS:
            return False
        if (labels.dtype, scores.dtype) != self._types and not self._open(labels, scores):
            return False
        labels = np.ascontiguousarray(labels).view(self._pair.dtype)
        scores = np.ascontiguousarray(scores)
        taken = stage(scores, labels, self._pair, self._n_staged, self._scores, self._classes)
        self._n_staged = end if taken else self._n_staged
        return taken

    def added(self, batches: Sequence[Rows], labels: Labels) -> "PendingRows":
        """These rows and more, whose labels are `labels` in all. Keep only what it returns."""
        state, options, new = self.state, self.state.options, set[SliceKey]()
        batches = [*self._staged(), *batches]
        n_rows = self._n_rows + sum(map(len, batches))
        due = n_rows > _MOST_ROWS or len(self._batches) + len(batches) > _MOST_BATCHES
        # Near a limit, fold at once, so that the update that passes it is the one that fails.
        if state.slices is not None:
            known = state.slices.places
            new = {key for key in _keys_of(batches) - self._new_keys if key not in known}
            due |= len(state.slices.keys) + len(self._new_keys) + len(new) > options.slice_limit
        if options.exact:
            due |= state.n_bins + n_rows * (1 + bool(options.by)) > most_exact_bins(options)
        if due:
            return self._folded([*self._batches, *batches], labels)
        end = len(self._batches)
        self._new_keys |= new  # too many would only bring the next fold forward
        self._batches[end:], self._n_staged, self._n_rows, self.labels = batches, 0, n_rows, labels
        return self

    def merged(self, other: State) -> "PendingRows":
        return PendingRows(_within_limit(self.settled().state.merged(other)))

    def settled(self) -> "PendingRows":
        """The same rows, with none waiting."""
        return self._folded([*self._batches, *self._staged()], self.labels)

    def _folded(self, batches: list[Rows], labels: Labels) -> "PendingRows":
        if not batches:
            return self
        folded = replace(fold_held(batches, self.state.options), labels=labels)
        return PendingRows(_within_limit(self.state.merged(folded)))

    def _staged(self) -> list[Rows]:
        if not self._n_staged:
            return []
        rows = Rows(self._classes, self._scores, FLOAT_TYPES[self._scores.dtype])
        return [rows[: self._n_staged].copy()]

    def _open(self, labels: Array, scores: Array) -> bool:
        numeric = labels.dtype.kind in "biuf" and labels.dtype.isnative and labels.itemsize <= 8
        if self._n_staged or not numeric or scores.dtype not in FLOAT_TYPES:
            return False
        reader = LabelReader(self.state.options, self.labels)
        pair = reader.pair(np.dtype(np.uint8) if labels.dtype == bool else labels.dtype)
        if pair is None:
            return False
        buffers = np.empty(_BUFFER_ROWS, scores.dtype), np.empty(_BUFFER_ROWS, np.uint8)
        types = labels.dtype, scores.dtype
        (self._scores, self._classes), self._pair, self._types = buffers, pair, types
        return True


def _within_limit(state: State) -> State:
    options = state.options
    if options.exact and state.n_bins > most_exact_bins(options):
        raise InputError(
            f"Keeping every distinct score would pass memory_limit ({options.memory_limit:,} "
            "bytes). Raise it, drop exact=True, or use evaluate_stream, which spills to disk."
        )
    return state


def _keys_of(batches: Sequence[Rows]) -> set[SliceKey]:
    return {
        rows.keys[code]
        for rows in batches
        if rows.codes is not None
        for code in mark_used(rows.codes, len(rows.keys)).nonzero()[0].tolist()
    }
