"""A score column's float type decides what a threshold means: float32 0.7 passes 0.7."""

import numpy as np
from numpy.typing import ArrayLike

from rocstream.kernels.jit import Array


def round_to(values: ArrayLike, float_type: str) -> Array:
    """The nearest values that the type holds, as float64."""
    with np.errstate(over="ignore"):
        if float_type != "bfloat16":
            return np.asarray(values, np.float64).astype(float_type).astype(np.float64)
        fraction, exponent = np.frexp(np.asarray(values, np.float64))
        return round_to(np.ldexp(np.rint(fraction * 256), exponent - 8), "float32")


def round_up_to(values: Array, float_type: str) -> Array:
    """The least values that the type holds at or above `values`, as float64."""
    if float_type == "float64":
        return values
    with np.errstate(over="ignore"):
        if float_type == "bfloat16":
            fraction, exponent = np.frexp(values)
            return round_up_to(np.ldexp(np.ceil(fraction * 256), exponent - 8), "float32")
        nearest = values.astype(float_type)
        np.nextafter(nearest, np.inf, out=nearest, where=nearest < values)
    return nearest.astype(np.float64)


def widest(first: str | None, second: str | None) -> str | None:
    """The type that holds the scores of both. None is the type of no scores."""
    if first is None or second is None or first == second:
        return first or second
    return "float64" if "float64" in (first, second) else "float32"
