"""Folds checked rows into a state."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from rocstream.accumulate.bin_table import BinTable
from rocstream.accumulate.exact import ExactScores, most_exact_bins
from rocstream.accumulate.sliced import SliceAccumulator
from rocstream.accumulate.sums import Sums
from rocstream.columns.batch import BATCH_ROWS, gathered
from rocstream.columns.rows import Rows
from rocstream.kernels.fold import fold
from rocstream.kernels.layout import NEGATIVE, POSITIVE
from rocstream.options import Options
from rocstream.state.floats import widest
from rocstream.state.groups import NO_SCORES, Groups
from rocstream.state.histograms import UNLIMITED, Histograms
from rocstream.state.state import State, merge_all

_CLASSES = np.array([NEGATIVE, POSITIVE], np.uint8)


class Accumulator:
    """One thread's running state. Rows all have weights, or none has.

    With `exact`, it also hands over every score, and `exact` then completes the state.
    """

    def __init__(self, options: Options, exact: ExactScores | None = None) -> None:
        self._options, self._exact, self._sums = options, exact, Sums(options, 1)
        all_held = exact is not None and exact.spill is None
        self._table = None if all_held else BinTable(options)
        exact_bins = 0 if exact is None else UNLIMITED if all_held else most_exact_bins(options)
        self._slices = SliceAccumulator(options, exact_bins) if options.by else None
        self._float_type: str | None = None
        self._weighted = options.weight is not None

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        if self._slices is not None:
            self._slices.add(rows)
        rows = self._sums.set_aside(rows)
        self._weighted = rows.weights is not None
        self.fold(rows)
        if self._exact is not None:
            self._exact.add(rows)

    def fold(self, rows: Rows) -> int:
        """Add to the overall sums and bins. Says how many rows: unchecked ones may stop short."""
        table, rest, done = self._table, rows, 0
        pair = _CLASSES if rows.pair is None else rows.pair
        if table is None:
            self._sums.add(rows)
            done = len(rows)
        while table is not None and len(rest):
            columns = (rest.scores, rest.classes, pair, *rest.amounts)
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
        table, sums = self._table, self._sums.result()
        if table is None:
            overall = Groups(sums, np.array([NO_SCORES]), lambda: Histograms.empty(1))
        else:
            overall = Groups(sums, table.extent[None].copy(), table.result())
        slices = None if self._slices is None else self._slices.result()
        return State(
            self._options, overall, slices, float_type=self._float_type, weighted=self._weighted
        )


def fold_held(batches: Iterable[Rows], options: Options) -> State:
    """The state of one or more batches that are in memory, where nothing needs to spill."""
    by_layout = defaultdict(list)
    for rows in batches:
        by_layout[rows.layout].append(rows)
    states = []
    for alike in by_layout.values():
        exact = ExactScores() if options.exact else None
        accumulator = Accumulator(options, exact)
        for run in gathered(alike, lambda rows: id(rows.keys), 4 * BATCH_ROWS):
            accumulator.add(Rows.concatenate(run))
        state = accumulator.result()
        states.append(state if exact is None else exact.completed(state))
    return merge_all(states)
