"""Numbers and facts as people read them. The repr, the command line and the report share these."""

import math
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

import numpy as np

from rocstream.errors import printable, quote
from rocstream.gates import slice_name
from rocstream.inference.clusters import TOO_FEW_CLUSTERS
from rocstream.inference.paired import Paired
from rocstream.metrics import measures
from rocstream.metrics.estimate import Estimate, Interval
from rocstream.metrics.queries import GroupEstimate
from rocstream.metrics.view import View
from rocstream.present import summary
from rocstream.present.tables import comparison_table, differences, usual_columns


class Row(NamedTuple):
    name: str
    title: str
    value: str
    baseline: str
    note: str  # the binning error where it touches a printed digit, or why there is no value


class SliceRow(NamedTuple):
    name: str
    n_rows: int
    n_positive: int
    roc_auc: float
    interval: str
    ap: float


def number(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e4 or not value else f"{value:.3e}"


def count(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"


def note(estimate: Estimate) -> str:
    low, high = estimate.error_bounds
    if isinstance(estimate, GroupEstimate) and not estimate.reason:
        return f"{estimate.n_groups:,} of the groups; {estimate.n_left_out:,} left out"
    if estimate.reason or number(low) == number(high):
        return estimate.reason or ""
    return f"binning error: {number(low)} to {number(high)}"


def span(interval: Interval) -> str:
    if interval.reason and interval.reason.startswith(TOO_FEW_CLUSTERS):
        return "too few clusters"
    return _span(interval.low, interval.high)


def _span(low: float, high: float) -> str:
    return "n/a" if math.isnan(low) else f"{number(low)} to {number(high)}"


def change(row: Mapping[str, Any]) -> str:
    """A row of a comparison's table: the difference, its interval and its p-value."""
    if math.isnan(row["difference"]):
        return "n/a"
    difference = "+" * (row["difference"] > 0) + number(row["difference"])
    if math.isnan(row["stderr"]):
        return f"{difference} (no interval{f': {why}' if (why := row.get('reason')) else ''})"
    p_value = row.get("p_adjusted", row["p_value"])
    chance = "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
    return f"{difference} (95% CI {_span(row['ci_low'], row['ci_high'])}, {chance})"


def title(text: str) -> str:
    """Of a measure, which may be written with its parameters."""
    return measures.MEASURES[text].title if text in measures.MEASURES else text


def rows(
    view: View, names: Iterable[str] = measures.SUMMARY, more: Iterable[str] = ()
) -> list[Row]:
    """These measures, any within groups, and `more`, which may have parameters."""

    def row(text: str) -> Row:
        name, parameters = measures.named(text)
        value = measures.compute(view, name, **parameters)
        baseline = math.nan if parameters or math.isnan(value) else measures.baseline(view, name)
        shown = "" if math.isnan(baseline) else number(baseline)
        return Row(text, title(text), number(value), shown, note(value))

    return list(map(row, dict.fromkeys([*measures.with_groups(names, view), *more])))


def overview(view: View, *, intervals: bool = False) -> dict[str, str]:
    """What was read and how, a line for each topic. `intervals` says that some will be shown."""
    facts, options = summary.facts(view), view.options
    files = f" from {facts['n_files']:,} file{'s' * (facts['n_files'] > 1)}" * (
        facts["n_files"] > 0
    )
    size = f"{facts['n_rows']:,} evaluated{files}, {facts['n_unlabelled']:,} unlabelled"
    size += f", {facts['n_dropped']:,} dropped" * (facts["n_dropped"] > 0)
    share = "" if facts["prevalence"] is None else f"{100 * facts['prevalence']:.4g}%"
    share = f" ({share}{' by weight' * facts['weighted']})" if share else ""
    positives = (
        f"{facts['n_positive']:,}{share}, where {options.label} is {quote(facts['positive'])}"
    )
    if options.total:
        positives = f"{facts['n_positive']:,}{share}, as {options.label} out of {options.total}"
    low, high = summary.score_range(view)
    scores = options.score + (f", from {low:.6g} to {high:.6g}" if view.total else "")
    scores += ", as log-odds" * options.logits + ", lower is positive" * options.lower_is_positive
    scores += f", {facts['n_clipped']:,} clipped in log-loss" * (facts["n_clipped"] > 0)
    lines = {"Rows": size, "Positives": positives, "Scores": scores}
    if options.weight or options.count:
        lines["Weights"] = " times ".join(filter(None, (options.weight, options.count)))
    if view.state.slices is not None:
        lines["Slices"] = f"{len(view.state.slices.keys):,}, by {', '.join(options.by)}"
    if matches := view.state.matches:
        lines["Ids"] = (
            f"{matches.n_matched:,} matched, {matches.n_without_label:,} without a label, "
            f"{matches.n_without_score:,} without a score"
        )
    if options.group:
        n_groups = "merged" if facts["n_groups"] is None else f"{facts['n_groups']:,}"
        lines["Groups"] = f"{n_groups}, by {options.group}"
    if intervals or options.clustered_by:
        lines["Intervals"] = f"assume {view.assumption}"
    return {topic: printable(text) for topic, text in lines.items()}


def worst_slices(view: View, most: int) -> list[SliceRow]:
    """By the top of the AUC's interval, so that a slice is not worst just for being small."""
    if (state := view.state).slices is None:
        return []
    columns = usual_columns(view, 0.95)
    return [
        SliceRow(
            slice_name(state.options.by, state.slices.keys[i]),
            int(columns["n_rows"][i]),
            int(columns["n_positive"][i]),
            float(columns["roc_auc"][i]),
            _span(columns["roc_auc_ci_low"][i], columns["roc_auc_ci_high"][i]),
            float(columns["average_precision"][i]),
        )
        for i in np.lexsort((columns["roc_auc"], columns["roc_auc_ci_high"]))[:most]
    ]


def worst_changes(paired: Paired, most: int) -> list[dict[str, Any]]:
    """The rows of a comparison's table where AUC fell most surely, each with its slice's name."""
    if (state := paired.first.state).slices is None:
        return []
    keys, rows = state.slices.keys, comparison_table(paired).to_pylist()
    named = [
        row | {"slice": slice_name(state.options.by, keys[i * len(keys) // len(rows)])}
        for i, row in enumerate(rows)
        if row["metric"] == "roc_auc"
    ]
    return sorted(named, key=lambda row: (math.isnan(row["ci_high"]), row["ci_high"]))[:most]


def plain_text(view: View) -> str:
    lines = [f"  {topic:<19}{text}" for topic, text in overview(view).items()]
    for row in rows(view, measures.HEADLINE):
        remarks = filter(None, (row.baseline and f"no skill: {row.baseline}", row.note))
        lines.append(f"  {row.title:<19}{row.value}  ({'; '.join(remarks)})")
    return "\n".join(["Evaluation", *lines])


def comparison_text(paired: Paired) -> str:
    lines = [f"Comparison with {paired.baseline} on {paired.first.count('n_rows'):,} rows"]
    for row in differences(paired):
        value = f"{title(row['metric']):<18}{number(row['value'])}"
        lines.append(f"  {row['model']}: {value}  {change(row)}")
    facts = overview(paired.first, intervals=True)
    lines += [f"  Ids: {facts['Ids']}."] if "Ids" in facts else []
    lines.append(f"  Intervals {facts['Intervals']}.")
    return "\n".join(map(printable, lines))


def html(view: View) -> str:
    """For notebooks, where the report's libraries may be missing."""

    def line(tag: str, cells: Iterable[str]) -> str:
        marked = (f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(marked)}</tr>"

    facts = "".join(line("td", pair) for pair in overview(view).items())
    head = line("th", ("Measure", "Value", "No skill", ""))
    body = "".join(line("td", row[1:]) for row in rows(view, measures.HEADLINE))
    # MathJax would otherwise typeset a column name that holds dollar signs.
    tables = f"<table>{facts}</table><table>{head}{body}</table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{tables}</div>'
