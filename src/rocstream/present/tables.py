"""The table with a row for each slice, worked out for all slices at once."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.inference.intervals import auc_interval, interval, z_score
from rocstream.kernels import areas, layout
from rocstream.kernels.jit import Array
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import too_wide
from rocstream.metrics.measures import look_up
from rocstream.metrics.view import View, are_probabilities
from rocstream.state.histograms import BINS_A_TASK
from rocstream.state.slices import key_text
from rocstream.state.state import State
from rocstream.threads import map_threads, runs_of

ROW_COUNTS = ("n_rows", "n_positive", "n_negative", "n_unlabelled", "n_dropped")


def row_counts(sums: Array) -> dict[str, Array]:
    """The counts of rows, from one row of sums or from many."""
    counts = np.moveaxis(sums[..., : layout.CLIPPED + 1].astype(np.int64), -1, 0)
    negative = counts[layout.NEGATIVE] + counts[layout.IDLE_NEGATIVE]
    positive = counts[layout.POSITIVE] + counts[layout.IDLE_POSITIVE]
    left_out = counts[layout.UNLABELLED], counts[layout.DROPPED]
    return dict(zip(ROW_COUNTS, (negative + positive, positive, negative, *left_out), strict=True))


def slice_table(state: State, metrics: Iterable[str], level: float) -> pa.Table:
    """The usual columns, and each of `metrics` with its bounds and interval."""
    columns = usual_columns(state, level)
    for name in metrics:
        look_up(name, {})
        states = (
            [state] if state.slices is None else map(state.slice, range(len(state.slices.keys)))
        )
        found = [interval(View(each), name, level) for each in states]
        numbers = [(i.value, *i.value.error_bounds, i.low, i.high) for i in found]
        value, *ends = np.array(numbers, np.float64).reshape(-1, 5).T
        columns |= {name: value} | dict(zip(_ends(name), ends, strict=True))
    return pa.table(key_columns(state, columns) | columns)


def key_columns(state: State, taken: Container[str], repeats: int = 1) -> dict[str, pa.Array]:
    """A column for each of the slices' keys, renamed if its name is `taken`."""
    keys = [key for key in (state.slices.keys if state.slices else ()) for _ in range(repeats)]
    return {
        f"by_{name}" if name in taken else name: _key_array([key[i] for key in keys])
        for i, name in enumerate(state.options.by)
    }


def _key_array(values: list[Any]) -> pa.Array:
    huge = any(isinstance(value, int) and value >= 2**63 for value in values)
    return pa.array(list(map(key_text, values)) if huge else values)


def _ends(name: str) -> list[str]:
    return [f"{name}_{end}" for end in ("bound_low", "bound_high", "ci_low", "ci_high")]


def usual_columns(state: State, level: float) -> dict[str, Array]:
    z = z_score(level)
    options, groups = state.options, state.overall if state.slices is None else state.slices.groups
    negative, positive = groups.strata[..., :2].sum(axis=1).T
    total, histograms = negative + positive, groups.histograms

    def areas_of(run: slice) -> Array:
        return areas.binned_areas(histograms.bins, histograms.spans[run], histograms.weighted)

    starts = np.concatenate([[0], histograms.sizes.cumsum()])
    results = np.concatenate(map_threads(areas_of, runs_of(starts, BINS_A_TASK)))
    if state.slices is None and state.exact_areas:
        results[0, : areas.AUC_VARIANCE] = np.repeat(state.exact_areas, 3)
    default_bins = options.default_bins if state.slices is None else options.slice_bins is None

    columns = row_counts(groups.sums)
    columns["prevalence"] = ratio(positive, total)
    columns["mean_score"] = options.sign * ratio(groups.sums[:, layout.SCORE_SUM], total) + 0.0
    for name, first, defined in (
        ("roc_auc", areas.AUC, (positive > 0) & (negative > 0)),
        ("average_precision", areas.AP, positive > 0),
    ):
        value, low, high = np.where(defined, results[:, first : first + 3].T.clip(0, 1), np.nan)
        value = np.where(default_bins & too_wide(low, high), np.nan, value)
        ends = [low, high]
        if name == "roc_auc":
            ends += auc_interval(value, results[:, areas.AUC_VARIANCE], groups.strata, z)[:2]
        columns |= {name: value} | dict(zip(_ends(name), ends, strict=False))
    probable = are_probabilities(options, groups.extents)
    for name, column in (("log_loss", layout.LOG_LOSS_SUM), ("brier", layout.BRIER_SUM)):
        columns[name] = np.where(probable, ratio(groups.sums[:, column], total), np.nan)
    return columns
