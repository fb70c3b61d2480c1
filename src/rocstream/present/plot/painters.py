"""Which painter draws which result."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from rocstream.inference.bands import Band
from rocstream.metrics.calibration import Calibration
from rocstream.metrics.confusion import Confusion
from rocstream.metrics.cost import CostCurve
from rocstream.metrics.curves import CrocCurve, GainsCurve, PrCurve, RocCurve, ScoreDistribution
from rocstream.metrics.plottable import Plottable
from rocstream.present.plot import curves
from rocstream.present.plot.canvas import Canvas
from rocstream.present.plot.distribution import distribution
from rocstream.present.plot.matrix import matrix

_PAINTERS: dict[type, Callable[[Any, Canvas], None]] = {
    RocCurve: curves.roc,
    PrCurve: curves.pr,
    CrocCurve: curves.croc,
    GainsCurve: curves.gains,
    CostCurve: curves.cost,
    Calibration: curves.calibration,
    Band: curves.band,
    ScoreDistribution: distribution,
    Confusion: matrix,
}


def draw(result: Plottable, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw a result on `ax`, or on a new pyplot figure, and return the axes.

    >>> import rocstream as rs
    >>> from matplotlib.figure import Figure
    >>> curve = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).roc_curve()
    >>> draw(curve, Figure().add_subplot(), label="new").get_legend_handles_labels()[1]
    ['new', 'No skill']
    """
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(4.4, 4), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    _PAINTERS[type(result)](result, Canvas(ax, **style))
    return ax
