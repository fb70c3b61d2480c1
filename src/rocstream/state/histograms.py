"""Score histograms on the nested grid. One stack holds those of all slices, or just one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rocstream.kernels.areas import binned_areas
from rocstream.kernels.bins import merge_pairs
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import MASS, PLAIN_WIDTH, SQUARES, WEIGHTED_WIDTH
from rocstream.state.memory import scratch
from rocstream.threads import map_threads, runs_of

UNLIMITED = 2**62
BINS_A_TASK = 1 << 18
_NO_ERRORS = np.empty((0, 2))


@dataclass(frozen=True, eq=False)
class Histograms:
    """Each histogram's bins lie together in `bins`, by rising score. Nothing writes to them."""

    bins: Array  # a row a bin, as in kernels.layout
    spans: Array  # a row a histogram: its start and stop in `bins`, and its grain
    # Bins off the grid have no keys and do not merge. Each has its lower and upper edge here.
    edges: Array | None = None

    @classmethod
    def empty(cls, n: int) -> "Histograms":
        return cls(np.empty((0, PLAIN_WIDTH)), np.zeros((n, 3), np.int64))

    @classmethod
    def single(cls, bins: Array, grain: int) -> "Histograms":
        return cls(bins, np.array([[0, len(bins), grain if len(bins) else 0]], np.int64))

    @classmethod
    def filled(cls, out: Array, spans: Array) -> "Histograms":
        """From an array that had room to spare."""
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

    @property
    def masses(self) -> Array:
        """Each bin's negative and positive weight."""
        return self.bins[:, MASS:SQUARES]

    @property
    def squares(self) -> Array:
        """Each bin's sums of squared weights. A row without a weight has 1, its own square."""
        return self.bins[:, SQUARES:] if self.weighted else self.masses

    def __getitem__(self, group: int) -> Array:
        start, stop, _ = self.spans[group]
        return self.bins[start:stop]

    def only(self, group: int) -> "Histograms":
        """One histogram, whose `bins` are all its own."""
        start, stop, grain = self.spans[group].tolist()
        edges = None if self.edges is None else self.edges[start:stop]
        return replace(self.single(self[group], grain), edges=edges)

    def take(self, groups: Array) -> "Histograms":
        """The histograms at `groups`, with an empty one for each -1."""
        return replace(self, spans=take_rows(self.spans, groups, 0))

    def merged(self, other: "Histograms", max_bins: int) -> "Histograms":
        """Each histogram merged with its counterpart, at the finest grain that fits `max_bins`."""
        for mine, theirs in ((self, other), (other, self)):
            if not len(theirs.bins) and mine.sizes.max(initial=0) <= max_bins:
                return mine
        weighted = self.weighted or other.weighted
        first, second = (h.with_squares() if weighted else h.bins for h in (self, other))
        starts = np.concatenate([[0], np.minimum(self.sizes + other.sizes, max_bins).cumsum()])
        out = room_for(starts[-1], first.shape[1])

        def merge(run: slice) -> Array:
            start = starts[run.start]
            spans = merge_pairs(
                first, self.spans[run], second, other.spans[run], max_bins, out[start:]
            )
            spans[:, :2] += start
            return spans

        return self.filled(out, np.concatenate(map_threads(merge, runs_of(starts, BINS_A_TASK))))

    def areas(self, errors: Array = _NO_ERRORS) -> Array:
        """What the bins say of AUC and AP, as in kernels.areas, with a column a histogram."""

        def areas_of(run: slice) -> Array:
            return binned_areas(self.bins, self.spans[run], self.weighted, errors)

        if len(self.spans) == 1:
            return areas_of(slice(None)).T
        starts = np.concatenate([[0], self.sizes.cumsum()])
        return np.concatenate(map_threads(areas_of, runs_of(starts, BINS_A_TASK))).T

    def with_squares(self) -> Array:
        return self.bins if self.weighted else np.hstack([self.bins, self.masses])

    def coarsened(self, max_bins: int) -> "Histograms":
        return self.merged(Histograms.empty(len(self.spans)), max_bins)


def take_rows(array: Array, groups: Array, fill: float | Sequence[float]) -> Array:
    """The rows of `array` at `groups`, with `fill` for each -1."""
    rows = np.empty((len(groups), array.shape[1]), array.dtype)
    rows[:] = fill
    present = groups >= 0
    rows[present] = array[groups[present]]
    return rows


def room_for(n_bins: int, width: int) -> Array:
    return scratch(n_bins * width, np.float64).reshape(n_bins, width)
