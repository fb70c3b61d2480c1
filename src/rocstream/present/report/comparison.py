"""The report on several models."""

import os
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from rocstream.inference.paired import Paired
from rocstream.metrics.measures import MEASURES
from rocstream.present import tables, wording
from rocstream.present.report.charts import curve_charts
from rocstream.present.report.evaluation import MOST_ROWS
from rocstream.present.report.figures import COLORS, Chart, chart
from rocstream.present.report.page import write_page


def write_comparison(paired: Paired, path: str | os.PathLike[str]) -> None:
    """What `Comparison.report` does."""
    baseline = paired.baseline
    colors = dict(zip(paired.views, COLORS, strict=False))
    overview = wording.overview(paired.first, intervals=True)
    del overview["Scores"]
    differences: dict[str, list[dict[str, Any]]] = {model: [] for model in paired.challengers}
    for row in tables.differences(paired):
        change = paired.difference(row["model"], baseline, row["metric"], 0.95).value
        described = _described(row) | {"note": wording.note(change)}
        if change.error_bounds[0] <= 0 <= change.error_bounds[1]:  # binning leaves its sign open
            described["verdict"] = ""
        differences[row["model"]].append(described)
    write_page(
        path,
        "comparison.html",
        baseline=baseline,
        colors=colors,
        overview=overview,
        assumption=paired.first.assumption,
        differences=differences,
        rows={name: wording.rows(view) for name, view in paired.views.items()},
        charts=curve_charts([paired.views[name] for name in colors]),
        cost_chart=_cost_chart(paired, colors),
        slices=list(map(_described, wording.worst_changes(paired, MOST_ROWS))),
        n_slices=len(paired.first.state.slice_keys),
    )


def _described(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of the comparison's table, with its words."""
    verdict, measure = "", MEASURES[row["metric"]]
    if row.get("p_adjusted", row["p_value"]) < 0.05:
        verdict = "better" if row["difference"] * measure.better > 0 else "worse"
    return {**row, "title": measure.title, "change": wording.change(row), "verdict": verdict}


def _cost_chart(paired: Paired, colors: dict[str, str]) -> Chart | None:
    baseline, *challengers = colors
    if paired.first.undefined_reason():
        return None

    def paint(ax: Axes) -> None:
        for model in challengers:
            paired.cost_band(model, baseline).plot(ax, color=colors[model])

    caption = (
        "Each model's cost curve less the baseline's. Where the whole band lies below zero, the "
        "model is the cheaper one. The band holds point by point."
    )
    return chart("Difference in cost", caption, paint)
