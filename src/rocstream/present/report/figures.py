"""Plots as SVG, to go inside a page."""

import io
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib.style
from cycler import cycler
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# They stay apart under the common kinds of colour blindness.
COLORS = ("#1f63b5", "#d95f02", "#00916e", "#b5539c", "#56b4e9", "#b8860b", "#1c2430", "#882255")
_INK, _MUTED, _RULE = "#1c2430", "#566070", "#b9c0ca"
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "font.size": 9,
    "text.color": _INK,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _RULE,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "grid.color": "#edf0f3",
    "lines.linewidth": 1.6,
    **{f"{axis}tick.color": _RULE for axis in "xy"},
    **{f"{axis}tick.labelcolor": _MUTED for axis in "xy"},
    **{f"{axis}tick.labelsize": 8 for axis in "xy"},
}
# In inches: left, bottom, right and top. They are fixed so that neighbouring plots line up.
_MARGINS = (0.68, 0.52, 0.14, 0.18)
# matplotlib takes its style only from settings that all threads share. A plot borrows them, so
# that the user's style does not reach the page, and puts them back.
_STYLE_LOCK = threading.Lock()


class Chart(NamedTuple):
    title: str
    caption: str
    svg: Markup


def chart(
    title: str,
    caption: str,
    paint: Callable[[Axes], object],
    size: tuple[float, float] = (3.8, 3.3),
) -> Chart:
    """What `paint` draws, for the `figure` macro. Users' text in it goes through `literal`."""
    text, (width, height), (left, bottom, right, top) = io.StringIO(), size, _MARGINS
    # The salt makes the drawing's ids repeatable, and different from the next one's.
    with _STYLE_LOCK, matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": title}]):
        figure = Figure(size)
        figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height)
        paint(figure.add_subplot())
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = text.getvalue()
    return Chart(title, caption, Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])))
