"""Measures at a threshold, the choice of one, cost curves, calibration and advice."""

import math

import numpy as np
import pytest
from data import sample
from naive import Naive
from pytest import approx
from sklearn import metrics
from sklearn.calibration import calibration_curve

import rocstream as rs

Y, P = sample("rounded", 800)
W = np.random.default_rng(4).exponential(size=len(Y))


@pytest.fixture(params=[None, W], ids=["plain", "weighted"])
def w(request):
    return request.param


def test_measures_at_a_threshold(w):
    e, flagged = rs.evaluate(Y, P, w), P >= 0.4
    c = e.confusion(0.4)

    def of(score, **keywords):
        return score(Y, flagged, sample_weight=w, **keywords)

    recall, specificity = of(metrics.recall_score), of(metrics.recall_score, pos_label=0)
    odds = recall / (1 - recall) * specificity / (1 - specificity)
    expected = {
        "accuracy": of(metrics.accuracy_score),
        "balanced_accuracy": of(metrics.balanced_accuracy_score),
        "precision": of(metrics.precision_score),
        "recall": recall,
        "specificity": specificity,
        "fpr": 1 - specificity,
        "npv": of(metrics.precision_score, pos_label=0),
        "f1": of(metrics.f1_score),
        "mcc": of(metrics.matthews_corrcoef),
        "kappa": of(metrics.cohen_kappa_score),
        "geometric_mean": math.sqrt(recall * specificity),
        "discriminant_power": math.sqrt(3) / math.pi * math.log(odds),
        "lift": of(metrics.precision_score) / np.average(Y, weights=w),
        "youden": recall + specificity - 1,
        "flag_rate": np.average(flagged, weights=w),
    }
    row = e.threshold_table([0.4]).to_pylist()[0]
    assert {name: getattr(c, name) for name in expected} == approx(expected)
    assert {name: row[name] for name in expected} == approx(expected)
    assert c.f_score(beta=2) == approx(of(metrics.fbeta_score, beta=2))


def test_undefined_rates_say_why():
    c = rs.evaluate([0, 1], [0.1, 0.2]).confusion(0.9)
    assert (c.precision.reason, c.mcc.reason, c.f1) == ("no row is flagged", "no row is flagged", 0)
    assert rs.evaluate([0, 0], [0.1, 0.9]).confusion(0.5).recall.reason == "there are no positives"


def test_curves_match_scikit_learn(w):
    e = rs.evaluate(Y, P, w)
    fpr, tpr, thresholds = metrics.roc_curve(Y, P, sample_weight=w, drop_intermediate=False)
    roc, pr = e.roc_curve(), e.pr_curve()
    np.testing.assert_allclose([roc.fpr, roc.tpr, roc.thresholds], [fpr, tpr, thresholds])
    precision, recall, _ = metrics.precision_recall_curve(Y, P, sample_weight=w)
    np.testing.assert_allclose([pr.precision, pr.recall], [precision[-2::-1], recall[-2::-1]])
    assert e.roc_auc(max_fpr=0.1) == approx(
        metrics.roc_auc_score(Y, P, sample_weight=w, max_fpr=0.1)
    )


def test_probability_measures(w):
    e, base = rs.evaluate(Y, P, w), Naive(Y, np.full(len(Y), np.average(Y, weights=w)), w)
    assert e.normalized_entropy() == approx(e.log_loss() / base.log_loss())
    assert e.brier_skill() == approx(1 - e.brier() / base.brier())
    assert e.calibration_ratio() == approx(np.average(P, weights=w) / np.average(Y, weights=w))


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_reliability_curve(strategy):
    y, p = sample("balanced", 2_000)
    curve = rs.evaluate(y, p).calibration(10, strategy)
    np.testing.assert_allclose(
        [curve.observed, curve.predicted], calibration_curve(y, p, n_bins=10, strategy=strategy)
    )
    from_logits = rs.evaluate(y, np.log(p / (1 - p)), logits=True).calibration(10, strategy)
    assert from_logits.ece == approx(curve.ece)


def test_a_constant_model_scores_every_baseline():
    summary = rs.evaluate([0, 0, 0, 1] * 50, [0.25] * 200).summary()
    measures = {name: entry for name, entry in summary.items() if isinstance(entry, dict)}
    assert len(measures) == 14
    for name, entry in measures.items():
        assert entry["value"] == approx(entry["baseline"], abs=1e-12), name


