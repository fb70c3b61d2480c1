"""Paired differences of every measure for independent rows, against a bootstrap of the rows."""

import numpy as np
import pytest
from data import sample, sigmoid
from pytest import approx

import rocstream as rs
from rocstream.evaluation import view_of
from rocstream.metrics.measures import MEASURES, WITHIN_GROUPS, compute, named

NAMES = [name for name in MEASURES if name not in WITHIN_GROUPS and name != "enrichment"]
NAMES += ["roc_auc(max_fpr=0.1)", "recall(threshold=0.2)", "enrichment(fraction=0.3)"]
NAMES += ["f_score(beta=2, threshold=0.7)", "ece(bins=5, strategy=uniform)"]


def models(n, seed=0):
    random = np.random.default_rng(seed)
    z = random.normal(-0.5, 1.5, n)
    old, new = (
        sigmoid(0.6 * z + random.normal(0.5, 0.6, n)),
        sigmoid(z + random.normal(-0.6, 0.4, n)),
    )
    return {"label": random.random(n) < sigmoid(z), "old": old, "new": new, "w": random.random(n)}


def differences(rows, copies, weight):
    mass = copies * (rows["w"] if weight else 1)
    views = [view_of(rs.evaluate(rows["label"], rows[model], mass)) for model in ("new", "old")]
    return [
        np.subtract(*(compute(v, name, **given) for v in views))
        for name, given in map(named, NAMES)
    ]


@pytest.mark.parametrize("weight", [None, "w"])
def test_against_a_bootstrap_of_the_rows(weight):
    rows, random = models(4_000), np.random.default_rng(1)
    c = rs.compare(rows, scores=["old", "new"], weight=weight)
    found = [c.difference("new", "old", name) for name in NAMES]
    assert [d.value for d in found] == approx(differences(rows, np.ones(4_000), weight))
    drawn = [differences(rows, random.poisson(1, 4_000), weight) for _ in range(400)]
    stderrs = dict(zip(NAMES, np.std(drawn, axis=0), strict=True))
    assert {n: d.stderr for n, d in zip(NAMES, found, strict=True)} == approx(
        stderrs, rel=0.15, abs=1e-9
    )


def test_recall_is_mcnemar_s_test():
    rows = models(50_000)
    moved = ((rows["new"] >= 0.3) * 1 - (rows["old"] >= 0.3))[rows["label"]]
    c = rs.compare(rows, scores=["old", "new"], thresholds=0.3)
    d = c.difference("new", "old", "recall", threshold=0.3)
    assert (d.value, d.stderr) == approx(
        (moved.mean(), moved.std() / np.sqrt(len(moved))), rel=0.02
    )
    assert c.difference("old", "new", "recall").stderr == d.stderr


def test_a_slight_recalibration_is_told_by_the_means():
    y, p = sample("balanced", 20_000)
    c = rs.compare({"label": y, "old": p, "new": p * 0.999}, scores=["old", "new"])
    moved = -0.001 * p - c.difference("new", "old", "calibration_ratio").value * y
    stderr = moved.std(ddof=1) / y.mean() / np.sqrt(len(y))
    assert c.difference("new", "old", "calibration_ratio").stderr == approx(stderr)


def test_slices_rules_tables_and_saved_files_take_any_measure(tmp_path):
    rows = models(6_000) | {"os": np.arange(6_000) % 2}
    rs.compare(rows, scores=["old", "new"], by="os").save(tmp_path / "c")
    c = rs.load(tmp_path / "c")
    alone = rs.compare({k: v[1::2] for k, v in rows.items()}, scores=["old", "new"])
    for name in ("normalized_entropy", "precision(threshold=0.4)", "bedroc"):
        stderr = alone.difference("new", "old", name).stderr
        assert c.slices[1].difference("new", "old", name).stderr == approx(stderr)
        assert c.to_table(metrics=[name])["stderr"][-1].as_py() == approx(stderr)
    assert c.slices[1].cost_band("new", "old").low == approx(alone.cost_band("new", "old").low)
    assert c.check("difference.precision(threshold=0.4).low > 0 in every slice")
    assert not c.check("difference.recall(threshold=0.4).high > 0")


@pytest.mark.parametrize("cluster", [None, "user"])
def test_a_model_does_not_differ_from_its_rounded_copy(cluster):
    p_values = []
    for seed in range(8):
        y, p = sample("balanced", 30_000, seed)
        rows = {"label": y, "old": p, "new": p.astype(np.float32), "user": np.arange(len(y)) % 999}
        c = rs.compare(rows, scores=["old", "new"], cluster=cluster)
        names = ("roc_auc", "bedroc", "croc_auc", "roc_auc(max_fpr=0.1)", "ks")
        p_values += [c.difference("new", "old", name).p_value for name in names]
    assert np.mean(np.array(p_values) < 0.05) <= 0.05


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_weights_that_cannot_be_squared_give_a_reason(scale):
    rows = models(500)
    c = rs.compare(rows | {"w": rows["w"] * scale}, scores=["old", "new"], weight="w")
    for found in (c.difference("new", "old", "f1"), c.cost_band("new", "old"), c["new"].band()):
        assert "too extreme" in found.reason
