"""Paired differences between models that scored the same rows."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rocstream.errors import InputError, choose
from rocstream.forks import cached_property
from rocstream.inference.bands import Band, heights
from rocstream.inference.coarse import TOO_COARSE
from rocstream.inference.intervals import doubt_of, z_score
from rocstream.inference.pairing import GRID, MOST_CHOSEN_FROM, PAIRED, Spreads
from rocstream.kernels.jit import Array
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import TOO_FEW_ROWS, Interval, no_interval, subtract
from rocstream.metrics.measures import MEASURES, compute
from rocstream.metrics.view import View
from rocstream.state.file import Document
from rocstream.state.saved import document_of, state_from
from rocstream.state.slices import in_order


@dataclass(frozen=True, eq=False)
class Paired:
    """Each model's view, the baseline's first, and how their rows pair up."""

    views: dict[str, View]
    spreads: Spreads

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
        sums, group = self._by_slice
        return Paired(views, Spreads({(): sums[:, group[place], None]}, None))

    def sliced_by(self, columns: tuple[str, ...]) -> "Paired":
        if len(self.spreads.sums) > 1 and tuple(sorted(columns)) not in self.spreads.sums:
            raise InputError(
                f"With more than {MOST_CHOSEN_FROM} by columns, rows are paired by each alone and "
                "by all together. Name one, or compare again by these."
            )
        views = {name: View(view.state.sliced_by(columns)) for name, view in self.views.items()}
        return Paired(views, self.spreads)

    def difference(self, model: str, baseline: str, name: str, level: float) -> Interval:
        pair, z = self._pair(model, baseline), z_score(level)
        choose("paired metric", name, PAIRED)
        first, second = self.views[model], self.views[baseline]
        own, other = compute(first, name), compute(second, name)
        value = subtract(own, other)
        spread = self.spreads.sums[()][pair, 0, PAIRED.index(name)]
        weight, squares = first.whole.weights[:, 0], first.whole.squares[:, 0]
        if name != "roc_auc":  # DeLong conditions on the classes' sizes
            spread, weight, squares = spread.sum(), weight.sum(), squares.sum()
        with np.errstate(over="ignore", invalid="ignore"):
            variance = float(ratio(spread, np.maximum(weight**2 - squares, 0)).sum())
        if not math.isfinite(variance + value):
            return no_interval(value, level, TOO_FEW_ROWS)
        # Where every row moves alike there is no variance, but the next row might not.
        stderr = math.sqrt(variance) or abs(value) * math.sqrt(
            ratio(ratio(squares, weight), weight).max()
        )
        doubt = doubt_of(first, MEASURES[name], own).less(doubt_of(second, MEASURES[name], other))
        ends = doubt.allowed_for(value - z * stderr, value + z * stderr, stderr)
        low, high = np.ravel(ends).tolist()
        if math.isnan(low):
            return no_interval(value, level, TOO_COARSE)
        gap = max(low, -high) + z * stderr  # from 0, less what binning could explain
        gap, widened = max(gap, 0), bool(doubt.matters(stderr))
        p_value = math.erfc(gap / stderr / math.sqrt(2)) if stderr else 1.0
        return Interval(value, low, high, stderr, level, "paired", None, p_value, widened)

    def cost_band(self, model: str, baseline: str, level: float = 0.95) -> Band:
        """At each probability cost, only the rows on which the two models disagree add variance."""
        if self.spreads.agreement is None:
            raise InputError("A slice has no cost band. Compare again with a filter for its rows.")
        agreement, z = self.spreads.agreement[self._pair(model, baseline)], z_score(level)
        first, second = self.views[model], self.views[baseline]
        if reason := first.undefined_reason():
            unknown = np.full(len(GRID), np.nan)
            return Band(GRID.copy(), unknown, unknown, unknown, "cost difference", level, reason)
        (own, own_doubt), (other, other_doubt) = (heights("cost", GRID, v) for v in (first, second))
        variance = np.zeros(len(GRID))
        for side, share in enumerate((1 - GRID, GRID)):
            table = agreement[side].cumsum(axis=0).cumsum(axis=1)
            both, total = table.diagonal()[:-1], table[-1, -1]
            only_first, only_second = table[:-1, -1] - both, table[-1, :-1] - both
            spread = only_first + only_second - (only_first - only_second) ** 2 / total
            variance += share**2 * np.maximum(spread, 0) / first.weights[side] ** 2
        value, stderr = own - other, np.sqrt(variance)
        doubt = own_doubt.less(other_doubt)
        ends = doubt.allowed_for(value - z * stderr, value + z * stderr, stderr)
        return Band.between(GRID.copy(), value, ends, "cost difference", level)

    def document(self) -> Document:
        return {
            "models": [[name, document_of(view.state)] for name, view in self.views.items()],
            "spreads": list(self.spreads.sums.items()),
            "agreement": self.spreads.agreement,
        }

    @classmethod
    def restored(cls, saved: Document) -> "Paired":
        views = {name: View(state_from(state)) for name, state in saved["models"]}
        sums = {tuple(grouping): sums for grouping, sums in saved["spreads"]}
        return cls(views, Spreads(sums, saved["agreement"]))

    @cached_property
    def _by_slice(self) -> tuple[Array, Array]:
        """The sums by the slices' columns, and each slice's group in them."""
        grouping = tuple(sorted(self.first.options.by))
        return self.spreads.sums[grouping], in_order(self.first.state.keys_by(grouping))[1]

    def _pair(self, model: str, baseline: str) -> int:
        for name in (model, baseline):
            choose("model", name, self.views)
        if model == baseline:
            raise InputError("A difference needs two different models. Name another.")
        return [{*pair} for pair in combinations(self.views, 2)].index({model, baseline})


def holm(p_values: Array) -> Array:
    """p-values corrected for their number. NaNs are not counted."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
