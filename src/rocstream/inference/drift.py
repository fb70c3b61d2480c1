"""How far a period has moved from a reference: its scores, its volume and its measures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv, chdtri

from rocstream.forks import cached_property
from rocstream.inference.intervals import design_effect, z_score
from rocstream.kernels.jit import Array
from rocstream.metrics import thresholds
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import Estimate, Interval, bounded, no_interval, subtract, undefined
from rocstream.metrics.measures import compute
from rocstream.metrics.view import View
from rocstream.state.floats import round_to

PSI_GROUPS = 10
# The rows added to each group on each side, so that an empty group has a finite logarithm.
PSI_SMOOTHING = 0.5


class Distribution:
    """The scores of both classes together, by rising score."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._rounded: dict[str, tuple[Array, Array]] = {}
        self._effects: dict[float, float] = {}

    @cached_property
    def shares(self) -> Array:
        """The share of the weight below each bin, and then 1."""
        shares: Array = 1 - self.view.counts.flagged[::-1]
        return shares

    @cached_property
    def n(self) -> float:
        return self.view.effective_rows

    def independent_rows(self, threshold: float | None = None) -> float:
        """As many as would tell as much about the share above a threshold, or above a quartile."""
        view = self.view
        if not view.options.clustered_by:
            return self.n
        if threshold is None:
            quartiles = view.thresholds[view.counts.flagged.searchsorted([0.25, 0.5, 0.75])]
            return float(np.min([self.independent_rows(each) for each in quartiles.tolist()]))
        if threshold not in self._effects:
            self._effects[threshold] = design_effect(view, "flag_rate", threshold=threshold)
        return self.n / self._effects[threshold]

    def edges(self, beside: "Distribution") -> tuple[Array, Array]:
        """The bins' edges in the narrower type of the two: float32 0.1 has not drifted from 0.1."""
        float_type = beside.view.float_type
        if float_type not in self._rounded:
            low, high = (round_to(edge[::-1], float_type) for edge in self.view.edges)
            self._rounded[float_type] = low, high
        return self._rounded[float_type]

    def below(
        self, points: Array, beside: "Distribution", *, inclusive: bool = False
    ) -> tuple[Array, Array, Array]:
        """The share below each point: if bins were filled evenly, at least, and at most."""
        low, high = self.edges(beside)
        begun = low.searchsorted(points, "right" if inclusive else "left")
        last = np.maximum(begun - 1, 0)
        split = (begun > 0) & (high[last] > points)
        least, most = self.shares[begun - split], self.shares[begun]
        with np.errstate(invalid="ignore", over="ignore"):  # edges may be infinite
            part = np.nan_to_num(ratio(points - low[last], high[last] - low[last])).clip(0, 1)
        return least + part * (most - least), least, most


def ks(now: Distribution, reference: Distribution) -> Estimate:
    """The largest gap between the two cumulative distributions."""
    if reason := _undefined_reason(now, reference):
        return undefined(reason)
    # Between its own edges the period's share is bounded, and the reference's only rises.
    points = np.unique(np.concatenate([[-np.inf, np.inf], *now.edges(reference)]))
    mine, theirs = (
        np.stack([a.below(points, b), a.below(points, b, inclusive=True)], axis=-1).reshape(3, -1)
        for a, b in ((now, reference), (reference, now))
    )
    least = np.maximum(mine[1] - theirs[2], theirs[1] - mine[2]).max()
    at_points = np.maximum(mine[2] - theirs[1], theirs[2] - mine[1]).max()
    between = np.maximum(mine[2, 2::2] - theirs[1, 1:-1:2], theirs[2, 2::2] - mine[1, 1:-1:2]).max()
    value, most = np.abs(mine[0] - theirs[0]).max(), max(at_points, between)
    return bounded(value, min(least, value), max(most, value), default_bins=True)


def psi_and_cuts(now: Distribution, reference: Distribution) -> tuple[Estimate, int]:
    """The population stability index over the reference's deciles. Ties stay in one group."""
    if reason := _undefined_reason(now, reference):
        return undefined(reason), 0
    low, high = reference.edges(now)
    deciles, shares = np.arange(1, PSI_GROUPS) / PSI_GROUPS, reference.shares
    after = shares.searchsorted(deciles)
    nearest = after - (deciles - shares[after - 1] < shares[after] - deciles)
    top = math.nextafter(high[-1], math.inf)
    cuts = np.unique(np.where(nearest < len(low), low.take(nearest, mode="clip"), top))

    def grouped(side: Distribution, other: Distribution) -> Array:
        """Each group's smoothed share: if bins were filled evenly, at least, and at most."""
        even, least, most = (np.concatenate([[0], s, [1]]) for s in side.below(cuts, other))
        shares = np.maximum([np.diff(even), least[1:] - most[:-1], most[1:] - least[:-1]], 0)
        smoothed: Array = side.n * shares + PSI_SMOOTHING
        return smoothed / (side.n + PSI_SMOOTHING * (len(cuts) + 1))

    def terms(mine: Array, theirs: Array) -> Array:
        each: Array = (mine - theirs) * np.log(mine / theirs)
        return each

    mine, theirs = grouped(now, reference), grouped(reference, now)
    value, apart = float(terms(mine[0], theirs[0]).sum()), terms(mine[1:], theirs[:0:-1])
    overlap = (mine[1] <= theirs[2]) & (theirs[1] <= mine[2])
    least, most = np.where(overlap, 0, apart.min(axis=0)).sum(), apart.max(axis=0).sum()
    return Estimate(value, (min(least, value), max(most, value))), len(cuts)


