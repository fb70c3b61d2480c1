"""Which bins are too coarse, and the pass that cuts them finer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from rocstream.accumulate.splits import CellAccumulator, CellCounts, Splits
from rocstream.errors import changed_between_passes
from rocstream.forks import cached_property
from rocstream.kernels.areas import AP, AUC, HIDDEN
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import MASS, SQUARES
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import MAX_HALF_WIDTH
from rocstream.metrics.grouped import Grouped
from rocstream.metrics.view import View
from rocstream.options import MAX_BINS
from rocstream.run.fold import Feed
from rocstream.state.state import State

# Folds all rows into each feed's accumulator.
Pass: TypeAlias = Callable[[Sequence[Feed]], Sequence[CellCounts]]

# For each pass, how many times its limit a bin must hide: a near miss is not worth a third reading.
_LENIENCE = (1, 2)
# The most of a class that a mixed bin may hide, and one with both classes. Slices have fewer bins,
# so they are held only to what keeps their numbers from being withheld.
_MOST_HIDDEN = np.array([MAX_HALF_WIDTH, 0.002])
_MOST_HIDDEN_IN_A_SLICE = np.array([MAX_HALF_WIDTH, MAX_HALF_WIDTH])
# Cells aim this many times finer than needed, since rows do not fill a bin evenly.
_SAFETY = 2


def sharpened(views: list[View], tolerance: float, run: Pass, *, slices: bool = True) -> list[View]:
    """Each model's view, with sharper bins where its own miss the tolerance or hide too much."""
    for lenience in _LENIENCE:
        plans = [
            plan
            for model, view in enumerate(views)
            for sliced in ([False, True] if slices and _has_default_slices(view) else [False])
            if (plan := _Plan(model, view, sliced, tolerance, lenience)).coarse
        ]
        if not plans:
            break
        views = list(views)
        for plan, counted in zip(plans, run([plan.feed for plan in plans]), strict=True):
            views[plan.model] = View(plan.applied(views[plan.model].state, counted))
    return views


def misses(groups: Grouped, tolerance: float) -> Array:
    """Whether each group's AUC or average precision by the bins alone misses the tolerance."""
    widths = [groups.binned[area + 2] - groups.binned[area + 1] for area in (AUC, AP)]
    missed: Array = np.fmax(*widths) > 2 * tolerance
    return missed


def _has_default_slices(view: View) -> bool:
    return bool(view.state.slice_keys) and view.options.slice_bins is None


def _hides_too_much(groups: Grouped, limits: Array) -> Array:
    shares = groups.binned[HIDDEN:].reshape(2, 2, -1)
    noise = ratio(0.5, np.sqrt(groups.effective_rows))  # a share's greatest standard error
    return np.asarray((shares > np.fmax(limits[:, None, None], noise)).any(axis=(0, 1)))


def _cells_wanted(view: View, tolerance: float, most_hidden: float) -> Array:
    """By rising score, how many cells each bin should be cut into."""
    histogram = view.histogram
    errors = np.zeros((len(histogram.bins), 2))
    histogram.areas(errors)
    errors = errors.max(axis=1)
    order = errors.argsort()
    errors[order[errors[order].cumsum() <= tolerance / 2]] = 0  # half of it is for bins left whole
    # A bin's error falls as its cells rise, so the fewest cells in all go by the error's root.
    roots = np.sqrt(errors)
    for_areas = np.where(roots, np.maximum(roots * roots.sum() / max(tolerance / 2, 1e-15), 1), 0)
    shares = np.fmax(*ratio(histogram.masses, view.weights).T) * view.counts.mixed[::-1]
    cells: Array = _SAFETY * np.fmax(for_areas, shares * (shares > most_hidden) / most_hidden)
    return cells


class _Coarse(NamedTuple):
    """One group's bins by rising score, their edges, and the cells that each is to be cut into."""

    group: int
    bins: Array
    edges: Array
    n_cells: Array

    @property
    def cut(self) -> Array:
        return np.flatnonzero(self.n_cells > 1)

    @property
    def highest(self) -> Array:
        """The greatest score that each mixed bin may hold. The last bin's edge may be one."""
        high = self.edges[:, 1]
        return np.append(np.nextafter(high[:-1], -np.inf), high[-1])


class _Plan:
    """The bins to cut, in one model's histogram of all rows or in those of its slices."""

    def __init__(
        self, model: int, view: View, sliced: bool, tolerance: float, lenience: int
    ) -> None:
        self.model, self._view, self._sliced = model, view, sliced
        groups = view.sliced if sliced else view.whole
        limits = _MOST_HIDDEN_IN_A_SLICE if sliced else _MOST_HIDDEN
        too_coarse = _hides_too_much(groups, np.minimum(lenience * limits, MAX_HALF_WIDTH))
        if not sliced:
            too_coarse |= misses(groups, tolerance)
        found = []
        for group in np.flatnonzero(too_coarse).tolist():
            own = view.slice(group) if sliced else view
            wanted = _cells_wanted(own, MAX_HALF_WIDTH if sliced else tolerance, limits[1])
            found.append(_Coarse(group, own.histogram.bins, np.stack(own.edges, 1)[::-1], wanted))
        # Rounding up at most doubles the cells.
        excess = max(sum(each.n_cells[each.cut].sum() for each in found) / (MAX_BINS // 2), 1)
        found = [each._replace(n_cells=np.ceil(each.n_cells / excess)) for each in found]
        self.coarse = [each for each in found if len(each.cut)]

    @property
    def feed(self) -> Feed:
        return Feed(partial(CellAccumulator, self._splits), [self.model])

    def applied(self, state: State, counted: CellCounts) -> State:
        """The state with the cells that a pass counted in place of the bins that they cut."""
        cells, edges, owners = self._splits.cells(counted.table)
        replaced = np.concatenate([each.bins[each.cut, MASS:SQUARES] for each in self.coarse])
        found = [np.bincount(owners, mass, len(replaced)) for mass in cells[:, MASS:SQUARES].T]
        now, before = np.append(found, counted.weight), np.append(replaced.T, self._view.total)
        if not np.allclose(now, before, rtol=1e-9, atol=0):
            raise changed_between_passes()
        ends = owners.searchsorted(np.cumsum([0, *(len(each.cut) for each in self.coarse)]))
        sharper = {}
        for each, (start, stop) in zip(self.coarse, pairwise(ends), strict=True):
            kept = each.n_cells <= 1
            bins = np.concatenate([each.bins[kept], cells[start:stop]])
            fences = np.concatenate([each.edges[kept], edges[start:stop]])
            order = fences[:, 0].argsort(kind="stable")
            sharper[each.group] = bins.take(order, axis=0), fences.take(order, axis=0)
        if self._sliced and state.slices is not None:
            slices = replace(state.slices, groups=state.slices.groups.with_sharper(sharper))
            return replace(state, slices=slices)
        return replace(state, overall=state.overall.with_sharper(sharper))

    @cached_property
    def _splits(self) -> Splits:
        groups = np.concatenate([np.full(len(each.cut), each.group) for each in self.coarse])
        lowest = np.concatenate([each.edges[each.cut, 0] for each in self.coarse])
        highest = np.concatenate([each.highest[each.cut] for each in self.coarse])
        n_cells = np.concatenate([each.n_cells[each.cut] for each in self.coarse]).astype(np.int64)
        keys = self._view.state.slice_keys if self._sliced else ()
        return Splits(groups, lowest, highest, n_cells, keys)
