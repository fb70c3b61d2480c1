"""Paired differences between models that scored the same rows.

A difference's variance is the sum, over rows, of the squared difference between the row's
influence on one model's measure and on the other's. For AUC that is DeLong's test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rocstream.columns.rows import Rows, SliceKey
from rocstream.errors import InputError, changed_between_passes, choose
from rocstream.inference import influence
from rocstream.inference.intervals import Band, z_score
from rocstream.kernels.areas import AP_LOW, AUC_LOW
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import KEY
from rocstream.kernels.paired import (
    AP_INFLUENCE,
    AUC_INFLUENCE,
    COST_STEP,
    N_MEASURES,
    SLOT_WIDTH,
    add_pair,
    fill_regions,
)
from rocstream.metrics import cost
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import TOO_FEW_ROWS, Estimate, too_wide
from rocstream.metrics.measures import compute
from rocstream.metrics.view import View
from rocstream.state.cuts import Cuts
from rocstream.state.memory import scratch

PAIRED = ("roc_auc", "average_precision", "log_loss", "brier")
GRID = np.linspace(0, 1, 101)
_TOO_COARSE = "the scores lie too close for the bins to pair them; raise memory_limit"


@dataclass(frozen=True)
class Difference:
    """One model's measure less another's, with its confidence interval and two-sided p-value.

    >>> import rocstream as rs
    >>> rows = {"label": [0, 1, 0, 1], "a": [0.1, 0.4, 0.5, 0.8], "b": [0.1, 0.6, 0.5, 0.8]}
    >>> d = rs.compare(rows, scores=["a", "b"]).difference("b", "a", "roc_auc")
    >>> d.value, round(d.stderr, 4), round(d.p_value, 4)
    (0.25, 0.3536, 0.4795)
    """

    value: Estimate
    low: float
    high: float
    stderr: float
    p_value: float
    level: float
    reason: str | None = None  # why there is no interval


@dataclass(frozen=True, eq=False)
class Spreads:
    """What the second pass adds up. The first axis is the pair of models, as `pair` gives it."""

    n_models: int
    overall: Array  # by measure and class
    slices: Array  # by slice, measure and class
    agreement: Array | None  # by class, and the step of GRID from which each model flags a row
    n_rows: int = 0

    def __add__(self, other: "Spreads") -> "Spreads":
        assert self.agreement is not None
        return Spreads(
            self.n_models,
            self.overall + other.overall,
            self.slices + other.slices,
            self.agreement + other.agreement,
            self.n_rows + other.n_rows,
        )

    def pair(self, first: int, second: int) -> int:
        if first == second:
            raise InputError("A difference needs two different models. Name another.")
        pairs = list(combinations(range(self.n_models), 2))
        return pairs.index((min(first, second), max(first, second)))

    def of_slice(self, place: int) -> "Spreads":
        return Spreads(self.n_models, self.slices[:, place], self.slices[:, :0], None)


class _Lookup:
    """One model's influences by score, for all rows or for each slice."""

    def __init__(self, views: Sequence[View], with_costs: bool) -> None:
        self._views = views
        entries = [_entries(view, with_costs) for view in views]
        sizes = np.array([1 << (2 * len(each)).bit_length() for each in entries])
        grains = [view.state.overall.histograms.grains[0] for view in views]
        self.regions = np.column_stack([sizes.cumsum() - sizes, sizes - 1, grains])
        self.slots = scratch(sizes.sum() * SLOT_WIDTH, np.float32).reshape(-1, SLOT_WIDTH)
        self.slots.fill(0)
        offsets = np.cumsum([0, *map(len, entries)])
        fill_regions(np.concatenate(entries), offsets, self.regions, self.slots)
        self.means = np.array([[0, 0, compute(v, "log_loss"), compute(v, "brier")] for v in views])

    def edge_keys(self, rows: Rows) -> Array | None:
        options = self._views[0].options
        if options.edges is None:
            return None
        return Cuts.of(options.edges, options.sign, rows.float_type).locate(rows.scores)


class Lookups:
    """What the first pass found, in the form that the second needs. Threads share one."""

    def __init__(self, views: Sequence[View]) -> None:
        self.logits, self.slices = views[0].options.logits or None, views[0].state.slices
        self.overall = [_Lookup([view], with_costs=True) for view in views]
        places = range(len(self.slices.keys) if self.slices else 0)
        self.sliced = [
            _Lookup([View(view.state.slice(place)) for place in places], with_costs=False)
            for view in (views if places else ())
        ]


