"""Folds rows into many groups at once: gather them, sort each group, and bin the runs.

A hash table for each group would miss the cache on every row, and hold mostly empty slots.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from rocstream.accumulate.slice_buffer import SliceBuffer
from rocstream.accumulate.sorted_scores import SortedRun, binned
from rocstream.accumulate.sums import Sums
from rocstream.columns.rows import Rows
from rocstream.kernels.jit import Array
from rocstream.options import Options
from rocstream.state.groups import NO_SCORES, Groups
from rocstream.state.histograms import UNLIMITED, Histograms

# Merging into the histograms costs by their size, so rows wait until they take as much memory.
_ROWS_A_BIN = 8
_FEWEST_WAITING, _MOST_WAITING = 1 << 20, 1 << 25


class GroupAccumulator(ABC):
    """Running groups, numbered as they open. A subclass says which codes share one.

    It keeps every distinct score while there are at most `exact_bins` of them in all.
    """

    def __init__(self, options: Options, max_bins: int, exact_bins: int = 0) -> None:
        self._max_bins, self._exact_bins = max_bins, exact_bins
        self._groups = np.empty(0, np.int32)  # for each code, its group or -1
        self._n_groups = 0
        self._sums = Sums(options, 0)
        self._extents = np.empty((0, 2))
        self._histograms = Histograms.empty(0)
        self._waiting: SliceBuffer | None = None

    @abstractmethod
    def _open_groups(self, rows: Rows) -> None:
        """Give a group to each code that these rows use."""

    @property
    def _bin_limit(self) -> int:
        return UNLIMITED if self._exact_bins else self._max_bins

    def _add(self, rows: Rows) -> None:
        """Take complete rows."""
        if self._waiting is not None and self._waiting.layout != rows.layout:
            self._flush()
        while len(rows):
            if self._waiting is None:
                full = _ROWS_A_BIN * self._n_groups * self._max_bins
                self._waiting = SliceBuffer(rows, min(max(full, _FEWEST_WAITING), _MOST_WAITING))
            rows = rows[self._waiting.add(rows, self._groups, self._n_groups) :]
            if self._waiting.is_full:
                self._flush()
            elif len(rows):
                self._open_groups(rows)

    def _result(self) -> Groups:
        self._flush()
        return Groups(self._sums.result(self._n_groups), self._extents, self._histograms)

    def _flush(self) -> None:
        n_groups, n_known = self._n_groups, len(self._extents)
        self._sums.reserve(n_groups)
        self._extents = np.vstack([self._extents, np.full((n_groups - n_known, 2), NO_SCORES)])
        places = np.arange(n_groups)
        self._histograms = old = self._histograms.take(np.where(places < n_known, places, -1))
        if self._waiting is None:
            return
        waiting, self._waiting = self._waiting, None
        runs = self._summed(waiting, old.grains)
        new = binned(runs, waiting.sizes(n_groups), self._bin_limit)
        self._histograms = old.merged(new, self._bin_limit)
        if self._histograms.sizes.sum() > self._exact_bins > 0:
            self._exact_bins = 0
            self._histograms = self._histograms.coarsened(self._max_bins)

    def _summed(self, waiting: SliceBuffer, grains: Array) -> Iterator[SortedRun]:
        """The waiting rows in runs, each added to the sums and extents on its way."""
        for run, rows, offsets in waiting.runs():
            self._sums.add(rows, offsets[::2].copy(), run.start)
            extents, filled = self._extents[run], np.flatnonzero(np.diff(offsets))
            np.minimum.at(extents[:, 0], filled // 2, rows.scores[offsets[filled]] + 0.0)
            np.maximum.at(extents[:, 1], filled // 2, rows.scores[offsets[filled + 1] - 1] + 0.0)
            yield SortedRun(run, rows, offsets, grains[run])
