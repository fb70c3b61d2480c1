"""Intervals and differences where rows come in clusters, against slow twins and in simulations."""

import math
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from data import CROWDED, sample
from logs import logs
from naive import jackknife_stderr
from pytest import approx

import rocstream as rs
from rocstream.columns.ids import hashes_and_gaps
from rocstream.evaluation import view_of
from rocstream.metrics.measures import MEASURES, WITHIN_GROUPS, compute
from rocstream.state.buckets import N_BUCKETS

ROWS = logs(400)
OPTIONS = {"thresholds": 0.25}
OF_ROWS = [name for name in MEASURES if name not in WITHIN_GROUPS]


def value(e, name):
    return compute(view_of(e), name)


def only(rows, kept):
    return {name: column[kept] for name, column in rows.items()}


@pytest.fixture(scope="module")
def few_buckets():
    """Rows of 24 buckets, and both models' evaluations without each."""
    rows = logs(1_200, most=60)
    bucket = hashes_and_gaps(pa.array(rows["user"]))[0] % N_BUCKETS
    rows, bucket = only(rows, bucket < 24), bucket[bucket < 24]
    rows["w"] = np.random.default_rng(0).random(1_200)[rows["user"]] + 0.5
    options = {"group": "user", "weight": "w", **OPTIONS}
    known = {}

    def without(kept):
        if (key := kept.tobytes()) not in known:
            own = only(rows, kept)
            known[key] = [rs.evaluate_stream(own, score=s, **options) for s in ("score", "other")]
        return known[key]

    return rs.compare(rows, scores=["score", "other"], **options), without, bucket


@pytest.mark.parametrize("name", MEASURES)
def test_against_a_plain_jackknife(name, few_buckets):
    comparison, without, bucket = few_buckets
    rough = name in ("ks", "enrichment", "ece", "cost_area")  # these feel the pooling of bins
    exact = MEASURES[name].interval in ("mean", "share", "queries")
    rel = 1e-6 if exact else 0.35 if rough else 0.08
    single = jackknife_stderr(lambda kept: value(without(kept)[0], name), bucket)
    assert comparison["score"].interval(name).stderr == approx(single, rel=rel)
    paired = jackknife_stderr(lambda k: np.subtract(*(value(e, name) for e in without(k))), bucket)
    assert comparison.difference("score", "other", name).stderr == approx(paired, rel=rel, abs=1e-9)


@pytest.mark.parametrize("shape", ["balanced", "rare-margin", *CROWDED])
def test_copies_in_a_cluster_add_no_certainty(shape):
    y, p = sample(shape, 80_000)
    copies = {"label": y.repeat(4), "score": p.repeat(4), "user": np.arange(len(y)).repeat(4)}
    clustered, plain = rs.evaluate_stream(copies, cluster="user"), rs.evaluate(y, p)
    for name in ("roc_auc", "average_precision", f"recall(threshold={np.median(p[y == 1])})"):
        assert clustered.interval(name).stderr == approx(plain.interval(name).stderr, rel=0.2)
    for curve in ("roc", "pr", "cost"):
        widths = [
            (band.high - band.low).mean() for band in (clustered.band(curve), plain.band(curve))
        ]
        assert widths[0] == approx(widths[1], rel=0.25)


def test_coverage_and_false_differences():
    trials, names = 400, ("roc_auc", "average_precision", "normalized_entropy", "f1", "group_auc")
    whole = rs.evaluate_stream(logs(200_000, 10**6, least=4, most=200), group="user", **OPTIONS)
    covered, differed, by_rows = [], [], []
    for seed in range(trials):
        rows = logs(600, seed, least=4, most=200)
        rows["user"] += 1_000 * seed
        c = rs.compare(rows, scores=["score", "other"], group="user", threads=1, **OPTIONS)
        found = [(c["score"].interval(name, draws=100), value(whole, name)) for name in names]
        covered.append([i.low <= truth <= i.high for i, truth in found])
        differed.append([c.difference("other", "score", name).p_value < 0.05 for name in names])
        if seed < 100:
            plain = rs.evaluate(rows["label"], rows["score"]).interval("roc_auc")
            by_rows.append(plain.low <= whole.roc_auc() <= plain.high)
    assert np.mean(by_rows) < 0.85
    assert np.mean(covered, axis=0) == approx(0.95, abs=0.03)
    assert np.mean(differed, axis=0) == approx(0.055, abs=0.025)


def test_clusters_change_no_value():
    clustered, plain = rs.evaluate_stream(ROWS, cluster="user"), rs.evaluate_stream(ROWS)
    assert clustered.scalars() == approx(plain.scalars())


def test_the_same_from_any_spelling_order_merge_or_file(tmp_path):
    rows = pa.table(ROWS | {"os": ROWS["user"] % 2})
    options = {"cluster": "user", "by": "os"}
    order = np.random.default_rng(0).permutation(len(rows))
    first, second = rows.take(order[:5_000]), rows.take(order[5_000:])
    pq.write_table(first, tmp_path / "a.parquet")
    texts = pa.array([f"{user}.0" for user in second["user"].to_pylist()])
    pyarrow.csv.write_csv(second.set_column(1, "user", texts), tmp_path / "b.csv")
    parts = [rs.evaluate_stream(tmp_path / name, **options) for name in ("a.parquet", "b.csv")]
    evaluator = rs.Evaluator(**options)
    for batch in rows.to_batches(700):
        evaluator.update(batch)
    evaluator.result().save(tmp_path / "saved")

    def ends(e):
        table = e.to_table(["log_loss", "f1"])
        low = [table[f"{name}_ci_low"].to_numpy() for name in ("roc_auc", "log_loss", "f1")]
        return np.append(low, e.interval("roc_auc").low)

    whole = ends(rs.evaluate_stream(rows, **options))
    saved = rs.load(tmp_path / "saved")
    for e in (rs.merge(parts), saved, pickle.loads(pickle.dumps(evaluator)).result()):
        assert ends(e) == approx(whole, rel=1e-9)
    assert ends(rs.evaluate_stream(rows, exact=True, **options)) == approx(whole, rel=1e-3)
    with pytest.raises(rs.InputError, match="different cluster"):
        rs.merge([parts[0], rs.evaluate_stream(rows, by="os")])


