"""What results share: a table of their arrays, and a plot."""

from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa


class Plottable:
    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw on matplotlib axes, and return them. See docs/plots.md for the `style` keywords."""
        from rocstream.present.plot import draw

        return draw(self, ax, **style)


class Curve(Plottable):
    """A dataclass whose array fields are all of one length."""

    def __post_init__(self) -> None:
        for array in self._arrays().values():
            array.flags.writeable = False  # they may be shared with the evaluation

    def __repr__(self) -> str:
        arrays = self._arrays()
        length = len(next(iter(arrays.values())))
        return f"<{type(self).__name__} of {length:,} points: {', '.join(arrays)}>"

    def to_table(self) -> pa.Table:
        """The arrays as a pyarrow Table, with a row for each point."""
        return pa.table(self._arrays())

    def _arrays(self) -> dict[str, Any]:
        named = ((field.name, getattr(self, field.name)) for field in fields(self))  # type: ignore[arg-type]
        return {name: value for name, value in named if isinstance(value, np.ndarray)}
