"""A histogram of each class's scores."""

import math

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.metrics.counts import running_total
from rocstream.metrics.curves import ScoreDistribution
from rocstream.present.plot.canvas import Canvas

_BARS = 50
# matplotlib cannot lay out an axis whose length overflows.
_LARGEST = 1e300


def distribution(scores: ScoreDistribution, canvas: Canvas) -> None:
    x_label, ax, model = "Score", canvas.ax, canvas.style.pop("label", None)
    if not len(scores.low):
        canvas.undefined("there are no rows to evaluate")
    else:
        edges = _edges(scores, canvas.log_x)
        for name, weights, linestyle in (
            ("Negatives", scores.negatives, "--"),
            ("Positives", scores.positives, "-"),
        ):
            if weights.any():
                x, y = edges.repeat(2), np.pad(_shares(scores, weights, edges).repeat(2), 1)
                label = f"{model}: {name.lower()}" if model else name
                line = canvas.line(x, y, label=label, linestyle=linestyle, linewidth=1.2)
                ax.fill_between(x, y, color=line.get_color(), alpha=0.15, linewidth=0)
                if model:  # colour tells models apart, and dashes the classes
                    canvas.style["color"] = line.get_color()
        if canvas.log_x:
            ax.set_xscale("log")
        else:
            ax.locator_params(axis="x", nbins=5)
        ax.set_ylim(0, 1.3 * ax.dataLim.y1)
        if scores.low[0] < edges[0] or scores.high[-1] > edges[-1]:
            x_label += " (end bars hold those beyond)"
    canvas.finish(x_label, "Share of the class", "best")


def suits_log_axis(scores: ScoreDistribution) -> bool:
    """Whether a linear axis would crowd most rows into its first few bars, as with click rates."""
    median = scores.low[_places(scores.negatives + scores.positives, [0.5])[0]]
    return bool(scores.low[0] >= 0 and 0 < median < _extent(scores, log=False)[1] / 25)


def _places(weights: Array, shares: list[float]) -> Array:
    totals = weights.cumsum()
    return np.asarray(totals.searchsorted(totals[-1] * np.array(shares)))


def _extent(scores: ScoreDistribution, log: bool) -> tuple[float, float]:
    """The range to show: what the axis can hold, less outliers that would squeeze the rest."""
    ends = np.column_stack([scores.low, scores.high])
    fits = (np.abs(ends) < _LARGEST) & (ends > (1 / _LARGEST if log else -np.inf))
    if not fits.any():
        return 1.0, 1.0
    low, high = ends[fits].min(), ends[fits].max()
    classes = (weights for weights in (scores.negatives, scores.positives) if weights.any())
    bulk = ends[np.concatenate([_places(w, [0.002, 0.998]) for w in classes])].clip(low, high)
    inner, outer = (np.ptp(np.log(each) if log else each) for each in (bulk, [low, high]))
    return (bulk.min(), bulk.max()) if 0 < inner < outer / 4 else (low, high)


def _edges(scores: ScoreDistribution, log: bool) -> Array:
    low, high = _extent(scores, log)
    size = max(abs(low), abs(high))
    if high - low <= max(1e-13 * size, 1 / _LARGEST):  # one bar, in the middle
        return (low if size > 1 / _LARGEST else 0) + (size or 1) * np.linspace(-0.5, 0.5, 22)
    if log:
        return np.geomspace(low, high, _BARS + 1)
    shown = scores.low[(scores.low >= low) & (scores.low <= high)]
    step = np.diff(shown).min(initial=high - low)
    if (scores.low != scores.high).any() or step < (high - low) / 2000:
        return np.linspace(low, high, _BARS + 1)
    # Rounded scores would comb a histogram whose bars hold unequal numbers of them.
    steps = round((high - low) / step) + 1
    each = math.ceil(steps / _BARS)
    return np.asarray(low + step * (each * np.arange(math.ceil(steps / each) + 1) - 0.5))


def _shares(scores: ScoreDistribution, weights: Array, edges: Array) -> Array:
    """Each bar's share of `weights`. A bin that spans several bars is spread evenly over them."""
    totals = running_total(weights)
    ends = np.column_stack([scores.low, scores.high]).ravel().clip(edges[0], edges[-1])
    below = np.interp(edges[1:-1], ends, totals.repeat(2)[1:-1] / totals[-1])
    return np.asarray(np.diff(below, prepend=0, append=1))
