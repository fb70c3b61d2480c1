import copy
import math
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from data import sample
from pytest import approx
from sklearn.metrics import roc_auc_score

import rocstream as rs
from rocstream.accumulate.bin_table import BinTable

GOOD = {"label": [0, 1, 0, 1], "score": [0.1, 0.4, 0.5, 0.8]}


def started(**options):
    evaluator = rs.Evaluator(**options)
    evaluator.update(GOOD)
    return evaluator


def test_a_result_is_a_snapshot():
    evaluator = started()
    before = evaluator.result()
    evaluator.update_arrays([1], [0.05])
    assert (before.n_rows, before.roc_auc(), evaluator.result().roc_auc()) == (4, 0.75, 0.5)
    evaluator.reset()
    evaluator.update_arrays(["no", "yes"], [0.1, 0.2])
    assert (before.n_rows, evaluator.result().n_rows) == (4, 2)


def test_a_caller_may_reuse_its_buffers():
    scores, evaluator = np.empty(2), rs.Evaluator()

    def batches():
        for pair in ([0.1, 0.4], [0.5, 0.8]):
            scores[:] = pair
            yield {"label": [0, 1], "score": scores, "g": [1, 1]}

    for batch in batches():
        evaluator.update(batch)
    assert evaluator.result().roc_auc() == 0.75
    assert rs.evaluate_stream(batches(), by="g", exact=True).slices[1].roc_auc() == 0.75
    scores[:] = [0.1, 0.2]
    e = rs.evaluate([0, 1], scores)
    scores[:] = [0.9, 0.8]
    assert e.roc_curve().thresholds.tolist() == [math.inf, 0.2, 0.1]


def failing_stream():
    yield GOOD
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "act",
    [
        lambda e: e.update({"label": [0, 2], "score": [0.1, 0.2]}),
        lambda e: e.update({"label": [-1, 1], "score": [0.1, 0.2]}),
        lambda e: e.update([GOOD, {"label": [0], "score": [math.nan]}]),
        lambda e: e.update(pa.concat_tables([pa.table(GOOD), pa.table(GOOD | {"label": [3] * 4})])),
        lambda e: e.update(failing_stream()),
        lambda e: e.update("no-such-file.parquet"),
        lambda e: e.update_arrays([0, 1], [0.1]),
        lambda e: e.update_arrays([0, 1], [0.1, 0.2], [1, -1]),
        lambda e: e.merge(started(logits=True)),
        lambda e: e.merge("day.rocstream"),
    ],
)
def test_failure_changes_nothing(act):
    evaluator = started()
    with pytest.raises((rs.InputError, KeyboardInterrupt)):
        act(evaluator)
    assert evaluator.result().summary() == started().result().summary()


def test_an_interrupted_fold_loses_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    evaluator = started()
    with monkeypatch.context() as patch:
        patch.setattr(BinTable, "arguments", interrupt)
        with pytest.raises(KeyboardInterrupt):
            evaluator.result()
    assert evaluator.result().summary() == started().result().summary()


def test_a_failed_update_teaches_no_labels():
    evaluator = rs.Evaluator()
    with pytest.raises(rs.InputError):
        evaluator.update_arrays([-1, 1], [0.1, math.nan])
    evaluator.update(GOOD)
    assert evaluator.result().n_rows == 4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("logits", True),
        ("lower_is_positive", True),
        ("thresholds", [0.3]),
        ("bins", [0.2, 0.6]),
        ("positive", 0),
        ("ignore", 7),
        ("missing", "drop"),
        ("weight", "score"),
        ("count", "label"),
        ("by", "label"),
    ],
)
def test_a_merge_names_the_setting_that_differs(name, value):
    for pair in ([started(), started(**{name: value})], [started(**{name: value}), started()]):
        with pytest.raises(rs.InputError, match=f"different {name}"):
            rs.merge(pair)


def test_different_models_do_not_merge_but_arrays_have_no_names():
    table = {"label": [0, 1], "old": [0.1, 0.2], "new": [0.3, 0.4]}
    old, new = (rs.evaluate_stream(table, score=name) for name in ("old", "new"))
    with pytest.raises(rs.InputError, match="different score: 'old' and 'new'"):
        rs.merge([old, new])
    assert rs.merge([rs.evaluate([0, 1], [0.5, 0.6]), old]).summary()["score"] == "old"


def test_batches_with_and_without_weights():
    evaluator = started()
    evaluator.update_arrays([0, 1], np.float32([0.9, 0.3]), [2, 3])
    weights = [1, 1, 1, 1, 2, 3]
    whole = rs.evaluate([*GOOD["label"], 0, 1], [*GOOD["score"], 0.9, 0.3], weights)
    for name in ("roc_auc", "recall"):
        a, b = evaluator.result().interval(name), whole.interval(name)
        assert (a.value, a.stderr) == approx((b.value, b.stderr))


