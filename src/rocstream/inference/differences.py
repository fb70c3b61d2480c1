"""The variance of a difference between two models, from what their pairing added up."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from rocstream.forks import cached_property
from rocstream.inference.bands import resampled_heights
from rocstream.inference.bootstrap import DRAWS, percentiles
from rocstream.inference.clusters import Clusters, all_but_one, jackknife
from rocstream.inference.pairing import GRID, Pairing, cheapest_cuts
from rocstream.inference.resamples import Cells, as_matrix
from rocstream.kernels.areas import AUC
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import SCORE_SUM
from rocstream.kernels.paired import MEANS
from rocstream.metrics.counts import ratio
from rocstream.metrics.means import Mean
from rocstream.metrics.measures import Measure
from rocstream.metrics.view import View


@dataclass(frozen=True, eq=False)
class Pair:
    """Two models of a comparison, in its order. Each variance has its degrees of freedom."""

    views: tuple[View, View]
    places: tuple[int, int]
    pairing: Pairing

    def variance(self, measure: Measure, value: float, **parameters: Any) -> tuple[float, float]:
        """Of `value`, which is the first model's measure less the second's."""
        clustered, kind = self.views[0].options.clustered_by, measure.interval
        if clustered and kind in ("mean", "queries"):
            return _of_buckets(*(Clusters(v).left_out(measure, **parameters) for v in self.views))
        if kind == "mean":
            return self._of_mean(measure.formula), math.inf
        if not clustered and measure.area is not None:
            return self._of_area(measure.area) * np.ptp(measure.limits) ** 2, math.inf
        if not clustered and kind in ("share", "matrix"):
            return _of_draws(*self._at_threshold(measure, **parameters))

        def measured(masses: Iterable[Array]) -> list[Array]:
            sides = zip(self._cells, masses, strict=True)
            return [cells.measured(measure, own, **parameters) for cells, own in sides]

        if clustered:
            variance, freedom = _of_buckets(*measured(self._cells_left_out))
        else:
            variance, freedom = _of_draws(*measured(self._redrawn))
        # What lies inside the cells is not resampled, so that part is taken to be all noise.
        unseen = value - np.subtract(*measured(cells.masses[None] for cells in self._cells))[0]
        return variance + unseen**2, freedom

    def cost_variance(self) -> tuple[Array, Any]:
        """At each point of GRID."""
        if self.views[0].options.clustered_by:
            sides = zip(self._cells, self._cells_left_out, strict=True)
            return _of_buckets(*(resampled_heights("cost", GRID, c.redrawn(m)) for c, m in sides))
        # Only the rows on which the two models disagree add variance.
        cuts = [(cells, cells.view.counts, cheapest_cuts(cells.view)) for cells in self._cells]
        table = self._by_flags(*(cells.flagged(c.fp[cut], c.tp[cut]) for cells, c, cut in cuts))
        only_first, only_second = table[..., 0, 1], table[..., 1, 0]
        spread = only_first + only_second - (only_first - only_second) ** 2 / table.sum(axis=(2, 3))
        shares = np.column_stack([1 - GRID, GRID]) / self.views[0].weights
        return (shares**2 * np.maximum(spread, 0)).sum(axis=1), math.inf

    @cached_property
    def _cells(self) -> list[Cells]:
        starts = (self.pairing.starts[place, 0].astype(np.int64) for place in self.places)
        return [Cells(view, own[own >= 0]) for view, own in zip(self.views, starts, strict=True)]

    @cached_property
    def _cells_left_out(self) -> list[Array]:
        tables = [self.pairing.tables[place, 0].transpose(2, 0, 1) for place in self.places]
        used = tables[0].any(axis=(1, 2))
        return [
            all_but_one(t[used, :, : len(c.starts)])
            for t, c in zip(tables, self._cells, strict=True)
        ]

    @property
    def _place(self) -> int:
        return list(combinations(range(len(self.pairing.starts)), 2)).index(self.places)

    def _of_area(self, area: int) -> float:
        spread = self.pairing.moments[self._place, 0, int(area != AUC), 1]
        whole = self.views[0].whole
        sums = spread, whole.weights[:, 0], whole.squares[:, 0]
        # DeLong conditions on the classes' sizes.
        return _sandwich(*(sums if area == AUC else (each.sum() for each in sums)))

    def _of_mean(self, mean: Mean) -> float:
        first, second = self.views
        gaps, squared_gaps = self.pairing.moments[self._place, 0, MEANS + mean.column - SCORE_SUM]
        offsets, divisor = mean.linear(first, mean.mean(first) - mean.mean(second))
        spread = squared_gaps + 2 * offsets * gaps + offsets**2 * first.whole.squares[:, 0]
        return _sandwich(max(spread.sum(), 0) / divisor**2, first.total, first.squares)

    @property
    def _table(self) -> Array:
        """Squared weights by class and the two models' cells."""
        first, second = (len(cells.starts) for cells in self._cells)
        return self.pairing.tables[self._place, 0, :, :first, :second]

    @cached_property
    def _redrawn(self) -> list[Array]:
        return _redrawn(self._table, [cells.masses for cells in self._cells], DRAWS)

    def _by_flags(self, first: Array, second: Array) -> Array:
        """The table with two cells for each model, from the shares of its cells that it flags."""
        mine, theirs = (np.stack([share, 1 - share], axis=-2) for share in (first, second))
        return mine @ self._table @ theirs.swapaxes(-1, -2)  # type: ignore[no-any-return]

    def _at_threshold(
        self, measure: Measure, threshold: float | None = None, **parameters: Any
    ) -> list[Array]:
        shares = [cells.flagged_at(measure, threshold) for cells in self._cells]
        masses = [
            np.stack([cells.masses * share, cells.masses * (1 - share)], axis=1).sum(axis=-1)
            for cells, share in zip(self._cells, shares, strict=True)
        ]
        drawn = _redrawn(self._by_flags(*shares), masses, 20 * DRAWS)
        return [measure.of_matrix(as_matrix(own), **parameters) for own in drawn]


def _of_draws(first: Array, second: Array) -> tuple[Any, float]:
    return percentiles(first - second, 0.95)[2] ** 2, math.inf


def _of_buckets(first: Array, second: Array) -> tuple[Any, float]:
    """Under the null a difference has no skew, so all buckets count as degrees of freedom."""
    return jackknife(first - second)[0], len(first) - 1


def _sandwich(spread: Any, weight: Any, squares: Any) -> float:
    return float(ratio(spread, np.maximum(np.square(weight) - squares, 0)).sum())


def _redrawn(table: Array, masses: list[Array], draws: int) -> list[Array]:
    """A wild bootstrap: each entry of the table goes up or down by its standard deviation.

    An entry's sign is the product of one for its row and one for its column. Those products are
    uncorrelated, which is all that a variance needs, and they sum up as matrices multiply.
    """
    random, roots = np.random.default_rng(0), np.sqrt(table)
    rows, columns = (random.integers(2, size=(2, draws, own.shape[1])) * 2.0 - 1 for own in masses)
    moved = rows * (columns @ roots.swapaxes(1, 2)), columns * (rows @ roots)
    return [np.maximum(own + m.swapaxes(0, 1), 0) for own, m in zip(masses, moved, strict=True)]
