"""Exact answers, in memory and past it."""

import os
import tempfile

import numpy as np
import pyarrow as pa
import pytest
from data import sample
from pytest import approx
from sklearn.metrics import average_precision_score, roc_auc_score

import rocstream as rs


def table_of(shape, n=300_000, **keywords):
    labels, scores = sample(shape, n, **keywords)
    random = np.random.default_rng(5)
    weights, copies = random.exponential(size=n), random.integers(0, 4, n)
    return pa.table({"label": labels, "score": scores, "w": weights, "n": copies, "g": copies % 2})


def assert_exact(e, table, weights=None):
    y, p = table["label"].to_numpy(), table["score"].to_numpy().astype(float)
    assert e.roc_auc() == approx(roc_auc_score(y, p, sample_weight=weights), abs=1e-12)
    expected = average_precision_score(y, p, sample_weight=weights)
    assert e.average_precision() == approx(expected, abs=1e-12)
    assert e.roc_auc().exact
    assert e.average_precision().exact


@pytest.mark.parametrize("limit", ["1GB", "1MB"])
@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ("balanced", np.float32, {}),
        ("margin", np.float64, {"weight": "w"}),
        ("mostly-zero", np.float64, {}),
        ("saturated", np.float64, {"weight": "w", "count": "n"}),
        ("click-rate", np.float32, {"count": "n"}),
    ],
)
def test_exact_in_one_pass(shape, dtype, options, limit, tmp_path):
    table = table_of(shape, 450_000, dtype=dtype)
    weights = np.prod([table[column] for column in options.values()], axis=0) if options else None
    for source in (table.to_reader(20_000), table):
        e = rs.evaluate_stream(
            source, exact=True, memory_limit=limit, spill_dir=tmp_path, **options
        )
        assert_exact(e, table, weights)
    assert (len(e.roc_curve().fpr) > 65_537) == (limit == "1GB")
    assert os.listdir(tmp_path) == []


def test_exact_over_mixed_float_types():
    parts = [table_of("balanced", 80_000, seed=i, dtype=t) for i, t in enumerate("fdffd")]
    e = rs.evaluate_stream(iter(parts), exact=True, memory_limit="1MB")
    assert_exact(e, pa.concat_tables(parts, promote_options="permissive"))


@pytest.mark.parametrize("shape", ["click-rate", "rounded", "balanced"])
def test_arrays_are_exact_on_any_number_of_threads(shape, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(5), raising=False)
    table = table_of(shape)
    assert_exact(e := rs.evaluate(table["label"], table["score"]), table)
    assert e.roc_curve().thresholds[1:].tolist() == np.unique(table["score"])[::-1].tolist()
    assert_exact(rs.evaluate(table["label"], table["score"], table["w"]), table, table["w"])


def test_exact_results_merge_exactly_unless_one_spilled():
    table = table_of("balanced")
    halves = [table[:150_000], table[150_000:]]
    assert_exact(rs.merge(rs.evaluate_stream(half, exact=True) for half in halves), table)
    merged = rs.merge(rs.evaluate_stream(half, exact=True, memory_limit="1MB") for half in halves)
    assert merged.roc_auc().error_bounds == rs.evaluate_stream(table).roc_auc().error_bounds


def test_exact_slices_where_they_fit():
    table = table_of("balanced", 50_000)
    odd = table.filter(table["g"].to_numpy() == 1)
    assert_exact(rs.evaluate_stream(table, exact=True, by="g").slices[1], odd)
    cramped = rs.evaluate_stream(table, exact=True, by="g", memory_limit="1MB")
    assert (
        cramped.slices[1].roc_auc().error_bounds
        == rs.evaluate_stream(odd, bins=4096).roc_auc().error_bounds
    )


def test_an_evaluator_is_exact_until_its_limit():
    table = table_of("balanced", 30_000)
    evaluator = rs.Evaluator(exact=True, memory_limit="1MB")
    evaluator.update(table[:4_000])
    evaluator.update([table[4_000:9_000]])
    for source in (table, [table]):
        with pytest.raises(rs.InputError, match=r"memory_limit.*evaluate_stream"):
            evaluator.update(source)
    assert_exact(evaluator.result(), table[:9_000])


def test_ties_cost_an_evaluator_no_memory():
    table, evaluator = table_of("rounded"), rs.Evaluator(exact=True, memory_limit="1MB")
    evaluator.update(table)
    assert_exact(evaluator.result(), table)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_the_spill_file_goes_away_on_any_error(error, tmp_path, monkeypatch):
    opened, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **k: opened.append(make(**k)) or opened[-1]
    )

    def batches():
        yield table_of("balanced", 100_000)
        raise error

    with pytest.raises(error):
        rs.evaluate_stream(batches(), exact=True, memory_limit="1MB", spill_dir=tmp_path)
    assert [file.closed for file in opened] == [True]
    assert os.listdir(tmp_path) == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: SIM115
    with pytest.raises(rs.RocstreamError, match=r"No space left on device.*spill_dir"):
        rs.evaluate_stream(table_of("balanced"), exact=True, memory_limit="1MB")


@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"count": "n"}])
def test_a_spilled_stream_keeps_its_intervals_and_searches(options):
    table = table_of("sliver", 1_000_000)
    spilled = rs.evaluate_stream(table.to_reader(), exact=True, memory_limit="8MB", **options)
    held = rs.evaluate_stream(table, exact=True, **options)
    assert not spilled.ks().exact
    for name in ("roc_auc", "average_precision"):
        assert spilled.interval(name).stderr == approx(held.interval(name).stderr, rel=0.1)
    assert spilled.best_threshold("f1").f1 == approx(held.best_threshold("f1").f1, abs=1e-4)
