"""The report on several models."""

import os
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from rocstream.comparison import Comparison
from rocstream.metrics.measures import SUMMARY
from rocstream.present import wording
from rocstream.present.report.charts import curve_charts
from rocstream.present.report.evaluation import MOST_ROWS
from rocstream.present.report.figures import COLORS, Chart, chart
from rocstream.present.report.page import write_page

_LOSSES = ("log_loss", "brier")


def write_comparison(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """What `Comparison.report` does."""
    baseline, *challengers = comparison
    colors = dict(zip(comparison, COLORS, strict=False))
    overview = wording.overview(comparison[baseline]._view)
    del overview["Scores"]
    differences: dict[str, list[dict[str, Any]]] = {model: [] for model in challengers}
    for row in comparison._rows(0.95):
        change = comparison.difference(row["model"], baseline, row["metric"]).value
        described = _described(row) | {"note": wording.note(change)}
        if change.error_bounds[0] <= 0 <= change.error_bounds[1]:  # binning leaves its sign open
            described["verdict"] = ""
        differences[row["model"]].append(described)
    worst = (
        wording.worst_changes(comparison._state, comparison.to_table(), MOST_ROWS)
        if comparison.slices
        else []
    )
    write_page(
        path,
        "comparison.html",
        baseline=baseline,
        colors=colors,
        overview=overview,
        differences=differences,
        rows={name: wording.rows(evaluation._view) for name, evaluation in comparison.items()},
        charts=curve_charts([comparison[name] for name in colors]),
        cost_chart=_cost_chart(comparison, colors),
        slices=list(map(_described, worst)),
        n_slices=len(comparison.slices),
    )


def _described(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of the comparison's table, with its words."""
    verdict = ""
    if row.get("p_adjusted", row["p_value"]) < 0.05:
        verdict = "better" if (row["difference"] < 0) == (row["metric"] in _LOSSES) else "worse"
    title = SUMMARY[row["metric"]].title
    return {**row, "title": title, "change": wording.change(row), "verdict": verdict}


def _cost_chart(comparison: Comparison, colors: dict[str, str]) -> Chart | None:
    baseline, *challengers = colors
    # A slice of a comparison has no band.
    if comparison[baseline]._view.undefined_reason() or comparison._spreads.agreement is None:
        return None

    def paint(ax: Axes) -> None:
        for model in challengers:
            comparison.cost_band(model, baseline).plot(ax, color=colors[model])

    caption = (
        "Each model's cost curve less the baseline's. Where the whole band lies below zero, the "
        "model is the cheaper one. The band holds point by point."
    )
    return chart("Difference in cost", caption, paint)
