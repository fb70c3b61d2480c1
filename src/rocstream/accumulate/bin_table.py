"""The hash table that one thread folds all its rows into, and when it grows or coarsens."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.fold import count_keyed
from rocstream.kernels.grid import fitting_grain, fitting_shift
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import KEY, PLAIN_WIDTH, SCORE
from rocstream.kernels.table import COUNTERS_A_KEY, refill, settle
from rocstream.options import Options
from rocstream.state.cuts import Cuts
from rocstream.state.groups import NO_SCORES
from rocstream.state.histograms import Histograms
from rocstream.state.memory import scratch

# Off the grid: each row's key at a grain above 0.
KeysOf: TypeAlias = Callable[[Rows, int], Array]

WIDEST = 1 << 20  # the most bins that a table takes to keep a grain
_NO_COUNTERS = np.empty(0, np.int16)
_COUNTED_KEYS, _WIDELY_COUNTED_KEYS = 1 << 18, 1 << 23
# While it may still grow, the table stays this many times larger than it must: few probes collide.
_SPARE = 8
_CACHE_LINE = 8  # in float64s: a weighted slot is padded to one, or half of them would span two


class BinTable:
    """One running histogram. Rows all have weights, or none has."""

    def __init__(self, options: Options, keys_of: KeysOf | None = None) -> None:
        self.extent = np.array(NO_SCORES)
        self.kept_grain: int | None = None  # rather than pass it, the table takes more bins
        self._max_bins = options.max_bins
        self._keys_of = _among_edges(options) if options.edges else keys_of
        self._grain = 1 if self._keys_of else 0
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
        keys = None if self._keys_of is None else self._keys_of(rows, self._grain)
        room = self._limit - self.n_bins
        return keys, self._grain, self._first_key, room, self.extent, self._slots, self._counters

    def add(self, rows: Rows) -> None:
        """For a table off the grid, where no sums are wanted."""
        while len(rows):
            keys, _, _, room, _, slots, _ = self.arguments(rows)
            assert keys is not None
            done, opened = count_keyed(rows.scores, rows.classes, *rows.amounts, keys, room, slots)
            self.n_bins += opened
            rows = rows[done:]

    def result(self) -> Histograms:
        bins = self._settled()
        order = bins.view(np.int64)[:, KEY].argsort()
        return Histograms.single(bins.take(order, axis=0), self._grain).coarsened(self._max_bins)

    @property
    def _first_key(self) -> int:
        return abs(self._centre) - len(self._counters) // COUNTERS_A_KEY // 2

    def _settled(self) -> Array:
        return settle(self._slots, self._counters, self._first_key, self.n_bins)

    def _rebuild(self, upcoming: Rows) -> None:
        """Move the bins to a larger table or a coarser grain."""
        bins, old_grain = self._settled(), self._grain
        self._grain, expected, self._centre = self._fitted(bins, upcoming[: 4 * self._max_bins])
        if self.kept_grain and self._grain > self.kept_grain and self._max_bins < WIDEST:
            self._centre <<= self._grain - self.kept_grain
            self._grain, self._max_bins = self.kept_grain, 2 * self._max_bins
        largest = _power_of_two(2 * max(self._max_bins, len(bins)))
        size = min(_power_of_two(2 * _SPARE * expected), largest)
        self._limit = self._max_bins if size == largest else min(size // _SPARE, self._max_bins)
        plain = upcoming.weights is None and upcoming.counts is None
        if plain and self._grain and self._keys_of is None:
            n_keys = _WIDELY_COUNTED_KEYS if self._grain == self.kept_grain else _COUNTED_KEYS
            # Only the pages in use are touched.
            self._counters = np.zeros(COUNTERS_A_KEY * n_keys, np.int16)
        if size != len(self._slots):
            width = PLAIN_WIDTH if upcoming.weights is None else _CACHE_LINE
            self._slots = scratch(size * width, np.float64).reshape(size, width)
        self.n_bins = refill(bins, old_grain, self._grain, self._slots)

    def _fitted(self, bins: Array, ahead: Rows) -> tuple[int, int, int]:
        """The grain to go on at, the bins to expect there, and a key in their midst.

        No subset of the rows needs a coarser grain than all of them, so looking ahead is safe.
        """
        if self._keys_of is not None:
            keys = [bins.view(np.int64)[:, KEY], self._keys_of(ahead, self._grain)]
            shift, expected = fitting_shift(np.sort(np.concatenate(keys)), self._max_bins)
            return self._grain + shift, expected, 0
        if self._grain:
            return self._grain + 1, self._max_bins, self._centre >> 1
        scores = _evaluated_scores(ahead)
        sample = np.sort(np.concatenate([bins[:, SCORE], scores]) if len(bins) else scores)
        grain, expected, centre = fitting_grain(sample, self._max_bins)
        return grain, self._max_bins if grain else expected, centre


def _among_edges(options: Options) -> KeysOf:
    cuts = cache(lambda float_type: Cuts.of(options.edges or (), options.sign, float_type))
    return lambda rows, _: cuts(rows.float_type).locate(rows.scores)


def _evaluated_scores(rows: Rows) -> Array:
    if rows.pair is None:
        return rows.scores
    sure = (rows.classes == rows.pair[0]) | (rows.classes == rows.pair[1])
    sure &= rows.scores == rows.scores
    return rows.scores if sure.all() else rows.scores[sure]


def _power_of_two(n: int) -> int:
    return 1 << max(n - 1, 15).bit_length()
