"""The pass that pairs models' rows.

A difference's variance is the sum, over rows, of the squared difference between the row's
influence on one model's measure and on the other's. For AUC that is DeLong's test.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.errors import changed_between_passes
from rocstream.inference import influence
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
from rocstream.metrics import cost, means
from rocstream.metrics.view import View
from rocstream.options import Options
from rocstream.state.cuts import Cuts, GroupCuts
from rocstream.state.memory import scratch
from rocstream.state.slices import KnownSlices, SliceFinder, in_order

# The measures that the kernel pairs, in its order.
PAIRED = ("roc_auc", "average_precision", "log_loss", "brier")
GRID = np.linspace(0, 1, 101)
# Up to this many `by` columns, rows are paired by every choice of them. Past it, by one or all.
MOST_CHOSEN_FROM = 3

# Some of the `by` columns, in the order of their names. None of them stands for all rows.
Grouping: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Spreads:
    """What the pass adds up. Each array's first axis is the pair of models."""

    sums: dict[Grouping, Array]  # by group, measure and class
    agreement: Array | None  # by class, and the step of GRID from which each model flags a row
    n_rows: int = 0

    def merged(self, other: "Spreads") -> "Spreads":
        assert self.agreement is not None
        sums = {grouping: own + other.sums[grouping] for grouping, own in self.sums.items()}
        return Spreads(sums, self.agreement + other.agreement, self.n_rows + other.n_rows)


class _Lookup:
    """One model's influences by score, for each group of a grouping."""

    def __init__(self, entries: Array, shapes: Array, losses: Array, lows: Array | None) -> None:
        """`shapes` has each group's entries and grain. Off the grid, entries go by their `lows`."""
        self._parts, self.losses = (entries, shapes, losses, lows), losses
        groups = np.arange(len(shapes)).repeat(shapes[:, 0])
        self._cuts = None if lows is None else GroupCuts(groups, lows)
        sizes = np.array([1 << (2 * size).bit_length() for size in shapes[:, 0].tolist()])
        self.regions = np.column_stack([sizes.cumsum() - sizes, sizes - 1, shapes[:, 1]])
        self.slots = scratch(sizes.sum() * SLOT_WIDTH, np.float32).reshape(-1, SLOT_WIDTH)
        self.slots.fill(0)
        fill_regions(entries, np.append(0, shapes[:, 0].cumsum()), self.regions, self.slots)

    @classmethod
    def of(cls, view: View, grouping: Grouping) -> "_Lookup":
        whole = View(view.state.sliced_by(grouping)) if grouping else view
        views = [whole.slice(i) for i in range(len(whole.sliced.groups))] if grouping else [view]
        entries = np.concatenate([_entries(each, with_costs=not grouping) for each in views])
        shapes = np.array([(len(each.histogram.bins), *each.histogram.grains) for each in views])
        losses = np.array([[0, 0, means.log_loss(each), means.brier(each)] for each in views])
        if all(each.histogram.edges is None for each in views):
            return cls(entries, shapes, losses, None)
        # A key is the number of lows that a score reaches. Each group's entries run downward.
        ends = shapes[:, 0].cumsum()
        keys = (2 * ends - shapes[:, 0]).repeat(shapes[:, 0]) - np.arange(len(entries))
        entries.view(np.int64)[:, KEY], shapes[:, 1] = keys, 1
        return cls(entries, shapes, losses, np.concatenate([each.edges[0][::-1] for each in views]))

    def keys(self, scores: Array, groups: Array | None) -> Array | None:
        return None if self._cuts is None else self._cuts.locate(scores, groups)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Lookup, self._parts  # the slots are mostly empty


class Lookups:
    """What the first pass found, in the form that this one needs. Threads share one."""

    def __init__(self, views: Sequence[View]) -> None:
        state = views[0].state
        self.options: Options = state.options
        self.slices = SliceFinder(state.slice_keys)
        by = sorted(state.options.by) if self.slices.keys else []
        sizes = range(1, len(by) + 1) if len(by) <= MOST_CHOSEN_FROM else (1, len(by))
        groupings = [chosen for size in sizes for chosen in combinations(by, size)]
        self.groups = {g: in_order(state.keys_by(g))[1] for g in groupings}  # of each slice
        self.models = {g: [_Lookup.of(view, g) for view in views] for g in ((), *groupings)}


class PairAccumulator:
    """One thread's running spreads."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups, self._n_rows = lookups, 0
        self._slices = KnownSlices(lookups.slices)
        self._pairs = list(combinations(range(len(lookups.models[()])), 2))
        self._sums = {
            grouping: np.zeros((len(self._pairs), len(models[0].regions), N_MEASURES, 2))
            for grouping, models in lookups.models.items()
        }
        self._agreement = np.zeros((len(self._pairs), 2, len(GRID) + 1, len(GRID) + 1))

    def add(self, *scored: Rows) -> None:
        models = [rows.split()[0] for rows in scored]
        rows, lookups = models[0], self._lookups
        self._n_rows += len(rows) if rows.counts is None else int(rows.counts.sum())
        self._add(models, (), None)
        if rows.codes is None:
            return
        places = self._slices.places(rows.codes, rows.keys)
        for grouping, groups in lookups.groups.items():
            self._add(models, grouping, places if len(lookups.groups) == 1 else groups.take(places))

    def result(self) -> Spreads:
        return Spreads(self._sums, self._agreement, self._n_rows)

    def _add(self, models: Sequence[Rows], grouping: Grouping, groups: Array | None) -> None:
        rows, options, lookups = models[0], self._lookups.options, self._lookups.models[grouping]
        squares = rows.counts if rows.weights is None else rows.weights * rows.mass
        keys = [
            Cuts.of(options.edges, options.sign, own.float_type).locate(own.scores)
            if options.edges and not grouping
            else lookup.keys(own.scores, groups)
            for own, lookup in zip(models, lookups, strict=True)
        ]
        for pair, (i, j) in enumerate(self._pairs):
            a, b = lookups[i], lookups[j]
            with np.errstate(invalid="ignore"):  # an infinite logit makes a loss infinite
                centres = a.losses - b.losses
            if add_pair(
                models[i].scores, models[j].scores, rows.classes, squares, groups,
                keys[i], keys[j], a.regions, b.regions, a.slots, b.slots, options.logits or None,
                centres, self._sums[grouping][pair], self._agreement[pair],
            ):  # fmt: skip
                raise changed_between_passes()


def _cost_steps(view: View) -> Array:
    """The first point of GRID at which each bin is flagged."""
    x, _, points = cost.envelope(view.counts.fpr, view.counts.tpr)
    flagged = points[x.searchsorted(GRID, "right") - 1]
    return np.searchsorted(flagged, np.arange(len(view.counts.mixed)), "right")


def _entries(view: View, with_costs: bool) -> Array:
    bins = view.histogram.bins[::-1]
    entries = np.zeros((len(bins), SLOT_WIDTH), np.float32)
    entries.view(np.int64)[:, KEY] = bins.view(np.int64)[:, KEY]
    if view.undefined_reason():
        return entries
    placements = influence.of_auc(view)
    auc = (view.counts.hits * placements[1]).sum()
    entries[:, AUC_INFLUENCE : AUC_INFLUENCE + 2] = np.subtract(placements, auc).T
    entries[:, AP_INFLUENCE : AP_INFLUENCE + 2] = np.transpose(influence.of_average_precision(view))
    if with_costs:
        entries[:, COST_STEP] = _cost_steps(view)
    return entries