def psi(now: Distribution, reference: Distribution, level: float = 0.95) -> Interval:
    estimate, n_cuts = psi_and_cuts(now, reference)
    if estimate.reason:
        return no_interval(estimate, level)
    # Its root is close to a distance, in which the noise of sampling is chi-distributed.
    noise = math.sqrt(chdtri(n_cuts, 1 - level) * _noise(now, reference))
    ends = np.maximum(np.sqrt(estimate.error_bounds) + np.array([-noise, noise]), 0) ** 2
    return Interval(
        estimate, float(ends[0]), float(ends[1]), level=level, assumes=now.view.assumption
    )


def ks_change(now: Distribution, reference: Distribution, level: float) -> Interval:
    """`ks`, with the interval that the Dvoretzky-Kiefer-Wolfowitz inequality gives."""
    if reason := _undefined_reason(now, reference):
        return no_interval(undefined(reason), level)
    value = ks(now, reference)
    noise = math.sqrt(math.log(2 / (1 - level)) / 2 * _noise(now, reference))
    least, most = value.error_bounds
    low, high = np.clip([least - noise, most + noise], 0, 1).tolist()
    return Interval(value, low, high, level=level, assumes=now.view.assumption)


def flag_rate_ratio(
    now: Distribution, reference: Distribution, level: float, threshold: float | None = None
) -> Interval:
    """The flag rate over the reference's. Flags can be rare, so each has an exact interval."""
    if reason := _undefined_reason(now, reference):
        return no_interval(undefined(reason), level)
    threshold = thresholds.default_threshold(now.view) if threshold is None else threshold

    def rate(side: Distribution) -> tuple[Estimate, Any, Any]:
        share, tail = compute(side.view, "flag_rate", threshold=threshold), (1 - level) / 2
        n = side.independent_rows(threshold)
        fewest, most = (bound * n for bound in share.error_bounds)
        low = betaincinv(fewest, n - fewest + 1, tail) if fewest else 0.0
        return share, low, 1.0 if most >= n else betaincinv(most + 1, n - most, 1 - tail)

    (mine, my_low, my_high), (theirs, their_low, their_high) = rate(now), rate(reference)
    # Against a reference without flags, half a row stands in, so that the ratio is finite.
    pairs = zip((mine, *mine.error_bounds), (theirs, *theirs.error_bounds[::-1]), strict=True)
    value, least, most = (top / (bottom or 0.5 / reference.n) for top, bottom in pairs)
    estimate = Estimate(value, (least, most), mine.reason or theirs.reason)
    low, high = my_low / their_high, float(ratio(my_high, their_low))
    return Interval(estimate, low, high, level=level, assumes=now.view.assumption)


def volume_ratio(volume: int, earlier: Sequence[int], level: float) -> Interval:
    """The volume over the nearest usual one, so that it is 1 through days and nights alike."""
    if len(earlier) < 3:
        return no_interval(undefined("there are too few earlier windows"), level)
    quiet, busy = np.quantile(earlier, [0.1, 0.9], method="nearest").tolist()
    usual = max(min(max(volume, quiet), busy), 1)
    # The root of a Poisson count has a standard deviation of one half.
    root, noise = math.sqrt(volume + 3 / 8), z_score(level) / 2
    low, high = max(root - noise, 0) ** 2, (root + noise) ** 2
    return Interval(Estimate(volume / usual), low / usual, high / usual, level=level)


def difference(now: Interval, reference: Interval) -> Interval:
    """A measure less the reference's, on other rows. It keeps the skew of both intervals."""
    value = subtract(now.value, reference.value)
    return Interval(
        value,
        value - math.hypot(now.value - now.low, reference.high - reference.value),
        value + math.hypot(now.high - now.value, reference.value - reference.low),
        level=now.level,
        assumes=now.assumes,
    )


def _noise(now: Distribution, reference: Distribution) -> float:
    return 1 / now.independent_rows() + 1 / reference.independent_rows()


def _undefined_reason(now: Distribution, reference: Distribution) -> str | None:
    return None if now.view.total and reference.view.total else "there are no scores to compare"
