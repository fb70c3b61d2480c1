"""The measures that tables show, worked out for any number of groups at once."""

from dataclasses import dataclass

import numpy as np

from rocstream.forks import cached_property
from rocstream.kernels import layout
from rocstream.kernels.areas import AP, AUC, AUC_VARIANCE
from rocstream.kernels.jit import Array
from rocstream.metrics.counts import ratio
from rocstream.options import Options
from rocstream.state.groups import Groups
from rocstream.state.histograms import Histograms

ROW_COUNTS = ("n_rows", "n_positive", "n_negative", "n_unlabelled", "n_dropped")


@dataclass(frozen=True, eq=False)
class Grouped:
    """Each array has an entry for each group, along its last axis. NaN is undefined."""

    options: Options
    groups: Groups

    @cached_property
    def row_counts(self) -> dict[str, Array]:
        counts = self.groups.sums[:, : layout.N_CLASSES].astype(np.int64).T
        negative = counts[layout.NEGATIVE] + counts[layout.IDLE_NEGATIVE]
        positive = counts[layout.POSITIVE] + counts[layout.IDLE_POSITIVE]
        left_out = counts[layout.UNLABELLED], counts[layout.DROPPED]
        found = (negative + positive, positive, negative, *left_out)
        return dict(zip(ROW_COUNTS, found, strict=True))

    @cached_property
    def weights(self) -> Array:
        """The weight of the negatives, and of the positives."""
        weights: Array = self.groups.strata[..., :2].sum(axis=1).T
        return weights

    @cached_property
    def squares(self) -> Array:
        """Each class's sum of squared weights."""
        squares: Array = self.groups.strata[..., 2:].sum(axis=1).T
        return squares

    @property
    def effective_rows(self) -> Array:
        """For each class, the number of equally weighted rows that would be as informative."""
        rows: Array = ratio(self.weights, self.squares) * self.weights
        return rows

    @property
    def prevalence(self) -> Array:
        return ratio(self.weights[1], self.weights.sum(axis=0))

    @property
    def mean_score(self) -> Array:
        return self.options.sign * self._mean(layout.SCORE_SUM) + 0.0

    @cached_property
    def are_probabilities(self) -> Array:
        """Whether the scores are probabilities, or the log-odds of some."""
        low, high = self.groups.extents.T
        inside: Array = self.options.logits | ((low >= 0) & (high <= 1))
        return inside & (not self.options.lower_is_positive)

    @property
    def log_loss(self) -> Array:
        return np.where(self.are_probabilities, self._mean(layout.LOG_LOSS_SUM), np.nan)

    @property
    def brier(self) -> Array:
        return np.where(self.are_probabilities, self._mean(layout.BRIER_SUM), np.nan)

    @property
    def roc_auc(self) -> Array:
        """The value and its two bounds."""
        return self._area(0, AUC)

    @property
    def average_precision(self) -> Array:
        return self._area(1, AP)

    @property
    def auc_variance(self) -> Array:
        variance: Array = self.binned[AUC_VARIANCE]
        return variance

    @cached_property
    def binned(self) -> Array:
        """What the bins alone say of the two areas, as in kernels.areas."""
        return self.groups.by_sharpest(Histograms.areas)

    def _area(self, which: int, first: int) -> Array:
        if exact := self.groups.exact_areas:
            return np.full((3, 1), exact[which])
        return self.binned[first : first + 3].clip(0, 1)

    def _mean(self, column: int) -> Array:
        return ratio(self.groups.sums[:, column], self.weights.sum(axis=0))
