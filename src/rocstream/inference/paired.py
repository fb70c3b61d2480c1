"""Paired differences between models that scored the same rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocstream.errors import InputError, choose
from rocstream.forks import cached_property
from rocstream.inference.bands import Band, heights
from rocstream.inference.clusters import FEWEST_CLUSTERS, Clusters, t_score
from rocstream.inference.coarse import TOO_COARSE
from rocstream.inference.differences import Pair
from rocstream.inference.intervals import doubt_of, z_score
from rocstream.inference.pairing import GRID, MOST_CHOSEN_FROM, Grouping, Pairing
from rocstream.kernels.areas import AUC
from rocstream.kernels.jit import Array
from rocstream.metrics.estimate import TOO_FEW_ROWS, Interval, no_interval, subtract
from rocstream.metrics.measures import Measure, resolved
from rocstream.metrics.view import View
from rocstream.state.file import Document
from rocstream.state.saved import document_of, state_from
from rocstream.state.slices import in_order

_ROUNDING = 1e-13  # of a measure: sums in another order may differ by this much


@dataclass(frozen=True, eq=False)
class Paired:
    """Each model's view, the baseline's first, and how their rows pair up."""

    views: dict[str, View]
    pairings: dict[Grouping, Pairing]

    @property
    def baseline(self) -> str:
        return next(iter(self.views))

    @property
    def challengers(self) -> list[str]:
        return list(self.views)[1:]

    @property
    def first(self) -> View:
        """The baseline's view, for what all models share."""
        return self.views[self.baseline]

    def slice(self, place: int) -> "Paired":
        views = {name: view.slice(place) for name, view in self.views.items()}
        pairing, group = self._by_slice
        return Paired(views, {(): pairing.of_group(group[place])})

    def sliced_by(self, columns: tuple[str, ...]) -> "Paired":
        if len(self.pairings) > 1 and tuple(sorted(columns)) not in self.pairings:
            raise InputError(
                f"With more than {MOST_CHOSEN_FROM} by columns, rows are paired by each alone and "
                "by all together. Name one, or compare again by these."
            )
        views = {name: View(view.state.sliced_by(columns)) for name, view in self.views.items()}
        return Paired(views, self.pairings)

    def difference(
        self, model: str, baseline: str, name: str, level: float, **parameters: Any
    ) -> Interval:
        pair, measure = self._pair(model, baseline), resolved(name, parameters)
        z_score(level)
        views = self.views[model], self.views[baseline]
        found = _difference(pair, views, measure, level, parameters)
        return replace(found, assumes=self.first.assumption)

    def cost_band(self, model: str, baseline: str, level: float = 0.95) -> Band:
        pair, z, x = self._pair(model, baseline), z_score(level), GRID.copy()
        first, second = self.views[model], self.views[baseline]
        if impossible := Band.impossible(first, x, "cost difference", level):
            return impossible
        (own, own_doubt), (other, other_doubt) = (heights("cost", x, v) for v in (first, second))
        variance, freedom = pair.cost_variance()
        value, stderr = own - other, np.sqrt(variance)
        half = stderr * (t_score(freedom, level) if first.options.clustered_by else z)
        ends = own_doubt.less(other_doubt).allowed_for(value - half, value + half, stderr)
        return Band.between(first, x, value, ends, "cost difference", level)

    def document(self) -> Document:
        return {
            "models": [[name, document_of(view.state)] for name, view in self.views.items()],
            "pairings": list(self.pairings.items()),
        }

    @classmethod
    def restored(cls, saved: Document) -> "Paired":
        views = {name: View(state_from(state)) for name, state in saved["models"]}
        return cls(views, {tuple(by): Pairing(*arrays) for by, arrays in saved["pairings"]})

    @cached_property
    def _by_slice(self) -> tuple[Pairing, Array]:
        """The pairing by the slices' columns, and each slice's group in it."""
        grouping = tuple(sorted(self.first.options.by))
        return self.pairings[grouping], in_order(self.first.state.keys_by(grouping))[1]

    def _pair(self, model: str, baseline: str) -> Pair:
        for name in (model, baseline):
            choose("model", name, self.views)
        if model == baseline:
            raise InputError("A difference needs two different models. Name another.")
        views = list(self.views.values())
        i, j = sorted(map(list(self.views).index, (model, baseline)))
        return Pair((views[i], views[j]), (i, j), self.pairings[()])


@np.errstate(all="ignore")  # what cannot be computed comes out as NaN, with a reason
def _difference(
    pair: Pair, views: tuple[View, View], measure: Measure, level: float, parameters: dict[str, Any]
) -> Interval:
    first, second = views
    own, other = (measure.compute(view, **parameters) for view in views)
    value, clustered = subtract(own, other), first.options.clustered_by
    if not math.isfinite(value) or first.extreme_weights:
        return no_interval(value, level, first.extreme_weights or TOO_FEW_ROWS)
    if clustered and (reason := Clusters(first).too_few(measure, **parameters)):
        return no_interval(value, level, reason)
    variance, freedom = pair.variance(
        measure, value if pair.views[0] is first else -value, **parameters
    )
    if not math.isfinite(variance):
        return no_interval(value, level, TOO_FEW_ROWS)
    # Where every row moves alike there is no variance, but the next row might not.
    n = first.whole.effective_rows.min() if measure.area == AUC else first.effective_rows
    stderr = math.sqrt(variance) or abs(value) / math.sqrt(FEWEST_CLUSTERS if clustered else n)
    stderr = max(stderr, min(abs(value), _ROUNDING * abs(own)))
    half = stderr * (t_score(freedom, level) if clustered else z_score(level))
    doubt = doubt_of(first, measure, own).less(doubt_of(second, measure, other))
    low, high = np.ravel(doubt.allowed_for(value - half, value + half, stderr)).tolist()
    if math.isnan(low):
        return no_interval(value, level, TOO_COARSE)
    gap = max(max(low, -high) + half, 0)  # from 0, less what binning could explain
    p_value = _two_sided(gap / stderr, freedom) if stderr else 1.0
    method, widened = "paired jackknife" if clustered else "paired", bool(doubt.matters(stderr))
    return Interval(value, low, high, stderr, level, method, None, p_value, widened)


def _two_sided(statistic: float, freedom: float) -> float:
    if math.isinf(freedom):
        return math.erfc(statistic / math.sqrt(2))
    from scipy.special import stdtr

    return float(2 * stdtr(freedom, -statistic))


def holm(p_values: Array) -> Array:
    """p-values corrected for their number. NaNs are not counted."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
