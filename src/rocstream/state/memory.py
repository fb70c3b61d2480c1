"""Large scratch arrays."""

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from rocstream.kernels.jit import Array


def scratch(n: int, dtype: DTypeLike) -> Array:
    """Memory from Arrow's pool, which is aligned to cache lines and saves page faults."""
    return np.frombuffer(pa.allocate_buffer(n * np.dtype(dtype).itemsize), dtype)
