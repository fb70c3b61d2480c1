"""Column types, names, expressions and filters."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from input_cases import (
    AUC,
    COLUMNS,
    LABELS,
    SCORES,
    TABLE,
    assert_read,
    assert_right,
    refused,
    write,
    write_text,
)

import rocstream as rs
from rocstream.columns.pairs import SPARK_VECTOR
from rocstream.sources.formats import blocks

PAIRS = [[1 - p, p] for p in SCORES]
TEXT = pa.array(map(str, SCORES))
SCORE_TYPES = {
    **{kind: pa.array(np.array(SCORES, kind)) for kind in ("float16", "float32", "float64")},
    "decimal": TEXT.cast(pa.decimal128(10, 6)),
    "decimal256": TEXT.cast(pa.decimal256(50, 30)),
    **{kind: TEXT.cast(kind) for kind in ("string", "large_string", "string_view", "binary")},
    "dictionary": TEXT.dictionary_encode(),
    "list": pa.array(PAIRS),
    "large list": pa.array(PAIRS, pa.large_list(pa.float32())),
    "fixed list": pa.array(PAIRS, pa.list_(pa.float64(), 2)),
    "list of one": pa.array([[p] for p in SCORES]),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(PAIRS)),
    "spark": pa.array([{"type": 1, "values": pair} for pair in PAIRS], SPARK_VECTOR),
}
WORDS = pa.array([" Yes" if y else "NO " for y in LABELS])
LABEL_TYPES = {
    **{
        kind: pa.array(np.array(LABELS, kind))
        for kind in ("bool", "int8", "uint16", "uint64", "float16", "float32", "float64")
    },
    "signs": pa.array([2 * y - 1 for y in LABELS]),
    "decimal": pa.array([Decimal(y) for y in LABELS], pa.decimal128(3, 1)),
    **{kind: WORDS.cast(kind) for kind in ("string", "large_string", "string_view", "binary")},
    "fixed binary": pa.array([b"%d" % y for y in LABELS], pa.binary(1)),
    "unused words": pa.DictionaryArray.from_arrays(LABELS, ["false", "true", "maybe"]),
}


def assert_read_anywhere(tmp_path, labels, scores, unlabelled=0):
    """As a slice, since buffers ignore slicing; filtered; as arrays; and in a larger file."""
    labels, scores = (pa.concat_arrays([c[3:], c])[len(c) - 3 :] for c in (labels, scores))
    table = pa.table({"label": labels, "score": scores, "keep": [True] * len(labels)})
    assert_read(table, unlabelled=unlabelled)
    assert_right(rs.evaluate(labels, scores), unlabelled=unlabelled)
    both = pa.concat_tables([table, table.set_column(2, "keep", [[False] * len(table)])])
    assert_right(rs.evaluate_stream(both.combine_chunks(), filter="keep == true"), 1, unlabelled)
    path = write(tmp_path / "a.parquet", pa.concat_tables([table] * 700).combine_chunks())
    assert_read(path, 700, 700 * unlabelled)


@pytest.mark.parametrize("kind", SCORE_TYPES)
def test_score_types(tmp_path, kind):
    scores = SCORE_TYPES[kind]
    assert_read_anywhere(tmp_path, pa.array(LABELS), scores)
    table = pa.table(
        {"label": [*LABELS, 1], "score": pa.concat_arrays([scores, pa.nulls(1, scores.type)])}
    )
    assert_read(table, missing="drop")
    with refused("row 7 ", "column 'score'", "null"):
        rs.evaluate_stream(table)


@pytest.mark.parametrize("kind", LABEL_TYPES)
def test_label_types(tmp_path, kind):
    labels = LABEL_TYPES[kind]
    assert_read_anywhere(tmp_path, labels, pa.array(SCORES))
    with_null = pa.concat_arrays([labels, pa.nulls(1, labels.type)])
    assert_read_anywhere(tmp_path, with_null, pa.array([*SCORES, 1.0]), unlabelled=1)


@pytest.mark.parametrize("kind", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integer_scores(kind):
    evaluation = rs.evaluate(LABELS, (np.array(SCORES) * 8).astype(kind))
    assert (evaluation.roc_auc(), evaluation.mean_score) == pytest.approx((AUC, 3.5))


def test_run_end_encoded_and_null_columns():
    encoded = pa.table({name: pc.run_end_encode(TABLE[name]) for name in COLUMNS})
    assert_read(encoded, by="country")
    assert rs.evaluate_stream(encoded, filter="country == DE").n_rows == 3
    nulls = pa.table({"label": pa.nulls(2), "score": pa.nulls(2), "k": pa.nulls(2)})
    assert rs.evaluate_stream(nulls, by="k").n_unlabelled == 2
    assert rs.evaluate_stream(nulls, filter="k == DE").n_unlabelled == 0


def test_scores_meet_a_threshold_of_the_same_spelling():
    thresholds = [i / 100 for i in range(1, 100)]
    text = pa.array(map(str, thresholds))
    percent = pa.array(f"{i}%" for i in range(1, 100))
    for scores in (text.cast(pa.decimal128(20, 12)), percent, np.float16(thresholds)):
        evaluation = rs.evaluate([1] * 99, scores, thresholds=thresholds)
        assert [evaluation.confusion(t).tp for t in thresholds] == list(range(99, 0, -1))


def test_sparse_spark_vectors():
    def sparse(indices, values):
        return {"type": 0, "size": 2, "indices": indices, "values": values}

    vectors = [sparse([0], [1.0]), sparse([1], [1.0]), sparse([0], [1]), sparse([0, 1], [0.5, 0.5])]
    evaluation = rs.evaluate([0, 1, 0, 1], pa.array(vectors, SPARK_VECTOR))
    assert (evaluation.roc_auc(), evaluation.mean_score) == (1, 0.375)


@pytest.mark.parametrize(
    ("column", "cells", "words"),
    [
        ("score", [[0.5, 0.5], [0.2, 0.3, 0.5]], ["row 2 ", "3 values", "list_element"]),
        ("score", [1, 2**53 + 1], ["row 2 ", "9007199254740993", "2^53"]),
        ("score", ["1", "high"], ["row 2 ", "'high' is not a number"]),
        ("score", [b"1", b"\xff"], ["row 2 ", "UTF-8"]),
        ("score", [date.min, date.max], ["date32", "another column"]),
        ("score", [{"p": 1}, {"p": 0}], ["column.field"]),
        ("label", [[0], [1]], ["holds no labels"]),
        ("label", pa.array([b"0", b"\xff"]).view(pa.string()), ["row 2 ", "UTF-8"]),
        ("label", pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)), ["its type"]),
        ("k", [[0], [1]], ["cannot name slices"]),
        ("k", pa.array([0, 2**62], pa.timestamp("us")), ["Cast"]),
        ("k", pa.DictionaryArray.from_arrays([0, 9], ["a"], safe=False), ["damaged"]),
    ],
)
def test_columns_that_cannot_serve(column, cells, words):
    table = pa.table({"label": [0, 1], "score": [0.1, 0.2], "k": [1, 2], column: cells})
    with refused(f"column {column!r}", *words):
        rs.evaluate_stream(table, by="k")


def test_sparks_raw_predictions_must_mirror():
    def vectors(*pairs):
        return pa.array([{"type": 1, "values": pair} for pair in pairs], SPARK_VECTOR)

    assert rs.evaluate([0, 1], vectors([1, -1], [-2, 2]), logits=True).score_range == (-1, 2)
    with refused("row 2 ", "do not mirror"):
        rs.evaluate([0, 1], vectors([1, -1], [3, 2]), logits=True)


@pytest.mark.parametrize(
    ("keys", "listed"),
    [
        (pa.array([-128, 127], pa.int8()), [-128, 127]),
        (pa.array([2**64 - 2, 2**64 - 1], pa.uint64()), [2**64 - 2, 2**64 - 1]),
        (pa.array([-(2**62), None]), [-(2**62), None]),
        (pa.array([0.1, np.nan], pa.float32()), [0.1, None]),
        (pa.array([False, True]), [False, True]),
        (pa.array([b"a", b"\xff"]), ["a", "\\xff"]),
        (pa.array([date.min, date.max]), [date.min, date.max]),
        (pa.array([Decimal("1.5"), None]), ["1.5", None]),
    ],
)
def test_slice_key_types(keys, listed):
    table = TABLE.append_column("k", keys.take([0, 0, 0, 0, 1, 1]))
    slices = rs.evaluate_stream(table, by="k").slices
    assert [slices[key].n_rows for key in listed] == [4, 2]


def test_more_possible_keys_than_rows():
    rows = np.arange(3000)
    table = pa.table({"label": rows % 2, "score": rows, "a": rows // 2, "b": -(rows // 2)})
    slices = rs.evaluate_stream(table, by=["a", "b"]).slices
    assert (len(slices), slices[700, -700].mean_score) == (1500, 1400.5)


@pytest.mark.parametrize("ending", ["parquet", "arrow", "jsonl"])
def test_struct_fields(tmp_path, ending):
    inner = pa.StructArray.from_arrays([[*SCORES, 1.0], ["x"] * 7], ["P", "other"])
    hidden = pa.array([False] * 6 + [True])
    model = pa.StructArray.from_arrays([inner], ["new"], mask=hidden)
    table = pa.table({"model": model, "y.true": [*LABELS, 0]})
    for source in (table, write(tmp_path / f"a.{ending}", table)):
        for score in ("model.new.p", pc.field("model", "new", "P")):
            assert_read(source, label="y.true", score=score, missing="drop")
        options = {"label": "y.true", "score": "model.new.p"}
        assert_right(rs.evaluate_stream(source, filter="model.new.other == x", **options))
        with refused("column 'model'", "no column 'old'"):
            rs.evaluate_stream(source, label="y.true", score="model.old")


def test_names_that_differ_in_case_or_padding():
    assert_read({" Label": LABELS, "SCORE ": SCORES})
    assert_read({"label": LABELS, "Score": LABELS, "score": SCORES})
    with refused("'Score'", "'SCORE'", "exact name"):
        rs.evaluate_stream({"label": LABELS, "Score": SCORES, "SCORE": SCORES})


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
def test_expressions_correct_for_sampled_negatives(tmp_path, ending):
    outcomes = ["click" if y else "view" for y in LABELS]
    path = write(tmp_path / f"a.{ending}", pa.table({"event": outcomes, "p": SCORES}))
    clicked, p = pc.field("event") == "click", pc.field("p")
    evaluation = rs.evaluate_stream(
        path,
        label=clicked,
        score=p / (p + (pc.scalar(1) - p) / 0.1),
        weight=pc.if_else(clicked, 1.0, 10.0),
    )
    scores, weights = np.array(SCORES), np.where(LABELS, 1, 10)
    mean = np.average(scores / (scores + (1 - scores) / 0.1), weights=weights)
    found = evaluation.roc_auc(), evaluation.prevalence, evaluation.mean_score
    assert found == pytest.approx((AUC, 1 / 11, mean))


def test_expressions_that_cannot_be_computed(tmp_path):
    with refused("cannot compute", "nope", "exact names"):
        rs.evaluate_stream(TABLE, score=pc.field("nope") + 1)
    with refused("position"):
        rs.evaluate_stream(TABLE, label=pc.field(0))
    with refused("row 3 ", "divide by zero"):
        rs.evaluate_stream({"label": [0, 1, 0], "n": [1, 1, 0]}, score=pc.scalar(1) / pc.field("n"))
    path = write_text(tmp_path / "a.csv", "a,b,score\n10,9,0.5\n1,n/k,0.5\n")
    for label in (pc.field("b") > 5, pc.field("a") > pc.field("b")):
        with refused("a.csv, row 3 ", "column 'b'", "'n/k' is not a number"):
            rs.evaluate_stream(path, label=label)


def test_text_that_only_starts_like_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    path = write_text(tmp_path / "a.csv", "note,score\n" + ",0.1\n" * 50 + "fraud,0.9\n")
    assert rs.evaluate_stream(path, label=pc.field("note").is_valid(), threads=1).n_positive == 1


TIMES = [datetime(2024, 1, day, 12) for day in range(1, 7)]
FILTERED = TABLE.select(["label", "score", "country"])
for name, cells in {
    "age": [9, 10, 18, 40, None, 100],
    "x": pa.array([0.7, 0.7, 0.5, 1, 1, 1], pa.float32()),
    "ok": [True] + [False] * 5,
    "day": [time.date() for time in TIMES],
    "naive": TIMES,
    "zoned": [time.replace(tzinfo=UTC) for time in TIMES],
    "my zip": ["007", "7", "7", "70", "a b", "null"],
}.items():
    FILTERED = FILTERED.append_column(name, pa.array(cells))


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("wanted", "n_rows"),
    [
        ("country == DE", 3),
        ("Country=NA", 2),
        ("country != 'DE'", 3),
        ("country < FR", 3),
        ("age >= 10", 4),
        ("age < 9.5", 1),
        ("age == 18.0", 1),
        ("age != 18", 4),
        ("age == null", 1),
        ("x == 0.70", 2),
        ("x >= 0.7", 5),
        ("ok == True", 1),
        ("day <= 2024-01-02", 2),
        ("naive >= 2024-01-02T12:00", 5),
        ("zoned < 2024-01-03", 2),
        ("zoned <= 2024-01-03T13:00+01:00", 3),
        ("my zip == 007", 1),
        ("my zip == 7", 2),
        ("my zip == a b", 1),
        ('my zip == "null"', 1),
        (["country == DE", pc.field("age") > 9], 1),
        (["country == XX", "age > 9"], 0),
        (pc.field("country").isin(["DE", "FR"]) & ~pc.field("ok"), 3),
        (pc.field("naive") > datetime(2024, 1, 5), 2),
        (pc.scalar(True), 6),
    ],
    ids=str,
)
def test_filters(tmp_path, ending, wanted, n_rows):
    path = write(tmp_path / f"a.{ending}", FILTERED, row_group_size=2)
    assert rs.evaluate_stream(path, filter=wanted).n_rows == n_rows


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ("country", "one comparison"),
        ("age > 1 and age < 5", "one comparison"),
        ("contry == DE", "Did you mean 'country'?"),
        ("age > old", "'old' is not of the column's type"),
        ("country > 5", "row 1 "),
        (pc.field("age"), "true or false"),
        (len, "filter must be"),
    ],
    ids=str,
)
def test_bad_filters(wanted, words):
    with refused(words):
        rs.evaluate_stream(FILTERED, filter=wanted)


def test_dates_that_may_be_read_two_ways_are_refused(tmp_path):
    path = write_text(tmp_path / "a.csv", "label,score,day\n0,1,2024-01-02\n1,1,01/02/2024\n")
    with refused("row 3 ", "column 'day'", "'01/02/2024'"):
        rs.evaluate_stream(path, filter="day >= 2024-01-15")
