"""Values to place scores among, such as thresholds and the edges of bins off the grid."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rocstream.forks import cached_property
from rocstream.kernels.cuts import build_guide, locate
from rocstream.kernels.jit import Array
from rocstream.state.floats import round_to


@dataclass(frozen=True, eq=False)
class Cuts:
    """Rising values, of the same type as the scores that the kernels compare them with."""

    values: Array

    @classmethod
    @lru_cache(maxsize=8)
    def of(cls, declared: tuple[float, ...], sign: float, float_type: str) -> "Cuts":
        """A user's values, in the state's direction and a score column's float type."""
        values = np.sort(round_to(np.multiply(declared, sign), float_type)) + 0.0
        return cls(values.astype(np.float64 if float_type == "float64" else np.float32))

    @cached_property
    def _guide(self) -> Array:
        return build_guide(self.values, min(32 * len(self.values), 1 << 20))

    def locate(self, scores: Array) -> Array:
        """How many cuts each score reaches."""
        return locate(scores, self.values, self._guide)


class GroupCuts:
    """Values that rise within each group, and that scores meet only in their own group."""

    def __init__(self, groups: Array, values: Array) -> None:
        self._values = Cuts(np.unique(values))
        self._stride = len(self._values.values) + 1.0
        self._ranks = Cuts(groups * self._stride + self._values.locate(values))

    def locate(self, scores: Array, groups: Array | None) -> Array:
        """How many cuts each score reaches, counting all those of earlier groups."""
        ranks = self._values.locate(scores)
        return ranks if groups is None else self._ranks.locate(groups * self._stride + ranks)
