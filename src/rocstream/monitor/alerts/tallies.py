"""A few sums for each window and slice. They add up, so any pool of windows is a subtraction."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rocstream.inference.influence import middles
from rocstream.kernels import layout
from rocstream.kernels.grid import bin_edges
from rocstream.kernels.jit import Array
from rocstream.kernels.sums import EPSILON
from rocstream.metrics import measures, thresholds
from rocstream.metrics.grouped import Grouped
from rocstream.metrics.view import View
from rocstream.monitor.reference import Reference
from rocstream.monitor.window import Window, slice_bins, window_bins
from rocstream.options import Options
from rocstream.state.buckets import FEW_BUCKETS, N_BUCKETS, Buckets, ranges
from rocstream.state.groups import Groups
from rocstream.state.slices import SliceKey, key_identity
from rocstream.state.state import State

MOST_SLICES = 100
# The reference's quantiles that part the cells. They are finer where rare classes lie.
_TAIL = np.array([0.0001, 0.0003, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03])
_QUANTILES = np.concatenate([_TAIL[2::3], np.arange(1, 20) / 20, 1 - _TAIL[::-1]])
_N_CELLS = len(_QUANTILES) + 1
_DECILE_STARTS = np.concatenate([[0], 1 + _QUANTILES.searchsorted(np.arange(1, 10) / 10 - 1e-9)])

# The columns of a tally. FILLED counts the steps of time that have rows.
VOLUME, FILLED, WEIGHT, SQUARES, SCORE_SUM = range(5)
DECILES = slice(5, 15)
# Of labelled rows: each class's squared weights, and the log-loss. Then, by squared weight, each
# class's log-loss and the squared log-loss.
CLASS_SQUARES, LOSS, CLASS_LOSS, LOSS_SQUARES = slice(15, 17), 17, slice(18, 20), 20
SQUARED = [
    SQUARES,
    *np.r_[CLASS_SQUARES, CLASS_LOSS],
    LOSS_SQUARES,
]  # all that go by squared weight
NEGATIVES, POSITIVES = slice(21, 21 + _N_CELLS), slice(21 + _N_CELLS, 21 + 2 * _N_CELLS)
# For each threshold: the flagged weight, and the weight for which that is known.
FLAGS = POSITIVES.stop
# With clusters, the tally ends in blocks with a column for each bucket. From the last backward:
# the weight, and its sum of each of DECILE_TERMS; of labelled rows each class's weight, each one's
# sum of cell numbers, and the log-loss; and the weight that each threshold flags.
BY_WEIGHT, BY_DECILE, BY_CLASS, BY_CLASS_CELL, BY_LOSS, BY_FLAG = 0, 1, 3, 5, 7, 8
# How high a decile is, and how far out. A cluster's scores cannot be ordinary in both.
DECILE_TERMS = np.array([np.arange(10) - 4.5, np.abs(np.arange(10) - 4.5)])


def by_bucket(block: int) -> slice:
    return slice(-(block + 1) * FEW_BUCKETS, -block * FEW_BUCKETS or None)


class Baseline:
    """A reference's largest slices, each with cells of its own scores."""

    def __init__(self, reference: Reference, options: Options) -> None:
        self._options = options
        slices = reference.sliced(options.by)
        largest = sorted(slices, key=lambda key: (-slices[key].volume, ascii(key)))[:MOST_SLICES]
        self.keys: list[SliceKey] = [(), *sorted(largest, key=ascii)]
        self._places = {key: place for place, key in enumerate(self.keys)}
        parts = [reference, *(slices[key] for key in self.keys[1:])]
        # Cuts on a grid that is coarser than any window's split none of its bins.
        most = [window_bins(options), *[slice_bins(options, len(slices))] * len(largest)]
        self._cuts = np.array(
            [_cuts(p.window.scores, n // 2) for p, n in zip(parts, most, strict=True)]
        )
        self.shows_thresholds = bool(
            options.declared_thresholds or thresholds.shown_thresholds(reference.scores.view)
        )
        self.has_losses = not reference.scores.view.not_probabilities
        self.is_clustered, n_flags = bool(options.cluster), len(options.thresholds)
        width = FLAGS + 2 * n_flags + self.is_clustered * FEW_BUCKETS * (BY_FLAG + n_flags)
        self.tally = np.zeros((len(self.keys), width))
        for place, part in enumerate(parts):
            for state in part.window:
                labelled = state is part.window.labelled
                self._add(self.tally, state, state.overall, {0: place}, labelled=labelled)
        described = ascii((self.keys, options.thresholds)).encode()
        self.stamp = f"{zlib.crc32(self._cuts.tobytes() + described):x}"

    def tally_of(self, window: Window, *, mature: bool) -> Array:
        tally = np.zeros_like(self.tally)
        for state in window:
            labelled = mature and state is window.labelled
            self._add(tally, state, state.overall, {0: 0}, labelled=labelled)
            if state.slices and not state.is_empty:
                found = (self._places.get(key_identity(key)) for key in state.slices.keys)
                places = {own: place for own, place in enumerate(found) if place}
                self._add(tally, state, state.slices.groups, places, labelled=labelled)
        return tally

    def _add(
        self, tally: Array, state: State, groups: Groups, places: dict[int, int], *, labelled: bool
    ) -> None:
        """Add some of a state's groups, each to its place in the tally."""
        if state.is_empty or not places:
            return
        own, grouped = list(places), Grouped(state.options, groups)
        added = np.zeros((len(own), tally.shape[1]))
        added[:, VOLUME] = groups.sums[own, : layout.N_CLASSES].sum(axis=1)
        added[:, WEIGHT] = grouped.weights.sum(axis=0)[own]
        added[:, SQUARES] = grouped.squares.sum(axis=0)[own]
        added[:, SCORE_SUM] = groups.sums[own, layout.SCORE_SUM]
        for row, column, flagged in self._flagged(state, groups, own):
            added[row, FLAGS + 2 * column] = flagged
            added[row, FLAGS + 2 * column + 1] = added[row, WEIGHT]

        histograms = [groups.histograms.only(group) for group in own]
        scores = [_middles(state, groups, group) for group in own]
        rows = np.repeat(np.arange(len(own)), list(map(len, scores)))
        each = zip(places.values(), scores, strict=True)
        cells = np.concatenate([self._cuts[place].searchsorted(m, "right") for place, m in each])
        negatives, positives = (
            np.bincount(rows * _N_CELLS + cells, mass, len(own) * _N_CELLS).reshape(-1, _N_CELLS)
            for mass in np.concatenate([histogram.masses for histogram in histograms]).T
        )
        added[:, DECILES] = np.add.reduceat(negatives + positives, _DECILE_STARTS, axis=1)
        if labelled:
            added[:, NEGATIVES], added[:, POSITIVES] = negatives, positives
            added[:, CLASS_SQUARES] = grouped.squares.T[own]
        if labelled and self.has_losses:
            squares = np.concatenate([histogram.squares for histogram in histograms]).T
            p = View(state).as_probabilities(np.concatenate(scores)).clip(0, 1)
            losses = -np.log(np.maximum([1 - p, p], EPSILON))
            sums = [
                np.bincount(rows, x, len(own))
                for x in (*(squares * losses), *(squares * losses**2))
            ]
            added[:, LOSS] = groups.sums[own, layout.LOG_LOSS_SUM]
            added[:, CLASS_LOSS], added[:, LOSS_SQUARES] = np.transpose(sums[:2]), sums[2] + sums[3]
        if self.is_clustered and groups.buckets is not None:
            buckets = groups.buckets.take(np.array(own))
            self._add_buckets(added, buckets, list(places.values()), labelled=labelled)
        # One infinite score must not spoil the running sums of all later windows.
        np.add.at(tally, list(places.values()), np.nan_to_num(added, posinf=0, neginf=0))

    def _add_buckets(
        self, added: Array, buckets: Buckets, places: list[int], *, labelled: bool
    ) -> None:
        groups, (rows, columns) = buckets.groups, np.divmod(buckets.ids, N_BUCKETS)
        histograms, sizes = groups.histograms, groups.histograms.sizes
        owners = np.arange(len(groups)).repeat(sizes)  # of each bin
        bins = histograms.bins[ranges(histograms.spans[:, 0], sizes)]
        scores = _bin_middles(bins, histograms.grains[owners], groups.extents[owners].T)
        runs = np.split(scores, rows[owners].searchsorted(np.arange(1, len(places))))
        each = zip(places, runs, strict=True)
        cells = np.concatenate([self._cuts[place].searchsorted(m, "right") for place, m in each])
        masses = bins[:, layout.MASS : layout.SQUARES].T
        by_bin = {BY_WEIGHT: (mass := masses.sum(axis=0))}
        for i, terms in enumerate(DECILE_TERMS):
            by_bin[BY_DECILE + i] = mass * terms[_DECILE_STARTS.searchsorted(cells, "right") - 1]
        for i, threshold in enumerate(self._options.thresholds):
            by_bin[BY_FLAG + i] = mass * (scores >= threshold * self._options.sign)
        for side in range(2 * labelled):
            by_bin |= {BY_CLASS + side: masses[side], BY_CLASS_CELL + side: masses[side] * cells}
        sums = {block: np.bincount(owners, x, len(groups)) for block, x in by_bin.items()}
        if labelled and self.has_losses:
            sums[BY_LOSS] = groups.sums[:, layout.LOG_LOSS_SUM]
        for block, x in sums.items():
            np.add.at(added[:, by_bucket(block)], (rows, columns % FEW_BUCKETS), x)

    def _flagged(
        self, state: State, groups: Groups, own: list[int]
    ) -> Iterator[tuple[int | slice, int, Array | float]]:
        """Rows, a threshold's place, and the weight that it flags there, where that is known."""
        rising = state.options.thresholds[:: int(state.options.sign)]
        for column, threshold in enumerate(self._options.thresholds):
            if threshold in rising:
                above = groups.strata[own, rising.index(threshold) + 1 :, :2]
                yield slice(None), column, above.sum(axis=(1, 2))
                continue
            for row, group in enumerate(own):
                view = View(state if groups is state.overall else state.slice(group))
                if view.total:
                    rate = measures.compute(view, "flag_rate", threshold=threshold)
                    if rate.error_bounds[1] <= 1.1 * rate.error_bounds[0]:
                        yield row, column, rate * view.total


def _middles(state: State, groups: Groups, group: int) -> Array:
    """The score that stands for each bin, from the lowest up."""
    bins, grain = groups.histograms[group], int(groups.histograms.spans[group, 2])
    if state.options.edges and groups is state.overall:
        return middles(View(state))[::-1]
    return _bin_middles(bins, np.full(len(bins), grain), groups.extents[group])


def _bin_middles(bins: Array, grains: Array, extents: Array) -> Array:
    scores = bins[:, layout.SCORE]
    if not (mixed := np.isnan(scores)).any():
        return scores
    edges = np.zeros((2, len(bins)))
    for grain in np.flatnonzero(np.bincount(grains[mixed])).tolist():
        own = grains == grain
        edges[:, own] = bin_edges(bins.view(np.int64)[own, layout.KEY], grain)
    low, high = edges.clip(*extents)
    with np.errstate(invalid="ignore"):
        return np.where(mixed, low / 2 + high / 2, scores)


def _cuts(state: State, most_bins: int) -> Array:
    """For each quantile, the nearest value that lies between two bins, or just outside all."""
    if not state.options.edges:
        state = replace(state, overall=state.overall.coarsened(max(most_bins, 2)))
    view = View(state)
    if not view.total:
        return np.zeros(len(_QUANTILES))
    low, high = (np.nan_to_num(edge[::-1]) / 2 for edge in view.edges)
    # The margins are wider than float32 rounds by.
    outside = 2 * low[0] - 1e-6 * abs(low[0]), 2 * high[-1] + 1e-6 * abs(high[-1]) + 1e-300
    between = np.concatenate([outside[:1], high[:-1] + low[1:], outside[1:]])
    shares = 1 - view.counts.flagged[::-1]
    cuts: Array = between[np.abs(shares - _QUANTILES[:, None]).argmin(axis=1)]
    return cuts
