"""The label rules, and what missing or wrong values do."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rocstream as rs

SCORES = [0.1, 0.4, 0.5, 0.8]


def evaluated(labels, scores=SCORES, **options):
    return rs.evaluate_stream(pa.table({"label": labels, "score": scores}), **options)


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        (False, True),
        (0, 1),
        (-1, 1),
        (0.0, 1.0),
        (-1.0, 1.0),
        ("0", " 1.0"),
        ("FALSE", "True "),
        ("no", "Yes"),
        (b"no", b"yes"),
        (np.float16(0), np.float16(1)),
        (np.uint64(0), np.uint64(1)),
    ],
)
def test_labels_that_explain_themselves(negative, positive):
    assert evaluated(np.array([negative, positive] * 2)).roc_auc() == 0.75


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["ok", "Fraud"] * 2, "fraud"),
        ([1, 2] * 2, 2),
        ([1, 2] * 2, "2"),
        ([1, 0] * 2, 0),
        ([True, False] * 2, False),
        (["NA", "EU"] * 2, "EU"),
        (np.float32([0.3, 0.1] * 2), 0.1),
        (np.int64([2**62, 2**62 + 1] * 2), 2**62 + 1),
    ],
)
def test_other_pairs_take_positive(labels, positive):
    assert evaluated(labels, positive=positive).roc_auc() == 0.75


@pytest.mark.parametrize(
    "labels", [[1, 2] * 2, ["a", "b"] * 2, [0, -1] * 2, ["yes", "0"] * 2, [2] * 4]
)
def test_the_positive_label_is_never_guessed(labels):
    with pytest.raises(rs.InputError, match="positive="):
        evaluated(labels)


def test_a_misspelt_positive_is_an_error():
    with pytest.raises(rs.InputError, match=r"'ok' and 'fraud' both differ from positive='frud'"):
        evaluated(["ok", "fraud"] * 2, positive="frud")


@pytest.mark.parametrize(
    ("labels", "ignore"),
    [
        ([0, None, 1, 1], None),
        ([0, math.nan, 1, 1], None),
        (["no", " ", "yes", "yes"], None),
        (["no", "NA", "yes", "yes"], None),
        (np.uint8([0, 255, 1, 1]), 255),
        ([0, 0.5, 1, 1], 0.5),
        ([-1, 0, 1, 1], 0),
        ([0, -1, 1, 1], "-1"),
        (["no", "Unsure", "yes", "yes"], "unsure"),
    ],
)
def test_unlabelled_rows_are_counted_and_left_out(labels, ignore):
    e = evaluated(labels, [0.1, math.nan, 0.5, 0.8], ignore=ignore)
    assert (e.n_rows, e.n_unlabelled, e.n_dropped, e.roc_auc()) == (3, 1, 0, 1)


def test_an_ignored_value_that_the_type_cannot_hold_matches_nothing():
    assert evaluated(np.int8([-1, 1] * 2), ignore=255).n_rows == 4


def test_unused_dictionary_values_are_no_labels():
    labels = pa.DictionaryArray.from_arrays(pa.array([2, 0, 2, 0], pa.uint8()), ["yes", "?", "no"])
    assert evaluated(labels).roc_auc() == 0.75


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("label", 2, r"the label 2 is a third value beside 0 and 1.*ignore=2"),
        ("label", -1, r"the label -1 is a third value"),
        ("score", math.nan, r'the score is missing \(NaN\).*missing="drop"'),
        ("score", None, r"the score is missing \(null\)"),
        ("w", -0.5, r"the weight is -0.5. Weights must be finite and not negative"),
        ("w", math.inf, r"the weight is inf"),
        ("w", None, r"the weight is missing"),
        ("n", 1.5, r"the count is 1.5. Counts must be whole"),
    ],
)
def test_errors_name_file_row_column_value_and_remedy(tmp_path, column, value, message):
    rows = {"label": [0, 1] * 500, "score": [0.5] * 1000, "w": [1.0] * 1000, "n": [1.0] * 1000}
    rows[column][776] = value
    pq.write_table(pa.table(rows), tmp_path / "day.parquet", row_group_size=100)
    place = rf"day.parquet, row 777 \(counting from 1\), column '{column}': "
    with pytest.raises(rs.InputError, match=place + message):
        rs.evaluate_stream(tmp_path, weight="w", count="n")


def test_the_first_of_several_errors_is_reported():
    batches = [pa.record_batch({"label": [0, 1], "score": [0.5, math.nan]})] * 50
    for _ in range(10):
        with pytest.raises(rs.InputError, match="row 2 "):
            rs.evaluate_stream(batches, threads=4)


def test_dropped_rows_are_counted_with_their_copies():
    rows = {
        "label": [0, 1, 1, 1],
        "score": [0.1, 0.9, None, 0.3],
        "w": [1, 1, 1, None],
        "n": [1, 2, 3, 4],
    }
    e = rs.evaluate_stream(rows, weight="w", count="n", missing="drop")
    assert (e.n_rows, e.n_dropped, e.roc_auc()) == (3, 7, 1)


def test_a_third_label_in_a_merge():
    with pytest.raises(rs.InputError, match=r"Cannot merge.*-1 is a third value"):
        rs.merge([evaluated([0, 1] * 2), evaluated([-1, 1] * 2)])
    assert rs.merge([evaluated([0, 1] * 2), evaluated([False, True] * 2)]).n_positive == 4
