"""Measures within groups, against a slow twin that takes one group at a time."""

import itertools
import math
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from data import sample
from naive import within_groups
from pytest import approx
from scipy.special import digamma

import rocstream as rs


def table(n=4_000, n_users=150, digits=1, seed=0):
    y, p = sample("balanced", n, seed)
    random = np.random.default_rng(seed)
    user = (n_users * random.random(n) ** 3).astype(int)
    return pa.table(
        {"label": y, "score": p.round(digits), "user": user, "os": random.integers(3, size=n)}
    )


def measured(e, k=None):
    aucs = {weight: e.group_auc(weight) for weight in ("rows", "equal", "positives")}
    return aucs | {"ndcg": e.ndcg(k), "mrr": e.mrr()}


def expected(rows, k=None, weight=None):
    columns = (rows[name].to_numpy() for name in ("label", "score", "user"))
    return approx(within_groups(*columns, weight, k), rel=1e-11)


@pytest.mark.parametrize(("digits", "k"), [(0, 1), (1, 5), (1, None), (9, 100), (9, None)])
def test_against_the_slow_twin(digits, k):
    rows = table(digits=digits)
    assert measured(rs.evaluate_stream(rows, group="user"), k) == expected(rows, k)


def test_reciprocal_rank_is_the_mean_over_the_orders_of_a_tie():
    orders = itertools.permutations([1, 1, 0, 0, 0])
    rows = {"label": [0, 0, 1, 1, 0, 0, 0, 1], "score": [3, 3, 2, 2, 2, 2, 2, 1], "q": [0] * 8}
    mean = np.mean([1 / (3 + order.index(1)) for order in orders])
    assert rs.evaluate_stream(rows, group="q").mrr() == approx(mean)


def test_what_is_left_out_is_counted():
    rows = {"label": [0, 1, 1, 0, None], "score": [1, 2, 3, 4, 5], "user": list("aabcd")}
    e = rs.evaluate_stream(rows, group="user")
    assert (e.n_groups, e.group_auc().n_left_out, e.mrr().n_left_out) == (3, 2, 1)
    assert e.summary()["group_auc"]["n_left_out"] == 2
    assert pickle.loads(pickle.dumps(e.group_auc())).n_groups == 1
    assert "1 of the groups; 2 left out" in str(e)
    assert "both classes" in rs.evaluate_stream(rows, group="score").group_auc().reason
    assert "pass group" in rs.evaluate_stream(rows).ndcg().reason
    with pytest.raises(rs.InputError, match="from 1 to 100"):
        e.ndcg(k=101)


def test_a_group_is_one_in_every_spelling_format_and_order(tmp_path):
    rows = table()
    first, second, third = (
        rows.take(part) for part in np.split(np.arange(4_000)[::-1], [900, 2000])
    )
    pq.write_table(first, tmp_path / "a.parquet", row_group_size=100)
    texts = pa.array([f"{user}.0" for user in second["user"].to_pylist()])
    pyarrow.csv.write_csv(second.set_column(2, "user", texts), tmp_path / "b.csv")
    codes = third["user"].cast(pa.string()).dictionary_encode()
    pq.write_table(third.set_column(2, "user", codes), tmp_path / "c.parquet")
    assert measured(rs.evaluate_stream(tmp_path, group="user")) == expected(rows)


def test_texts_that_are_nearly_alike_are_apart():
    stems = ["", "-", "0", "x" * 7, "x" * 8, "x" * 16, "9" * 19]
    ids = sorted({f"{a}{end}{b}" for a in stems for end in "01y" for b in stems})
    rows = {"label": [1] * len(ids), "score": [0.5] * len(ids), "id": ids}
    assert rs.evaluate_stream(rows, group="id").n_groups == len(ids)


def test_direction_and_infinite_scores():
    rows = table()
    scores = rows["score"].to_numpy()
    flipped = rows.set_column(1, "score", [np.where(scores == 0, np.inf, -scores)])
    e = rs.evaluate_stream(flipped, group="user", lower_is_positive=True)
    assert measured(e) == expected(rows)


def test_counts_are_copies_and_weights_weigh_pairs():
    rows, random = table(1_000, 60), np.random.default_rng(1)
    counts, weights = random.integers(4, size=1_000), random.random(1_000)
    counted = rs.evaluate_stream(rows.append_column("n", [counts]), group="user", count="n")
    assert measured(counted, 3) == expected(rows.take(np.arange(1_000).repeat(counts)), 3)

    weighted = rs.evaluate_stream(rows.append_column("w", [weights]), group="user", weight="w")
    for name in ("rows", "equal", "positives"):
        assert weighted.group_auc(name) == approx(expected(rows, weight=weights).expected[name])
    assert "differ in weight" in weighted.mrr().reason


