"""Labels and models in separate sources, against the same rows in one table."""

import tempfile

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from data import sample
from pytest import approx

import rocstream as rs
from rocstream.sources.joins import shuffled

N = 3_000
RANDOM = np.random.default_rng(0)
Y, P = sample("balanced", N)
ROWS = pa.table(
    {
        "id": RANDOM.permutation(10 * N)[:N],
        "label": Y,
        "score": P,
        "other": P.round(1),
        "os": RANDOM.choice(["a", "b"], N),
        "w": RANDOM.random(N),
    }
)
SCORES, LABELS = ROWS.select(["id", "score", "os"]), ROWS.select(["id", "label", "w"])
ORDER = RANDOM.permutation(N)


def assert_same(got, expected):
    assert got.scalars() == approx(expected.scalars(), rel=1e-10, nan_ok=True)
    assert list(got.slices) == list(expected.slices)
    for key, part in expected.slices.items():
        assert got.slices[key].roc_auc() == approx(part.roc_auc(), nan_ok=True)


def counts(e):
    return tuple(e.summary()[name] for name in ("n_matched", "n_without_label", "n_without_score"))


def refusal(scores, labels, **options):
    with pytest.raises(rs.InputError) as caught:
        rs.evaluate_stream(scores, labels=labels, **{"id": "id"} | options)
    return str(caught.value)


def with_ids(table, spell):
    return table.set_column(0, "id", [list(map(spell, table["id"].to_pylist()))])


def as_parquet(table, path):
    pq.write_table(table, path, row_group_size=700)
    return path


def as_csv(table, path):
    pyarrow.csv.write_csv(with_ids(table, "{}.0".format), path)
    return path


def as_json_lines(table, path):
    pl.from_arrow(table).write_ndjson(path)
    return path


def as_mixed_folder(table, path):
    path.mkdir()
    as_parquet(table[:1_000], path / "a.parquet")
    as_csv(table[1_000:], path / "b.csv")
    return path


SOURCES = {
    "parquet": as_parquet,
    "csv": as_csv,
    "json": as_json_lines,
    "folder": as_mixed_folder,
    "pandas": lambda table, _: table.to_pandas().astype({"id": float}),
    "lazy": lambda table, _: pl.from_arrow(with_ids(table, str)).lazy(),
    "duckdb": lambda table, _: duckdb.connect().from_arrow(table),
    "generator": lambda table, _: iter(table.to_batches(128)),
}


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("kind", SOURCES)
def test_any_source_on_either_side(kind, in_order, tmp_path):
    labels, options = LABELS if in_order else LABELS.take(ORDER), {"by": "os", "weight": "w"}
    expected = rs.evaluate_stream(ROWS, **options)
    left, right = SOURCES[kind](SCORES, tmp_path / "s"), SOURCES[kind](labels, tmp_path / "l")
    for sides in ((left, labels), (SCORES, right)):
        e = rs.evaluate_stream(sides[0], labels=sides[1], id="id", **options)
        assert_same(e, expected)
        assert counts(e) == (N, 0, 0)
    assert "3,000 matched" in str(e)


@pytest.mark.parametrize("spell", [int, "u{}".format, None])
def test_sources_in_the_same_order_are_not_shuffled(spell, monkeypatch):
    monkeypatch.delattr(shuffled.ShuffledJoin, "take")
    rows = ROWS.sort_by("id") if spell is None else with_ids(ROWS, spell)
    scores, labels = rows.select(["id", "score"]).to_batches(333), rows.select(["id", "label", "w"])
    e = rs.evaluate_stream(scores, labels=labels.to_batches(500), id="id", filter="w > 0.5")
    assert_same(e, rs.evaluate_stream(ROWS, filter="w > 0.5"))


@pytest.mark.parametrize("ids", [[1, 2, 3, 3], [1, 2, 2, 3], [3, 1, 2, 3], ["b", "a", "c", "b"]])
def test_a_repeat_in_the_same_order_is_found(ids):
    scores = pa.table({"id": ids, "score": [0.1, 0.2, 0.3, 0.4]}).to_batches(2)
    message = refusal(scores, {"id": ids, "label": [0, 1, 0, 1]})
    assert "1 id is repeated in the scores" in message
    assert "1 id is repeated in the labels" in message


def test_two_queries_on_one_connection():
    connection, n = duckdb.connect(), 2_500_000  # more than its first batch
    scores = connection.sql(f"select range as id, range % 7 as score from range({n})")
    labels = connection.sql(f"select range as id, range % 2 as label from range({n})")
    assert counts(rs.evaluate_stream(scores, labels=labels, id="id", unmatched="drop")) == (n, 0, 0)


