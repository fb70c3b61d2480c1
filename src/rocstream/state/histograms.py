"""Score histograms on the nested grid. One stack holds those of all slices, or just one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.bins import bin_sorted, merge_pairs
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import MASS, PLAIN_WIDTH, SQUARES, WEIGHTED_WIDTH
from rocstream.state.memory import scratch
from rocstream.threads import map_threads, runs_of

UNLIMITED = 2**62
BINS_A_TASK = 1 << 18


class SortedRun(NamedTuple):
    """Neighbouring groups' rows by group, then class, then score."""

    groups: slice
    rows: Rows
    offsets: Array  # where each group's negatives and positives start, and where the last end
    grains: Array  # no group comes out finer


@dataclass(frozen=True, eq=False)
class Histograms:
    """Each histogram's bins lie together in `bins`, by rising score. Nothing writes to them."""

    bins: Array  # a row a bin, as in kernels.layout
    spans: Array  # a row a histogram: its start and stop in `bins`, and its grain

    @classmethod
    def empty(cls, n: int) -> "Histograms":
        return cls(np.empty((0, PLAIN_WIDTH)), np.zeros((n, 3), np.int64))

    @classmethod
    def single(cls, bins: Array, grain: int) -> "Histograms":
        return cls(bins, np.array([[0, len(bins), grain if len(bins) else 0]], np.int64))

    @classmethod
    def of_sorted(cls, runs: Iterable[SortedRun], sizes: Array, max_bins: int) -> "Histograms":
        """Bin runs of groups, which have these numbers of rows."""
        out, spans, filled = np.empty((0, PLAIN_WIDTH)), np.zeros((len(sizes), 3), np.int64), 0
        for groups, rows, offsets, grains in runs:
            if not len(out):
                width = PLAIN_WIDTH if rows.weights is None else WEIGHTED_WIDTH
                out = _room(np.minimum(sizes, max_bins).sum(), width)
            columns = (rows.scores, rows.weights, rows.counts)
            spans[groups] = bin_sorted(*columns, offsets, grains, max_bins, out[filled:])
            spans[groups, :2] += filled
            filled = spans[groups][:, 1].max(initial=filled)
        return cls._filled(out, spans)

    @classmethod
    def _filled(cls, out: Array, spans: Array) -> "Histograms":
        used = out[: spans[:, 1].max(initial=0)]
        return cls(used.copy() if 4 * len(used) < len(out) else used, spans)

    @property
    def sizes(self) -> Array:
        sizes: Array = self.spans[:, 1] - self.spans[:, 0]
        return sizes

    @property
    def grains(self) -> Array:
        return self.spans[:, 2].copy()

    @property
    def weighted(self) -> bool:
        return bool(self.bins.shape[1] == WEIGHTED_WIDTH)

    def __getitem__(self, group: int) -> Array:
        start, stop, _ = self.spans[group]
        return self.bins[start:stop]

    def take(self, groups: Array) -> "Histograms":
        """The histograms at `groups`, with an empty one for each -1."""
        return Histograms(self.bins, take_rows(self.spans, groups, 0))

    def merged(self, other: "Histograms", max_bins: int) -> "Histograms":
        """Each histogram merged with its counterpart, at the finest grain that fits `max_bins`."""
        for mine, theirs in ((self, other), (other, self)):
            if not len(theirs.bins) and mine.sizes.max(initial=0) <= max_bins:
                return mine
        weighted = self.weighted or other.weighted
        first, second = (_with_squares(h.bins) if weighted else h.bins for h in (self, other))
        starts = np.concatenate([[0], np.minimum(self.sizes + other.sizes, max_bins).cumsum()])
        out = _room(starts[-1], first.shape[1])

        def merge(run: slice) -> Array:
            start = starts[run.start]
            spans = merge_pairs(
                first, self.spans[run], second, other.spans[run], max_bins, out[start:]
            )
            spans[:, :2] += start
            return spans

        return self._filled(out, np.concatenate(map_threads(merge, runs_of(starts, BINS_A_TASK))))

    def coarsened(self, max_bins: int) -> "Histograms":
        return self.merged(Histograms.empty(len(self.spans)), max_bins)


def take_rows(array: Array, groups: Array, fill: float | Sequence[float]) -> Array:
    """The rows of `array` at `groups`, with `fill` for each -1."""
    rows = np.empty((len(groups), array.shape[1]), array.dtype)
    rows[:] = fill
    present = groups >= 0
    rows[present] = array[groups[present]]
    return rows


def _room(n_bins: int, width: int) -> Array:
    return scratch(n_bins * width, np.float64).reshape(n_bins, width)


def _with_squares(bins: Array) -> Array:
    # A row without a weight has weight 1, which is its own square.
    return bins if bins.shape[1] == WEIGHTED_WIDTH else np.hstack([bins, bins[:, MASS:SQUARES]])
