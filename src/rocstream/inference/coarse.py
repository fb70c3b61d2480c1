"""What coarse bins do to an interval: nothing, or they widen it, or there is none."""

from typing import Any, NamedTuple

import numpy as np

from rocstream.kernels.areas import AP, AUC
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import FINER_BINS, Estimate, too_wide
from rocstream.metrics.grouped import Grouped
from rocstream.options import TOLERANCE

TOO_COARSE = f"the bins are too coarse for an interval; {FINER_BINS}"


class Doubt(NamedTuple):
    """What the bins leave open about a value, or about each of many."""

    below: Any  # how far the raw scores' value may lie below it
    above: Any
    likely: Any  # the error to reckon with. The bounds need every bin to err the same way.
    crowded: Any  # whether the bins hide so much that the variance from them is wrong too

    @classmethod
    def of_bounds(cls, value: Any, low: Any, high: Any) -> "Doubt":
        with np.errstate(invalid="ignore"):  # a value may be infinite
            return cls(value - low, high - value, np.subtract(high, low) / 2, too_wide(low, high))

    @classmethod
    def of_area(cls, groups: Grouped, area: int) -> "Doubt":
        """Of AUC or AP, whose variance comes from the bins even where a sort gave the value."""
        _, low, high, noise = groups.binned[area : area + 4]
        half = (high - low) / 2
        in_few_bins = (noise > half / 3) & (half > TOLERANCE)
        own = cls.of_bounds(*(groups.roc_auc if area == AUC else groups.average_precision))
        return own._replace(likely=noise, crowded=in_few_bins | too_wide(low, high))

    @classmethod
    def of_ranking(cls, groups: Grouped, value: Estimate) -> "Doubt":
        """Of another measure of the ranking, whose error is spread over the bins like theirs."""
        own, areas = cls.of_bounds(value, *value.error_bounds), (AUC, AP)
        _, low, high, noise = np.stack([groups.binned[area : area + 4] for area in areas], axis=1)
        share = np.nan_to_num(np.fmax(*ratio(2 * noise, high - low)), nan=1).clip(0, 1)
        crowded = np.any([cls.of_area(groups, area).crowded for area in areas], axis=0)
        return own._replace(likely=own.likely * share, crowded=own.crowded | crowded)

    def at_worst(self) -> "Doubt":
        """For an interval at any price: where bins are crowded, it takes in the whole bounds."""
        likely = np.where(self.crowded, np.maximum(self.below, self.above), self.likely)
        return self._replace(likely=likely, crowded=False)

    def times(self, factor: float) -> "Doubt":
        return Doubt(self.below * factor, self.above * factor, self.likely * factor, self.crowded)

    def less(self, other: "Doubt") -> "Doubt":
        """Of this value less another."""
        likely, crowded = np.hypot(self.likely, other.likely), self.crowded | other.crowded
        return Doubt(self.below + other.above, self.above + other.below, likely, crowded)

    def matters(self, stderr: Any) -> Any:
        return self.likely > stderr / 2 + 1e-12

    def allowed_for(self, low: Any, high: Any, stderr: Any) -> tuple[Any, Any]:
        """An interval's ends: as they are, or wider by twice the likely error, or NaN."""
        matters = np.where(self.matters(stderr), np.where(self.crowded, np.nan, 1), 0)
        sides = (np.minimum(side, 2 * self.likely) for side in (self.below, self.above))
        below, above = (matters * np.where(matters, side, 0) for side in sides)
        return low - below, high + above