class PairAccumulator:
    """One thread's share of the second pass."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups, self._n_rows = lookups, 0
        self._keys: Sequence[SliceKey] = ()
        self._places = np.empty(0, np.int64)
        self._pairs = list(combinations(range(len(lookups.overall)), 2))
        n_slices = len(lookups.slices.keys) if lookups.slices else 0
        self._spreads = np.zeros((len(self._pairs), 1 + n_slices, N_MEASURES, 2))
        self._agreement = np.zeros((len(self._pairs), 2, len(GRID) + 1, len(GRID) + 1))

    def add(self, models: Sequence[Rows]) -> None:
        models = [rows.split()[0] for rows in models]
        rows, lookups = models[0], self._lookups
        self._n_rows += len(rows) if rows.counts is None else int(rows.counts.sum())
        self._add(models, lookups.overall, None, slice(0, 1))
        if lookups.slices is not None and rows.codes is not None and lookups.sliced:
            if rows.keys is not self._keys:
                self._keys, self._places = rows.keys, lookups.slices.places_of(rows.keys)
            groups = self._places.take(rows.codes)
            if groups.min(initial=0) < 0:
                raise changed_between_passes()
            self._add(models, lookups.sliced, groups, slice(1, None))

    def result(self) -> Spreads:
        n_models, spreads = len(self._lookups.overall), self._spreads
        return Spreads(n_models, spreads[:, 0], spreads[:, 1:], self._agreement, self._n_rows)

    def _add(
        self, models: Sequence[Rows], lookups: list[_Lookup], groups: Array | None, span: slice
    ) -> None:
        rows = models[0]
        squares = rows.counts if rows.weights is None else rows.weights * rows.mass
        edge_keys = [lookup.edge_keys(own) for lookup, own in zip(lookups, models, strict=True)]
        for pair, (i, j) in enumerate(self._pairs):
            a, b = lookups[i], lookups[j]
            with np.errstate(invalid="ignore"):  # an infinite logit makes a loss infinite
                centres = a.means - b.means
            if add_pair(
                models[i].scores, models[j].scores, rows.classes, squares, groups,
                edge_keys[i], edge_keys[j], a.regions, b.regions, a.slots, b.slots,
                self._lookups.logits, centres, self._spreads[pair, span], self._agreement[pair],
            ):  # fmt: skip
                raise changed_between_passes()


def difference(first: View, second: View, spreads: Array, name: str, level: float) -> Difference:
    choose("paired metric", name, PAIRED)
    a, b, z = compute(first, name), compute(second, name), z_score(level)
    bounds = (a.error_bounds[0] - b.error_bounds[1], a.error_bounds[1] - b.error_bounds[0])
    value = Estimate(a - b, bounds, a.reason or b.reason)
    totals = first.state.overall.strata[0].sum(axis=0)
    spread, weight, squares = spreads[PAIRED.index(name)], totals[:2], totals[2:]
    if name != "roc_auc":  # DeLong conditions on the classes' sizes
        spread, weight, squares = spread.sum(), weight.sum(), squares.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        variance = float(ratio(spread, np.maximum(weight**2 - squares, 0)).sum())
    if not math.isfinite(variance + value):
        exact = first.state.exact_areas or second.state.exact_areas
        coarse = exact and name in PAIRED[:2] and np.isnan(spread).any()
        reason = value.reason or (_TOO_COARSE if coarse else TOO_FEW_ROWS)
        return Difference(value, math.nan, math.nan, math.nan, math.nan, level, reason)
    # A difference that binning alone could explain is no evidence.
    gap = 0.0 if bounds[0] < 0 < bounds[1] else abs(value)
    # Where every row moves alike there is no variance, but the next row might not.
    stderr = math.sqrt(variance) or gap * math.sqrt(ratio(ratio(squares, weight), weight).max())
    p_value = math.erfc(gap / stderr / math.sqrt(2)) if stderr else 1.0
    return Difference(value, value - z * stderr, value + z * stderr, stderr, p_value, level)


def cost_band(first: View, second: View, agreement: Array, level: float) -> Band:
    """At each probability cost, only the rows on which the two models disagree add variance."""
    z = z_score(level)
    if first.undefined_reason():
        unknown = np.full(len(GRID), np.nan)
        return Band(GRID.copy(), unknown, unknown, unknown, "cost difference", level)
    value = cost.cost_curve(first).at(GRID) - cost.cost_curve(second).at(GRID)
    variance = np.zeros(len(GRID))
    for side, share in enumerate((1 - GRID, GRID)):
        table = agreement[side].cumsum(axis=0).cumsum(axis=1)
        both, total = table.diagonal()[:-1], table[-1, -1]
        only_first, only_second = table[:-1, -1] - both, table[-1, :-1] - both
        spread = only_first + only_second - (only_first - only_second) ** 2 / total
        variance += share**2 * np.maximum(spread, 0) / first.weights[side] ** 2
    half = z * np.sqrt(variance)
    return Band(GRID.copy(), value, value - half, value + half, "cost difference", level)


def holm(p_values: Array) -> Array:
    """p-values corrected for their number. NaNs are not counted."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def _cost_steps(view: View) -> Array:
    """The first point of GRID at which each bin is flagged."""
    x, _, points = cost.envelope(view.counts.fpr, view.counts.tpr)
    flagged = points[x.searchsorted(GRID, "right") - 1]
    return np.searchsorted(flagged, np.arange(len(view.counts.mixed)), "right")


def _entries(view: View, with_costs: bool) -> Array:
    bins = view.state.overall.histograms[0][::-1]
    entries = np.zeros((len(bins), SLOT_WIDTH), np.float32)
    entries.view(np.int64)[:, KEY] = bins.view(np.int64)[:, KEY]
    if view.undefined_reason():
        return entries
    placements = influence.of_auc(view)
    auc = (view.counts.hits * placements[1]).sum()
    for column, low, moved in (
        (AUC_INFLUENCE, AUC_LOW, np.subtract(placements, auc)),
        (AP_INFLUENCE, AP_LOW, influence.of_average_precision(view)),
    ):
        # An exact value may stand beside bins that are too coarse to tell one row from another.
        blind = view.state.exact_areas and too_wide(*view.areas[low : low + 2])
        entries[:, column : column + 2] = np.nan if blind else np.transpose(moved)
    if with_costs:
        entries[:, COST_STEP] = _cost_steps(view)
    return entries
