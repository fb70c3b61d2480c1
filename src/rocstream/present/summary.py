"""An evaluation as plain data."""

import math
from typing import Any

from rocstream.kernels.layout import CLIPPED
from rocstream.metrics import means, measures, queries, thresholds
from rocstream.metrics.estimate import finite, finite_values
from rocstream.metrics.grouped import ROW_COUNTS
from rocstream.metrics.view import View


def score_range(view: View) -> tuple[float, float]:
    if not view.total:
        return math.nan, math.nan
    low, high = sorted(view.options.sign * end + 0.0 for end in view.extent)
    return low, high


def facts(view: View) -> dict[str, Any]:
    """What was read, and how."""
    state, options = view.state, view.options
    positive = state.labels.positive if options.positive is None else options.positive
    return {
        "n_files": state.n_files,
        **{name: view.count(name) for name in ROW_COUNTS},
        "n_clipped": 0 if view.not_probabilities else int(view.sums[CLIPPED]),
        "label": options.label,
        "score": options.score,
        "weight": options.weight,
        "weighted": state.weighted,
        "positive": ("yes" if state.labels.negative == "no" else 1)
        if positive is None
        else positive,
        "logits": options.logits,
        "lower_is_positive": options.lower_is_positive,
        "score_range": [finite(end) for end in score_range(view)],
        "prevalence": finite(means.prevalence(view)),
        "mean_score": finite(means.mean_score(view)),
        **{
            role: name for role in ("total", "cluster", "group") if (name := getattr(options, role))
        },
        **({"n_groups": queries.n_groups(view)} if options.group else {}),
        **(vars(state.matches) if state.matches else {}),
    }


def summary(view: View) -> dict[str, Any]:
    metrics = {
        name: measures.compute(view, name).to_dict()
        | {"baseline": finite(measures.baseline(view, name))}
        for name in measures.with_groups(measures.SUMMARY, view)
    }
    return facts(view) | metrics | {"confusion": _confusions(view)}


def scalars(view: View, prefix: str) -> dict[str, float]:
    flat = {name: float(view.count(name)) for name in ROW_COUNTS}
    for name in ("prevalence", "mean_score", *measures.with_groups(measures.SUMMARY, view)):
        flat[name] = float(measures.compute(view, name))
    matrices = _confusions(view)
    for matrix in matrices:
        suffix = f"_at_{matrix['threshold']}" if len(matrices) > 1 else ""
        for name in ("accuracy", "precision", "recall", "specificity", "f1", "mcc"):
            flat[name + suffix] = math.nan if matrix[name] is None else matrix[name]
    return {prefix + name: value for name, value in flat.items()}


def _confusions(view: View) -> list[dict[str, Any]]:
    columns = thresholds.columns(view, thresholds.shown_thresholds(view))
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [finite_values(dict(zip(columns, row, strict=True))) for row in rows]
