"""The result of comparing models on the same rows."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from rocstream import gates
from rocstream.errors import InputError
from rocstream.evaluation import Evaluation
from rocstream.inference.bands import Band
from rocstream.inference.paired import Paired
from rocstream.metrics.estimate import Interval, finite_values
from rocstream.metrics.measures import named
from rocstream.options import one_or_many
from rocstream.present import tables, wording
from rocstream.slicing import SliceMap, chosen_columns
from rocstream.state import file
from rocstream.state.saved import state_from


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

    def __init__(self, paired: Paired) -> None:
        self._paired = paired
        self._evaluations = {name: Evaluation(view) for name, view in paired.views.items()}

    def __getitem__(self, name: str) -> Evaluation:
        return self._evaluations[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._evaluations)

    def __len__(self) -> int:
        return len(self._evaluations)

    def difference(
        self,
        model: str,
        baseline: str,
        metric: str = "roc_auc",
        level: float = 0.95,
        **parameters: Any,
    ) -> Interval:
        """Any measure of `model` less that of `baseline`. It takes the measure's parameters.

        >>> import rocstream as rs
        >>> rows = {"label": [0, 1, 0, 1], "a": [0.1, 0.4, 0.5, 0.8], "b": [0.1, 0.6, 0.5, 0.8]}
        >>> d = rs.compare(rows, scores=["a", "b"]).difference("b", "a", "roc_auc")
        >>> d.value, round(d.stderr, 4), round(d.p_value, 4)
        (0.25, 0.3536, 0.4795)
        """
        name, inline = named(metric)
        return self._paired.difference(model, baseline, name, level, **inline | parameters)

    def cost_band(self, model: str, baseline: str, level: float = 0.95) -> Band:
        """`model`'s cost curve less `baseline`'s, with its pointwise band. Below 0 is better."""
        return self._paired.cost_band(model, baseline, level)

    @property
    def slices(self) -> Mapping[Any, "Comparison"]:
        """A comparison for each slice, keyed as in `Evaluation.slices`."""
        return SliceMap(self._paired.first.state, lambda i: Comparison(self._paired.slice(i)))

    def by(self, *columns: str) -> "Comparison":
        """This comparison sliced by only some of its `by` columns, without another pass.

        >>> import rocstream as rs
        >>> rows = {"label": [0, 1], "a": [0.1, 0.4], "b": [0.2, 0.3], "os": [7, 7], "day": [1, 2]}
        >>> list(rs.compare(rows, scores=["a", "b"], by=["os", "day"]).by("os").slices)
        [7]
        """
        return Comparison(self._paired.sliced_by(chosen_columns(self._paired.first, columns)))

    def to_table(self, level: float = 0.95, metrics: Sequence[str] = ()) -> pa.Table:
        """A row for each slice, challenger and measure: the headline ones, and any in `metrics`.

        `p_adjusted` is the p-value after Holm's correction over the slices.
        """
        return tables.comparison_table(self._paired, level, one_or_many(metrics))

    def summary(self) -> dict[str, Any]:
        """Each model's summary and the overall differences, as data that `json.dumps` takes."""
        differences = list(map(finite_values, tables.differences(self._paired)))
        models = {name: evaluation.summary() for name, evaluation in self.items()}
        assumption = self._paired.first.assumption
        return {"models": models, "differences": differences, "intervals_assume": assumption}

    def check(self, rule: str | Iterable[str]) -> gates.Verdict:
        """Judge rules for each challenger: on its own measures, or on a `difference.` of one."""
        return gates.Verdict(
            tuple(
                outcome
                for each in gates.parse_rules(rule, differences=True)
                for model in self._paired.challengers
                for outcome in gates.paired_outcomes(self._paired, each, model)
            )
        )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline, with the models' curves on the same axes."""
        from rocstream.present.report import write_comparison

        write_comparison(self._paired, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the comparison for `load`. The file is replaced in one step, or not at all."""
        file.write(self._paired.document(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Comparison":
        """Read what `save` wrote. Unlike `rocstream.load`, it refuses a single evaluation.

        >>> import tempfile, rocstream as rs
        >>> rows = {"label": [0, 1], "old": [0.4, 0.1], "new": [0.2, 0.3]}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rs.compare(rows, scores=["old", "new"]).save(f"{folder}/release.rocstream")
        ...     list(rs.Comparison.load(f"{folder}/release.rocstream"))
        ['old', 'new']
        """
        if not isinstance(found := load(path), Comparison):
            raise InputError(f"{os.fspath(path)} holds one evaluation. Call rocstream.load.")
        return found

    def __repr__(self) -> str:
        return wording.comparison_text(self._paired)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (file.pack(self._paired.document()),)


def paired_of(comparison: Comparison) -> Paired:
    """How the rest of rocstream reads a comparison."""
    return comparison._paired


def load(path: str | os.PathLike[str]) -> Any:
    """Read the evaluation or the comparison that `save` wrote.

    >>> import tempfile, rocstream as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rs.evaluate([0, 1], [0.2, 0.7]).save(f"{folder}/day.rocstream")
    ...     rs.load(f"{folder}/day.rocstream").n_rows
    2
    """
    return file.read(path, _restored)


def _restored(saved: file.Document) -> Evaluation | Comparison:
    return (
        Comparison(Paired.restored(saved)) if "models" in saved else Evaluation(state_from(saved))
    )


def _unpickle(data: bytes) -> Evaluation | Comparison:
    return file.unpack(data, "The pickled comparison", _restored)