@pytest.mark.parametrize(("n_shops", "rel"), [(2, 1e-3), (300, 0.4)])
def test_a_slice_has_the_interval_of_its_rows(n_shops, rel):
    shop = np.where(ROWS["user"] % 2, 0, 1 + np.arange(len(ROWS["user"])) % n_shops)
    rows = ROWS | {"shop": shop, "os": np.arange(len(shop)) % 2}
    c = rs.compare(rows, scores=["score", "other"], cluster="user", by=["shop", "os"])
    part = c.by("shop").slices[0]
    alone = rs.compare(only(rows, shop == 0), scores=["score", "other"], cluster="user")
    for name in ("log_loss", "roc_auc"):
        stderr = alone["score"].interval(name).stderr
        assert part["score"].interval(name).stderr == approx(stderr, rel=rel)
        stderr = alone.difference("other", "score", name).stderr
        assert part.difference("other", "score", name).stderr == approx(stderr, rel=rel)


def test_the_state_does_not_grow_with_the_clusters():
    y, p = sample("rounded", 200_000)
    rows = (
        {"label": y, "score": p.round(1), "user": np.arange(len(y)) % n} for n in (10**3, 10**6)
    )
    few, many = (len(pickle.dumps(rs.evaluate_stream(each, cluster="user"))) for each in rows)
    assert many < 1.2 * few


def test_too_few_clusters():
    n = len(ROWS["user"])
    for user, why in (
        (ROWS["user"] % 8, "about 8"),
        (np.where(np.arange(n) % 10, 0, ROWS["user"]), "one holds"),
        (np.where(ROWS["label"], np.arange(n) % 2, ROWS["user"]), "with positives: 2"),
    ):
        c = rs.compare(ROWS | {"user": user}, scores=["score", "other"], cluster="user")
        e = c["score"]
        for found in (e.interval("roc_auc"), c.difference("other", "score"), e.band("pr")):
            assert np.isnan(found.low).all()
            assert "too few clusters" in found.reason
            assert why in found.reason
        assert "too few clusters" in c.cost_band("other", "score").reason
        assert "too few clusters" in repr(e.check("roc_auc.low > 0"))
        assert "too few clusters" in str(c)
        assert math.isnan(e.to_table()["roc_auc_ci_low"][0].as_py())


def test_a_perfect_model_is_as_sure_as_its_clusters_allow():
    user = np.arange(200).repeat(50)
    rows = {"label": user % 2, "score": 0.2 + 0.6 * (user % 2), "user": user}
    e, one_each = (
        rs.evaluate_stream(rows, cluster="user"),
        rs.evaluate_stream(only(rows, slice(0, None, 50))),
    )
    for name in ("roc_auc", "recall", "f1", "average_precision"):
        assert 1 - e.interval(name).low == approx(1 - one_each.interval(name).low, rel=0.6)


def test_groups_inside_clusters_vary_by_the_cluster():
    rows = logs(300, most=20)
    n = len(rows["user"])
    copies = only(rows, np.tile(np.arange(n), 4)) | {
        "request": np.tile(rows["user"], 4) * 4 + np.arange(4 * n) // n
    }
    nested = rs.evaluate_stream(copies, group="request", cluster="user").interval("ndcg", k=3)
    assert nested.stderr == approx(
        rs.evaluate_stream(rows, group="user").interval("ndcg", k=3).stderr
    )
    assert nested.assumes == "independent clusters of user"
    crossed = rs.evaluate_stream(copies, group="user", cluster="request")
    assert "several clusters" in crossed.interval("ndcg").reason


@pytest.mark.parametrize("gap", [None, "", math.nan])
def test_a_missing_id(gap):
    ids = [1.0, gap, 2.0, gap] if gap != "" else ["a", "", "b", ""]
    rows = {"label": [0, 1, 1, None], "score": [0.1, 0.2, 0.3, 0.4], "user": ids}
    with pytest.raises(rs.InputError, match=r"row 2 .*'user': the cluster is missing"):
        rs.evaluate_stream(rows, cluster="user")
    e = rs.evaluate_stream(rows, group="user", missing="drop")
    assert (e.n_rows, e.n_dropped, e.n_unlabelled, e.n_groups) == (2, 1, 1, 2)


@pytest.mark.parametrize(
    ("cluster", "words"), [(None, "independent rows"), ("user", "clusters of user")]
)
def test_whatever_prints_an_interval_says_what_it_assumes(cluster, words, tmp_path):
    c = rs.compare(logs(60), scores=["score", "other"], cluster=cluster)
    e = c["score"]
    shown = [c, c.summary(), e.interval("f1"), c.difference("other", "score"), e.band().assumes]
    shown += [
        e.check("roc_auc.low > 0.5"),
        e.to_table().schema.metadata,
        c.to_table().schema.metadata,
    ]
    for result in (c, e):
        result.report(tmp_path / "page.html")
        shown.append((tmp_path / "page.html").read_text("utf-8"))
    assert [words in str(each) for each in shown] == [True] * len(shown)
