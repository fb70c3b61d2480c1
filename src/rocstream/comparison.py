"""The result of comparing models on the same rows."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream import gates
from rocstream.errors import InputError, choose, printable
from rocstream.evaluation import Evaluation, SliceMap
from rocstream.inference import paired
from rocstream.inference.intervals import Band
from rocstream.inference.paired import PAIRED, Difference, Spreads
from rocstream.metrics.estimate import Estimate, finite_values, undefined
from rocstream.metrics.measures import SUMMARY
from rocstream.present import wording
from rocstream.present.tables import key_columns


class Comparison(Mapping[str, Evaluation]):
    """An evaluation for each score column, and paired differences between them.

    The first column is the baseline: tables and rules set each later one against it.

    >>> import rocstream as rs
    >>> rows = {"label": [0, 1, 0, 1], "old": [0.1, 0.4, 0.5, 0.8], "new": [0.1, 0.6, 0.5, 0.8]}
    >>> c = rs.compare(rows, scores=["old", "new"])
    >>> c["new"].roc_auc(), c.difference("new", "old", "roc_auc").value
    (1.0, 0.25)
    >>> c.check("difference.roc_auc > 0")
    PASSED difference.roc_auc > 0
    >>> c.to_table()["metric"].to_pylist()
    ['roc_auc', 'average_precision', 'log_loss', 'brier']
    """

    def __init__(self, evaluations: dict[str, Evaluation], spreads: Spreads) -> None:
        self._evaluations, self._spreads = evaluations, spreads
        self._baseline, *self._challengers = evaluations
        self._state = evaluations[self._baseline]._state

    def __getitem__(self, name: str) -> Evaluation:
        return self._evaluations[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._evaluations)

    def __len__(self) -> int:
        return len(self._evaluations)

    def difference(
        self, model: str, baseline: str, metric: str = "roc_auc", level: float = 0.95
    ) -> Difference:
        """`model`'s "roc_auc", "average_precision", "log_loss" or "brier", less `baseline`'s."""
        spreads = self._spreads.overall[self._pair(model, baseline)]
        return paired.difference(self[model]._view, self[baseline]._view, spreads, metric, level)

    def cost_band(self, model: str, baseline: str, level: float = 0.95) -> Band:
        """`model`'s cost curve less `baseline`'s, with its pointwise band. Below 0 is better."""
        if self._spreads.agreement is None:
            raise InputError("A slice has no cost band. Compare again with a filter for its rows.")
        agreement = self._spreads.agreement[self._pair(model, baseline)]
        return paired.cost_band(self[model]._view, self[baseline]._view, agreement, level)

    @property
    def slices(self) -> Mapping[Any, "Comparison"]:
        """A comparison for each slice, keyed as in `Evaluation.slices`."""
        return SliceMap(self._state, self._slice)

    def to_table(self, level: float = 0.95) -> pa.Table:
        """A row for each slice, challenger and paired metric.

        `p_adjusted` is the p-value after Holm's correction over the slices.
        """
        slices = self._state.slices
        parts = [self] if slices is None else list(map(self._slice, range(len(slices.keys))))
        rows = [row for part in parts for row in part._rows(level)]
        columns: dict[str, Any] = {name: [row[name] for row in rows] for name in _COLUMNS}
        each = len(self._challengers) * len(PAIRED)
        tests = np.reshape(columns["p_value"], (-1, each)).T
        columns["p_adjusted"] = np.array([paired.holm(p) for p in tests]).T.ravel()
        return pa.table(key_columns(self._state, columns, repeats=each) | columns)

    def summary(self) -> dict[str, Any]:
        """Each model's summary and the overall differences, as data that `json.dumps` takes."""
        differences = [finite_values(row) for row in self._rows(0.95)]
        models = {name: evaluation.summary() for name, evaluation in self.items()}
        return {"models": models, "differences": differences}

    def check(self, rule: str | Iterable[str]) -> gates.Verdict:
        """Judge rules for each challenger: on its own measures, or on a `difference.` of one."""
        return gates.Verdict(
            tuple(
                outcome
                for each in gates.parse_rules(rule, differences=PAIRED)
                for model in self._challengers
                for outcome in self._outcomes(each, model)
            )
        )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline, with the models' curves on the same axes."""
        from rocstream.present.report import write_comparison

        write_comparison(self, path)

    def __repr__(self) -> str:
        lines = [f"Comparison with {self._baseline} on {self[self._baseline].n_rows:,} rows"]
        for row in self._rows(0.95):
            value, change = wording.number(row["value"]), wording.change(row)
            lines.append(f"  {row['model']}: {SUMMARY[row['metric']].title:<18}{value}  {change}")
        return "\n".join(map(printable, lines))

    def _outcomes(self, rule: gates.Rule, model: str) -> list[gates.Outcome]:
        if not rule.difference:
            return gates.own_outcomes(self[model]._view, rule, printable(model))

        def measure(place: int | None, level: float) -> Difference | Estimate:
            part = self if place is None else self._slice(place)
            if reason := part[model]._view.undefined_reason(negatives=False, positives=False):
                return undefined(reason)
            return part.difference(model, self._baseline, rule.metric, level)

        return gates.outcomes(self._state, rule, measure, printable(model))

    def _rows(self, level: float) -> Iterator[dict[str, Any]]:
        base = self[self._baseline]
        for model in self._challengers:
            for metric in PAIRED:
                d = self.difference(model, self._baseline, metric, level)
                values = (float(getattr(e, metric)()) for e in (self[model], base))
                cells = (model, self._baseline, metric, base.n_rows, base.n_positive, *values)
                numbers = (float(d.value), d.low, d.high, d.stderr, d.p_value)
                yield dict(zip(_COLUMNS, (*cells, *numbers), strict=True))

    def _slice(self, place: int) -> "Comparison":
        sliced = {name: Evaluation(e._state.slice(place)) for name, e in self.items()}
        return Comparison(sliced, self._spreads.of_slice(place))

    def _pair(self, model: str, baseline: str) -> int:
        names = list(self)
        for name in (model, baseline):
            choose("model", name, names)
        return self._spreads.pair(names.index(model), names.index(baseline))


_COLUMNS = (
    *("model", "baseline", "metric", "n_rows", "n_positive", "value", "baseline_value"),
    *("difference", "ci_low", "ci_high", "stderr", "p_value"),
)
