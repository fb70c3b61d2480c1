"""One result's turn on axes that several may share."""

import math
import textwrap
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D

from rocstream.kernels.jit import Array
from rocstream.present.plot.literal import literal
from rocstream.present.plot.points import FINE, least_positive, subdivided, visible

Style: TypeAlias = dict[str, Any]

GREY = "#6b7280"
# Room for a line that runs along the edge of the unit square.
UNIT = (-0.02, 1.02)
_GUIDE = "guide"
_GUIDE_LOOK: Style = {
    "color": GREY,
    "linestyle": "--",
    "linewidth": 0.9,
    "marker": "",
    "zorder": 1.5,
}
_LEGEND_LOOK: Style = {
    "fontsize": "small",
    "edgecolor": "none",
    "handlelength": 1.6,
    "columnspacing": 1,
}


class Canvas:
    """The axes, and the user's keywords for them and for the line."""

    def __init__(
        self,
        ax: Axes,
        *,
        log_x: bool = False,
        baseline: bool = True,
        legend: bool = True,
        **style: Any,
    ) -> None:
        self.ax, self._baseline, self._legend = ax, baseline, legend
        self.log_x = log_x or ax.get_xscale() == "log"
        self.style = normalize_kwargs(style, Line2D)
        if style.get("label") is not None:
            self.style["label"] = literal(style["label"])

    def line(self, x: Array, y: Array, **defaults: Any) -> Line2D:
        return self.ax.plot(x, y, **defaults | self.style)[0]

    def curve(self, x: Array, y: Array, **defaults: Any) -> Line2D:
        """A line that is straight between its points, as `x` rises from 0 to 1."""
        kept = visible(x, y)
        x, y = x[kept], y[kept]
        return self.line(*subdivided(x, y) if self.log_x else (x, y), **defaults)

    def guide(self, x: Any, y: Any, label: str | None, **style: Any) -> None:
        """A grey line to read the models against, unless the axes have it already."""
        drawn = [line for line in self.ax.lines if line.get_gid() == _GUIDE]
        named = [line for line in drawn if line.get_label() == label]
        points = np.column_stack([x, y])
        if any(np.array_equal(line.get_xydata(), points) for line in (named if label else drawn)):
            return
        self.ax.plot(x, y, gid=_GUIDE, label=None if named else label, **_GUIDE_LOOK | style)

    def baseline(self, y: Any, label: str | None, x: Array = FINE, **style: Any) -> None:
        if self._baseline:
            self.guide(x, np.broadcast_to(y, x.shape), label, **style)

    def unit_x(self, x: Array) -> None:
        """An x axis up to 1. If it is a log axis, it reaches down to `x` and to earlier curves."""
        if not self.log_x:
            self.ax.set_xlim(UNIT)
            return
        left = min(10.0 ** math.floor(math.log10(least_positive(x))), 0.01)
        if self.ax.get_xscale() == "log" and not self.ax.get_autoscalex_on():
            left = min(left, self.ax.get_xlim()[0])
        self.ax.set_xlim(left, left**-0.02)
        self.ax.set_xscale("log")

    def undefined(self, reason: str | None) -> None:
        text = textwrap.fill(f"Not defined: {reason or 'it needs rows of both classes'}.", 24)
        where = {"ha": "center", "va": "center", "transform": self.ax.transAxes}
        self.ax.text(0.5, 0.5, text, where, color=GREY)

    def finish(self, x_label: str, y_label: str, corner: Any, columns: int = 1) -> None:
        self.ax.set(xlabel=x_label, ylabel=y_label)
        handles = self.ax.get_legend_handles_labels()[0]
        if handles and self._legend:
            handles.sort(key=lambda handle: handle.get_gid() == _GUIDE)
            # A log axis moves a curve into the corner that is usually free.
            corner = "best" if self.log_x and columns == 1 else corner
            self.ax.legend(handles=handles, loc=corner, ncols=columns, **_LEGEND_LOOK)
