"""The curves over thresholds, the reliability curve, and confidence bands."""

import numpy as np

from rocstream.inference.bands import Band
from rocstream.kernels.jit import Array
from rocstream.metrics.calibration import Calibration
from rocstream.metrics.cost import CostCurve
from rocstream.metrics.curves import CrocCurve, GainsCurve, PrCurve, RocCurve
from rocstream.present.plot.canvas import UNIT, Canvas, Style
from rocstream.present.plot.literal import literal
from rocstream.present.plot.points import FINE, least_positive, subdivided, visible
from rocstream.present.wording import number

# The axes' labels and the legend's place, which a curve shares with its band.
_FRAMES = {
    "roc": ("False positive rate", "True positive rate", "lower right", 1),
    "pr": ("Recall", "Precision", "best", 1),
    "cost": ("Probability cost", "Normalised expected cost", "upper center", 2),
    "cost difference": ("Probability cost", "Difference in expected cost", "best", 1),
}
_RANGE = "operating-range"


def roc(curve: RocCurve, canvas: Canvas) -> None:
    if np.isnan(curve.fpr[-1] + curve.tpr[-1]):
        canvas.undefined(curve.area.reason)
    else:
        canvas.curve(curve.fpr, curve.tpr, label=f"AUC {number(curve.area)}", gid="roc")
    _frame(canvas, "roc", curve.fpr)


def pr(curve: PrCurve, canvas: Canvas) -> None:
    if not curve.prevalence > 0:
        canvas.undefined(curve.area.reason)
    else:
        # Each precision holds back to the recall before it, so the area is the average precision.
        kept = visible(curve.recall, curve.precision)
        x, y = np.append(0, curve.recall[kept]), curve.precision[np.append(0, kept)]
        canvas.line(x, y, drawstyle="steps-pre", label=f"AP {number(curve.area)}", gid="pr")
        canvas.baseline(curve.prevalence, "No skill")
    _frame(canvas, "pr", curve.recall)


def croc(curve: CrocCurve, canvas: Canvas) -> None:
    if np.isnan(curve.fpr[-1] + curve.tpr[-1]):
        canvas.undefined(curve.area.reason)
    else:
        kept = visible(curve.scaled_fpr, curve.tpr)
        fpr, tpr = subdivided(curve.fpr[kept], curve.tpr[kept])
        canvas.line(curve.scale(fpr), tpr, label=f"CROC AUC {number(curve.area)}")
    canvas.baseline(FINE, "No skill", curve.scale(FINE))
    canvas.unit_x(curve.scaled_fpr)
    canvas.ax.set_ylim(UNIT)
    x_label = f"Magnified false positive rate (\N{GREEK SMALL LETTER ALPHA} = {curve.alpha:g})"
    canvas.finish(x_label, "True positive rate", "upper left")


def gains(curve: GainsCurve, canvas: Canvas) -> None:
    lift = canvas.style.pop("lift", False)
    if not curve.prevalence > 0:
        canvas.undefined("there are no positives")
    elif lift:
        kept = visible(curve.fraction, curve.lift)
        x, recall = subdivided(curve.fraction[kept], curve.recall[kept])
        canvas.line(x[x > 0], recall[x > 0] / x[x > 0])
        canvas.baseline(1, "No skill")
        canvas.ax.set_ylim(0, 1.05 * canvas.ax.dataLim.y1)
    else:
        canvas.curve(curve.fraction, curve.recall)
        x = np.union1d(FINE, curve.prevalence)
        canvas.baseline(np.minimum(x / curve.prevalence, 1), "Perfect", x, linestyle=":")
        canvas.baseline(FINE, "No skill")
        canvas.ax.set_ylim(UNIT)
    canvas.unit_x(curve.fraction)
    y_label, corner = ("Lift", "best") if lift else ("Share of positives found", "lower right")
    canvas.finish("Share of rows flagged", y_label, corner)


