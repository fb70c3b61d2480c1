from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics
from traffic import DAY, START, at, shuffled_pieces, traffic, unlabelled

import rocstream as rs


@pytest.mark.parametrize("id", [None, "id"])
def test_shuffled_pieces_give_each_windows_exact_values(tmp_path, id):
    rows = traffic(6, 500)
    for piece in shuffled_pieces(rows, 5):
        rs.Monitor(tmp_path / "m.db", id=id).update(piece)
    monitor = rs.Monitor(tmp_path / "m.db")
    table = monitor.windows().to_pylist()
    assert [row["start"] for row in table] == [at(hour) for hour in range(6)]
    for hour, row in enumerate(table):
        y, p = (rows[name][500 * hour : 500 * hour + 500].to_numpy() for name in ("label", "score"))
        assert (row["n_rows"], row["volume"], row["mature"]) == (500, 500, True)
        assert row["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, p), abs=1e-12)
        assert row["log_loss"] == pytest.approx(metrics.log_loss(y, p), abs=1e-12)
        assert row["recall"] == pytest.approx(metrics.recall_score(y, p >= 0.5), abs=1e-12)
        assert row["flag_rate"] == pytest.approx(np.mean(p >= 0.5), abs=1e-12)
    y, p = (rows[name][500:2000].to_numpy() for name in ("label", "score"))
    precision = monitor.evaluation(at(1), "2024-03-01T05:00+01:00").average_precision()
    assert precision.exact
    assert precision == pytest.approx(metrics.average_precision_score(y, p), abs=1e-12)


@pytest.mark.parametrize("by", [None, "country"])
def test_large_windows_are_the_same_in_any_order_and_within_bounds(tmp_path, by):
    rows = traffic(3, 150_000)
    ordered, shuffled = (rs.Monitor(tmp_path / name, by=by) for name in "ab")
    ordered.update(rows)
    for piece in shuffled_pieces(rows, 2):
        shuffled.update(piece)
    same = ["volume", "roc_auc", "average_precision"]
    assert ordered.windows(by=by).select(same) == shuffled.windows(by=by).select(same)
    low, high = ordered.evaluation().roc_auc().error_bounds
    assert low <= metrics.roc_auc_score(rows["label"], rows["score"]) <= high < low + 1e-3


@pytest.mark.parametrize("n", [7800, 50_000])
def test_a_year_of_hourly_windows_fits_in_a_gigabyte(tmp_path, n):
    rows = traffic(12, n)
    hidden = np.random.default_rng(0).random(len(rows)) < 0.5
    rows = unlabelled(rows).append_column("label", pa.array(rows["label"].to_numpy(), mask=hidden))
    rs.Monitor(tmp_path / "m.db").update(rows)
    assert (tmp_path / "m.db").stat().st_size / 12 * 8760 < 1e9


def test_weights_counts_and_dropped_rows_match_one_pass(tmp_path):
    rows, random = traffic(3, 400), np.random.default_rng(1)
    gaps = random.random((2, len(rows))) < 0.1
    rows = pa.table(
        {
            "time": rows["time"],
            "label": pa.array(rows["label"].to_numpy(), mask=gaps[0]),
            "score": pa.array(rows["score"].to_numpy(), mask=gaps[1] & ~gaps[0]),
            "w": random.integers(3, size=len(rows)) / 2,
            "k": random.integers(4, size=len(rows)),
        }
    )
    options = {"weight": "w", "count": "k", "missing": "drop"}
    monitor = rs.Monitor(tmp_path / "m.db", **options)
    monitor.update(rows)
    expected = rs.evaluate_stream(rows, **options).scalars()
    assert monitor.evaluation().scalars() == pytest.approx(expected, rel=1e-9)


def test_slices_and_rolling_spans(tmp_path):
    rows = traffic(11, 300)
    monitor = rs.Monitor(tmp_path / "m.db", by="country", thresholds=[0.2, 0.5])
    monitor.update(pa.concat_tables([rows[:1500], rows[1800:]]))
    for row in monitor.windows(rolling="4h", by="country", metrics="f1").to_pylist():
        first = row["start"].hour - 3
        expected = monitor.evaluation(at(first), row["end"]).slices[row["country"]]
        assert (row["n_rows"], row["roc_auc"]) == (expected.n_rows, expected.roc_auc())
        assert row["f1_at_0.2"] == expected.confusion(0.2).f1
    assert monitor.windows(at(2), at(4), rolling="3h")["volume"].to_pylist() == [900, 900]
    with pytest.raises(rs.InputError, match="multiple of the window"):
        monitor.windows(rolling="90m")


MOMENT = datetime(2024, 3, 1, 23, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("time", "options"),
    [
        *[(pa.array([MOMENT], pa.timestamp(unit)), {}) for unit in ("s", "ms", "us", "ns")],
        (pa.array([MOMENT], pa.timestamp("us", "Asia/Tokyo")), {}),
        (pa.array([date(2024, 3, 1)], pa.date32()), {}),
        (pa.array([date(2024, 3, 1)], pa.date64()), {}),
        (["2024-03-01 23:30:00"], {}),
        (["2024-03-02T00:30:00.123456789+01:00"], {}),
        (["2024-03-01", "2024-03-01T05:00Z", "2024-03-01 06:00", "20240301"], {}),
        (pa.array(["2024-03-01T05:00:00Z"]).dictionary_encode(), {}),
        (["2024-03-01 23:30:00"], {"time_unit": "s"}),
        ([20240301], {}),
        ([2024030123], {}),
        ([int(MOMENT.timestamp()) * 1000], {"time_unit": "ms"}),
        ([MOMENT.timestamp() + 0.5], {"time_unit": "s"}),
        ([str(int(MOMENT.timestamp()))], {"time_unit": "s"}),
    ],
)
def test_times_of_any_type(tmp_path, time, options):
    monitor = rs.Monitor(tmp_path / "m.db", window="1d", **options)
    monitor.update({"time": time, "score": [0.5] * len(time)})
    assert monitor.windows()["start"].to_pylist() == [START]


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (["2024-03-01", None], "row 2 .* column 'time': the time is missing"),
        (["2024-03-01", "soon"], "row 2 .*'soon' is not a time"),
        ([1709251200, 1709251201], "time_unit"),
        (["1709251200000", "1709251201000"], 'time_unit="ms"'),
        ([20240301, 20241301], r"row 2 .* is not a time(?!.*time_unit)"),
        (pa.array([0, 2**60], pa.timestamp("s")), "row 2 .* outside the years"),
    ],
)
def test_a_bad_time_is_named_and_changes_nothing(tmp_path, time, message):
    monitor = rs.Monitor(tmp_path / "m.db")
    with pytest.raises(rs.InputError, match=message):
        monitor.update({"time": time, "score": [0.1, 0.2]})
    assert monitor.windows().num_rows == 0


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kathmandu", "America/Havana"])
@pytest.mark.parametrize("window", ["1h", "2h", "6h", "1d", "1w", "1mo"])
@pytest.mark.parametrize("first", [7, 245])
def test_windows_follow_a_zones_clocks_through_its_changes(tmp_path, zone, window, first):
    rows = traffic(4, 96, first=first, length=DAY)
    monitor = rs.Monitor(tmp_path / "m.db", window=window, timezone=zone)
    monitor.update(rows)
    table = monitor.windows()
    starts, ends = (table[name].cast(pa.int64()).to_numpy() for name in ("start", "end"))
    assert (ends[:-1] == starts[1:]).all()
    counts = np.histogram(rows["time"].cast(pa.int64()), [*starts, ends[-1]])[0]
    assert table["volume"].to_pylist() == counts.tolist()
    local = [datetime.fromtimestamp(start, ZoneInfo(zone)) for start in starts.tolist()]
    assert all(time.minute == 0 for time in local)
    assert window != "1w" or all(time.weekday() == 0 for time in local)


