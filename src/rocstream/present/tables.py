"""Tables with a row for each slice."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.inference.coarse import Doubt
from rocstream.inference.intervals import auc_interval, interval, z_score
from rocstream.inference.paired import Paired, holm
from rocstream.kernels.areas import AUC
from rocstream.kernels.jit import Array
from rocstream.metrics.estimate import assumption, too_wide
from rocstream.metrics.measures import HEADLINE, compute, named, with_groups
from rocstream.metrics.queries import n_groups
from rocstream.metrics.view import View
from rocstream.options import Options
from rocstream.spelling import as_written
from rocstream.state.slices import SliceKey

_ENDS = ("bound_low", "bound_high", "ci_low", "ci_high")
_DIFFERENCES = (
    *("model", "baseline", "metric", "n_rows", "n_positive", "value", "baseline_value"),
    *("difference", "ci_low", "ci_high", "stderr", "p_value", "reason"),
)


def keyed_table(
    by: Sequence[str], keys: Sequence[SliceKey], columns: Mapping[str, Any], n_before: int = 0
) -> pa.Table:
    """The columns, with one for each of the keys' values after the first `n_before`."""
    table = list(columns.items())
    for i, name in enumerate(by):
        values = [key[i] for key in keys]
        huge = any(isinstance(value, int) and value >= 2**63 for value in values)
        column = pa.array(list(map(as_written, values)) if huge else values)
        table.insert(n_before + i, (f"by_{name}" if name in columns else name, column))
    return pa.table(dict(table))


def slice_table(view: View, metrics: Iterable[str], level: float) -> pa.Table:
    """The usual columns, and each of `metrics` with its bounds and interval."""
    columns = usual_columns(view, level)
    if view.options.group:
        columns["n_groups"] = pa.array(map(n_groups, _each_slice(view)), pa.int64())
    for text in dict.fromkeys([*with_groups((), view), *metrics]):
        columns |= _with_ends(text, *_with_intervals(view, text, level))
    return assuming(keyed_table(view.options.by, view.state.slice_keys, columns), view.options)


def usual_columns(view: View, level: float) -> dict[str, Array]:
    groups, options, z = view.sliced, view.options, z_score(level)
    default_bins = options.default_bins if view.state.slices is None else options.slice_bins is None

    def shown(value: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
        return np.where(default_bins & too_wide(low, high), np.nan, value), low, high

    auc = shown(*groups.roc_auc)
    ends: Any
    if options.clustered_by:
        ends = _with_intervals(view, "roc_auc", level)[-2:]
    else:
        ends = Doubt.of_area(groups, AUC).allowed_for(*auc_interval(groups, auc[0], z))
    return {
        **groups.row_counts,
        "prevalence": groups.prevalence,
        "mean_score": groups.mean_score,
        **_with_ends("roc_auc", *auc, *np.clip(ends, 0, 1)),
        **_with_ends("average_precision", *shown(*groups.average_precision)),
        "log_loss": groups.log_loss,
        "brier": groups.brier,
    }


def differences(
    paired: Paired, level: float = 0.95, metrics: Iterable[str] = ()
) -> list[dict[str, Any]]:
    """A row for each challenger and measure, over all rows."""
    rows, counts = [], list(map(paired.first.count, ("n_rows", "n_positive")))
    for model, text in product(paired.challengers, _compared(paired, metrics)):
        name, given = named(text)
        d = paired.difference(model, paired.baseline, name, level, **given)
        values = (float(compute(v, name, **given)) for v in (paired.views[model], paired.first))
        numbers = (*counts, *values, float(d.value), d.low, d.high, d.stderr, d.p_value, d.reason)
        rows.append(dict(zip(_DIFFERENCES, (model, paired.baseline, text, *numbers), strict=True)))
    return rows


def comparison_table(paired: Paired, level: float = 0.95, metrics: Iterable[str] = ()) -> pa.Table:
    slices, metrics = paired.first.state.slices, _compared(paired, metrics)
    each = len(paired.challengers) * len(metrics)
    parts = [paired] if slices is None else map(paired.slice, range(len(slices.keys)))
    rows = [row for part in parts for row in differences(part, level, metrics)]
    columns: dict[str, Any] = {name: [row[name] for row in rows] for name in _DIFFERENCES[:-1]}
    tests = np.reshape(columns["p_value"], (-1, each)).T
    columns["p_adjusted"] = np.array([holm(p) for p in tests]).T.ravel()
    keys = [key for key in paired.first.state.slice_keys for _ in range(each)]
    options = paired.first.options
    return assuming(keyed_table(options.by, keys, columns), options)


def _compared(paired: Paired, metrics: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*with_groups(HEADLINE, paired.first), *metrics]))


def _each_slice(view: View) -> Iterable[View]:
    slices = view.state.slices
    return [view] if slices is None else map(view.slice, range(len(slices.keys)))


def _with_intervals(view: View, text: str, level: float) -> Array:
    """A measure's value, bounds and interval, with a column for each slice."""
    name, parameters = named(text)
    found = [interval(each, name, level, **parameters) for each in _each_slice(view)]
    numbers = [(i.value, *i.value.error_bounds, i.low, i.high) for i in found]
    return np.array(numbers, np.float64).reshape(-1, 5).T


def assuming(table: pa.Table, options: Options) -> pa.Table:
    return table.replace_schema_metadata({"intervals_assume": assumption(options)})


def _with_ends(name: str, value: Array, *ends: Array) -> dict[str, Array]:
    return {name: value} | {f"{name}_{end}": e for end, e in zip(_ENDS, ends, strict=False)}
