"""A filter, a key or a number gives one result in every format and row order."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from input_cases import refused, write, write_text

import rocstream as rs

DAY = dt.datetime(2024, 1, 12)
# For each kind of column: its values, and the ways in which text may spell them.
KINDS = {
    "time": (
        [DAY - dt.timedelta(hours=1), DAY, DAY + dt.timedelta(days=1), None],
        ["2024-01-11 23:00:00", "2024-01-12 00:00:00.000000", "2024-01-13", ""],
        ["2024-01-11 23:00:00 UTC", "2024-01-11 16:00:00.000000000 -0800", "2024-01-13T00:00Z", ""],
        ["2024-01-11 23:00:00 Z", "2024-01-12 05:30:00+05:30", "2024-01-13 00:00:00+00", ""],
    ),
    "number": (
        [1, 7, 100_000, None],
        ["1", "7", "100000", ""],
        ["1.0", "7.0", "1e+05", ""],
    ),
    "flag": ([True, False, True, None], ["True", "False", "TRUE", ""], ["1", "0", "true", ""]),
    "code": (["007", "7", "NA", None], ["007", "7", "NA", ""]),
    "id": ([2**60, 2**60 + 1, 5, None], [str(2**60), str(2**60 + 1), "5", ""]),
}
X = pc.field("x")
FILTERS = [
    ("time", "x == 2024-01-12", [1]),
    ("time", "x != 2024-01-12", [0, 2]),
    ("time", "x >= 2024-01-12 00:00:00 UTC", [1, 2]),
    ("time", "x < 2024-01-12T01:00+02:00", []),
    ("time", "x == null", [3]),
    ("time", X >= DAY, [1, 2]),
    ("number", "x == 7", [1]),
    ("number", "x == 1e5", [2]),
    ("number", "x != 7.0", [0, 2]),
    ("number", "x > 6.5", [1, 2]),
    ("number", X.isin([1, 100_000]), [0, 2]),
    ("number", X + 1 == 8, [1]),
    ("flag", "x == true", [0, 2]),
    ("flag", "x == 0", [1]),
    ("flag", X, [0, 2]),
    ("id", X == 2**60 + 1, [1]),
    ("id", X.isin([2**60 + 1]), [1]),
    ("code", "x == 007", [0]),
    ("code", "x == 7", [1]),
    ("code", "x != 7", [0]),
    ("code", "x != null", [0, 1, 2]),
    ("code", X.isin(["007"]), [0]),
    ("code", X.is_valid(), [0, 1, 2]),
    ("id", f"x == {2**60 + 1}", [1]),
]


def sources(folder, kind):
    """Row i has the weight 2**i, so a total says which rows were kept."""
    values, *spellings = KINDS[kind]
    base = {"label": [1] * 4, "score": [0.5] * 4, "w": [1, 2, 4, 8]}
    yield write(folder / "typed.parquet", pa.table(base | {"x": values}), row_group_size=1)
    for n, cells in enumerate(spellings):
        table = pa.table(base | {"x": [cell or None for cell in cells]})
        yield write(folder / f"{n}.csv", table)
        files = [write(folder / f"{n}-{i}.csv", table[i : i + 1]) for i in range(4)]
        yield from (files, files[::-1])
        pq.write_to_dataset(table, folder / f"hive{n}", partition_cols=["x"])
        yield folder / f"hive{n}"


@pytest.mark.parametrize(("kind", "wanted", "kept"), FILTERS)
def test_a_filter_keeps_the_same_rows(tmp_path, kind, wanted, kept):
    for source in sources(tmp_path, kind):
        e = rs.evaluate_stream(source, filter=wanted, weight="w", threads=1)
        assert e.confusion(0.5).tp == sum(2**i for i in kept), source


@pytest.mark.parametrize("kind", ["time", "number", "code"])
def test_all_spellings_of_a_key_are_one_slice(tmp_path, kind):
    parts = [rs.evaluate_stream(source, by="x") for source in sources(tmp_path, kind)]
    forward, backward = rs.merge(parts), rs.merge(parts[::-1])
    assert list(forward.slices) == list(backward.slices)
    assert [forward.slices[key].n_rows for key in KINDS[kind][0]] == [len(parts)] * 4


def test_versions_keep_their_spelling_and_stay_apart(tmp_path):
    path = write_text(tmp_path / "a.csv", "label,score,v\n0,0.1,1.1\n1,0.2,1.10\n1,0.2,2.0\n")
    assert list(rs.evaluate_stream(path, by="v").slices) == ["1.1", "1.10", "2.0"]


def test_a_code_does_not_match_a_folder_of_numbers(tmp_path):
    for key in ("7", "8", "NULL"):
        write(tmp_path / f"z={key}" / "a.parquet")
    for wanted, n_rows in [(pc.field("z").isin(["007"]), 0), (pc.field("z") == "7", 6)]:
        assert rs.evaluate_stream(tmp_path, filter=wanted).n_rows == n_rows
    assert list(rs.evaluate_stream(tmp_path, by="z").slices) == [7, 8, None]


def test_nan_is_null_as_it_is_in_text():
    rows = {"label": [0, 1], "score": [0.1, 0.2], "x": [float("nan"), 2.0]}
    assert [rs.evaluate_stream(rows, filter=f).n_rows for f in ("x == null", "x != 1")] == [1, 1]


def test_a_pandas_frame_filters_as_its_files_do():
    frame = pd.DataFrame({"label": [0, 1], "score": [0.1, 0.2], "x": [float("nan"), 2.0]})
    assert [
        rs.evaluate_stream(frame, filter=f).n_rows for f in (X.is_null(), X != 1, X.is_nan())
    ] == [1] * 3


def test_keys_with_a_decimal_comma(tmp_path):
    write(tmp_path / "a.parquet", pa.table({"label": [0, 1], "score": [0.1, 0.2], "k": [7.0, 7.5]}))
    write_text(tmp_path / "b.csv", "label;score;k\n0;0,1;7,0\n1;0,2;7,5\n")
    assert list(rs.evaluate_stream(tmp_path, by="k").slices) == ["7", "7.5"]


def test_null_categories_lose_no_row_group(tmp_path):
    table = pa.table({"label": [1] * 4, "score": [0.5] * 4, "c": ["a", "a", None, None]})
    path = write(
        tmp_path / "a.parquet",
        table.set_column(2, "c", table["c"].dictionary_encode()),
        row_group_size=2,
    )
    for wanted in ("c == null", pc.field("c").is_null(), ~pc.field("c").is_valid()):
        assert rs.evaluate_stream(path, filter=wanted).n_rows == 2


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_point_that_may_group_thousands_waits_for_no_later_comma(tmp_path, delimiter):
    text = "label;score;w\n" + "0;1;1.200\n1;2;3\n" * 100_000 + "1;2,5;3\n"
    path = write_text(tmp_path / "a.csv", text.replace(";", delimiter))
    with refused("row 2 ", "'1.200'", "decimal="):
        rs.evaluate_stream(path, weight="w")
    assert rs.evaluate_stream(path, weight="w", decimal=",").confusion(0).fp == 120_000_000
