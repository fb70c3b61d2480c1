"""Folds rows into many groups at once: gather them, sort each group, and bin the runs.

A hash table for each slice would miss the cache on every row, and hold mostly empty slots.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.kernels.rows import mark_used, number_segments, scatter
from rocstream.options import Options
from rocstream.state.groups import NO_SCORES, Groups
from rocstream.state.histograms import UNLIMITED, Histograms
from rocstream.state.rows import Rows, SliceKey
from rocstream.state.slices import Slices, check_slice_count
from rocstream.state.sums import Sums

# Merging into the histograms costs by their size, so rows wait until they outnumber the bins.
_ROWS_A_BIN = 4
_FEWEST_WAITING, _MOST_WAITING = 1 << 20, 1 << 24


class SliceSorter:
    """Running groups, one for each key that has occurred.

    It keeps every distinct score while there are at most `exact_bins` of them in all.
    """

    def __init__(self, options: Options, exact_bins: int = 0) -> None:
        self._options = options
        self._exact_bins = exact_bins
        self._max_bins = UNLIMITED if exact_bins else options.max_slice_bins
        self._places: dict[SliceKey, int] = {}
        self._keys: Sequence[SliceKey] = ()
        self._groups = np.empty(0, np.int32)  # the place of each of `_keys`, or -1
        self._sums = Sums(options, 0)
        self._extents = np.empty((0, 2))
        self._histograms = Histograms.empty(0)
        self._waiting: list[tuple[Rows, Array]] = []
        self._n_waiting = 0
        self._sizes = np.zeros(0, np.int64)

    def add(self, rows: Rows) -> None:
        groups = self._groups_of(rows)
        self._sums.reserve(len(self._places))
        rows = self._sums.set_aside(rows, groups)
        if self._waiting and self._waiting[0][0].layout != rows.layout:
            self._flush()
        if (short := 2 * len(self._places) - len(self._sizes)) > 0:
            self._sizes = np.pad(self._sizes, (0, short))
        assert rows.codes is not None
        segments = number_segments(rows.codes, groups, rows.classes, self._sizes)
        kept = Rows(rows.classes[:0], rows.scores, rows.precision, rows.weights, rows.counts)
        self._waiting.append((kept.copy(), segments))
        self._n_waiting += len(rows)
        full = len(self._places) * self._options.max_slice_bins
        if self._n_waiting > min(max(_ROWS_A_BIN * full, _FEWEST_WAITING), _MOST_WAITING):
            self._flush()

    def result(self) -> Slices:
        self._flush()
        groups = Groups(self._sums.result(len(self._places)), self._extents, self._histograms)
        return Slices.arrange(list(self._places), groups, self._max_bins)

    def _groups_of(self, rows: Rows) -> Array:
        if rows.keys is not self._keys:
            self._keys, self._groups = rows.keys, np.full(len(rows.keys), -1, np.int32)
        if self._groups.min(initial=0) < 0:
            assert rows.codes is not None
            new = np.flatnonzero(mark_used(rows.codes, len(rows.keys)) & (self._groups < 0))
            places, keys = self._places, rows.keys
            self._groups[new] = [places.setdefault(keys[i], len(places)) for i in new.tolist()]
            check_slice_count(len(places), self._options)
        return self._groups

    def _flush(self) -> None:
        if not self._waiting:
            return
        offsets = np.concatenate([[0], np.cumsum(self._sizes)])
        rows = self._partitioned(offsets)
        self._waiting, self._n_waiting, self._sizes = [], 0, np.zeros_like(self._sizes)
        self._sums.add(rows, offsets[::2].copy())

        n_groups, n_known = len(offsets) // 2, len(self._extents)
        self._extents = np.vstack([self._extents, np.full((n_groups - n_known, 2), NO_SCORES)])
        filled = np.flatnonzero(np.diff(offsets))
        np.minimum.at(self._extents[:, 0], filled // 2, rows.scores[offsets[filled]] + 0.0)
        np.maximum.at(self._extents[:, 1], filled // 2, rows.scores[offsets[filled + 1] - 1] + 0.0)

        places = np.arange(n_groups)
        old = self._histograms.take(np.where(places < n_known, places, -1))
        columns = (rows.scores, rows.weights, rows.counts)
        new = Histograms.of_sorted(*columns, offsets, old.levels, self._max_bins)
        self._histograms = old.merged(new, self._max_bins)
        if self._max_bins == UNLIMITED and len(self._histograms.bins) > self._exact_bins:
            self._max_bins = self._options.max_slice_bins
            self._histograms = self._histograms.coarsened(self._max_bins)

    def _partitioned(self, offsets: Array) -> Rows:
        """The waiting rows by group, then class, then score."""
        first = self._waiting[0][0]

        def gathered(name: str) -> Array:
            out, cursors = np.empty(offsets[-1], getattr(first, name).dtype), offsets.copy()
            for rows, segments in self._waiting:
                scatter(getattr(rows, name), segments, cursors, out)
            return out

        classes = np.resize(np.array([0, 1], np.uint8), len(self._sizes)).repeat(self._sizes)
        rows = Rows(
            classes,
            gathered("scores"),
            first.precision,
            None if first.weights is None else gathered("weights"),
            None if first.counts is None else gathered("counts"),
        )
        for start, stop in pairwise(offsets.tolist()):
            if stop - start > 1:
                rows.sort(start, stop)
        return rows
