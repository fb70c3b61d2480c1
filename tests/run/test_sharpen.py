"""Bins that are too coarse get sharper, in a second pass or in the first."""

import math
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data import CROWDED, SHAPES, sample
from pytest import approx
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import rocstream as rs
from rocstream.run import job
from rocstream.run.runner import Runner
from rocstream.sources.source import Source


def table_of(shape, n=400_000, **keywords):
    labels, scores = sample(shape, n, **keywords)
    random = np.random.default_rng(5)
    weights, copies = random.exponential(size=n), random.integers(0, 4, n)
    return pa.table({"label": labels, "score": scores, "w": weights, "n": copies, "g": copies % 2})


@pytest.fixture(scope="module")
def sliver():
    return table_of("sliver", 1_000_000)


@pytest.fixture
def passes(monkeypatch):
    made, run = [], Runner.run
    monkeypatch.setattr(
        Runner, "run", lambda *args, **how: made.append(args[1]) or run(*args, **how)
    )
    return made


def assert_meets(e, table, weights=None, tolerance=1e-4):
    for area, truth in (
        (e.roc_auc(), roc_auc_score),
        (e.average_precision(), average_precision_score),
    ):
        low, high = area.error_bounds
        exact = truth(table["label"], table["score"], sample_weight=weights)
        assert low - 1e-12 <= exact <= high + 1e-12
        assert high - low <= 2 * tolerance


