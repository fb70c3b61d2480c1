"""The performance to expect of unlabelled scores, if a score still means what it did."""

import numpy as np
from scipy.optimize import isotonic_regression

from rocstream.kernels.areas import AP, AUC
from rocstream.kernels.jit import Array
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import MAX_HALF_WIDTH
from rocstream.metrics.view import View
from rocstream.state.histograms import Histograms


class Expectation:
    """A reference's chance of a positive at each score, as an isotonic fit.

    It needs no probabilities, and no calibrated ones. It cannot see a change in how scores relate
    to outcomes: only labels show that.
    """

    def __init__(self, reference: View) -> None:
        counts = reference.counts
        mass = (counts.negatives + counts.positives)[::-1]
        fit = isotonic_regression(counts.positives[::-1] / mass, weights=mass)
        firsts = fit.blocks[:-1]
        self._steps, self._chances = reference.edges[0][::-1][firsts[1:]], fit.x[firsts]

    def of(self, scores: View, thresholds: tuple[float, ...]) -> dict[str, float | Array]:
        """Measures by name. Precision and recall have a value for each threshold."""
        low = scores.edges[0][::-1]
        mass = (scores.counts.negatives + scores.counts.positives)[::-1]
        positives = mass * self._chances[self._steps.searchsorted(low, "right")]
        bins = np.column_stack([np.zeros((len(low), 2)), mass - positives, positives])
        areas = Histograms.single(bins, 0).areas()[:, 0]
        cuts = np.array([scores.internal(t) for t in thresholds])[:, None]
        flagged = low >= cuts
        found = (flagged * positives).sum(axis=1)
        split = ~flagged & (scores.edges[1][::-1] > cuts)  # some of these rows are flagged too
        found[(split * positives).sum(axis=1) > MAX_HALF_WIDTH * positives.sum()] = np.nan
        return {
            "prevalence": float(ratio(positives.sum(), mass.sum())),
            "roc_auc": areas[AUC],
            "average_precision": areas[AP],
            "precision": ratio(found, (flagged * mass).sum(axis=1)),
            "recall": ratio(found, positives.sum()),
        }
