"""Folds rows into many groups at once: gather them, sort each group, and bin the runs.

A hash table for each slice would miss the cache on every row, and hold mostly empty slots.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rocstream.accumulate.slice_buffer import SliceBuffer
from rocstream.accumulate.sorted_scores import SortedRun, binned
from rocstream.accumulate.sums import Sums
from rocstream.columns.rows import Rows
from rocstream.kernels.jit import Array
from rocstream.kernels.rows import mark_used
from rocstream.options import Options
from rocstream.state.groups import NO_SCORES, Groups
from rocstream.state.histograms import UNLIMITED, Histograms
from rocstream.state.slices import SliceKey, Slices, check_slice_count

# Merging into the histograms costs by their size, so rows wait until they take as much memory.
_ROWS_A_BIN = 8
_FEWEST_WAITING, _MOST_WAITING = 1 << 20, 1 << 25


class SliceAccumulator:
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
        self._waiting: SliceBuffer | None = None

    def add(self, rows: Rows) -> None:
        if rows.keys is not self._keys or not rows.complete:
            self._open_groups(rows)
        rows = self._sums.set_aside(rows, self._groups)
        if self._waiting is not None and self._waiting.layout != rows.layout:
            self._flush()
        while len(rows):
            if self._waiting is None:
                full = _ROWS_A_BIN * len(self._places) * self._options.max_slice_bins
                self._waiting = SliceBuffer(rows, min(max(full, _FEWEST_WAITING), _MOST_WAITING))
            rows = rows[self._waiting.add(rows, self._groups, len(self._places)) :]
            if self._waiting.is_full:
                self._flush()
            elif len(rows):
                self._open_groups(rows)

    def result(self) -> Slices:
        self._flush()
        groups = Groups(self._sums.result(len(self._places)), self._extents, self._histograms)
        return Slices.arrange(list(self._places), groups, self._max_bins)

    def _open_groups(self, rows: Rows) -> None:
        """Give a group to each key that these rows use."""
        if rows.keys is not self._keys:
            self._keys, self._groups = rows.keys, np.full(len(rows.keys), -1, np.int32)
        assert rows.codes is not None
        new = np.flatnonzero(mark_used(rows.codes, len(rows.keys)) & (self._groups < 0))
        places, keys = self._places, rows.keys
        self._groups[new] = [places.setdefault(keys[i], len(places)) for i in new.tolist()]
        check_slice_count(len(places), self._options)
        self._sums.reserve(len(places))

    def _flush(self) -> None:
        n_groups, n_known = len(self._places), len(self._extents)
        self._extents = np.vstack([self._extents, np.full((n_groups - n_known, 2), NO_SCORES)])
        places = np.arange(n_groups)
        self._histograms = old = self._histograms.take(np.where(places < n_known, places, -1))
        if self._waiting is None:
            return
        waiting, self._waiting = self._waiting, None
        runs = self._summed(waiting, old.grains)
        new = binned(runs, waiting.sizes(n_groups), self._max_bins)
        self._histograms = old.merged(new, self._max_bins)
        if self._max_bins == UNLIMITED and self._histograms.sizes.sum() > self._exact_bins:
            self._max_bins = self._options.max_slice_bins
            self._histograms = self._histograms.coarsened(self._max_bins)

    def _summed(self, waiting: SliceBuffer, grains: Array) -> Iterator[SortedRun]:
        """The waiting rows in runs, each added to the sums and extents on its way."""
        for run, rows, offsets in waiting.runs():
            self._sums.add(rows, offsets[::2].copy(), run.start)
            extents, filled = self._extents[run], np.flatnonzero(np.diff(offsets))
            np.minimum.at(extents[:, 0], filled // 2, rows.scores[offsets[filled]] + 0.0)
            np.maximum.at(extents[:, 1], filled // 2, rows.scores[offsets[filled + 1] - 1] + 0.0)
            yield SortedRun(run, rows, offsets, grains[run])