def test_a_weight_for_each_group_weighs_its_ranks():
    rows = {"label": [0, 1, 1, 0], "score": [2, 1, 2, 1], "q": [1, 1, 2, 2], "w": [3, 3, 1, 1]}
    assert rs.evaluate_stream(rows, group="q", weight="w").mrr() == approx((3 / 2 + 1) / 4)


def test_a_tie_of_a_trillion_rows():
    n, rows = 10**12, {"hits": [1], "all": [10**12], "score": [0.5], "q": [1]}
    e = rs.evaluate_stream(rows, label="hits", total="all", group="q")
    assert e.mrr() == approx((digamma(n + 1) - digamma(1)) / n, rel=1e-8, abs=0)


def test_slices_hold_their_part_of_each_group():
    rows = table()
    rows = rows.append_column("half", [rows["user"].to_numpy() % 2])
    e = rs.evaluate_stream(rows, group="user", by=["os", "half"])
    assert measured(e) == expected(rows)
    own = rows.filter((rows["os"].to_numpy() == 2) & (rows["half"].to_numpy() == 1))
    assert measured(e.slices[2, 1]) == expected(own)
    assert e.to_table()["group_auc"][5].as_py() == e.slices[2, 1].group_auc()
    assert e.check("group_auc.low > 0.5 in every slice")
    assert "disjoint" in e.by("half").slices[0].mrr().reason  # a user's rows span the systems


def test_slices_that_split_no_group_regroup():
    rows = table()
    user = rows["user"].to_numpy()
    rows = rows.append_column("a", [user % 2]).append_column("b", [user % 3])
    part = rs.evaluate_stream(rows, group="user", by=["a", "b"]).by("a").slices[1]
    assert measured(part) == expected(rows.filter(user % 2 == 1))


def test_many_slices():
    rows = table(20_000, 40)
    rows = rows.append_column("shop", [np.arange(20_000) % 300])
    part = rs.evaluate_stream(rows, group="user", by="shop").slices[299]
    assert measured(part) == expected(rows.take(np.arange(299, 20_000, 300)))


def test_they_are_saved_but_do_not_merge(tmp_path):
    rows = table()
    e = rs.evaluate_stream(rows, group="user", by="os")
    e.save(tmp_path / "e")
    assert rs.load(tmp_path / "e").to_table().equals(e.to_table())
    with_nothing = rs.merge([e, rs.evaluate_stream(rows[:0], group="user", by="os")])
    assert measured(with_nothing.slices[1]) == measured(e.slices[1])
    merged = rs.merge([e, e])
    assert merged.n_groups is None
    for each in (merged, merged.slices[0]):
        assert all("disjoint" in value.reason for value in measured(each).values())
        assert each.interval("roc_auc").stderr > 0


@pytest.mark.parametrize("giant", [False, True])
def test_past_the_memory_limit_it_spills(giant, tmp_path, monkeypatch):
    monkeypatch.setattr("rocstream.columns.shuffle._SMALL_PORTION", 1_000)
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **k: files.append(make(**k)) or files[-1])
    y, p = sample("balanced", 300_000)
    user = np.where(giant & (np.arange(300_000) % 10 > 0), -1, np.arange(300_000) % 997)
    rows = pa.table({"label": y, "score": p.round(4), "user": user})
    in_memory = measured(rs.evaluate_stream(rows, group="user"), 50)
    assert not files
    stream = iter(rows.to_batches(7_000))
    e = rs.evaluate_stream(stream, group="user", memory_limit="1MB", spill_dir=tmp_path)
    assert measured(e, 50) == approx(in_memory, rel=1e-11)
    assert files
    assert all(file.closed for file in files)


def test_one_group_has_the_auc_of_all_rows():
    y, p = sample("balanced", 200_000)
    e = rs.evaluate_stream({"label": y, "score": p, "user": ["u"] * len(y)}, group="user")
    assert e.group_auc() == approx(rs.evaluate(y, p).roc_auc(), rel=1e-12)
    assert math.isnan(e.interval("group_auc").low)


def test_who_cannot_keep_groups_whole_refuses(tmp_path):
    pq.write_table(table(), tmp_path / "a.parquet")
    with pytest.raises(rs.InputError, match="evaluate_stream"):
        rs.Evaluator(group="user")
    with pytest.raises(rs.InputError, match="takes no group"):
        rs.Monitor(tmp_path / "m.db", group="user")
    with pytest.raises(rs.InputError, match="no columns for group"):
        rs.evaluate([0, 1], [0.1, 0.2], group="user")
    with ThreadPoolExecutor(1) as pool, pytest.raises(rs.InputError, match="group cannot be"):
        rs.evaluate_stream(tmp_path, group="user", executor=pool)


def test_scores_that_differ_in_their_last_bits():
    rows = table()
    nudged = 0.5 + np.random.default_rng(0).integers(40, size=len(rows)) * 2.0**-53
    rows = rows.set_column(1, "score", [nudged])
    assert measured(rs.evaluate_stream(rows, group="user")) == expected(rows)
