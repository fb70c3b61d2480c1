"""The table of windows over time."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.inference import drift
from rocstream.inference.intervals import interval
from rocstream.metrics import means, measures, thresholds
from rocstream.metrics.view import View
from rocstream.monitor.reference import Reference, References
from rocstream.monitor.store.session import Session
from rocstream.monitor.window import Window, together
from rocstream.options import Options
from rocstream.present.tables import assuming, keyed_table, usual_columns
from rocstream.state.slices import key_identity

LEVEL = 0.95


def window_table(
    session: Session,
    starts: Sequence[int],
    rolling: int | None = None,
    by: tuple[str, ...] = (),
    metrics: Sequence[str] = (),
) -> pa.Table:
    """A row for each of `starts`, or for each of its slices."""
    options, calendar = session.settings.options, session.settings.calendar
    for text in metrics:
        measures.named(text)
    references, spans = References(session), Spans(session, rolling)
    places, rows = [], []
    for start in starts:
        (window, mature, usable), reference = spans.ending_with(start), references.at(start)
        for key, part in (window.sliced(by) if by else {(): window}).items():
            places.append((start, calendar.end_of(start), mature, *key))
            compared = (
                reference.sliced(by).get(key_identity(key)) if by and reference else reference
            )
            rows.append(_measured(part, usable, compared, options, metrics))

    template = _measured(Window.empty(options), False, None, options, metrics)
    moment = pa.timestamp("s", calendar.timezone)
    kinds = {"start": moment, "end": moment, "mature": pa.bool_()}
    columns = {
        name: pa.array([place[i] for place in places], kind)
        for i, (name, kind) in enumerate(kinds.items())
    }
    for name, value in template.items():
        columns[name] = pa.array(np.array([row[name] for row in rows], type(value)))
    keys = [place[len(kinds) :] for place in places]
    return assuming(keyed_table(by, keys, columns, len(kinds)), options)


def at_threshold(name: str, threshold: float, options: Options) -> str:
    """A column's name. It tells its threshold if there are several."""
    return f"{name}_at_{threshold}" if len(options.thresholds) > 1 else name


class Spans:
    """Single windows or, with `rolling`, all those in that much time."""

    def __init__(self, session: Session, rolling: int | None) -> None:
        self._session, self._rolling = session, rolling
        self._known = [] if rolling is None else session.starts()
        # Spans are put together from aligned blocks, so each costs a logarithmic number of merges.
        self._block = lru_cache(128)(self._merged)

    def ending_with(self, start: int) -> tuple[Window, bool, bool]:
        """The rows, whether all of them are mature, and whether any are."""
        settings = self._session.settings
        if self._rolling is None:
            window, mature = self._session.window(start)
            return window, mature, mature
        # Half a window of slack keeps a day on which the clocks change from moving the edge.
        first = bisect_right(self._known, start - self._rolling + settings.window // 2)
        stop, parts = bisect_right(self._known, start), []
        while first < stop:
            size = math.gcd(first, 1 << (stop - first).bit_length() - 1)
            parts += self._block(first, size)
            first += size
        window, usable = together(parts, settings.options)
        return window, all(mature for _, mature in parts), usable

    def _merged(self, first: int, size: int) -> list[tuple[Window, bool]]:
        if size == 1:
            return [self._session.window(self._known[first])]
        parts = self._block(first, size // 2) + self._block(first + size // 2, size // 2)
        groups = ([part for part in parts if part[1] == mature] for mature in (True, False))
        options = self._session.settings.options
        return [(together(group, options)[0], group[0][1]) for group in groups if group]


def _measured(
    window: Window,
    usable: bool,
    reference: Reference | None,
    options: Options,
    metrics: Sequence[str],
) -> dict[str, Any]:
    scores, known = View(window.scores), View(window.known)
    whole = View(replace(known.state, slices=None))
    usual = {name: column[0].item() for name, column in usual_columns(whole, LEVEL).items()}
    counts = {name: value for name, value in usual.items() if isinstance(value, int)}
    labelled = {name: value for name, value in usual.items() if name not in (*counts, "mean_score")}
    free = {"mean_score": float(means.mean_score(scores))}
    shown = options.declared_thresholds or thresholds.shown_thresholds(scores)
    for threshold in options.thresholds:
        for name, view, into in (
            ("flag_rate", scores, free),
            ("precision", known, labelled),
            ("recall", known, labelled),
        ):
            value = measures.compute(view, name, threshold=threshold)
            # A threshold that was declared later may split one of an old window's bins.
            is_known = shown and (threshold in window.options.thresholds or value.exact)
            into[at_threshold(name, threshold, options)] = float(value) if is_known else math.nan
    for text in metrics:
        name, given = measures.named(text)
        measure = measures.MEASURES[name]
        view, into = (known, labelled) if measure.needs_labels else (scores, free)
        takes_threshold = measure.at_threshold and "threshold" not in given
        for threshold in options.thresholds if takes_threshold else [0.0]:
            column = at_threshold(text, threshold, options) if takes_threshold else text
            parameters: dict[str, Any] = given | (
                {"threshold": threshold} if takes_threshold else {}
            )
            found = interval(view, name, LEVEL, **parameters)
            ends = {f"{column}_ci_low": found.low, f"{column}_ci_high": found.high}
            into |= {column: float(found.value)} | ends
    if not usable:
        labelled = dict.fromkeys(labelled, math.nan)
    compared = _compared(scores, reference, options)
    return {"volume": window.volume} | counts | free | labelled | compared


def _compared(scores: View, reference: Reference | None, options: Options) -> dict[str, float]:
    columns = {"psi": math.nan, "drift_ks": math.nan}
    expected, shown = dict[str, Any](), thresholds.shown_thresholds(scores)
    if reference is not None and scores.total:
        now = drift.Distribution(scores)
        columns["psi"] = float(drift.psi_and_cuts(now, reference.scores)[0])
        columns["drift_ks"] = float(drift.ks(now, reference.scores))
        if reference.expectation is not None:
            expected = reference.expectation.of(scores, shown)
    for name in ("prevalence", "roc_auc", "average_precision"):
        columns[f"estimated_{name}"] = float(expected.get(name, math.nan))
    for name in ("precision", "recall"):
        values = dict(zip(shown, expected.get(name, ()), strict=False))
        for threshold in options.thresholds:
            column = at_threshold(f"estimated_{name}", threshold, options)
            columns[column] = float(values.get(threshold, math.nan))
    return columns