def test_repeats_and_strays_are_shown():
    scores = {"id": [1, 2, 3, 4, 5, 6], "score": [0.1] * 6}
    assert "1 id is repeated in the labels: 9." in refusal(
        scores, {"id": [1, 9, 9], "label": [0, 1, 1]}, unmatched="drop"
    )
    message = refusal(scores, {"id": ["1", "007"], "label": [0, 1]})
    assert "5 ids are in the scores but not in the labels: 2, 3, 4, ..." in message
    assert "1 id is in the labels but not in the scores: '007'. 1 matched" in message
    assert "No id matches" in refusal(scores, {"id": ["u1"], "label": [1]}, unmatched="drop")
    assert "the id is missing" in refusal(scores, {"id": [1, None], "label": [0, 1]})


def test_unmatched_rows_may_be_dropped_or_negative():
    dropped = rs.evaluate_stream(SCORES[100:], labels=LABELS[:-50], id="id", unmatched="drop")
    assert_same(dropped, rs.evaluate_stream(ROWS[100:-50]))
    assert counts(dropped) == (N - 150, 50, 100)
    assert counts(rs.merge([dropped, dropped])) == (2 * N - 300, 100, 200)

    positives = LABELS.filter(Y == 1)
    e = rs.evaluate_stream(SCORES, labels=positives, id="id", unmatched="negative", by="os")
    assert_same(e, rs.evaluate_stream(ROWS, by="os"))
    assert counts(e) == (len(positives), N - len(positives), 0)
    assert "not in the scores" in refusal(SCORES[100:], positives, unmatched="negative")
    both = rs.evaluate_stream(
        SCORES[100:], labels=positives, id="id", unmatched=["negative", "drop"]
    )
    assert_same(both, rs.evaluate_stream(ROWS[100:]))
    assert (
        rs.evaluate_stream(SCORES, labels=LABELS[:0], id="id", unmatched="negative").n_negative == N
    )
    assert "weight cannot come from the labels" in refusal(
        SCORES, positives, unmatched="negative", weight="w"
    )
    assert "Filter the labels" in refusal(SCORES, positives, unmatched="negative", filter="w > 0")


def test_a_filter_on_one_side_excuses_the_other_and_comes_before_repeats():
    filters = ["os == a", pc.field("w") > 0.3]
    e = rs.evaluate_stream(SCORES, labels=LABELS.take(ORDER), id="id", filter=filters)
    assert_same(e, rs.evaluate_stream(ROWS, filter=filters))
    assert counts(e) == (e.n_rows, 0, 0)
    long = pa.concat_tables(
        pa.table({"id": ROWS["id"], "score": ROWS[model], "model": [model] * N})
        for model in ("score", "other")
    )
    e = rs.evaluate_stream(long, labels=LABELS, id="id", filter="model == other")
    assert_same(e, rs.evaluate_stream(ROWS, score="other"))


def test_a_long_table_does_not_hide_missing_scores():
    long = {
        "id": [1, 2, 3, 1, 3],
        "model": list("aaabb"),
        "os": [0, 0, 1, 0, 1],
        "score": [0.5] * 5,
    }
    message = refusal(long, {"id": [1, 2, 3], "label": [0, 1, 1]}, filter=["model == b", "os == 0"])
    assert "1 id is in the labels but not in the scores: 2. 1 matched" in message


def test_a_filter_holds_for_each_source_that_has_its_column():
    scores = {"id": [1, 2, 3], "score": [0.1, 0.2, 0.3], "split": list("aab")}
    labels = {"id": [1, 2, 3, 4], "label": [0, 1, 1, 0], "split": list("aabb")}
    assert rs.evaluate_stream(scores, labels=labels, id="id", filter="split == a").n_rows == 2
    labels = {"id": [1, 2, 3], "label": [0, 1, 1], "split": list("abb")}
    assert "not in the labels: 2." in refusal(scores, labels, filter="split == a")


def test_a_predicted_label_beside_the_scores_is_never_read():
    options = {"weight": pc.if_else(pc.field("label") == 1, 1.0, 10.0), "by": "label"}
    e = rs.evaluate_stream(
        SCORES.append_column("label", [1 - Y]), labels=LABELS, id="id", **options
    )
    assert_same(e, rs.evaluate_stream(ROWS, **options))


def test_a_plain_list_of_the_positives(tmp_path):
    pyarrow.csv.write_csv(LABELS.filter(Y == 1).select(["id"]), tmp_path / "frauds.csv")
    e = rs.evaluate_stream(SCORES, labels=tmp_path / "frauds.csv", id="id", unmatched="negative")
    assert_same(e, rs.evaluate_stream(ROWS))
    assert "no column 'label'" in refusal(SCORES, tmp_path / "frauds.csv")
    pairs = {"id": [1, 2], "score": [[0.1, 0.9], [0.9, 0.1]]}
    frauds = {"id": [2], "label": ["fraud"]}
    assert "positive class" in refusal(pairs, frauds, positive="fraud", unmatched="negative")


def test_a_pandas_index_may_be_the_id():
    scores, labels = (side.to_pandas().set_index("id") for side in (SCORES, LABELS[::-1]))
    assert_same(
        rs.evaluate_stream(scores, labels=labels["label"], id="id"), rs.evaluate_stream(ROWS)
    )