def cost(curve: CostCurve, canvas: Canvas) -> None:
    marks, x, y = canvas.style.pop("marks", True), curve.probability_cost, curve.expected_cost
    if np.isnan(y).any():
        canvas.undefined(curve.area.reason)
    else:
        line = canvas.curve(x, y, label=f"Area {number(curve.area)}", gid="cost")
        if marks:
            _operating_marks(curve, canvas, line.get_color())
    _frame(canvas, "cost", x)


def calibration(curve: Calibration, canvas: Canvas) -> None:
    ax, shares = canvas.ax, np.append(curve.predicted, curve.observed)
    if len(shares):
        label = f"ECE {number(curve.ece)}"
        canvas.line(curve.predicted, curve.observed, marker="o", markersize=4, label=label)
        # Rare events fill only a corner of the unit square. Earlier models stay in view.
        reach = 1.1 * least_positive(shares.max(keepdims=True))
        top = min(max(reach, 0 if ax.get_autoscalex_on() else ax.get_xlim()[1] / UNIT[1]), 1)
        if canvas.log_x:
            canvas.unit_x(shares)
            ax.set_ylim(ax.get_xlim())
            ax.set_yscale("log")
        else:
            limits = (UNIT[0] * top, UNIT[1] * top)
            ax.set(xlim=limits, ylim=limits)
        canvas.baseline(FINE, "Calibrated")
    else:
        canvas.undefined(curve.ece.reason)
    canvas.finish("Predicted probability", "Observed share of positives", "upper left")


def band(band: Band, canvas: Canvas) -> None:
    """Shades the curve that was drawn just before or, given a label, draws a line of its own."""
    if np.isnan(band.value).all():
        canvas.undefined(None)
    else:
        opacity = canvas.style.pop("alpha", 0.2)
        bare = [line for line in canvas.ax.lines if line.get_gid() == band.curve]
        joins = bare and canvas.style.get("label") is None
        line = bare[-1] if joins else canvas.curve(band.x, band.value)
        line.set_gid("shaded")
        # The band says nothing of the decades that a log axis opens up below its first step.
        inside = band.x > 0
        (x, low), (_, high) = (
            subdivided(band.x[inside], edge[inside]) if canvas.log_x else (band.x, edge)
            for edge in (band.low, band.high)
        )
        color = canvas.style.get("color", line.get_color())
        canvas.ax.fill_between(x, low, high, color=color, alpha=opacity, linewidth=0)
        look = {"linestyle": "-", "linewidth": 7, "alpha": 0.25, "solid_capstyle": "butt"}
        canvas.guide(
            [], [], f"{100 * band.level:g}% confidence, for\n{literal(band.assumes)}", **look
        )
    _frame(canvas, band.curve, band.x)


def _frame(canvas: Canvas, kind: str, x: Array) -> None:
    if kind == "roc":
        canvas.baseline(FINE, "No skill")
    elif kind == "cost":
        canvas.baseline(np.minimum(FINE, 1 - FINE), "Flag none, or all")
    elif kind == "cost difference":
        canvas.baseline(0, "No difference")
    canvas.unit_x(x)
    if kind != "cost difference":
        # The trivial classifiers meet at 0.5, and the legend lies above them.
        canvas.ax.set_ylim((_lane(canvas), 0.68) if kind == "cost" else UNIT)
    canvas.finish(*_FRAMES[kind])


def _operating_marks(curve: CostCurve, canvas: Canvas, color: object) -> None:
    dot: Style = {"marker": "o", "markersize": 5, "linestyle": ""}
    bar: Style = {"marker": "|", "markersize": 5, "linestyle": "-", "linewidth": 0.9}
    if not np.isnan(point := curve.operating_point):
        canvas.ax.plot(point, curve.at(point), color=color, zorder=3, **dot)
        canvas.guide([], [], "Operating point", **dot)
    if (span := curve.operating_range) and not np.isnan(span[0]):
        height = _lane(canvas)
        canvas.ax.plot(span, (height, height), color=color, gid=_RANGE, **bar)
        canvas.guide([], [], "Operating range", **bar)


def _lane(canvas: Canvas) -> float:
    """The free height under the cost curves, where each model's operating range has its own."""
    return -0.016 * (1 + sum(line.get_gid() == _RANGE for line in canvas.ax.lines))
