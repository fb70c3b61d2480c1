"""The report on one model."""

import math
import os
from collections.abc import Iterable

from rocstream.inference.intervals import interval
from rocstream.metrics import thresholds
from rocstream.metrics.measures import WITHIN_GROUPS
from rocstream.metrics.view import View
from rocstream.present import wording
from rocstream.present.advice import advice
from rocstream.present.report import slider
from rocstream.present.report.charts import curve_charts, score_chart
from rocstream.present.report.page import write_page

MOST_ROWS = 20


def write_evaluation(view: View, path: str | os.PathLike[str], matters: Iterable[str]) -> None:
    """What `Evaluation.report` does."""
    sentences = advice(view, matters)
    rows = wording.rows(view)
    declared = thresholds.shown_thresholds(view) if view.total else ()
    step = math.ceil(len(declared) / MOST_ROWS) or 1
    write_page(
        path,
        "evaluation.html",
        name=view.options.score,
        overview=wording.overview(view, intervals=True),
        rows=rows,
        headline=_headline(rows),
        intervals={row.name: wording.span(interval(view, row.name)) for row in rows},
        advice=sentences,
        charts=curve_charts([view]),
        score_chart=score_chart(view),
        sliders=slider.sliders(view),
        slider_measures=slider.MEASURES,
        weighted=view.state.weighted,
        confusions=[thresholds.confusion(view, threshold) for threshold in declared[::step]],
        n_thresholds=len(declared),
        slices=wording.worst_slices(view, MOST_ROWS),
        n_slices=len(view.state.slice_keys),
    )


def _headline(rows: list[wording.Row]) -> list[wording.Row]:
    """The usual measures. Where the losses are undefined, the next in line stand in for them."""
    areas, rest = rows[:2], sorted(rows[2:], key=lambda row: row.value == "n/a")
    return [*areas, *rest[:2], *(row for row in rows if row.name in WITHIN_GROUPS)]
