"""Results on a terminal. Users' text is never read as markup, and cannot steer the terminal."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rocstream.comparison import Comparison, paired_of
from rocstream.errors import printable
from rocstream.evaluation import Evaluation, view_of
from rocstream.gates import Verdict
from rocstream.metrics import thresholds
from rocstream.metrics.estimate import finite, finite_values
from rocstream.metrics.measures import HEADLINE, SUMMARY, compute, named, with_groups
from rocstream.present import tables, wording
from rocstream.present.advice import direction_hint
from rocstream.present.wording import count, number

_SHOWN = (*HEADLINE, "ks", "croc_auc", "calibration_ratio", "ece")
_MOST_ROWS = 10


def console() -> Console:
    terminal = Console(markup=False, emoji=False, highlight=False)
    # A log or a pipe has no width to wrap at, and a narrow one would break numbers in two.
    terminal.width = max(terminal.width, 80) if terminal.is_terminal else 200
    return terminal


def table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)
) -> Table:
    """A plain table whose columns are numbers, but for those at `left`."""
    grid = Table(box=None, show_header=any(headers), header_style="bold", pad_edge=False)
    for i, header in enumerate(headers):
        grid.add_column(Text(header), justify="left" if i in left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def rendered(
    result: Evaluation | Comparison, verdict: Verdict | None, intervals: bool, more: Sequence[str]
) -> str:
    parts: list[Any] = []
    if verdict is not None:
        parts.append(Text(repr(verdict), style="bold green" if verdict else "bold red"))
    parts += (
        _comparison(result, more)
        if isinstance(result, Comparison)
        else _evaluation(result, intervals, more)
    )
    terminal = console()
    with terminal.capture() as capture:
        for part in parts:
            if part is not None:
                terminal.print(part)
                terminal.print()
    return "\n".join(line.rstrip() for line in capture.get().rstrip().splitlines())


def extras(result: Evaluation | Comparison, intervals: bool, more: Sequence[str]) -> dict[str, Any]:
    """What the JSON holds beside the summary."""
    found: dict[str, Any] = {}
    if result.slices:
        found["slices"] = [finite_values(r) for r in result.to_table(metrics=more).to_pylist()]
    if isinstance(result, Comparison):
        rows = tables.differences(paired_of(result), metrics=more)
        return found | {"differences": list(map(finite_values, rows))}
    view = view_of(result)
    for text in more:
        name, parameters = named(text)
        found.setdefault("metrics", {})[text] = compute(view, name, **parameters).to_dict()
    if intervals:
        ends = {text: result.interval(text) for text in (*with_groups(SUMMARY, view), *more)}
        found["confidence_intervals"] = {
            t: [finite(i.low), finite(i.high)] for t, i in ends.items()
        }
    return found | ({"intervals_assume": view.assumption} if intervals or result.slices else {})


def _evaluation(e: Evaluation, intervals: bool, more: Sequence[str]) -> list[Any]:
    view = view_of(e)
    hint = direction_hint(view)
    rows = wording.rows(view, _SHOWN, more)
    # Measures that are undefined for one reason share one line about it.
    reasons: dict[str, list[str]] = {}
    for row in rows:
        if row.value == "n/a":
            reasons.setdefault(row.note, []).append(row.title)
    cells = [
        [
            *(row.title, row.value, row.baseline),
            *([wording.span(e.interval(row.name))] if intervals else []),
            row.note,
        ]
        for row in rows
        if row.value != "n/a"
    ]
    headers = ["Measure", "Value", "No skill", *["95% confidence"] * intervals, ""]
    undefined = [f"{', '.join(titles)}: n/a, as {why}." for why, titles in reasons.items()]
    return [
        table(
            ["", ""], wording.overview(view, intervals=intervals or bool(e.slices)).items(), (0, 1)
        ),
        table(headers, cells, (0, len(headers) - 1)) if cells else None,
        Text("\n".join(undefined)) if undefined else None,
        Text(hint, style="yellow") if hint else None,
        _confusions(e),
        _worst_slices(e) if e.slices else None,
    ]


def _confusions(e: Evaluation) -> Table | None:
    declared = thresholds.shown_thresholds(view_of(e))
    if not declared or not e.n_rows:
        return None
    step = math.ceil(len(declared) / _MOST_ROWS)
    rows = [
        [
            f"{c.threshold:g}",
            *map(count, (c.tp, c.fp, c.fn, c.tn)),
            *map(number, (c.precision, c.recall, c.f1)),
        ]
        for c in map(e.confusion, declared[::step])
    ]
    grid = table(["Threshold", "TP", "FP", "FN", "TN", "Precision", "Recall", "F1"], rows)
    grid.caption = f"{len(rows)} of {len(declared):,} thresholds" if step > 1 else None
    return grid


def _worst_slices(e: Evaluation) -> Table:
    rows = [
        [s.name, count(s.n_rows), count(s.n_positive), number(s.roc_auc), s.interval, number(s.ap)]
        for s in wording.worst_slices(view_of(e), _MOST_ROWS)
    ]
    return table(["Worst slices", "Rows", "Positives", "ROC AUC", "95% confidence", "AP"], rows)


def _comparison(c: Comparison, more: Sequence[str]) -> list[Any]:
    paired = paired_of(c)
    baseline, overview = paired.baseline, wording.overview(paired.first, intervals=True)
    del overview["Scores"]
    parts: list[Any] = [table(["", ""], overview.items(), (0, 1))]
    rows = tables.differences(paired, metrics=more)
    for model in paired.challengers:
        cells = [
            [
                wording.title(row["metric"]),
                *map(number, (row["baseline_value"], row["value"])),
                wording.change(row),
            ]
            for row in rows
            if row["model"] == model
        ]
        parts.append(
            table(["Measure", *map(printable, (baseline, model)), "Difference"], cells, (0, 3))
        )
    if c.slices:
        cells = [
            [row["slice"], row["model"], count(row["n_positive"]), wording.change(row)]
            for row in wording.worst_changes(paired, _MOST_ROWS)
        ]
        headers = ["Worst slices", "Model", "Positives", "Difference in ROC AUC (p corrected)"]
        parts.append(table(headers, cells, (0, 1, 3)))
    return parts
