"""A state, laid out for reading. What several measures need is worked out once."""

from dataclasses import dataclass

import numpy as np

from rocstream.forks import cached_property
from rocstream.kernels.grid import bin_edges
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import KEY, SCORE
from rocstream.metrics.counts import Counts, ratio
from rocstream.metrics.estimate import Estimate, assumption, bounded
from rocstream.metrics.grouped import Grouped
from rocstream.options import Options
from rocstream.state.cuts import Cuts
from rocstream.state.floats import round_to, round_up_to
from rocstream.state.histograms import Histograms
from rocstream.state.state import State


@dataclass(frozen=True, eq=False)
class View:
    """Scores here are the state's, in which higher is more positive, unless a name says not."""

    state: State

    @property
    def options(self) -> Options:
        return self.state.options

    @property
    def float_type(self) -> str:
        return self.state.float_type or "float64"

    @property
    def sums(self) -> Array:
        sums: Array = self.state.overall.sums[0]
        return sums

    @cached_property
    def whole(self) -> Grouped:
        """All rows, as the one group."""
        return Grouped(self.options, self.state.overall)

    @cached_property
    def sliced(self) -> Grouped:
        """A group for each slice or, without slices, for all rows."""
        slices = self.state.slices
        return self.whole if slices is None else Grouped(self.options, slices.groups)

    def slice(self, place: int) -> "View":
        return View(self.state.slice(place))

    def count(self, name: str) -> int:
        """One of the row counts."""
        return int(self.whole.row_counts[name][0])

    @cached_property
    def weights(self) -> tuple[float, float]:
        """The weight of all negatives, and of all positives."""
        negative, positive = self.whole.weights[:, 0].tolist()
        return negative, positive

    @property
    def total(self) -> float:
        return sum(self.weights)

    @property
    def squares(self) -> float:
        """The sum of the squared weights."""
        return float(self.whole.squares.sum())

    @property
    def extreme_weights(self) -> str | None:
        """Why the weights allow no variance, if they do not."""
        if 1e-290 < self.squares < 1e290:
            return None
        return "the weights are too extreme to square; scale them toward 1"

    @property
    def effective_rows(self) -> float:
        """The number of equally weighted rows that would be as informative."""
        return float(ratio(self.total, self.squares) * self.total)

    @property
    def extent(self) -> tuple[float, float]:
        low, high = self.state.overall.extents[0].tolist()
        return low, high

    @cached_property
    def histogram(self) -> Histograms:
        return self.state.overall.sharpest(0)

    @cached_property
    def counts(self) -> Counts:
        histogram = self.histogram
        negatives, positives = histogram.masses[::-1].T.copy()
        squares = histogram.squares[::-1].T if histogram.weighted else (negatives, positives)
        return Counts(negatives, positives, np.isnan(self._bins[:, SCORE]), *squares)

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """Each bin's least possible score, and a value that none in it passes.

        A mixed bin's scores stay below that value, which is where the next bin would start.
        """
        scores, mixed = self._bins[:, SCORE], self.counts.mixed
        if not mixed.any():
            return scores, scores
        keys = np.ascontiguousarray(self._bins.view(np.int64)[:, KEY])
        if self.histogram.edges is not None:
            low, high = self.histogram.edges[::-1].T.copy()
        elif self.options.edges:
            cuts = Cuts.of(self.options.edges, self.options.sign, self.float_type).values
            fences = np.concatenate([[-np.inf], cuts, [np.inf]])
            low, high = fences[keys], fences[keys + 1]
        else:
            low, high = bin_edges(keys, int(self.histogram.grains[0]))
        lowest, highest = self.extent
        low[-1] = max(low[-1], lowest)
        with np.errstate(over="ignore"):
            high[0] = min(high[0], np.nextafter(highest, np.inf))
        low, high = (round_up_to(edge, self.float_type) + 0.0 for edge in (low, high))
        return np.where(mixed, low, scores), np.where(mixed, high, scores)

    @cached_property
    def thresholds(self) -> Array:
        """In the user's units, the threshold at each cumulative count."""
        # Nothing passes NaN, which serves where a score is infinite itself.
        nothing = np.nan if self.extent[1] == np.inf else np.inf
        scores = np.concatenate([[nothing], self.edges[0]])
        # Float32 0.7 passes a declared 0.7, though it lies below float64 0.7. Where both occur, the
        # point that leaves it out takes the next float down, to which no rounding applies.
        declared = np.sort(np.multiply(self.options.thresholds, self.options.sign))
        places = len(scores) - 1 - scores[:0:-1].searchsorted(declared)
        passed = self.state.overall.strata[0, :0:-1, :2].cumsum(axis=0)[::-1]
        binned = np.column_stack([self.counts.fp[places], self.counts.tp[places]])
        clash = places[(scores[places] == declared) & (passed > binned * (1 + 1e-9)).any(axis=1)]
        scores[clash] = np.nextafter(scores[clash], -np.inf)
        thresholds: Array = scores * self.options.sign + 0.0
        return thresholds

    @cached_property
    def probabilities(self) -> tuple[Array, Array]:
        """Each bin's least and greatest possible probability."""
        low, high = self.edges
        return self.as_probabilities(low), self.as_probabilities(np.minimum(high, self.extent[1]))

    def as_probabilities(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-scores)) if self.options.logits else scores

    def internal(self, threshold: float) -> float:
        """A threshold of the user's, as the scores are compared with it."""
        return float(round_to(threshold * self.options.sign, self.float_type))

    def undefined_reason(self, *, negatives: bool = True, positives: bool = True) -> str | None:
        """Why a measure that needs these classes is undefined, if it is."""
        if not self.total:
            return "there are no rows to evaluate"
        if positives and not self.weights[1]:
            return "there are no positives"
        return "there are no negatives" if negatives and not self.weights[0] else None

    @cached_property
    def not_probabilities(self) -> str | None:
        """Why the scores cannot be read as probabilities, if they cannot."""
        low, high = self.extent
        if self.options.lower_is_positive:
            return "with lower_is_positive, scores are not probabilities"
        if not self.whole.are_probabilities[0]:
            return (
                f"scores run from {low:.6g} to {high:.6g}, outside [0, 1], so they are not "
                "probabilities; if they are log-odds, pass logits=True"
            )
        return self.undefined_reason(negatives=False, positives=False)

    @property
    def assumption(self) -> str:
        return assumption(self.options)

    def estimate(self, value: float | Array, low: float | Array, high: float | Array) -> Estimate:
        return bounded(float(value), float(low), float(high), self.options.default_bins)

    @cached_property
    def _bins(self) -> Array:
        return self.histogram.bins[::-1]
