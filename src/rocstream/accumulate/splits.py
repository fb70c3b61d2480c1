"""The bins that a further pass cuts into cells, and those cells as bins with edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rocstream.accumulate.bin_table import BinTable
from rocstream.columns.rows import Rows
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import KEY, SCORE
from rocstream.kernels.splits import cell_keys, lay_out, lowest_scores, rows_inside
from rocstream.options import DEFAULT_BINS, MAX_BINS, Options
from rocstream.state.cuts import GroupCuts
from rocstream.state.histograms import Histograms
from rocstream.state.slices import KnownSlices, SliceFinder, SliceKey

# A bin starts with 2**38 times the cells that it asks for, and only those that hold rows take room.
# So a table coarsens less, the more the scores crowd, and never past what was asked.
_SPARE_BITS = 38


class Splits:
    """Bins by group and rising score. Without `slice_keys`, all rows are the one group."""

    def __init__(
        self,
        groups: Array,
        lowest: Array,
        highest: Array,
        n_cells: Array,
        slice_keys: Sequence[SliceKey] = (),
    ) -> None:
        self._starts = np.concatenate([[0], n_cells.cumsum()]) << _SPARE_BITS
        self._splits = lay_out(groups, lowest, highest, self._starts)
        self._cuts, self.slices = GroupCuts(groups, lowest), SliceFinder(slice_keys)
        self.max_bins = min(max(2 * int(n_cells.sum()), DEFAULT_BINS), MAX_BINS)

    def inside(self, rows: Rows, groups: Array | None) -> Rows:
        """The rows that lie in some split, with its place for their code."""
        candidates = self._cuts.locate(rows.scores, groups)
        places = rows_inside(rows.scores, groups, candidates, self._splits)
        return replace(rows, codes=candidates).take(places)

    def keys(self, inside: Rows, grain: int) -> Array:
        assert inside.codes is not None
        return cell_keys(inside.scores, inside.codes, self._splits, grain - 1)

    def cells(self, table: Histograms) -> tuple[Array, Array, Array]:
        """From what the tables counted: the cells in order, their edges, and each one's split."""
        bins, shift = table[0], max(int(table.grains[0]) - 1, 0)
        keys = bins.view(np.int64)[:, KEY] << shift
        owners = self._starts.searchsorted(keys, "right")
        edges, mixed = bins[:, [SCORE, SCORE]], np.flatnonzero(np.isnan(bins[:, SCORE]))
        for side in range(2):
            wanted = keys[mixed] + (side << shift)
            edges[mixed, side] = lowest_scores(wanted, owners[mixed], self._splits)
        return bins, edges, owners - 1


@dataclass(frozen=True, eq=False)
class CellCounts:
    table: Histograms
    max_bins: int
    weight: float  # of all rows, in the splits or not

    def merged(self, other: "CellCounts") -> "CellCounts":
        table = self.table.merged(other.table, self.max_bins)
        return CellCounts(table, self.max_bins, self.weight + other.weight)


class CellAccumulator:
    """One thread's running cells."""

    def __init__(self, splits: Splits) -> None:
        self._splits, self._weight = splits, 0.0
        self._slices = KnownSlices(splits.slices)
        self._table = BinTable(Options(bins=splits.max_bins), splits.keys)

    def add(self, rows: Rows) -> None:
        rows, groups = rows.split()[0], None
        if rows.codes is not None and self._splits.slices.keys:
            groups = self._slices.places(rows.codes, rows.keys)
        self._weight += rows.weight
        self._table.add(self._splits.inside(rows, groups))

    def result(self) -> CellCounts:
        return CellCounts(self._table.result(), self._splits.max_bins, self._weight)
