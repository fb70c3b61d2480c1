"""Folds rows into the exact sums: row counts, losses and confusion counts."""

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import N_CLASSES, STRATA, STRATUM_WIDTH
from rocstream.kernels.sums import add_sums
from rocstream.options import Options
from rocstream.state.cuts import Cuts
from rocstream.state.groups import zero_sums

# Up to this many thresholds, comparing every row with each beats looking its place up.
_FEW_THRESHOLDS = 4


class Sums:
    """Running sums for a growing number of groups. Rows all have weights, or none has."""

    def __init__(self, options: Options, n_groups: int) -> None:
        self._options = options
        self._sums = zero_sums(n_groups, options)
        self._thresholds: dict[str, Cuts] = {}
        self._weighted = False

    def reserve(self, n_groups: int) -> None:
        if (short := n_groups - len(self._sums)) > 0:
            more = zero_sums(max(short, len(self._sums)), self._options)
            self._sums = np.vstack([self._sums, more])

    def set_aside(self, rows: Rows, groups: Array | None = None) -> Rows:
        """Count the rows that are not evaluated, by the group of their code; return the others."""
        if rows.complete:
            return rows
        evaluated, aside = rows.split()
        places = rows.classes.take(aside)
        if groups is not None and rows.codes is not None:
            places = N_CLASSES * groups[rows.codes[aside]] + places
        copies = None if rows.counts is None else rows.counts[aside]
        counted = np.bincount(places, copies, N_CLASSES * len(self._sums))
        self._sums[:, :N_CLASSES] += counted.reshape(-1, N_CLASSES)
        return evaluated

    def add(self, rows: Rows, offsets: Array | None = None, first: int = 0) -> None:
        """Add complete rows, which lie between `offsets` for each group from `first` on."""
        offsets = np.array((0, len(rows))) if offsets is None else offsets
        columns = (rows.scores, rows.classes, *rows.amounts)
        add_sums(*columns, offsets, *self.arguments(rows, first))

    def arguments(
        self, rows: Rows, first: int = 0
    ) -> tuple[Array | None, Array, bool | None, Array]:
        """What a kernel needs to add these rows: their strata, the thresholds, logits, the sums."""
        options = self._options
        if rows.float_type not in self._thresholds:
            cuts = Cuts.of(options.thresholds, options.sign, rows.float_type)
            self._thresholds[rows.float_type] = cuts
        cuts = self._thresholds[rows.float_type]
        self._weighted = rows.weights is not None
        strata = cuts.locate(rows.scores) if len(cuts.values) > _FEW_THRESHOLDS else None
        return strata, cuts.values, options.logits or None, self._sums[first:]

    def result(self, n_groups: int = 1) -> Array:
        sums = self._sums[:n_groups].copy()
        if not self._weighted:  # each row has weight 1, which is its own square
            strata = sums[:, STRATA:]
            for side in range(2):
                strata[:, 2 + side :: STRATUM_WIDTH] = strata[:, side::STRATUM_WIDTH]
        return sums