@pytest.mark.parametrize("alpha", [1e-6, 1000, 1e5])
def test_early_retrieval_is_stable_at_extreme_alpha(alpha):
    perfect, reversed_, e = rs.evaluate(Y, Y), rs.evaluate(Y, 1 - Y), rs.evaluate(Y, P)
    for transform in ("exponential", "power", "logarithmic"):
        assert perfect.croc_auc(alpha, transform) == approx(1)
        assert reversed_.croc_auc(alpha, transform) == approx(0, abs=1e-12)
        if alpha <= 1000:
            expected = Naive(Y, P).croc_auc(alpha, transform)
            assert e.croc_auc(alpha, transform) == approx(expected, abs=1e-9)
    assert (perfect.bedroc(alpha), reversed_.bedroc(alpha)) == approx((1, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("goal", "keywords", "merit"),
    [
        ("f1", {}, lambda c: c.f1),
        ("f_score", {"beta": 3}, lambda c: c.f_score(3)),
        ("mcc", {}, lambda c: c.mcc),
        ("youden", {}, lambda c: c.youden),
        ("recall", {"min_precision": 0.7}, lambda c: c.recall if c.precision >= 0.7 else -1),
        ("recall", {"max_fpr": 0.1}, lambda c: c.recall if c.fpr <= 0.1 else -1),
        ("precision", {"min_recall": 0.8}, lambda c: c.precision if c.recall >= 0.8 else -1),
        ("cost", {"cost_fn": 5}, lambda c: -c.fp - 5 * c.fn),
        ("cost", {"cost_fn": 5, "prevalence": 0.1}, lambda c: -0.9 * c.fpr - 0.5 * (1 - c.recall)),
    ],
)
def test_best_threshold_is_the_strictest_of_the_best(goal, keywords, merit, w):
    naive = Naive(Y, P, w)
    candidates = [rs.Confusion(t, *naive.counts(t)) for t in np.unique(P)[::-1]]
    expected = max(candidates, key=lambda c: np.nan_to_num(round(merit(c), 10), nan=-1))
    assert rs.evaluate(Y, P, w).best_threshold(goal, **keywords).threshold == expected.threshold


def test_a_declared_threshold_inside_a_bin_is_a_candidate():
    e = rs.evaluate([0, 0, 1, 1], [0.1, 0.2, 0.3, 0.4], bins=[0.9], thresholds=0.25)
    assert e.best_threshold("f1") == rs.Confusion(0.25, 2, 0, 0, 2)


def test_a_constraint_that_cannot_be_met_says_so():
    e = rs.evaluate([1, 0, 1, 0], [0.1, 0.4, 0.5, 0.8])
    with pytest.raises(
        rs.InputError, match=r"min_precision=0.9: the best precision on offer is 0.5"
    ):
        e.best_threshold("recall", min_precision=0.9)


def test_top_never_splits_a_tie_or_passes_its_capacity():
    e = rs.evaluate([1, 1, 0, 1, 0], [0.9, 0.7, 0.7, 0.7, 0.1])
    assert [e.top(k=k).n_flagged for k in range(7)] == [0, 1, 1, 1, 4, 5, 5]
    assert rs.evaluate(np.arange(100) % 2, np.arange(100)).top(fraction=0.29).n_flagged == 29
    with pytest.raises(rs.InputError, match="either k or fraction"):
        e.top()


def test_each_segment_of_a_cost_curve_has_its_threshold(w):
    naive, curve = Naive(Y, P, w), rs.evaluate(Y, P, w).cost_curve(cost_fp=1, cost_fn=4)
    middles = (curve.probability_cost[:-1] + curve.probability_cost[1:]) / 2
    for x, threshold in zip(middles, curve.thresholds, strict=False):
        _, fp, fn, _ = naive.counts(threshold)
        assert fp / naive.negatives * (1 - x) + fn / naive.positives * x == approx(naive.cost(x))
        assert curve.at(x) == approx(naive.cost(x))
    assert curve.probability_cost_at(0.2) == approx(0.5)


def two_level_model(hits, false_alarms):
    """The cost curve of the one ROC point (false_alarms / 10, hits / 10)."""
    scores = np.concatenate([np.arange(10) < hits, np.arange(10) < false_alarms])
    return rs.evaluate([1] * 10 + [0] * 10, scores).cost_curve()


def test_cost_curves_compare_and_average():
    strict, lenient = two_level_model(4, 1), two_level_model(9, 6)
    assert strict.operating_range == approx((0.2, 0.6))
    assert strict.better_than(lenient) == [approx((0.2, 0.5))]
    assert lenient.better_than(strict) == [approx((0.5, 0.8))]
    assert two_level_model(5, 5).operating_range is None
    mean, x = rs.CostCurve.average([strict, lenient]), np.linspace(0, 1, 23)
    assert mean.at(x) == approx((strict.at(x) + lenient.at(x)) / 2)
    assert mean.area == approx((strict.area + lenient.area) / 2)


def test_the_hull_keeps_only_corners():
    hull = rs.evaluate([1, 1, 0, 1, 0, 0], [6, 5, 4, 3, 2, 1]).roc_curve().hull()
    assert (hull.thresholds.tolist(), hull.area) == ([math.inf, 5, 3, 1], approx(17 / 18))


def test_advice_follows_the_data_and_what_matters():
    rare = rs.evaluate([1] * 40 + [0] * 3960, np.linspace(1, 0, 4000))
    assert "always answering negative has an accuracy of 99.0%" in rare.advice()
    assert "reversed" not in rare.advice()
    assert "reversed" in rs.evaluate(Y, -P).advice()
    assert "CROC" in rare.advice("top")
    assert "Brier" in rare.advice(["probabilities"])
    assert "cannot be judged" in rs.evaluate(Y, 9 * P).advice("probabilities")


def test_the_notebook_repr_escapes_names():
    html = rs.evaluate_stream({"label": [0, 1], "<b>": [0.1, 0.2]}, score="<b>")._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


def test_an_infinite_threshold_in_an_open_bin():
    c = rs.evaluate([0, 1, 1], [0.1, 5, math.inf], bins=[0, 1]).confusion(math.inf)
    assert (c.threshold, c.tp) == (1, 2)


def test_parameters_that_do_not_bear_on_the_goal_are_refused():
    for keywords in ({"cost_fn": 20}, {"beta": 2}):
        with pytest.raises(rs.InputError, match="bear on mcc"):
            rs.evaluate(Y, P).best_threshold("mcc", **keywords)


def test_prevalence_has_an_interval_without_any_threshold():
    without, usual = (rs.evaluate([0, 1, 1], [0.1, 0.5, 0.9], thresholds=t) for t in ([], None))
    assert without.interval("prevalence").low == usual.interval("prevalence").low
