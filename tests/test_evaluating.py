"""The main job against scikit-learn, at sizes that reach every path of the kernels."""

import json
import math
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data import CROWDED, SHAPES, sample, sigmoid
from naive import Naive
from pytest import approx
from sklearn import metrics

import rocstream as rs

N = 600_000


def table_of(shape, n=N, **keywords):
    labels, scores = sample(shape, n, **keywords)
    return pa.table({"label": labels, "score": scores}), labels, scores


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape not in CROWDED])
def test_one_pass_is_close_and_knows_it(shape, dtype):
    table, y, p = table_of(shape, dtype=dtype)
    e = rs.evaluate_stream(table.to_reader())
    for estimate, exact in [
        (e.roc_auc(), metrics.roc_auc_score(y, p.astype(float))),
        (e.average_precision(), metrics.average_precision_score(y, p.astype(float))),
    ]:
        low, high = estimate.error_bounds
        assert low - 1e-12 <= exact <= high + 1e-12
        assert high - low <= 2e-4
        assert estimate == approx(exact, abs=2e-5)
    assert e.score_range == (p.min(), p.max())
    assert e.mean_score == approx(p.mean(dtype=float), rel=1e-11)
    assert len(e.roc_curve().fpr) <= 65_537 or shape == "rare-margin"


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", ["balanced", "click-rate", "saturated", "mostly-zero"])
def test_losses(shape, weighted):
    table, y, p = table_of(shape, 100_001)
    w = np.random.default_rng(1).exponential(size=len(y)) if weighted else None
    e = (
        rs.evaluate_stream(table.append_column("w", [w]), weight="w")
        if weighted
        else rs.evaluate_stream(table)
    )
    assert e.log_loss() == approx(metrics.log_loss(y, p, sample_weight=w), rel=1e-11)
    assert e.brier() == approx(metrics.brier_score_loss(y, p, sample_weight=w), rel=1e-11)
    assert e.n_clipped == (np.where(y, p, 1 - p) < 2**-52).sum()


@pytest.mark.parametrize("scale", [1e-3, 1, 30, 1e4])
def test_logits_need_no_clip(scale):
    y, z = sample("margin", 10_000)
    z *= scale
    e = rs.evaluate(y, z, logits=True)
    p = np.exp(-np.logaddexp(0, -z))
    assert e.log_loss() == approx(np.logaddexp(0, np.where(y, -z, z)).mean(), rel=1e-13)
    assert e.brier() == approx(((p - y) ** 2).mean(), rel=1e-13)
    assert e.calibration_ratio() == approx(p.sum() / y.sum(), rel=1e-13)
    assert (e.confusion().threshold, e.confusion().n_flagged, e.n_clipped) == (0, (z >= 0).sum(), 0)


def test_confident_logits_keep_their_digits():
    assert rs.evaluate([1, 0], [40.0, -40.0], logits=True).log_loss() == approx(
        math.exp(-40), 1e-13, 0
    )
    assert rs.evaluate([1, 0], [math.inf, -math.inf], logits=True).log_loss() == 0
    assert rs.evaluate([0, 0], [math.inf, 1], logits=True).log_loss() == math.inf


@pytest.mark.parametrize("shape", ["balanced", "margin", "saturated", "mostly-zero"])
def test_threads_order_and_row_groups_give_one_state(shape, tmp_path):
    table, _, p = table_of(shape, dtype=np.float32)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=70_001)
    pq.write_table(table.take(p.argsort()), tmp_path / "sorted.parquet", row_group_size=200_000)
    evaluator = rs.Evaluator(bins=5000)
    for batch in table.to_batches(9_999):
        evaluator.update(batch)
    results = [
        evaluator.result(),
        rs.evaluate_stream(table.to_reader(1_000), bins=5000),
        rs.evaluate_stream(tmp_path / "a.parquet", threads=1, bins=5000),
        rs.evaluate_stream(tmp_path / "a.parquet", threads=5, bins=5000),
        rs.evaluate_stream(tmp_path / "sorted.parquet", bins=5000),
    ]
    for e in results:
        np.testing.assert_array_equal(
            e._state.overall.histograms[0], results[0]._state.overall.histograms[0]
        )
        assert e.score_range == (p.min(), p.max())


def test_a_counter_that_runs_out_loses_no_row():
    scores = np.tile(np.array([0.1, 0.3, 0.31, 0.6, 0.9]), 100_000)
    e = rs.evaluate(np.zeros(len(scores)), scores, bins=4)
    assert e.score_distribution().negatives.tolist() == [100_000, 200_000, 100_000, 100_000]