def test_a_time_is_one_id_in_any_unit_zone_or_spelling():
    times = pa.array([0, 3600 * 10**9, 10**9 // 2, 1, 2], pa.timestamp("ns", "Europe/Berlin"))
    texts = ["1970-01-01", "1970-01-01T01:00:00Z", "1970-01-01 00:00:00.5"]
    texts += [f"1970-01-01 00:00:00.00000000{n}" for n in (1, 2)]
    e = rs.evaluate_stream(
        {"id": times, "score": range(5)}, labels={"id": texts, "label": [1] * 5}, id="id"
    )
    assert e.n_rows == 5


def test_ids_of_several_columns_or_other_names():
    user, item = np.divmod(ROWS["id"].to_numpy(), 100)
    scores = pa.table({"user": user, "item": item, "score": P})
    labels = pa.table({"u": user, "item": item.astype(str), "label": Y}).take(ORDER)
    e = rs.evaluate_stream(scores, labels=labels, id={"user": "u", "item": "item"}, group="user")
    assert_same(e, rs.evaluate_stream({"user": user, "label": Y, "score": P}, group="user"))


@pytest.mark.parametrize(
    "truth", ["id;label;w\n1;0;1,5\n2;1;0,5\n", "id;label;w\n2;1;0,5\n1;0;1,5\n"]
)
def test_each_side_is_read_in_its_own_way_and_named_in_errors(truth, tmp_path):
    (tmp_path / "truth.csv").write_text(truth)
    (tmp_path / "s.txt").write_text("1 0.25\n2 0.5\n")
    sides = {"labels": tmp_path / "truth.csv", "id": "id", "columns": ["id", "score"]}
    e = rs.evaluate_stream(tmp_path / "s.txt", weight="w", **sides)
    assert e.mean_score == approx((1.5 * 0.25 + 0.5 * 0.5) / 2)
    scores = {"id": [1, 2], "score": [0.1, None]}
    assert "the scores, id 2, column 'score'" in refusal(scores, sides["labels"])
    scores["score"] = [0.1, 0.2]
    assert "truth.csv), id " in refusal(scores, sides["labels"], positive=2)
    assert "In the labels" in refusal(scores, sides["labels"], by="shop")
    assert "Did you mean 'os'" in refusal(SCORES, LABELS, by="oss")


def test_a_source_for_each_model():
    old = ROWS.select(["id", "other"]).rename_columns(["id", "score"]).take(ORDER)
    options = {"by": "os", "weight": "w"}
    expected = rs.compare(ROWS[:-9], scores=["other", "score"], **options).to_table()
    for c in (
        rs.compare(
            {"a": old, "b": SCORES[:-9]}, labels=LABELS, id="id", unmatched="drop", **options
        ),
        rs.compare({"a": old, "b": ROWS[:-9]}, id="id", unmatched="drop", **options),
        rs.compare(
            {"b": ROWS[:-9], "a": ROWS},
            scores={"a": "other", "b": "score"},
            id="id",
            unmatched="drop",
            **options,
        ),
        rs.compare(
            ROWS.drop("label")[:-9],
            scores=["other", "score"],
            labels=LABELS[::-1],
            id="id",
            unmatched="drop",
            **options,
        ),
    ):
        assert c.to_table()["stderr"].to_numpy() == approx(expected["stderr"].to_numpy())
        assert "2,991 matched, 0 without a label, 9 without a score" in str(c)
    with pytest.raises(rs.InputError, match="in the scores of 'a' but not in the scores of 'b'"):
        rs.compare({"a": old, "b": SCORES[:-9]}, labels=LABELS, id="id")


@pytest.mark.parametrize("spell", [int, "user-{}".format])
def test_past_the_memory_limit_it_spills(spell, monkeypatch):
    monkeypatch.setattr("rocstream.columns.shuffle._SMALL_PORTION", 1_000)
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **k: files.append(make(**k)) or files[-1])
    y, p = sample("sliver", 150_000)  # which takes a second pass
    rows = with_ids(pa.table({"id": np.arange(len(y)), "label": y, "score": p}), spell)
    scores, labels = iter(rows.drop("label").to_batches(9_000)), rows.drop("score")[::-1]
    e = rs.evaluate_stream(scores, labels=labels, id="id", memory_limit="1MB")
    assert_same(e, rs.evaluate_stream(rows))
    assert files
    assert all(file.closed for file in files)
    one_id = rows.set_column(0, "id", [[spell(7)] * len(y)])
    assert "1 id is repeated in the scores" in refusal(one_id, labels, memory_limit="1MB")


def test_options_that_make_no_join():
    assert 'id="txn"' in refusal(SCORES, LABELS, id=None)
    assert "Pass it as labels" in refusal(ROWS, None)
    assert "Unknown value of unmatched" in refusal(SCORES, LABELS, unmatched="keep")
    assert "joined on this machine" in refusal(SCORES, LABELS, executor=object())
    with pytest.raises(rs.InputError, match="two or more models"):
        rs.compare({"a": SCORES, "b": SCORES}, labels=LABELS)
