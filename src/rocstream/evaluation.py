"""The result that users hold. It only names the measures; `rocstream.metrics` computes them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from rocstream import gates
from rocstream.inference import bands, intervals
from rocstream.inference.bootstrap import DRAWS
from rocstream.metrics import cost, curves, queries, search, thresholds
from rocstream.metrics.calibration import Calibration, calibration
from rocstream.metrics.confusion import Confusion
from rocstream.metrics.estimate import Estimate, Interval
from rocstream.metrics.measures import compute, look_up, named
from rocstream.metrics.view import View
from rocstream.options import one_or_many
from rocstream.present import advice, summary, tables, wording
from rocstream.slicing import SliceMap, chosen_columns
from rocstream.state import file, saved
from rocstream.state.state import State


def _count(name: str, doc: str) -> Any:
    return property(lambda self: self._view.count(name), doc=doc)


class Evaluation:
    """All that one pass learnt about a classifier. It never changes.

    docs/measures.md gives each formula. A measure that is undefined is NaN with a `reason`.

    >>> import rocstream as rs
    >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
    >>> e
    Evaluation
      Rows               4 evaluated, 0 unlabelled
      Positives          2 (50%), where label is 1
      Scores             score, from 0.1 to 0.8
      ROC AUC            0.7500  (no skill: 0.5000)
      Average precision  0.8333  (no skill: 0.5000)
      Log-loss           0.4845  (no skill: 0.6931)
      Brier score        0.1650  (no skill: 0.2500)
    """

    def __init__(self, state: State | View) -> None:
        self._view = state if isinstance(state, View) else View(state)
        self._state = self._view.state

    n_rows: int = _count("n_rows", "The labelled rows that were evaluated.")
    n_positive: int = _count("n_positive", "The positive rows.")
    n_negative: int = _count("n_negative", "The negative rows.")
    n_unlabelled: int = _count("n_unlabelled", "The rows with a null or ignored label.")
    n_dropped: int = _count("n_dropped", 'The rows that missing="drop" left out.')

    @property
    def n_clipped(self) -> int:
        """The rows whose probability log-loss had to clip."""
        return int(summary.facts(self._view)["n_clipped"])

    @property
    def prevalence(self) -> Estimate:
        """The positives' share of the weight."""
        return compute(self._view, "prevalence")

    @property
    def mean_score(self) -> Estimate:
        """The weighted mean of the scores."""
        return compute(self._view, "mean_score")

    @property
    def score_range(self) -> tuple[float, float]:
        """The lowest and the highest score."""
        return summary.score_range(self._view)

    def roc_auc(self, max_fpr: float | None = None) -> Estimate:
        """The area under the ROC curve; up to `max_fpr`, standardised as in scikit-learn.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.roc_auc(), round(e.roc_auc(max_fpr=0.5), 4)
        (0.75, 0.6667)
        """
        return compute(self._view, "roc_auc", max_fpr=max_fpr)

    def average_precision(self) -> Estimate:
        """The mean, over positives, of the precision at their score.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.average_precision(), 4)
        0.8333
        """
        return compute(self._view, "average_precision")

    def gini(self) -> Estimate:
        """Twice the AUC, less 1.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.gini()
        0.5
        """
        return compute(self._view, "gini")

    def ks(self) -> Estimate:
        """The Kolmogorov-Smirnov distance between the two classes' scores.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.ks()
        0.5
        """
        return compute(self._view, "ks")

    def croc_auc(self, alpha: float = 7, transform: str = "exponential") -> Estimate:
        """The area under the CROC curve. `transform` may also be "power" or "logarithmic".

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.croc_auc(), 4)
        0.5147
        """
        return compute(self._view, "croc_auc", alpha=alpha, transform=transform)

    def bedroc(self, alpha: float = 20) -> Estimate:
        """Early retrieval from 0 to 1, in which about the top 1 / `alpha` of rows count.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.bedroc(), 4)
        0.9934
        """
        return compute(self._view, "bedroc", alpha=alpha)

    def enrichment(self, fraction: float = 0.01) -> Estimate:
        """How many times more positives the top `fraction` of rows holds than by chance.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.enrichment(0.25)
        2.0
        """
        return compute(self._view, "enrichment", fraction=fraction)

    def cost_area(self) -> Estimate:
        """The area under the cost curve: 0 is perfect and 0.25 is useless.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.cost_area()
        0.125
        """
        return compute(self._view, "cost_area")

    def log_loss(self) -> Estimate:
        """The mean of minus the log of the true class's probability, in nats.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.log_loss(), 4)
        0.4845
        """
        return compute(self._view, "log_loss")

    def brier(self) -> Estimate:
        """The mean squared difference between probability and label.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.brier(), 4)
        0.165
        """
        return compute(self._view, "brier")

    def normalized_entropy(self) -> Estimate:
        """Log-loss over that of always predicting the prevalence.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.normalized_entropy(), 4)
        0.699
        """
        return compute(self._view, "normalized_entropy")

    def brier_skill(self) -> Estimate:
        """1 less the Brier score over that of always predicting the prevalence.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.brier_skill(), 4)
        0.34
        """
        return compute(self._view, "brier_skill")

    def calibration_ratio(self) -> Estimate:
        """Predicted over observed positives.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.calibration_ratio(), 4)
        0.9
        """
        return compute(self._view, "calibration_ratio")

    def ece(self, bins: int = 10, strategy: str = "quantile") -> Estimate:
        """The expected calibration error of `calibration`.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.ece(bins=2), 4)
        0.2
        """
        return compute(self._view, "ece", bins=bins, strategy=strategy)

    @property
    def n_groups(self) -> int | None:
        """The groups that have an evaluated row. None without `group`, and after a merge."""
        return queries.n_groups(self._view)

    def group_auc(self, weight: str = "rows") -> Estimate:
        """The mean AUC of the groups with both classes, by "rows", "positives" or "equal" weight.

        Like `ndcg` and `mrr`, it says in `n_groups` and `n_left_out` how many it rests on.

        >>> import rocstream as rs
        >>> rows = {"label": [0, 1, 0, 1, 0], "score": [1, 2, 4, 3, 5], "user": list("aabbc")}
        >>> auc = rs.evaluate_stream(rows, group="user").group_auc()
        >>> auc, auc.n_groups, auc.n_left_out
        (0.5, 2, 1)
        """
        return compute(self._view, "group_auc", weight=weight)

    def ndcg(self, k: int | None = None) -> Estimate:
        """The mean NDCG of the groups with a positive, over all ranks or the first `k` up to 100.

        >>> import rocstream as rs
        >>> rows = {"label": [0, 1, 0, 1], "score": [1, 2, 4, 3], "user": list("aabb")}
        >>> rs.evaluate_stream(rows, group="user").ndcg(k=1)
        0.5
        """
        return compute(self._view, "ndcg", k=k)

    def mrr(self) -> Estimate:
        """The mean of 1 over the rank of a group's first positive, for the groups that have one.

        >>> import rocstream as rs
        >>> rows = {"label": [0, 1, 0, 1], "score": [1, 2, 4, 3], "user": list("aabb")}
        >>> rs.evaluate_stream(rows, group="user").mrr()
        0.75
        """
        return compute(self._view, "mrr")

    def confusion(self, threshold: float | None = None) -> Confusion:
        """The counts at `threshold` or, if that splits a bin, at the nearest edge of the bin.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.confusion(0.5)
        Confusion(threshold=0.5, tp=1, fp=1, fn=1, tn=1)
        """
        return thresholds.confusion(self._view, threshold)

    def top(self, k: float | None = None, fraction: float | None = None) -> Confusion:
        """The counts that flag the most rows without passing `k`, or `fraction` of all.

        Their `shortfall` is the share of rows that a threshold inside a bin might add.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.top(k=1)
        Confusion(threshold=0.8, tp=1, fp=0, fn=1, tn=2)
        """
        return search.top(self._view, k, fraction)

    def best_threshold(
        self,
        metric: str = "f1",
        *,
        beta: float = 1,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_fpr: float | None = None,
        cost_fp: float = 1,
        cost_fn: float = 1,
        prevalence: float | None = None,
    ) -> Confusion:
        """The strictest threshold that is best by `metric`, among those that meet the constraints.

        `metric` is "f1", "f_score" (with `beta`), "youden", "mcc", "recall", "precision" or "cost"
        (with the two costs, and the `prevalence` expected in use). If no threshold meets the
        constraints, an `InputError` says how near the best comes. The result's `shortfall` is the
        most by which a threshold inside a bin could do better; see docs/accuracy.md.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.best_threshold("recall", min_precision=0.9).threshold
        0.8
        """
        limits = {"min_precision": min_precision, "min_recall": min_recall, "max_fpr": max_fpr}
        return search.best(self._view, metric, beta, limits, (cost_fp, cost_fn, prevalence))

    def threshold_table(self, at: Iterable[float] | None = None) -> pa.Table:
        """The counts and every measure of them at each threshold; by default, at all there are.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.threshold_table([0.2, 0.6])["recall"].to_pylist()
        [1.0, 0.5]
        """
        return pa.table(thresholds.columns(self._view, None if at is None else one_or_many(at)))

    def roc_curve(self) -> curves.RocCurve:
        """The ROC curve.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.roc_curve().fpr.tolist()
        [0.0, 0.0, 0.5, 0.5, 1.0]
        """
        return curves.roc_curve(self._view)

    def pr_curve(self) -> curves.PrCurve:
        """The precision-recall curve.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.pr_curve().thresholds.tolist()
        [0.8, 0.5, 0.4, 0.1]
        """
        return curves.pr_curve(self._view)

    def croc_curve(self, alpha: float = 7, transform: str = "exponential") -> curves.CrocCurve:
        """The concentrated ROC curve, which magnifies the top of the ranking.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.croc_curve().scaled_fpr.round(2).tolist()
        [0.0, 0.0, 0.97, 0.97, 1.0]
        """
        return curves.croc_curve(self._view, alpha, transform)

    def gains_curve(self) -> curves.GainsCurve:
        """The cumulative gains and the lift.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.gains_curve().recall.tolist()
        [0.0, 0.5, 0.5, 1.0, 1.0]
        """
        return curves.gains_curve(self._view)

    def cost_curve(self, cost_fp: float = 1, cost_fn: float = 1) -> cost.CostCurve:
        """The cost curve. The costs of the two errors place a prevalence on its x axis.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.cost_curve(cost_fp=1, cost_fn=3).operating_point
        0.75
        """
        return cost.cost_curve(self._view, cost_fp, cost_fn)

    def calibration(self, bins: int = 10, strategy: str = "quantile") -> Calibration:
        """The reliability curve, over bins of equal weight or, if "uniform", of equal width.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.calibration(bins=2).observed.tolist()
        [0.5, 0.5]
        """
        return calibration(self._view, bins, strategy)

    def score_distribution(self) -> curves.ScoreDistribution:
        """Each class's weight by score.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.score_distribution().negatives.tolist()
        [1.0, 0.0, 1.0, 0.0]
        """
        return curves.score_distribution(self._view)

    def interval(
        self,
        metric: str,
        level: float = 0.95,
        *,
        draws: int = DRAWS,
        seed: int = 0,
        **parameters: Any,
    ) -> Interval:
        """A measure's confidence interval. It takes the measure's parameters.

        It assumes that rows are independent or, with `cluster` or `group`, that those are.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> round(e.interval("recall", threshold=0.9).high, 4)
        0.6576
        """
        name, inline = named(metric)
        look_up(name, parameters)
        return intervals.interval(self._view, name, level, draws, seed, **inline | parameters)

    def band(
        self, curve: str = "roc", level: float = 0.95, *, draws: int = DRAWS, seed: int = 0
    ) -> bands.Band:
        """The pointwise confidence band of the "roc", "pr" or "cost" curve.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.band("cost").to_table().column_names
        ['x', 'value', 'low', 'high']
        """
        return bands.band(self._view, curve, level, draws, seed)

    @property
    def slices(self) -> "Mapping[Any, Evaluation]":
        """An evaluation for each value of the `by` column, or each tuple of values of several.

        >>> import rocstream as rs
        >>> rows = {"label": [0, 1, 0, 1], "score": [0.1, 0.4, 0.9, 0.8], "os": list("aabb")}
        >>> rs.evaluate_stream(rows, by="os").slices["b"].roc_auc()
        0.0
        """
        return SliceMap(self._state, lambda place: Evaluation(self._state.slice(place)))

    def by(self, *columns: str) -> "Evaluation":
        """This evaluation sliced by only some of its `by` columns, without another pass.

        >>> import rocstream as rs
        >>> rows = {"label": [0, 1], "score": [0.1, 0.4], "os": ["a", "a"], "day": [1, 2]}
        >>> list(rs.evaluate_stream(rows, by=["os", "day"]).by("os").slices)
        ['a']
        """
        return Evaluation(self._state.sliced_by(chosen_columns(self._view, columns)))

    def to_table(self, metrics: Sequence[str] = (), level: float = 0.95) -> pa.Table:
        """A row for each slice: counts, the headline measures, and AUC's confidence interval.

        Each of `metrics` adds that measure with its error bounds and confidence interval.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.to_table(["brier"]).column_names[-2:]
        ['brier_ci_low', 'brier_ci_high']
        """
        return tables.slice_table(self._view, one_or_many(metrics), level)

    def summary(self) -> dict[str, Any]:
        """What was read and every summary measure, as data that `json.dumps` takes.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.summary()["roc_auc"]
        {'value': 0.75, 'error_bounds': [0.75, 0.75], 'exact': True, 'baseline': 0.5}
        """
        return summary.summary(self._view)

    def scalars(self, prefix: str = "") -> dict[str, float]:
        """Flat, plain floats, for experiment trackers.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.scalars("val/")["val/roc_auc"]
        0.75
        """
        return summary.scalars(self._view, prefix)

    def check(self, rule: str | Iterable[str]) -> gates.Verdict:
        """Judge one rule or several, as in docs/gates.md. The verdict is true if all hold.

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> e.check("roc_auc >= 0.7")
        PASSED roc_auc >= 0.7
        """
        judged = (gates.own_outcomes(self._view, each) for each in gates.parse_rules(rule))
        return gates.Verdict(tuple(outcome for outcomes in judged for outcome in outcomes))

    def advice(self, matters: str | Iterable[str] = ()) -> str:
        """Which measures to trust, given what `matters`: "top", "costs" or "probabilities".

        >>> import rocstream as rs
        >>> e = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
        >>> "cost curve" in e.advice("costs")
        True
        """
        return "\n".join(advice.advice(self._view, one_or_many(matters)))

    def report(self, path: str | os.PathLike[str], matters: str | Iterable[str] = ()) -> None:
        """Write one HTML file that works offline. `matters` is as in `advice`.

        >>> import os, rocstream as rs
        >>> rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).report(os.devnull)
        """
        from rocstream.present.report import write_evaluation

        write_evaluation(self._view, path, one_or_many(matters))

    def _repr_html_(self) -> str:
        return wording.html(self._view)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the evaluation for `load`. The file is replaced in one step, or not at all.

        >>> import os, rocstream as rs
        >>> rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).save(os.devnull)
        """
        file.write(saved.document_of(self._state), path)

    def __repr__(self) -> str:
        return wording.plain_text(self._view)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (saved.to_bytes(self._state),)


def view_of(evaluation: Evaluation) -> View:
    """How the rest of rocstream reads an evaluation."""
    return evaluation._view


def _unpickle(data: bytes) -> Evaluation:
    return Evaluation(saved.from_bytes(data))