def test_a_date_is_the_zones_own_day(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", window="1d", timezone="America/New_York")
    monitor.update({"time": [date(2024, 3, 1)], "score": [0.5], "label": [1]})
    assert monitor.windows()["start"][0].as_py().date() == date(2024, 3, 1)
    assert monitor.evaluation(date(2024, 3, 1), "2024-03-02").n_rows == 1


def test_a_missing_score_is_an_error_without_a_label_too(tmp_path):
    with pytest.raises(rs.InputError, match="the score is missing"):
        rs.Monitor(tmp_path / "m.db").update(
            {"time": [START] * 2, "score": [0.5, None], "label": [1, None]}
        )


def test_a_third_label_is_an_error_in_a_later_run(tmp_path):
    rs.Monitor(tmp_path / "m.db").update(
        {"time": [START] * 2, "score": [0.5, 0.1], "label": [1, 0]}
    )
    with pytest.raises(rs.InputError, match="third value"):
        rs.Monitor(tmp_path / "m.db").update({"time": [START], "score": [0.5], "label": [-1]})


def test_a_mistyped_label_column_is_not_taken_for_no_labels(tmp_path):
    with pytest.raises(rs.InputError, match="Did you mean 'label'"):
        rs.Monitor(tmp_path / "m.db", label="lable").update(traffic(1, 10))


def test_days_are_not_taken_for_seconds(tmp_path):
    with pytest.raises(rs.InputError, match="Leave out time_unit"):
        rs.Monitor(tmp_path / "m.db", time_unit="s").update({"time": [20240301], "score": [0.5]})


@pytest.mark.parametrize(("window", "days"), [("1mo", [31, 30, 31, 28]), ("3mo", [31, 89])])
def test_calendar_months(tmp_path, window, days):
    monitor = rs.Monitor(tmp_path / "m.db", window=window)
    monitor.update(traffic(120, 1, length=DAY))
    assert monitor.windows()["volume"].to_pylist() == days
    assert {start.day for start in monitor.windows()["end"].to_pylist()} == {1}
    assert monitor.windows(rolling="6mo")["volume"].to_pylist() == np.cumsum(days).tolist()
