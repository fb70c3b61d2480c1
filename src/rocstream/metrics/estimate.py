"""Numbers that know their own error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from rocstream.errors import printable
from rocstream.kernels.jit import Array
from rocstream.options import Options

# Under default bins, a value that is less certain than this is withheld.
MAX_HALF_WIDTH = 0.01
INDEPENDENT_ROWS = "independent rows"
TOO_FEW_ROWS = "there are too few rows"
FINER_BINS = (
    "pass exact=True with enough memory_limit, or more bins (for slices, slice_bins). Streams, "
    "merges and by() also lack the sharper bins that one evaluation of files or a table gets"
)


class Estimate(float):
    """A float with hard `error_bounds` on what binning may have cost, and a `reason` if NaN.

    The bounds contain the value that all the raw scores would give. They say nothing of sampling
    error: for that, see `Evaluation.interval`.

    >>> import rocstream as rs
    >>> auc = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).roc_auc()
    >>> auc, auc.error_bounds, auc.exact
    (0.75, (0.75, 0.75), True)
    >>> rs.evaluate([0, 0], [0.1, 0.4]).roc_auc().reason
    'there are no positives'
    """

    __slots__ = ("error_bounds", "reason")
    error_bounds: tuple[float, float]
    reason: str | None

    def __new__(
        cls,
        value: float,
        error_bounds: tuple[float, float] | None = None,
        reason: str | None = None,
    ) -> Self:
        self = super().__new__(cls, value)
        low, high = error_bounds or (value, value)
        self.error_bounds, self.reason = (float(low), float(high)), reason
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimate, (float(self), self.error_bounds, self.reason)

    @property
    def exact(self) -> bool:
        """Whether binning cost nothing."""
        return self.error_bounds[0] == self.error_bounds[1]

    def to_dict(self) -> dict[str, Any]:
        """Data that `json.dumps` takes, with None for what is not finite."""
        bounds = [finite(bound) for bound in self.error_bounds]
        entry = {"value": finite(self), "error_bounds": bounds, "exact": self.exact}
        return entry | ({"reason": self.reason} if self.reason else {})


@dataclass(frozen=True)
class Interval:
    """A confidence interval for sampling error. `assumes` says what must be independent.

    >>> import rocstream as rs
    >>> e = rs.evaluate([0, 1, 0, 1] * 50, [0.1, 0.4, 0.5, 0.8] * 50)
    >>> interval = e.interval("roc_auc")
    >>> round(interval.low, 3), round(interval.high, 3), interval.method
    (0.674, 0.813, 'DeLong')
    """

    value: Estimate
    low: float
    high: float
    stderr: float = math.nan
    level: float = 0.95
    method: str = "none"
    reason: str | None = None  # why there is no interval
    p_value: float = math.nan  # two-sided, for a difference between models
    widened: bool = False  # whether the ends also allow for binning error
    assumes: str = INDEPENDENT_ROWS


def assumption(options: Options) -> str:
    """What intervals rest on."""
    name = options.clustered_by
    return INDEPENDENT_ROWS if name is None else f"independent clusters of {printable(name)}"


def undefined(reason: str) -> Estimate:
    return Estimate(math.nan, reason=reason)


def no_interval(value: Estimate, level: float, reason: str | None = None) -> Interval:
    return Interval(value, math.nan, math.nan, level=level, reason=value.reason or reason)


def subtract(first: Estimate, second: Estimate) -> Estimate:
    (low, high), (least, most) = first.error_bounds, second.error_bounds
    return Estimate(first - second, (low - most, high - least), first.reason or second.reason)


def bounded(value: float, low: float, high: float, default_bins: bool) -> Estimate:
    """An estimate inside its bounds, or NaN if they are wide under bins that we chose."""
    low, high = min(low, high), max(low, high)
    if default_bins and too_wide(low, high):
        reason = f"the bins place it only between {low:.4g} and {high:.4g}; {FINER_BINS}"
        return Estimate(math.nan, (low, high), reason)
    return Estimate(min(max(value, low), high), (low, high))


def too_wide(low: float | Array, high: float | Array) -> Any:
    # Enrichment can be in the hundreds, so above 1 the limit is relative.
    half = (high - low) / 2
    return (half > MAX_HALF_WIDTH) & (half > MAX_HALF_WIDTH * high)


def finite_values(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row that `json.dumps` takes, with None for each float that is not finite."""
    return {name: finite(v) if isinstance(v, float) else v for name, v in row.items()}


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
