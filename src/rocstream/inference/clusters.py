"""Sampling error where rows come in clusters: a jackknife that leaves out one bucket at a time.

Buckets have coarser bins than the whole. So the jackknife's variance is not used as it is: its
ratio to the variance for independent rows in the same bins, the design effect, widens the interval.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocstream.forks import cached_property
from rocstream.inference.bootstrap import cell_starts
from rocstream.inference.resamples import Cells
from rocstream.kernels.bins import sum_cells
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import KEY, N_QUERIES, N_SPLIT
from rocstream.metrics import thresholds
from rocstream.metrics.counts import ratio
from rocstream.metrics.measures import Measure
from rocstream.metrics.view import View
from rocstream.options import MAX_BINS
from rocstream.state.buckets import Buckets, bucket_options
from rocstream.state.histograms import UNLIMITED

FEWEST_CLUSTERS, _FEWEST_WITH_A_CLASS = 15, 5
_MOST_SPLIT = 0.05  # of the groups, as where a few sessions pass midnight
TOO_FEW_CLUSTERS = "there are too few clusters"


@dataclass(frozen=True, eq=False)
class Clusters:
    """The buckets of a view that has rows."""

    view: View

    @property
    def _buckets(self) -> Buckets:
        assert self.view.state.overall.buckets is not None
        return self.view.state.overall.buckets

    @cached_property
    def _weights(self) -> Array:
        """By bucket and class."""
        return self._buckets.groups.strata[:, 0, :2]

    @cached_property
    def coarse(self) -> View:
        """All rows in the bins that the buckets share."""
        groups, state = self._buckets.groups, self.view.state
        whole = replace(groups, queries=None).merged_by(np.zeros(len(groups), np.int64), UNLIMITED)
        options = replace(bucket_options(state.options), bins=MAX_BINS)  # nothing is withheld
        return View(replace(state, options=options, overall=whole, slices=None))

    def too_few(self, measure: Measure | None = None, **parameters: Any) -> str | None:
        """Why there can be no interval, for a measure or else for a curve, if there cannot."""
        sizes = self._sizes(measure, parameters)
        with_class = np.count_nonzero(self._weights, axis=0)
        sums = self._buckets.groups.queries if measure and measure.interval == "queries" else None
        if sums is not None and sums[:, N_SPLIT].sum() > _MOST_SPLIT * sums[:, N_QUERIES].sum():
            return "groups lie in several clusters; name a cluster that holds whole groups"
        if (n := np.count_nonzero(sizes)) < FEWEST_CLUSTERS:
            return f"{TOO_FEW_CLUSTERS}: about {n}, where an interval takes {FEWEST_CLUSTERS}"
        if sizes.max() > 0.75 * sizes.sum():
            return f"{TOO_FEW_CLUSTERS}: one holds over three quarters of the rows"
        for n, name in zip(with_class.tolist(), ("negatives", "positives"), strict=True):
            if 0 < n < _FEWEST_WITH_A_CLASS and (measure is None or measure.needs_labels):
                return f"{TOO_FEW_CLUSTERS} with {name}: {n}, where it takes {_FEWEST_WITH_A_CLASS}"
        return None

    def left_out(self, measure: Measure, **parameters: Any) -> Array:
        """The measure without each bucket. For those that bins tell, it is that of `coarse`."""
        groups = self._buckets.groups
        if measure.interval == "mean":
            return measure.formula.of_sums(all_but_one(groups.sums), all_but_one(self._weights).T)  # type: ignore[no-any-return]
        if measure.interval == "queries":
            assert groups.queries is not None
            used = groups.queries[self._sizes(measure, parameters) > 0]
            return measure.formula(**parameters).of_sums(all_but_one(used))  # type: ignore[no-any-return]
        cuts = []
        if measure.at_threshold:
            nearest = thresholds.at(self.coarse, parameters["threshold"])[0]
            cuts = [thresholds.bins_above(self.coarse, self.coarse.internal(nearest[0]))]
        cells, masses = self.cells_left_out(cuts)
        return cells.measured(measure, masses, **parameters)

    def cells_left_out(self, cuts: Any = ()) -> tuple[Cells, Array]:
        """Cells of `coarse` that also start at `cuts`, and their masses without each bucket."""
        histogram, own = self.coarse.histogram, self._buckets.groups.histograms
        starts = np.union1d(cell_starts(self.coarse.counts), cuts).astype(np.int64)
        starts = starts[starts < len(histogram.bins)]
        highest = histogram.bins.view(np.int64)[::-1, KEY][starts]
        table = sum_cells(own.bins, own.spans, int(histogram.grains[0]), highest)
        return Cells(self.coarse, starts), all_but_one(table)

    def design_effect(self, variance: Any, of_rows: Any) -> Array:
        """Where the sample shows no spread, it is as if a cluster's rows were all copies."""
        # Clusters fall into buckets at random, so the buckets' spread shows their squared sizes.
        weights = np.pad(self._weights, ((0, self._buckets.width - len(self._weights)), (0, 0)))
        squares = weights.var(axis=0, ddof=1) * len(weights)
        of_copies = np.fmax.reduce([1, *ratio(squares, self.view.whole.squares[:, 0])])
        effect = ratio(variance, of_rows)
        return np.where((effect > 1e-9) & (effect < math.inf), effect, of_copies)

    def _sizes(self, measure: Measure | None, parameters: dict[str, Any]) -> Array:
        if measure is None or measure.interval != "queries":
            return self._weights.sum(axis=1)  # type: ignore[no-any-return]
        assert self._buckets.groups.queries is not None
        return self._buckets.groups.queries[:, measure.formula(**parameters).weight]


def all_but_one(table: Array) -> Array:
    """The sum along the first axis without each entry. Subtracting would lose small weights."""
    others = np.zeros_like(table)
    others[1:] = table[:-1].cumsum(axis=0)
    others[:-1] += table[:0:-1].cumsum(axis=0)[::-1]
    return others


def jackknife(left_out: Array) -> tuple[Any, Any]:
    """The variance, and its degrees of freedom, which are few where a few buckets make it up."""
    n = len(left_out)
    squares = (left_out - left_out.mean(axis=0)) ** 2
    total = squares.sum(axis=0)
    # Satterthwaite's, from how much the squares vary.
    freedom = ratio(2, np.maximum((ratio(squares, total) ** 2).sum(axis=0) - 1 / n, 0))
    total = np.where(total > (1e-13 * left_out[0]) ** 2 * n, total, total * 0)  # only rounding
    return total * (n - 1) / n, np.fmin(freedom, n - 1)


def t_score(freedom: Any, level: float) -> Any:
    from scipy.special import stdtrit

    return -stdtrit(freedom, (1 - level) / 2)
