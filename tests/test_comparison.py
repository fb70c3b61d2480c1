"""Paired differences, and the gates on one model or two."""

import math
import os
import pickle
import tempfile
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from data import sample, sigmoid
from naive import Naive, delong_variance
from pytest import approx
from sklearn.metrics import roc_auc_score

import rocstream as rs

METRICS = ("roc_auc", "average_precision", "log_loss", "brier")


def models(n, seed=0, noise=(1.0, 0.7), slices=3):
    y, z = sample("margin", n, seed)
    random = np.random.default_rng([seed, 2])
    old, new = (
        sigmoid(z + random.normal(0, spread, n)).round(3).clip(0.001, 0.999) for spread in noise
    )
    extra = {"g": random.integers(0, slices, n), "w": random.uniform(0.2, 3, n)}
    return pa.table({"label": y, "old": old, "new": new} | extra)


def compared(source, **options):
    return rs.compare(source, scores=["old", "new"], **options)


def test_paired_delong_and_losses():
    table = models(600)
    y, old, new = (table[name].to_numpy() for name in ("label", "old", "new"))
    c = compared(table)
    pairs = zip(Naive(y, new).placements(), Naive(y, old).placements(), strict=True)
    d = c.difference("new", "old", "roc_auc")
    assert d.value == approx(roc_auc_score(y, new) - roc_auc_score(y, old))
    assert d.stderr**2 == approx(delong_variance(*(a - b for a, b in pairs)))
    gaps = (new - y) ** 2 - (old - y) ** 2
    d, back = c.difference("new", "old", "brier"), c.difference("old", "new", "brier")
    assert (d.value, d.stderr) == approx((gaps.mean(), gaps.std(ddof=1) / math.sqrt(len(y))))
    assert (back.low, back.p_value) == approx((-d.high, d.p_value))


@pytest.mark.parametrize("weight", [None, "w"])
def test_standard_errors_match_the_spread_over_samples(weight):
    results = [compared(models(2_000, seed), weight=weight) for seed in range(200)]
    for metric in METRICS:
        differences = [c.difference("new", "old", metric) for c in results]
        spread = np.std([d.value for d in differences])
        assert np.mean([d.stderr for d in differences]) == approx(spread, rel=0.15), metric
    bands = [c.cost_band("new", "old") for c in results]
    spread = np.std([band.value[20:81] for band in bands], axis=0).mean()
    assert np.mean([(b.high - b.value)[20:81] / 1.96 for b in bands]) == approx(spread, rel=0.35)


def test_a_one_shot_source_slices_and_three_models():
    table = models(3_000)
    table = table.append_column("copy", table["old"])
    c = rs.compare(table.to_reader(500), scores=["old", "new", "copy"], by="g", weight="w")
    alone = compared(table.filter(pc.field("g") == 1), weight="w")
    for metric in METRICS:
        a, b = (each.difference("new", "old", metric) for each in (c.slices[1], alone))
        assert (a.value, a.stderr) == approx((b.value, b.stderr))
        same = c.difference("copy", "old", metric)
        assert (same.value, same.stderr, same.p_value) == (0, 0, 1)
    rows = [
        row for row in c.to_table().to_pylist() if (row["model"], row["metric"]) == ("new", "brier")
    ]
    assert [row["g"] for row in rows] == [0, 1, 2]
    assert min(row["p_adjusted"] for row in rows) == approx(3 * min(row["p_value"] for row in rows))


@pytest.mark.parametrize(
    "options", [{"bins": 200}, {"bins": np.linspace(0, 1, 200)}, {"exact": True}]
)
def test_bins_barely_change_a_comparison(options):
    table = models(20_000)
    for metric in METRICS:
        a, b = (compared(table, **o).difference("new", "old", metric) for o in (options, {}))
        assert a.value.error_bounds[0] - 1e-12 <= b.value <= a.value.error_bounds[1] + 1e-12
        assert a.stderr == approx(b.stderr, rel=0.05)


@cache
def slivers():
    y, old = sample("sliver", 1_000_000)
    new = old + np.random.default_rng(1).normal(0, 2e-7, len(y))
    return pa.table({"label": y, "old": old, "new": new, "g": np.arange(len(y)) % 2})