def assert_true_points(e, table, sign=1):
    curve, y, scores = e.roc_curve(), table["label"].to_numpy(), sign * table["score"].to_numpy()
    for rate, own in (curve.tpr, np.sort(scores[y == 1])), (curve.fpr, np.sort(scores[y == 0])):
        passing = len(own) - own.searchsorted((sign * curve.thresholds).astype(own.dtype))
        np.testing.assert_allclose(rate, passing / len(own), atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_only_crowded_scores_are_read_again(shape, passes, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    e = rs.evaluate_stream(table := table_of(shape), threads=2)
    assert len(passes) == (2 if shape in CROWDED else 1)
    assert_meets(e, table)
    assert_true_points(e, table)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_searches_find_the_best_in_a_pile_at_100(dtype):
    table = table_of("percent", dtype=dtype)
    fpr, tpr, _ = roc_curve(table["label"], table["score"], drop_intermediate=False)
    e, truth = rs.evaluate_stream(table), tpr[fpr <= 1e-3].max()
    found = e.best_threshold("recall", max_fpr=1e-3)
    assert found.recall <= truth <= found.recall + found.shortfall + 1e-12 < truth + 1e-3
    exact = rs.evaluate(table["label"], table["score"])
    for k in (500, 30_000):
        assert e.top(k).n_flagged == approx(exact.top(k).n_flagged, abs=100)


@pytest.mark.parametrize("amount", [{"weight": "w"}, {"count": "n"}])
def test_weights_and_counts(sliver, amount):
    assert_meets(rs.evaluate_stream(sliver, **amount), sliver, sliver[next(iter(amount.values()))])


def test_lower_is_positive_and_rows_that_are_left_out(sliver):
    labels = pa.array(sliver["label"].to_numpy(), mask=sliver["n"].to_numpy() == 3)
    e = rs.evaluate_stream(table := sliver.set_column(0, "label", labels), lower_is_positive=True)
    assert e.roc_auc() < 0.5
    assert_true_points(e, table.drop_null(), sign=-1)


def test_a_sliver_inside_a_sliver_takes_one_more_pass(passes):
    y, z = sample("margin", 600_000)
    scores = 0.3 + z * np.resize([1e-13, 1e-13, 1e-6, 1e-6, 0.02], len(z))
    assert_meets(rs.evaluate_stream(table := {"label": y, "score": scores}), table)
    assert len(passes) == 3


def test_a_tighter_tolerance_is_met():
    assert_meets(
        rs.evaluate_stream(table := table_of("balanced"), tolerance=1e-6), table, None, 1e-6
    )


def test_slices_are_sharpened_and_saved(sliver, tmp_path):
    rs.evaluate_stream(sliver, by="g").save(tmp_path / "e")
    e = rs.load(tmp_path / "e")
    for key, row in enumerate(e.to_table().to_pylist()):
        own = sliver.filter(sliver["g"].to_numpy() == key)
        assert_meets(e.slices[key], own, tolerance=1e-3)
        assert_true_points(e.slices[key], own)
        exact = rs.evaluate(own["label"], own["score"]).interval("roc_auc")
        assert (row["roc_auc_ci_low"], row["roc_auc_ci_high"]) == approx(
            (exact.low, exact.high), abs=1e-5
        )


@pytest.mark.parametrize("name", ["roc_auc", "average_precision", "ks", "bedroc", "mean_score"])
def test_intervals_read_the_sharper_bins(sliver, name):
    exact = rs.evaluate(sliver["label"], sliver["score"]).interval(name)
    assert rs.evaluate_stream(sliver).interval(name).stderr == approx(exact.stderr, rel=0.1)


def test_a_merge_goes_by_the_ordinary_bins(sliver):
    sharp, plain = rs.evaluate_stream(sliver), rs.evaluate_stream(sliver, tolerance=None)
    merged = rs.merge([sharp, sharp]).score_distribution()
    np.testing.assert_array_equal(merged.positives, 2 * plain.score_distribution().positives)


def test_a_sliver_that_cannot_be_read_again_gives_no_number(sliver):
    exact = roc_auc_score(sliver["label"], sliver["score"])
    for e in (rs.evaluate_stream(sliver.to_reader()), rs.evaluate_stream(sliver, tolerance=None)):
        auc = e.roc_auc()
        assert math.isnan(auc)
        assert auc.error_bounds[0] < exact < auc.error_bounds[1]
        assert "exact=True" in auc.reason
        assert e.brier() > 0
        assert not e.check("roc_auc > 0")
        assert "nan" not in e.advice(["top", "costs"])
        assert "too coarse" in e.band("roc", draws=20).reason
        for search in (e.best_threshold, lambda e=e: e.top(fraction=0.3)):
            with pytest.raises(rs.InputError, match=r"too coarse for this search.*exact=True"):
                search()


def test_bins_of_the_users_own_turn_the_rule_off(sliver, passes):
    e = rs.evaluate_stream(sliver, bins=65_536)
    assert e.roc_auc().error_bounds[1] - e.roc_auc() > 0.01
    assert e.best_threshold("f1").shortfall > 0.01
    assert "too coarse" in e.interval("roc_auc").reason
    assert len(passes) == 1


@pytest.mark.parametrize("change", [lambda t: t[1:], lambda t: t.set_column(0, "label", t["g"])])
def test_a_file_that_changes_between_passes_is_noticed(sliver, change, tmp_path, monkeypatch):
    path, first_pass = tmp_path / "a.parquet", job.first_pass
    pq.write_table(sliver, path)

    def then_rewrite(*args):
        views = first_pass(*args)
        pq.write_table(change(sliver), path)
        monkeypatch.setattr(Source, "confirm", lambda _: None)  # as for a frame that is recomputed
        return views

    monkeypatch.setattr(job, "first_pass", then_rewrite)
    with pytest.raises(rs.InputError, match="changed between two passes"):
        rs.evaluate_stream(path)


@pytest.mark.parametrize(("scale", "options"), [(1, {}), (0.07, {}), (1, {"weight": "w"})])
def test_signed_scores_meet_the_tolerance_on_a_stream(scale, options):
    table = table_of("rare-margin", 3_000_000, dtype=np.float32)
    table = table.set_column(1, "score", pa.array(table["score"].to_numpy() * np.float32(scale)))
    e = rs.evaluate_stream(table.to_reader(10_000), **options)
    low, high = (
        rs.evaluate_stream(table, tolerance=None, **options).average_precision().error_bounds
    )
    assert high - low > 2e-4
    assert_meets(e, table, table["w"] if options else None)


def test_the_operating_range_is_withheld_where_a_bin_hides_its_end():
    y, z = sample("margin", 500_000)
    rows = pa.table({"label": y & (z > 1), "score": np.where(z > 0, 9 + 1e-12 * z, z / 9)})
    e = rs.evaluate_stream(rows.to_reader())
    assert np.isnan(e.cost_curve().operating_range).all()
    assert "nan" not in e.advice("costs")


def test_a_short_list_from_a_pile_is_refused_and_not_empty():
    e = rs.evaluate_stream(table_of("percent").to_reader())
    with pytest.raises(rs.InputError, match="twice as many rows"):
        e.top(k=100)


def test_one_ranking_on_two_scales_is_better_nowhere():
    y, p = sample("balanced", 400_000)
    a, b = (rs.evaluate_stream({"label": y, "score": s}).cost_curve() for s in (p, 100 * p))
    assert a.better_than(b) == b.better_than(a) == []
    assert (
        rs.compare({"label": y, "a": p, "b": 100 * p}, scores=["a", "b"])
        .difference("a", "b")
        .p_value
        > 0.05
    )


def test_exact_past_its_limit_is_no_coarser_than_the_default():
    y, p = sample("balanced", 300_000)
    steps = np.random.default_rng(1).integers(1, 1000, len(y))
    rows = {"label": y, "score": np.where(steps < 300, p - 0.5, steps + p * 1e-6)}
    assert rs.evaluate_stream(rows, exact=True, memory_limit="1MB").top(k=100).n_flagged > 90
