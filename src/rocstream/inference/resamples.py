"""Any measure of rows that were resampled as a table of cells, by bucket or in pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rocstream.forks import cached_property
from rocstream.inference.bootstrap import effective_rows, pooled
from rocstream.kernels.jit import Array
from rocstream.metrics import thresholds
from rocstream.metrics.calibration import group_starts
from rocstream.metrics.confusion import Matrix
from rocstream.metrics.counts import Counts, ratio
from rocstream.metrics.measures import Measure
from rocstream.metrics.view import View


@dataclass(frozen=True, eq=False)
class Cells:
    """A view's bins, pooled from the highest scores down."""

    view: View
    starts: Array  # each cell's first bin

    @cached_property
    def counts(self) -> Counts:
        return pooled(self.view.counts, self.starts)

    @cached_property
    def masses(self) -> Array:
        """By class and cell."""
        return np.stack([self.counts.negatives, self.counts.positives])

    def flagged(self, fp: Any, tp: Any) -> Array:
        """By class and cell, the share of its weight among the highest `fp` and `tp`."""
        above = np.stack([self.counts.fp[:-1], self.counts.tp[:-1]])
        reach = np.stack([fp, tp], axis=-1)[..., None] - above
        return np.nan_to_num(ratio(reach, self.masses)).clip(0, 1).round(9)

    def flagged_at(self, measure: Measure, threshold: float | None) -> Array:
        if not measure.at_threshold:
            return np.zeros_like(self.masses)
        matrix = thresholds.at(self.view, threshold)[1]
        return self.flagged(matrix.fp[0], matrix.tp[0])

    def redrawn(self, masses: Array) -> Counts:
        """With other masses, by draw, class and cell."""
        counts, negatives, positives = self.counts, masses[:, 0], masses[:, 1]
        units = effective_rows(
            self.masses, np.stack([counts.negative_squares, counts.positive_squares])
        )[1]
        return Counts(
            negatives, positives, counts.mixed, negatives * units[0], positives * units[1]
        )

    def measured(
        self, measure: Measure, masses: Array, threshold: float | None = None, **parameters: Any
    ) -> Array:
        """A measure that the cells tell, for each draw of their masses."""
        if measure.interval in ("share", "matrix"):
            flagged = self.flagged_at(measure, threshold).round()
            sides = np.stack([masses * flagged, masses * (1 - flagged)], axis=2).sum(axis=-1)
            return measure.of_matrix(as_matrix(sides), **parameters)  # type: ignore[no-any-return]
        if measure.interval == "ece":
            return self._ece(masses, **parameters)
        return measure.formula(**parameters)(self.redrawn(masses))[0]  # type: ignore[no-any-return]

    def _ece(self, masses: Array, bins: int = 10, strategy: str = "quantile") -> Array:
        view, counts = self.view, self.view.counts
        p = np.mean(view.probabilities, axis=0)
        expected = np.add.reduceat(
            [counts.negatives * p, counts.positives * p], self.starts, axis=1
        )
        errors = np.nan_to_num(ratio(expected, self.masses)) - np.array([[0], [1]])
        lasts = len(p) - 1 - group_starts(view, bins, strategy)[0]
        firsts = np.unique(self.starts.searchsorted(np.append(0, lasts[1:] + 1)))
        gaps = np.add.reduceat((masses * errors).sum(axis=1), firsts[firsts < len(self.starts)], 1)
        return ratio(np.abs(gaps).sum(axis=1), masses.sum(axis=(1, 2)))


def as_matrix(masses: Array) -> Matrix:
    """From masses by draw and class, of the flagged rows and of the others."""
    return Matrix(masses[:, 1, 0], masses[:, 0, 0], masses[:, 1, 1], masses[:, 0, 1])