def test_scores_that_leave_the_unit_interval_late():
    y, p = sample("balanced", 400_000)
    p[-6:] = [-0.3, 1.0, 1.7, -1e308, 1e308, np.inf]
    e = rs.evaluate_stream({"label": y, "score": p}, bins=300, threads=1)
    curve, naive = e.roc_curve(), Naive(y, p)
    for i in [1, 2, 3, 150, -3, -2, -1]:
        assert curve.tpr[i] * y.sum() == approx(naive.counts(curve.thresholds[i])[0])
    assert "outside [0, 1]" in e.log_loss().reason


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "thresholds", [np.linspace(0, 1, 301), np.geomspace(1e-9, 1, 200), [0.3, 0.7]]
)
def test_declared_thresholds_are_exact(thresholds, weighted):
    y, p = sample("rounded", 20_000, dtype=np.float32)
    w = np.random.default_rng(2).random(len(y)) if weighted else None
    e, naive = rs.evaluate(y, p, w, thresholds=thresholds, bins=8), Naive(y, p, w)
    for threshold in thresholds:
        c = e.confusion(threshold)
        assert c.threshold == threshold
        assert (c.tp, c.fp, c.fn, c.tn) == approx(naive.counts(threshold), rel=1e-12)


def test_fixed_edges_round_like_thresholds():
    scores = np.float32([0.05, 0.06, 0.1, 0.2, 0.7, 0.8, 3])
    e = rs.evaluate([0, 1, 0, 1, 0, 1, 1], scores, bins=[0.1, 0.7])
    assert e.score_distribution().positives.tolist() == [1, 1, 2]
    assert (e.confusion(0.7).threshold, e.confusion(0.7).n_flagged) == (0.7, 3)
    assert e.confusion(0.65).threshold == np.float32(0.7)


def test_nothing_overflows_at_a_trillion_rows():
    rows = {"label": [0, 1, 0, 1], "score": [0.1, 0.4, 0.5, 0.8], "n": [10**12] * 4}
    e = rs.evaluate_stream(rows, count="n")
    assert (e.n_rows, e.roc_auc(), e.confusion(0.3).tp) == (4 * 10**12, 0.75, 2 * 10**12)
    assert e.confusion(0.3).mcc == approx(1 / math.sqrt(3))
    assert 0 < e.interval("roc_auc").stderr < 1e-6
    assert 0 < e.interval("ks").stderr < 1e-6


@pytest.mark.parametrize("scale", [1e-120, 1e-9, 7, 1e120])
def test_scaling_the_weights_changes_nothing(scale):
    y, p = sample("balanced", 3_000)
    w = sigmoid(np.random.default_rng(3).normal(size=len(y)))
    plain, scaled = rs.evaluate(y, p, w, bins=2000), rs.evaluate(y, p, w * scale, bins=2000)
    assert scaled.scalars() == approx(plain.scalars(), rel=1e-9)
    for name in ["roc_auc", "average_precision", "log_loss", "recall", "mcc", "ece"]:
        a, b = plain.interval(name, draws=50), scaled.interval(name, draws=50)
        assert (b.low, b.high, b.stderr) == approx((a.low, a.high, a.stderr), rel=1e-6)


def test_a_weightless_row_leaves_no_trace():
    e = rs.evaluate([0, 1, 1], [0.2, 0.7, math.inf], [1, 1, 0])
    assert e.roc_curve().thresholds.tolist() == [math.inf, 0.7, 0.2]
    assert (e.n_rows, e.brier()) == (3, approx(0.065))


@pytest.mark.parametrize(
    ("labels", "scores", "reason"),
    [
        ([], [], "no rows"),
        ([0, 0], [0.1, 0.2], "no positives"),
        ([1, 1], [0.1, 0.2], "no negatives"),
    ],
)
def test_undefined_is_nan_with_a_reason_and_stops_nothing(labels, scores, reason):
    for e in (rs.evaluate(labels, scores), rs.evaluate_stream({"label": labels, "score": scores})):
        assert math.isnan(e.roc_auc())
        assert reason in e.roc_auc().reason
        assert reason in e.interval("roc_auc").reason
        assert reason in e.cost_curve().at(0.5).reason
        assert reason in repr(e)
        assert reason in e.advice()
        assert json.loads(json.dumps(e.summary(), allow_nan=False))["roc_auc"]["value"] is None
        for curve in (e.roc_curve().hull(), e.croc_curve(), e.gains_curve(), e.band("pr")):
            assert curve.to_table().num_rows
        assert e.pr_curve().to_table().num_rows == e.score_distribution().low.size == len(labels)
        assert e.top(k=1).n_flagged == min(len(labels), 1)
        assert e.to_table()["n_rows"].to_pylist() == [len(labels)]


