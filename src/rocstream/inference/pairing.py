"""The pass that pairs models' rows.

For AUC, AP and the means, a difference's variance is a sum over rows of the squared gap between the
row's influence on the two measures. For AUC that is DeLong's test. For all other measures, each
model's bins are pooled to cells, and a table of the rows by their two cells is resampled.

With clusters, each model's rows go into a table by cell and bucket instead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rocstream.accumulate.bucketed import bucket_ids
from rocstream.columns.rows import Rows
from rocstream.errors import changed_between_passes
from rocstream.inference import influence
from rocstream.inference.bootstrap import cell_starts
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import KEY, SCORE_SUM
from rocstream.kernels.paired import (
    AP_INFLUENCE,
    AUC_INFLUENCE,
    CELL,
    MEANS,
    N_TERMS,
    SLOT_WIDTH,
    add_by_bucket,
    add_pair,
    fill_regions,
)
from rocstream.metrics import cost, thresholds
from rocstream.metrics.counts import ratio
from rocstream.metrics.view import View
from rocstream.options import Options
from rocstream.state.buckets import bucket_width
from rocstream.state.cuts import Cuts, GroupCuts
from rocstream.state.memory import scratch
from rocstream.state.slices import KnownSlices, SliceFinder, in_order

GRID = np.linspace(0, 1, 101)
# Up to this many `by` columns, rows are paired by every choice of them. Past it, by one or all.
MOST_CHOSEN_FROM = 3
# A grouping's tables share this many entries a class, within these limits on a model's cells.
_ALL_ENTRIES, _FEWEST_CELLS, _MOST_CELLS, _MOST_CELLS_BY_BUCKET = 1 << 20, 12, 256, 1024

# Some of the `by` columns, in the order of their names. None of them stands for all rows.
Grouping: TypeAlias = tuple[str, ...]


class Pairing(NamedTuple):
    """What the pass adds up for one grouping. The second axis of each array is the group."""

    moments: Array  # by pair of models; then as `add_pair` has them
    tables: Array  # by pair, of squared weights; with clusters by model, of weights
    starts: Array  # by model, each cell's first bin, and -1 for each cell to spare

    def of_group(self, group: int) -> "Pairing":
        return Pairing(*(array[:, group, None] for array in self))


@dataclass(frozen=True, eq=False)
class Pairings:
    by_grouping: dict[Grouping, Pairing]
    n_rows: int = 0

    def merged(self, other: "Pairings") -> "Pairings":
        both = zip(self.by_grouping.items(), other.by_grouping.values(), strict=True)
        merged = {
            grouping: Pairing(a.moments + b.moments, a.tables + b.tables, a.starts)
            for (grouping, a), b in both
        }
        return Pairings(merged, self.n_rows + other.n_rows)


class _Lookup:
    """One model's influences and cells by score, for each group of a grouping."""

    def __init__(
        self, entries: Array, shapes: Array, means: Array, starts: Array, lows: Array | None
    ) -> None:
        """`shapes` has each group's entries and grain. Off the grid, entries go by their `lows`."""
        self._parts, self.means, self.starts = (entries, shapes, means, starts, lows), means, starts
        groups = np.arange(len(shapes)).repeat(shapes[:, 0])
        self._cuts = None if lows is None else GroupCuts(groups, lows)
        sizes = np.array([1 << (2 * size).bit_length() for size in shapes[:, 0].tolist()])
        self.regions = np.column_stack([sizes.cumsum() - sizes, sizes - 1, shapes[:, 1]])
        self.slots = scratch(sizes.sum() * SLOT_WIDTH, np.float32).reshape(-1, SLOT_WIDTH)
        self.slots.fill(0)
        fill_regions(entries, np.append(0, shapes[:, 0].cumsum()), self.regions, self.slots)

    @classmethod
    def of(cls, view: View, grouping: Grouping, n_tables: int) -> "_Lookup":
        whole = View(view.state.sliced_by(grouping)) if grouping else view
        views = [whole.slice(i) for i in range(len(whole.sliced.groups))] if grouping else [view]
        most = _most_cells(view.options, len(views), n_tables)
        own_starts = [_cell_starts(each, most) for each in views]
        entries = np.concatenate(list(map(_entries, views, own_starts)))
        shapes = np.array([(len(each.histogram.bins), *each.histogram.grains) for each in views])
        starts, means = (
            np.full((len(views), max(1, *map(len, own_starts))), -1),
            np.zeros((len(views), N_TERMS)),
        )
        for group, (each, own) in enumerate(zip(views, own_starts, strict=True)):
            starts[group, : len(own)] = own
            means[group, MEANS:] = ratio(each.sums[SCORE_SUM:][: N_TERMS - MEANS], each.total)
        if all(each.histogram.edges is None for each in views):
            return cls(entries, shapes, means, starts, None)
        # A key is the number of lows that a score reaches. Each group's entries run downward.
        ends = shapes[:, 0].cumsum()
        keys = (2 * ends - shapes[:, 0]).repeat(shapes[:, 0]) - np.arange(len(entries))
        entries.view(np.int64)[:, KEY], shapes[:, 1] = keys, 1
        lows = np.concatenate([each.edges[0][::-1] for each in views])
        return cls(entries, shapes, means, starts, lows)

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
        self.pairs = [] if self.options.clustered_by else list(combinations(range(len(views)), 2))
        by = sorted(state.options.by) if self.slices.keys else []
        sizes = range(1, len(by) + 1) if len(by) <= MOST_CHOSEN_FROM else (1, len(by))
        groupings = [chosen for size in sizes for chosen in combinations(by, size)]
        self.groups = {g: in_order(state.keys_by(g))[1] for g in groupings}  # of each slice
        self._n_tables = n = len(self.pairs or views)
        self.models = {g: [_Lookup.of(view, g, n) for view in views] for g in ((), *groupings)}

    def blank(self, grouping: Grouping) -> Pairing:
        own = [lookup.starts for lookup in self.models[grouping]]
        n_groups, n_cells = len(own[0]), max(starts.shape[1] for starts in own)
        padded = [np.pad(s, ((0, 0), (0, n_cells - s.shape[1])), constant_values=-1) for s in own]
        width = n_cells if self.pairs else bucket_width(n_groups)
        tables = np.zeros((self._n_tables, n_groups, 2, n_cells, width))
        return Pairing(
            np.zeros((len(self.pairs), n_groups, N_TERMS, 2, 2)), tables, np.array(padded)
        )


