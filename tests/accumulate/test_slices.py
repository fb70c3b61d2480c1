import datetime
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from data import sample
from pytest import approx

import rocstream as rs


@pytest.fixture(scope="module")
def table():
    labels, scores = sample("balanced", 60_000, dtype=np.float32)
    random = np.random.default_rng(7)
    n = len(labels)
    return pa.table(
        {
            "label": pa.array(labels, mask=random.random(n) < 0.05),
            "score": scores,
            "w": random.integers(0, 4, n) / 2,
            "country": pa.array(random.choice(["DE", "FR", "=US"], n), mask=random.random(n) < 0.1),
            "app": random.random(n) < 0.3,
            "shop": random.integers(-3, 3, n) * 10**12,
            "rank": random.integers(-100, 100, n).astype(np.int8) // 50 * 50,
            "day": pa.array(random.integers(19_000, 19_003, n).astype(np.int32)).cast(pa.date32()),
        }
    )


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("column", ["country", "app", "shop", "rank", "day"])
def test_each_slice_is_the_evaluation_of_its_rows(table, column, weight, tmp_path, monkeypatch):
    monkeypatch.setattr("rocstream.accumulate.grouped._MOST_WAITING", 7_000)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=9_000)
    e = rs.evaluate_stream(
        table.to_batches(5_000) if weight else tmp_path, by=column, weight=weight
    )
    assert set(e.slices) == set(table[column].to_pylist())
    for row, (key, sliced) in zip(e.to_table().to_pylist(), e.slices.items(), strict=True):
        own = table.filter(pc.field(column).is_null() if key is None else pc.field(column) == key)
        alone = rs.evaluate_stream(own, weight=weight, bins=4096)
        assert sliced.scalars() == approx(alone.scalars(), rel=1e-10)
        assert sliced.score_range == alone.score_range
        assert row[column] == key
        for name, value in alone.scalars().items():
            assert row.get(name, value) == approx(value, rel=1e-10)
        interval = alone.interval("roc_auc")
        assert (row["roc_auc_ci_low"], row["roc_auc_ci_high"]) == approx(
            (interval.low, interval.high)
        )
        bounds = (row["average_precision_bound_low"], row["average_precision_bound_high"])
        assert bounds == approx(alone.average_precision().error_bounds)


def test_several_columns_and_each_one_alone(table):
    e = rs.evaluate_stream(table, by=["country", "app", "day"])
    assert len(e.slices) == 24
    assert e.slices["DE", True, datetime.date(2022, 1, 8)].n_rows > 0
    for column in ("country", "day"):
        pooled, direct = e.by(column), rs.evaluate_stream(table, by=column)
        assert list(pooled.slices) == list(direct.slices)
        assert pooled.to_table()["roc_auc"] == direct.to_table()["roc_auc"]
    with pytest.raises(KeyError):
        e.slices["DE"]
    with pytest.raises(rs.InputError, match="Did you mean 'country'"):
        e.by("county")


def test_one_class_or_no_label_in_a_slice_stops_nothing():
    rows = {"label": [0, 1, 1, None], "score": [0.1, 0.9, 0.5, 7], "n_rows": ["a", "a", "b", "c"]}
    e = rs.evaluate_stream(rows, by="n_rows")
    table = e.to_table(["ks"]).to_pydict()
    assert table["by_n_rows"] == ["a", "b", "c"]
    assert table["roc_auc"] == approx([1, math.nan, math.nan], nan_ok=True)
    assert table["ks"] == approx([1, math.nan, math.nan], nan_ok=True)
    assert table["brier"] == approx([0.01, 0.25, math.nan], nan_ok=True)
    assert table["n_unlabelled"] == [0, 0, 1]


def test_a_number_and_its_text_are_one_slice():
    parts = [
        {"label": [0, 1], "score": [0.1, 0.9], "g": g} for g in ([7, 7], ["7", "x"], [7.0, None])
    ]
    for e in (
        rs.evaluate_stream(parts, by="g"),
        rs.merge(rs.evaluate_stream(p, by="g") for p in parts),
    ):
        assert {key: sliced.n_rows for key, sliced in e.slices.items()} == {"7": 4, "x": 1, None: 1}
        assert e.slices[7].n_rows == 4


def test_too_many_slices_are_refused_at_once():
    def endless():
        for start in range(0, 10**12, 60_000):
            ids = np.arange(start, start + 60_000)
            yield {"label": ids % 2, "score": ids, "user": ids}

    with pytest.raises(rs.InputError, match=r"'user' gives more than 100,000 slices"):
        rs.evaluate_stream(endless(), by="user")


def test_the_update_that_passes_the_limit_is_the_one_that_fails():
    evaluator = rs.Evaluator(by="g", max_slices=2)
    for key in "abab":
        evaluator.update({"label": [1], "score": [0.5], "g": [key]})
    with pytest.raises(rs.InputError, match="max_slices"):
        evaluator.update({"label": [1], "score": [0.5], "g": ["c"]})
    assert (evaluator.result().n_rows, list(evaluator.result().slices)) == (4, ["a", "b"])


@pytest.mark.parametrize(
    ("first", "second", "keys"),
    [
        (True, 1, ["1", "true"]),
        (np.uint64(2**64 - 1), np.uint64(1), ["1", str(2**64 - 1)]),
        (
            datetime.datetime(2024, 1, 1),
            datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC),
            ["2024-01-01"],
        ),
    ],
)
def test_keys_that_share_no_column_type_become_text(first, second, keys):
    parts = [
        rs.evaluate_stream({"label": [1], "score": [1], "g": [g]}, by="g") for g in (first, second)
    ]
    assert rs.merge(parts).to_table()["g"].to_pylist() == keys
    assert rs.merge(parts[::-1]).to_table()["g"].to_pylist() == keys