def test_the_default_threshold_is_for_probabilities_only():
    assert len(rs.evaluate([0, 1], [0.2, 0.7]).summary()["confusion"]) == 1
    assert rs.evaluate([0, 1], [520, 710]).summary()["confusion"] == []
    assert rs.evaluate([0, 1], [520, 710], thresholds=600).confusion().tp == 1


def test_lower_is_positive_speaks_the_users_units():
    e = rs.evaluate([1, 1, 0], [-9.5, -7, -3], lower_is_positive=True, thresholds=[-7, -8])
    assert e.roc_curve().thresholds.tolist() == [-math.inf, -9.5, -7, -3]
    assert (e.confusion(-7).tp, e.confusion(-8).tp, e.mean_score, e.roc_auc()) == (2, 1, -6.5, 1)
    assert "lower_is_positive" in e.brier().reason


def test_results_cannot_be_changed_through_a_curve():
    with pytest.raises(ValueError, match="read-only"):
        rs.evaluate([0, 1], [0.2, 0.7]).roc_curve().tpr[0] = 1


def test_progress_goes_to_standard_error(capsys):
    rs.evaluate_stream({"label": [0, 1], "score": [0.2, 0.7]}, progress=True)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lable": "y"}, "Did you mean 'label'"),
        ({"bins": 1}, "from 2 to 4,194,304"),
        ({"bins": 10**9}, "from 2 to 4,194,304"),
        ({"bins": [0.5, 0.1]}, "increasing edges"),
        ({"thresholds": [math.nan]}, "must be a number"),
        ({"thresholds": range(10**9)}, "at most 100,000"),
        ({"missing": "skip"}, "'drop'"),
        ({"memory_limit": "lots"}, "2GB"),
        ({"threads": 0}, "threads"),
        ({"logits": "no"}, "True or False"),
        ({"score": [0.1, 0.2]}, "column name"),
        ({"exact": True, "bins": [0.5]}, "fixed edges"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rs.InputError, match=message):
        rs.evaluate_stream({"label": [0, 1], "score": [0.2, 0.7]}, **options)


@pytest.mark.parametrize("first_odd", [0, 1_500, 140_000])
def test_odd_rows_amid_plain_ones(first_odd):
    y, p = sample("balanced", 300_000)
    y, odd = y.astype(np.int64), np.arange(first_odd, len(y), 9_001)
    kept = np.delete(y, [*odd, *odd + 1]), np.delete(p, [*odd, *odd + 1])
    y[odd], p[odd + 1] = 7, math.nan
    e = rs.evaluate_stream({"label": y, "score": p}, ignore=7, missing="drop", bins=999)
    clean = rs.evaluate(*kept, bins=999)
    assert (e.n_unlabelled, e.n_dropped, e.n_rows) == (len(odd), len(odd), clean.n_rows)
    assert e.roc_curve().to_table() == clean.roc_curve().to_table()
    assert e.log_loss() == approx(clean.log_loss(), rel=1e-13)
    with pytest.raises(rs.InputError, match=f"row {first_odd + 2} "):
        rs.evaluate_stream({"label": y, "score": p}, ignore=7)


def test_one_count_at_one_threshold_where_float_types_mix():
    parts = [{"label": [0, 1], "score": np.array([0.2, 0.7], kind)} for kind in ("f4", "f8")]
    for bins in (None, 2):
        e = rs.evaluate_stream(parts, thresholds=0.7, bins=bins)
        assert e.confusion(0.7).tp == 2
        for row in e.threshold_table().to_pylist():
            assert e.confusion(row["threshold"]).tp == row["tp"]


@pytest.mark.parametrize(
    "options", [{}, {"by": "g"}, {"exact": True}, {"exact": True, "memory_limit": "4MB"}]
)
def test_one_thread_means_one(options, monkeypatch):
    y, p = sample("sliver", 700_000)
    rows = {"label": y, "score": p, "other": p / 2, "g": np.arange(len(y)) % 300}
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    assert rs.evaluate_stream(rows, threads=1, **options).n_rows == len(y)
    assert len(rs.compare(rows, scores=["score", "other"], threads=1, **options)) == 2
