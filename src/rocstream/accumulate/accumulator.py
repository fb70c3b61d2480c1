"""Folds checked rows into a state."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rocstream.accumulate.bin_table import WIDEST, BinTable
from rocstream.accumulate.bucketed import BucketAccumulator
from rocstream.accumulate.exact import ExactScores, most_exact_bins
from rocstream.accumulate.sliced import SliceAccumulator
from rocstream.accumulate.sums import Sums
from rocstream.columns.batch import BATCH_ROWS, gathered
from rocstream.columns.rows import Rows
from rocstream.kernels.areas import AP_HIGH, AP_LOW, AUC_HIGH, AUC_LOW
from rocstream.kernels.fold import fold
from rocstream.kernels.layout import NEGATIVE, POSITIVE
from rocstream.options import DEFAULT_BINS, Options
from rocstream.state.floats import widest
from rocstream.state.groups import NO_SCORES, Groups
from rocstream.state.histograms import UNLIMITED, Histograms
from rocstream.state.state import State, merge_all

_CLASSES = np.array([NEGATIVE, POSITIVE], np.uint8)
_PILOT_BINS = 4096
_PILOT_MARGIN = 0.7  # for the chance in a small sample
_TELLING_BINS = 50  # where a class has fewer, the sample says little


class Accumulator:
    """One thread's running state. Rows all have weights, or none has.

    With `exact`, it also hands over every score, and `exact` then completes the state. With a
    `tolerance`, signed scores get the bins that it takes, and the state may merge to `WIDEST`.
    """

    def __init__(
        self, options: Options, exact: ExactScores | None = None, tolerance: float | None = None
    ) -> None:
        self._options = options if tolerance is None else replace(options, bins=WIDEST)
        self._exact, self._sums, self._tolerance = exact, Sums(options, 1), tolerance
        all_held = exact is not None and exact.spill is None
        self._table = None if all_held else BinTable(options)
        exact_bins = 0 if exact is None else UNLIMITED if all_held else most_exact_bins(options)
        self._slices = SliceAccumulator(options, exact_bins) if options.by else None
        self._buckets = BucketAccumulator(options) if options.clustered_by else None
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
        if self._buckets is not None:
            self._buckets.add(rows)
        if self._exact is not None:
            self._exact.add(rows)

    def fold(self, rows: Rows) -> int:
        """Add to the overall sums and bins. Says how many rows: unchecked ones may stop short."""
        table, rest, done = self._table, rows, 0
        pair = _CLASSES if rows.pair is None else rows.pair
        if table is None:
            self._sums.add(rows)
            done = len(rows)
        elif self._tolerance is not None and table.n_bins + len(rows) > DEFAULT_BINS:
            table.kept_grain = _needed_grain(table, rows, self._options, self._tolerance)
            self._tolerance = None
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
        if self._buckets is not None:
            overall = replace(overall, buckets=self._buckets.result())
        slices = None if self._slices is None else self._slices.result()
        return State(
            self._options, overall, slices, float_type=self._float_type, weighted=self._weighted
        )


def _needed_grain(
    table: BinTable, upcoming: Rows, options: Options, tolerance: float
) -> int | None:
    """The grain at which signed scores like these would meet the tolerance, if one is in reach.

    Their bins mostly go to the sparse binades around 0. Error halves with each finer grain.
    """
    if not min(table.extent[0], upcoming.scores.min()) < 0 < tolerance:
        return None
    pilot = Accumulator(replace(options, bins=_PILOT_BINS, by=()))
    pilot.fold(upcoming)
    sample = pilot.result().overall.histograms.merged(table.result(), _PILOT_BINS).only(0)
    areas, grain = sample.areas()[:, 0], int(sample.grains[0])
    error = max(areas[AUC_HIGH] - areas[AUC_LOW], areas[AP_HIGH] - areas[AP_LOW]) / 2
    reach = (WIDEST // _PILOT_BINS).bit_length() - 1
    if np.count_nonzero(sample.masses, axis=0).min() < _TELLING_BINS:
        steps = reach - 1
    else:
        steps = math.ceil(math.log2(max(error / (_PILOT_MARGIN * tolerance), 1)))
    return max(grain - steps, 1) if grain and steps <= reach else None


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
