"""Thresholds and fixed edges, in the state's direction and a score column's float type."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rocstream.kernels.cuts import build_guide, locate
from rocstream.kernels.jit import Array
from rocstream.state.floats import round_to


@dataclass(frozen=True, eq=False)
class Cuts:
    """Rising values, of the same type as the scores that the kernels compare them with."""

    values: Array

    @classmethod
    def of(cls, declared: tuple[float, ...], sign: float, float_type: str) -> "Cuts":
        values = np.sort(round_to(np.multiply(declared, sign), float_type)) + 0.0
        return cls(values.astype(np.float64 if float_type == "float64" else np.float32))

    @cached_property
    def _guide(self) -> Array:
        return build_guide(self.values, min(32 * len(self.values), 1 << 20))

    def locate(self, scores: Array) -> Array:
        """How many cuts each score reaches."""
        return locate(scores, self.values, self._guide)