@pytest.mark.parametrize("metric", METRICS[:2])
def test_slivers_are_paired_by_their_sharper_bins(metric):
    binned, exact = (compared(slivers().to_reader(), by="g", exact=e) for e in (False, True))
    for pair in (binned, exact), (binned.slices[1], exact.slices[1]):
        a, b = (c.difference("new", "old", metric) for c in pair)
        assert a.value.error_bounds[0] <= b.value <= a.value.error_bounds[1]
        assert a.stderr == approx(b.stderr, rel=0.01)


def test_by_regroups_a_comparison_without_another_pass():
    table = models(3_000).append_column("h", pa.array(np.arange(3_000) % 2))
    regrouped, direct = compared(table, by=["g", "h"]).by("h"), compared(table, by="h")
    for name in ("h", "difference", "stderr", "p_adjusted"):
        assert regrouped.to_table()[name].to_pylist() == approx(direct.to_table()[name].to_pylist())


def test_a_comparison_saves_and_pickles(tmp_path):
    c = compared(models(3_000), by="g", weight="w")
    c.save(tmp_path / "c")
    for again in (
        rs.load(tmp_path / "c"),
        rs.Comparison.load(tmp_path / "c"),
        pickle.loads(pickle.dumps(c)),
    ):
        assert again.to_table() == c.to_table()
        assert again.cost_band("new", "old").to_table() == c.cost_band("new", "old").to_table()
    c["old"].save(tmp_path / "e")
    with pytest.raises(rs.InputError, match="holds one evaluation"):
        rs.Comparison.load(tmp_path / "e")


def test_models_may_be_expressions_with_names():
    table, blend = models(1_000), (pc.field("old") + pc.field("new")) / 2
    got = rs.compare(table, scores={"live": "old", "blend": blend}).difference("blend", "live")
    expected = compared(
        table.set_column(2, "new", pc.divide(pc.add(table["old"], table["new"]), 2))
    )
    assert got == expected.difference("new", "old")


def test_a_row_that_lacks_one_score_is_dropped_for_all():
    rows = {"label": [0, 1, 1], "old": [0.1, 0.9, 0.0], "new": [0.2, 0.8, None]}
    with pytest.raises(rs.InputError, match=r"row 3 .*column 'new'"):
        compared(rows)
    c = compared(rows, missing="drop")
    assert [(e.n_rows, e.n_dropped, e.roc_auc()) for e in c.values()] == [(2, 1, 1)] * 2


def test_nothing_to_compare():
    c = compared(models(10)[:0], by="g")
    assert "no rows" in c.difference("new", "old").value.reason
    assert c.to_table().num_rows == 0
    assert not c.check("difference.brier < 1")
    with pytest.raises(rs.InputError, match="two or more"):
        rs.compare(models(10), scores=["old"])


def test_rules():
    e = rs.evaluate_stream(models(3_000), score="new", by="g")
    auc, interval = e.roc_auc(), e.interval("roc_auc")
    assert e.check([f"roc_auc >= {auc}", f"roc_auc.low>{interval.low - 1e-9}", "n_rows >= 3000"])
    assert not e.check(f"roc_auc > {auc}")
    assert not e.check(f"roc_auc.low > {interval.low + 1e-9}")
    assert e.check("recall(threshold=0) >= 1")
    assert e.check("ece(bins=5, strategy=uniform) < 0.5")
    worst = min(e.slices, key=lambda key: e.slices[key].roc_auc())
    verdict = e.check(f"roc_auc > {e.slices[worst].roc_auc()} in every slice")
    assert [failure.subject for failure in verdict.failures] == [f"g={worst}"]
    assert "no slice has 5000" in repr(e.check("roc_auc > 0 in every slice with 5000 positives"))


def test_a_rule_is_judged_at_the_unfavourable_bound():
    e = rs.evaluate(*sample("balanced", 5_000), bins=8)
    low, high = e.roc_auc().error_bounds
    assert e.check([f"roc_auc >= {low}", f"roc_auc <= {high}"])
    assert len(e.check([f"roc_auc >= {e.roc_auc()}", f"roc_auc <= {e.roc_auc()}"]).failures) == 2


def test_nan_and_empty_input_fail():
    assert not rs.evaluate([1, 1], [0.1, 0.2]).check("roc_auc >= 0")
    assert not rs.evaluate([1, 1], [0.1, 0.2]).check("roc_auc.high <= 1")
    assert not rs.evaluate([], []).check("n_dropped <= 0")


