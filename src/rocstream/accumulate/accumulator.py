"""Folds checked rows into a state."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from rocstream.accumulate.bin_table import BinTable
from rocstream.accumulate.exact import BYTES_A_DISTINCT_SCORE, ScoreStore
from rocstream.accumulate.sliced import SliceAccumulator
from rocstream.accumulate.sorted_scores import SortedScores, exact_areas
from rocstream.accumulate.sums import Sums
from rocstream.columns.rows import Rows
from rocstream.kernels.fold import fold
from rocstream.kernels.layout import NEGATIVE, POSITIVE
from rocstream.options import Options
from rocstream.state.floats import widest
from rocstream.state.groups import Groups
from rocstream.state.histograms import UNLIMITED, Histograms
from rocstream.state.state import State, merge_states

_CLASSES = np.array([NEGATIVE, POSITIVE], np.uint8)


class Accumulator:
    """One thread's running, binned state. Rows all have weights, or none has.

    With a `store`, it also hands over every score for an exact answer.
    """

    def __init__(self, options: Options, store: ScoreStore | None = None) -> None:
        self._options, self._store = options, store
        self._sums, self._table = Sums(options, 1), BinTable(options)
        exact_bins = options.memory_limit // BYTES_A_DISTINCT_SCORE if options.exact else 0
        self._sorter = SliceAccumulator(options, exact_bins) if options.by else None
        self._float_type: str | None = None
        self._weighted = options.weight is not None

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        if self._sorter is not None:
            self._sorter.add(rows)
        rows = self._sums.set_aside(rows)
        self._weighted = rows.weights is not None
        self.fold(rows)
        if self._store is not None:
            self._store.add(rows)

    def fold(self, rows: Rows) -> int:
        """Add to the overall sums and bins. Says how many rows: unchecked ones may stop short."""
        table, rest, done = self._table, rows, 0
        pair = _CLASSES if rows.pair is None else rows.pair
        while len(rest):
            columns = (rest.scores, rest.classes, pair, rest.weights, rest.counts)
            arguments = (*columns, *self._sums.arguments(rest), *table.arguments(rest))
            taken, opened = fold(*arguments)
            table.n_bins += opened
            done += taken
            if not table.is_crowded:
                break
            rest = rows[done:]
        if done:
            self._float_type = widest(self._float_type, rows.float_type)
        return done

    def result(self) -> State:
        """The state so far, without the labels, which whoever checked the rows knows."""
        overall = Groups(self._sums.result(), self._table.extent[None].copy(), self._table.result())
        slices = None if self._sorter is None else self._sorter.result()
        return State(
            self._options, overall, slices, float_type=self._float_type, weighted=self._weighted
        )


def made_exact(state: State, store: ScoreStore) -> State:
    """A binned state with what a store of the same rows adds to it."""
    options, slices = state.options, state.slices
    overall = state.overall.coarsened(options.max_bins)
    if slices is not None:
        n_bins = slices.groups.histograms.sizes.sum()
        if n_bins * BYTES_A_DISTINCT_SCORE > options.memory_limit:
            slices = replace(slices, groups=slices.groups.coarsened(options.max_slice_bins))
    if not overall.histograms.grains.any():
        return replace(state, overall=overall, slices=slices)
    areas, histogram = store.finish(overall.positive_weight, keep=options.exact)
    if histogram is not None:
        overall = Groups(overall.sums, overall.extents, histogram)
    return replace(state, overall=overall, slices=slices, exact_areas=areas)


def fold_held(batches: Sequence[Rows], options: Options, threads: int = 1) -> State:
    """The state of batches that are in memory, where an exact one needs no spilling."""
    states = []
    for _, alike in groupby(batches, key=lambda rows: rows.layout):
        run = list(alike)
        if options.exact:
            states.append(_fold_exactly(run, options, threads))
            continue
        folder = Accumulator(options)
        for rows in _joined(run):
            folder.add(rows)
        states.append(folder.result())
    return merge_states(states) if states else State.empty(options)


def _joined(batches: Sequence[Rows]) -> list[Rows]:
    """Small batches as fewer, larger ones."""
    kinds = groupby(batches, key=lambda rows: (id(rows.keys), len(rows) > 10_000 and id(rows)))
    return [Rows.concatenate(list(alike)) for _, alike in kinds]


def _fold_exactly(batches: Sequence[Rows], options: Options, threads: int) -> State:
    slices = None
    if options.by:
        sorter = SliceAccumulator(options, UNLIMITED)
        for rows in _joined(batches):
            sorter.add(rows)
        slices = sorter.result()
        batches = [replace(rows, codes=None) for rows in batches]
    sums = Sums(options, 1)
    rows = sums.set_aside(Rows.concatenate(batches))
    sums.add(rows)
    ranked = SortedScores.of(rows, threads)
    overall = Groups(
        sums.result(), np.array([ranked.extent]), lambda: Histograms.single(ranked.bins(), 0)
    )
    return State(
        options,
        overall,
        slices,
        float_type=rows.float_type if len(rows) else None,
        weighted=rows.weights is not None,
        exact_areas=exact_areas([ranked], overall.positive_weight),
    )
