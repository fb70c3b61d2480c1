"""The plots of one model, or of several on the same axes."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes

from rocstream.inference import bands
from rocstream.metrics import curves, means
from rocstream.metrics.calibration import calibration
from rocstream.metrics.cost import cost_curve
from rocstream.metrics.plottable import Plottable
from rocstream.metrics.view import View
from rocstream.present.plot.distribution import suits_log_axis
from rocstream.present.report.figures import COLORS, Chart, chart


def curve_charts(models: Sequence[View]) -> list[Chart]:
    """Those that are defined. One model gets bands; several are told apart by `COLORS`."""
    first, alone = models[0], len(models) == 1
    if first.undefined_reason():
        return []

    def overlay(
        curve: Callable[[View], Plottable | None], band: str = "", **style: Any
    ) -> Callable[[Axes], None]:
        def paint(ax: Axes) -> None:
            for model, color in zip(models, COLORS, strict=False):
                if drawn := curve(model):
                    drawn.plot(ax, color=color, **style, **{} if alone else {"label": None})
            if band and alone:
                bands.band(first, band).plot(ax)

        return paint

    rare = means.prevalence(first) < 0.02
    charts = [
        chart(
            "ROC curve",
            "Positives found against negatives flagged, at every threshold.",
            overlay(curves.roc_curve, "roc"),
        ),
        chart(
            "Precision and recall",
            "How many of the flagged rows are positive, as more positives are found.",
            overlay(curves.pr_curve, "pr"),
        ),
        chart(
            "Cost curve",
            "The least cost at any prevalence and costs. The dot is this data at equal costs.",
            overlay(cost_curve, "cost"),
        ),
        chart(
            "Concentrated ROC",
            "The ROC curve with the top of the ranking magnified.",
            overlay(curves.croc_curve),
        ),
        chart(
            "Gains",
            "The positives found by working down the ranking.",
            overlay(curves.gains_curve, log_x=rare),
        ),
    ]
    if not all(model.not_probabilities for model in models):
        caption = "Whether probabilities come true, in ten groups of equal weight."
        paint = overlay(
            lambda view: None if view.not_probabilities else calibration(view), log_x=rare
        )
        return [*charts, chart("Calibration", caption, paint)]
    caption = "How many times more positives the flagged rows hold than by chance."
    return [*charts, chart("Lift", caption, overlay(curves.gains_curve, lift=True, log_x=rare))]


def score_chart(view: View) -> Chart | None:
    if not view.total:
        return None
    scores = curves.score_distribution(view)
    return chart(
        "Scores by class",
        "The less the two overlap, the better a threshold can part them.",
        lambda ax: scores.plot(ax, log_x=suits_log_axis(scores)),
    )
