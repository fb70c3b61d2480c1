"""The hash table that one thread folds all its rows into, and when it grows or coarsens."""

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.grid import fitting_grain
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import KEY, PLAIN_WIDTH, SCORE
from rocstream.kernels.table import COUNTED_KEYS, N_COUNTERS, refill, settle
from rocstream.options import Options
from rocstream.state.cuts import Cuts
from rocstream.state.groups import NO_SCORES
from rocstream.state.histograms import Histograms
from rocstream.state.memory import scratch

_NO_COUNTERS = np.empty(0, np.int16)
# While it may still grow, the table stays this many times larger than it must: few probes collide.
_SPARE = 8
_CACHE_LINE = 8  # in float64s: a weighted slot is padded to one, or half of them would span two


class BinTable:
    """One running histogram. Rows all have weights, or none has."""

    def __init__(self, options: Options) -> None:
        self.extent = np.array(NO_SCORES)
        self._options = options
        self._max_bins = options.max_bins
        self._edges: dict[str, Cuts] = {}
        self._grain = 1 if options.edges else 0
        self._slots = np.empty((0, PLAIN_WIDTH))
        self._counters = _NO_COUNTERS
        self._centre = 0  # the key around which the counters lie
        self.n_bins = 0
        self._limit = -1

    @property
    def is_crowded(self) -> bool:
        return self.n_bins > self._limit

    def arguments(self, rows: Rows) -> tuple[Array | None, int, int, int, Array, Array, Array]:
        """Make room, and give what the kernel needs to add these rows."""
        if self.is_crowded:
            self._rebuild(rows)
        edge_keys = self._edge_keys(rows) if self._options.edges else None
        room = self._limit - self.n_bins
        return (
            edge_keys,
            self._grain,
            self._first_key,
            room,
            self.extent,
            self._slots,
            self._counters,
        )

    def result(self) -> Histograms:
        bins = self._settled()
        order = bins.view(np.int64)[:, KEY].argsort()
        return Histograms.single(bins.take(order, axis=0), self._grain).coarsened(self._max_bins)

    @property
    def _first_key(self) -> int:
        return abs(self._centre) - COUNTED_KEYS // 2

    def _settled(self) -> Array:
        return settle(self._slots, self._counters, self._first_key, self.n_bins)

    def _edge_keys(self, rows: Rows) -> Array:
        edges, sign = self._options.edges or (), self._options.sign
        if rows.float_type not in self._edges:
            self._edges[rows.float_type] = Cuts.of(edges, sign, rows.float_type)
        return self._edges[rows.float_type].locate(rows.scores)

    def _rebuild(self, upcoming: Rows) -> None:
        """Move the bins to a larger table or a coarser grain.

        No subset of the rows needs a coarser grain than all of them, so looking ahead is safe.
        """
        bins, old_grain = self._settled(), self._grain
        if self._options.edges:
            expected = max(len(bins), min(len(upcoming), self._max_bins))
        elif old_grain:
            self._grain, self._centre, expected = old_grain + 1, self._centre >> 1, self._max_bins
        else:
            ahead = _evaluated_scores(upcoming[: 4 * self._max_bins])
            sample = np.sort(np.concatenate([bins[:, SCORE], ahead]) if len(bins) else ahead)
            self._grain, expected, self._centre = fitting_grain(sample, self._max_bins)
            expected = self._max_bins if self._grain else expected
        largest = _power_of_two(2 * max(self._max_bins, len(bins)))
        size = min(_power_of_two(2 * _SPARE * expected), largest)
        self._limit = self._max_bins if size == largest else min(size // _SPARE, self._max_bins)
        plain = upcoming.weights is None and upcoming.counts is None
        if plain and self._grain and not self._options.edges:
            self._counters = np.zeros(N_COUNTERS, np.int16)  # only the pages in use are touched
        if size != len(self._slots):
            width = PLAIN_WIDTH if upcoming.weights is None else _CACHE_LINE
            self._slots = scratch(size * width, np.float64).reshape(size, width)
        self.n_bins = refill(bins, old_grain, self._grain, self._slots)


def _evaluated_scores(rows: Rows) -> Array:
    if rows.pair is None:
        return rows.scores
    sure = (rows.classes == rows.pair[0]) | (rows.classes == rows.pair[1])
    sure &= rows.scores == rows.scores
    return rows.scores if sure.all() else rows.scores[sure]


def _power_of_two(n: int) -> int:
    return 1 << max(n - 1, 15).bit_length()
