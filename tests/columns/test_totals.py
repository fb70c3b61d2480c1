"""Rows of clicks and impressions, against the rows that they stand for."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from pytest import approx

import rocstream as rs

RANDOM = np.random.default_rng(0)
SHOWN, P = RANDOM.integers(30, size=500), RANDOM.random(500)
REPORT = pa.table(
    {
        "clicks": RANDOM.binomial(SHOWN, P),
        "shown": SHOWN,
        "score": P,
        "other": P.round(1),
        "w": RANDOM.random(500),
        "user": RANDOM.integers(90, size=500),
        "os": RANDOM.integers(2, size=500),
        "time": 1_700_000_000 + 20 * np.arange(500),
    }
)
LABELS = np.concatenate(
    [np.arange(n) < k for n, k in zip(SHOWN, REPORT["clicks"].to_numpy(), strict=True)]
)
EXPANDED = REPORT.take(np.arange(500).repeat(SHOWN)).append_column("label", [LABELS])
TOTALS = {"label": "clicks", "total": "shown"}


def numbers(table):
    return np.array([c.to_numpy() for c in table.columns[1:] if c.type != pa.string()], np.float64)


@pytest.mark.parametrize(
    "options", [{}, {"weight": "w", "by": "os"}, {"group": "user"}, {"exact": True}]
)
def test_they_are_the_rows_that_they_stand_for(options, tmp_path):
    pyarrow.csv.write_csv(REPORT, tmp_path / "report.csv")
    got = rs.evaluate_stream(tmp_path / "report.csv", **TOTALS, **options)
    expected = rs.evaluate_stream(EXPANDED, **options)
    assert got.scalars() == approx(expected.scalars())
    assert numbers(got.to_table(["f1"])) == approx(numbers(expected.to_table(["f1"])))
    options |= {"scores": ["other", "score"]}
    got, expected = rs.compare(REPORT, **TOTALS, **options), rs.compare(EXPANDED, **options)
    assert numbers(got.to_table()) == approx(numbers(expected.to_table()))


def test_an_evaluator_a_join_and_a_monitor_take_them(tmp_path):
    expected = rs.evaluate_stream(EXPANDED).scalars()
    evaluator, monitor = (
        rs.Evaluator(**TOTALS),
        rs.Monitor(tmp_path / "m.db", time_unit="s", **TOTALS),
    )
    for batch in REPORT.to_batches(200):
        evaluator.update(batch)
        monitor.update(batch)
    truth = REPORT.select(["time", "clicks"]).filter(REPORT["clicks"].to_numpy() > 0)
    joined = rs.evaluate_stream(
        REPORT.drop("clicks"), labels=truth, id="time", unmatched="negative", **TOTALS
    )
    for e in (evaluator.result(), monitor.evaluation(), joined):
        assert e.scalars() == approx(expected)


@pytest.mark.parametrize(
    ("clicks", "shown", "score", "words"),
    [
        (5, 4, 0.5, "'clicks': 5 positives are more than the total of 4"),
        (0.25, 4, 0.5, "'clicks': 0.25 is no number of rows"),
        (1, -4, 0.5, "'shown': -4 is no number of rows"),
        (1, None, 0.5, "'shown': the total is missing"),
        (1, 4, None, "'score': the score is missing"),
    ],
)
def test_a_bad_row_is_named(clicks, shown, score, words):
    rows = {"clicks": [1, 0, clicks], "shown": [3, 0, shown], "score": [0.1, 0.2, score]}
    with pytest.raises(rs.InputError, match=rf"row 3 .*{words}"):
        rs.evaluate_stream(rows, **TOTALS)


def test_rows_without_clicks_are_unlabelled():
    rows = {"clicks": [1, None, 2], "shown": [3, 7, 5], "score": [0.1, 0.2, None]}
    e = rs.evaluate_stream(rows, missing="drop", **TOTALS)
    assert (e.n_rows, e.n_unlabelled, e.n_dropped) == (3, 7, 5)
    with pytest.raises(rs.InputError, match="do not apply"):
        rs.evaluate_stream(rows, count="shown", **TOTALS)