def test_large_updates_and_many_small_ones():
    y, p = sample("rounded", 2_200_000)
    large, small = rs.Evaluator(), rs.Evaluator()
    large.update_arrays(y, p)
    for start in range(0, len(y), 250):
        small.update_arrays(y[start : start + 250], p[start : start + 250])
    assert (
        large.result().roc_auc()
        == small.result().roc_auc()
        == approx(roc_auc_score(y, p), abs=1e-12)
    )


def test_threads_may_share_an_evaluator():
    evaluator = rs.Evaluator()

    def work(i):
        evaluator.update(GOOD if i % 3 else [GOOD])
        evaluator.merge(started())
        return evaluator.result().n_rows

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(work, range(100))) == 800


def test_merging_with_itself_doubles():
    evaluator = started()
    evaluator.merge(evaluator)
    assert evaluator.result().n_rows == 8


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda e: pickle.loads(pickle.dumps(e))]
)
def test_a_copy_goes_on_by_itself(clone):
    evaluator = started(score=pc.negate(pc.field("score")))
    twin = clone(evaluator)
    twin.update(GOOD)
    assert (twin.result().n_rows, twin.result().roc_auc(), evaluator.result().n_rows) == (
        8,
        0.25,
        4,
    )


@pytest.mark.parametrize("label_type", [bool, np.int8, np.int64, np.float32])
def test_plain_little_updates_are_checked_like_any_other(label_type):
    y, p = sample("rounded", 4_000)
    y, evaluator = y.astype(label_type), rs.Evaluator()
    for start in range(0, 4_000, 100):
        labels, scores = y[start : start + 100], p[start : start + 100]
        evaluator.update_arrays(labels[::2], scores[::2].astype("f4" if start % 700 else "f8"))
        evaluator.update(
            pa.record_batch({"label": labels[1::2], "score": scores[1::2].astype("f4")})
        )
        with pytest.raises(rs.InputError, match="row 100 "):
            evaluator.update_arrays(labels, np.float32([*scores[1:], math.nan]))
    with pytest.raises(rs.InputError, match="third value"):
        evaluator.update_arrays(np.int8([0, 2]), np.float32([0.1, 0.2]))
    assert (evaluator.result().n_rows, evaluator.result().n_positive) == (4_000, y.sum())
    assert evaluator.result().brier() == approx(((p - y) ** 2).mean())
    evaluator.reset()
    evaluator.update_arrays(np.int8([-1, 1]), np.float32([0.1, 0.2]))
    with pytest.raises(rs.InputError, match="third value"):
        evaluator.update_arrays(np.int8([0, 1]), np.float32([0.1, 0.2]))


def test_a_filter_holds_for_every_update_and_pickles():
    rows = {"label": [0, 1, 0, 1], "score": [0.1, 0.4, 0.9, 0.8], "os": list("aabb")}
    evaluator = rs.Evaluator(filter="os == a")
    evaluator.update(rows)
    evaluator = pickle.loads(pickle.dumps(evaluator))
    evaluator.update(pa.record_batch(rows))
    assert (evaluator.result().n_rows, evaluator.result().roc_auc()) == (4, 1)
    with pytest.raises(rs.InputError, match="no columns for by, count, total, cluster or filter"):
        evaluator.update_arrays([0], [0.5])


def test_slices_times_thresholds_and_draws_have_limits():
    rows = {"label": [0, 1] * 2_000, "score": [0.5] * 4_000, "g": range(4_000)}
    with pytest.raises(rs.InputError, match="limit of 10,000,000"):
        rs.evaluate_stream(rows, by="g", thresholds=np.linspace(0, 1, 30_000))
    with pytest.raises(rs.InputError, match="limit of 10,000,000"):
        rs.Evaluator(by="g", thresholds=np.linspace(0, 1, 30_000)).update(rows)
    with pytest.raises(rs.InputError, match="from 10 to 100,000"):
        rs.evaluate([0, 1], [0.1, 0.2]).interval("f1", draws=10**8)


@pytest.mark.parametrize(
    "keys", [lambda n: np.arange(n), lambda n: pa.array(np.arange(n)).dictionary_encode()]
)
def test_a_one_row_update_does_no_work_for_each_slice(keys):
    def allocated(n):
        rows = pa.table({"label": np.arange(n) % 2, "score": np.zeros(n), "g": keys(n)})
        evaluator = rs.Evaluator(by="g")
        evaluator.update(rows)
        evaluator.result()
        evaluator.update(rows[:1])
        tracemalloc.start()
        evaluator.update(rows[5:6])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert allocated(50_000) < 1.5 * allocated(2_000)