class PairAccumulator:
    """One thread's running pairings."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups, self._n_rows = lookups, 0
        self._slices = KnownSlices(lookups.slices)
        self._pairings = {grouping: lookups.blank(grouping) for grouping in lookups.models}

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

    def result(self) -> Pairings:
        return Pairings(self._pairings, self._n_rows)

    def _add(self, models: Sequence[Rows], grouping: Grouping, groups: Array | None) -> None:
        rows, options, lookups = models[0], self._lookups.options, self._lookups.models[grouping]
        (moments, tables, _), n_unknown = self._pairings[grouping], 0
        keys = [
            Cuts.of(options.edges, options.sign, own.float_type).locate(own.scores)
            if options.edges and not grouping
            else lookup.keys(own.scores, groups)
            for own, lookup in zip(models, lookups, strict=True)
        ]
        if options.clustered_by:
            buckets = bucket_ids(rows, width=tables.shape[-1])
            for i, lookup in enumerate(lookups):
                n_unknown += add_by_bucket(
                    models[i].scores, rows.classes, rows.mass, groups, keys[i],
                    lookup.regions, lookup.slots, buckets, tables[i],
                )  # fmt: skip
        for pair, (i, j) in enumerate(self._lookups.pairs):
            a, b = lookups[i], lookups[j]
            with np.errstate(invalid="ignore", over="ignore"):  # losses and weights may be extreme
                squares = rows.counts if rows.weights is None else rows.weights * rows.mass
                centres = a.means - b.means
            n_unknown += add_pair(
                models[i].scores, models[j].scores, rows.classes, squares, groups,
                keys[i], keys[j], a.regions, b.regions, a.slots, b.slots, options.logits or None,
                centres, moments[pair], tables[pair],
            )  # fmt: skip
        if n_unknown:
            raise changed_between_passes()


def cheapest_cuts(view: View) -> Array:
    """At each point of GRID, how many bins the cost curve flags."""
    x, _, points = cost.envelope(view.counts.fpr, view.counts.tpr)
    return points[x.searchsorted(GRID, "right") - 1]


def _most_cells(options: Options, n_groups: int, n_tables: int) -> int:
    entries = _ALL_ENTRIES // (n_groups * n_tables)
    if options.clustered_by:
        return min(max(entries // bucket_width(n_groups), _FEWEST_CELLS), _MOST_CELLS_BY_BUCKET)
    return min(max(math.isqrt(entries), _FEWEST_CELLS), _MOST_CELLS)


def _cell_starts(view: View, most: int) -> Array:
    """Where there is room, cells start at the declared thresholds and those of the cost curve."""
    n_bins = len(view.histogram.bins)
    if n_bins <= most:
        return np.arange(n_bins)
    declared = np.array([view.internal(t) for t in _thinned(view.options.thresholds, most // 4)])
    cuts = [0, *thresholds.bins_above(view, declared)]
    if most >= _MOST_CELLS and not view.undefined_reason():
        cuts += cheapest_cuts(view).tolist()
    fixed = np.setdiff1d(cuts, n_bins)
    room = most - len(fixed)
    return np.union1d(fixed, _thinned(cell_starts(view.counts, room // 2), room))


def _thinned(values: Any, most: int) -> Any:
    return values if len(values) <= most else np.take(values, np.arange(most) * len(values) // most)


def _entries(view: View, starts: Array) -> Array:
    bins = view.histogram.bins[::-1]
    entries = np.zeros((len(bins), SLOT_WIDTH), np.float32)
    entries.view(np.int64)[:, KEY] = bins.view(np.int64)[:, KEY]
    entries[:, CELL] = np.arange(len(starts)).repeat(np.diff(starts, append=len(bins)))
    if view.undefined_reason() or view.options.clustered_by:
        return entries
    placements = influence.of_auc(view)
    auc = (view.counts.hits * placements[1]).sum()
    entries[:, AUC_INFLUENCE : AUC_INFLUENCE + 2] = np.subtract(placements, auc).T
    entries[:, AP_INFLUENCE : AP_INFLUENCE + 2] = np.transpose(influence.of_average_precision(view))
    return entries