@pytest.mark.parametrize(
    "rule",
    [
        "__import__('os').getcwd() > 0",
        "roc_auc",
        "roc_auc == 1",
        "auc > 0.5",
        "roc_auc > nan",
        "roc_auc > 0 or 1",
        "difference.roc_auc > 0",
        "roc_auc > 0 in every slice",
        "brier(view=1) < 1",
        [],
    ],
)
def test_bad_rules(rule):
    with pytest.raises(rs.InputError):
        rs.evaluate([0, 1], [0.1, 0.2]).check(rule)


def test_equal_models_pass_over_many_slices_and_a_worse_one_does_not():
    rule = "difference.roc_auc.high >= 0 in every slice"
    releases = [compared(models(12_000, seed, (1, 1), 24), by="g") for seed in range(30)]
    assert sum(not c.check(rule) for c in releases) <= 3
    table = models(12_000, 0, (1, 1), 24)
    broken = np.where(table["g"].to_numpy() == 5, 0.5, table["new"])
    verdict = compared(table.set_column(2, "new", [broken]), by="g").check(rule)
    assert [failure.subject for failure in verdict.failures] == ["new, g=5"]


def test_binning_is_no_evidence_against_a_model():
    y, p = sample("balanced", 30_000)
    c = compared({"label": y, "old": p, "new": p, "g": np.zeros(len(y))}, by="g")
    assert not c.slices[0].difference("new", "old").value.exact
    assert c.check("difference.roc_auc.high >= 0 in every slice")
    assert not c.check("difference.roc_auc >= 0 in every slice")


@pytest.mark.parametrize("options", [{"bins": 65_536}, {"tolerance": None}])
def test_bins_too_coarse_to_pair_give_no_interval(options):
    c = compared(slivers(), **options)
    assert math.isnan(c.difference("new", "old").stderr)
    assert c.difference("new", "old", "brier").stderr > 0
    assert "exact=True" in repr(c.check("difference.roc_auc.low > -1"))
    assert math.isnan(c.cost_band("new", "old").value[50])


def test_four_rows_prove_nothing():
    c = compared({"label": [0, 1, 0, 1], "old": [0.5] * 4, "new": [0.1, 0.9, 0.2, 0.8]})
    assert c.difference("new", "old").p_value > 0.05


def test_a_threshold_inside_a_bin_is_judged_at_its_worst():
    e = rs.evaluate([1, 1, 1, 0], [0.55, 0.6, 0.9, 0.1], bins=[0.5, 1])
    assert e.check("recall(threshold=0.7) >= 0.9").failures[0].value == 0
    assert e.check("recall(threshold=0.5) >= 0.9")


def test_the_last_bit_decides_no_rule():
    for seed in range(50):
        y = np.arange(15) < 5
        p = np.random.default_rng(seed).random(15)
        limit = round(Naive(y, p).roc_auc(), 2)
        assert rs.evaluate(y, p).check([f"roc_auc >= {limit}", f"roc_auc <= {limit}"])


def test_infinite_logits():
    c = compared(
        {"label": [0, 1, 0], "old": [math.inf, 1, 0], "new": [math.inf, 2, 0]}, logits=True
    )
    assert math.isnan(c.difference("new", "old", "log_loss").stderr)
    assert c["old"].interval("log_loss").value == math.inf


def test_binning_hides_no_small_loss_in_a_slice():
    random, n = np.random.default_rng(0), 1_000_000
    y = random.random(n) < 0.005
    old = random.normal(size=n) + 3 * y
    rows = {"label": y, "old": old, "new": old + random.normal(0, 0.07, n), "g": np.zeros(n)}
    binned, exact = (compared(rows, by="g", exact=e).slices[0] for e in (False, True))
    for metric in METRICS[:2]:
        a, b = (c.difference("new", "old", metric) for c in (binned, exact))
        assert a.high - a.low < 2 * (b.high - b.low)
        assert (a.p_value < 0.05) == (a.high < 0) == (b.high < 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_spool_disk_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: SIM115
    with pytest.raises(rs.RocstreamError, match=r"No space left on device.*spill_dir"):
        compared(models(100).to_reader())
