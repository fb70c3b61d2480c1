import time

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from traffic import HOUR, at, traffic, unlabelled

import rocstream as rs

N = 10_000


@pytest.fixture(scope="module")
def reference():
    return rs.evaluate_stream(traffic(1, 100_000, seed=9))


@pytest.fixture
def monitor(tmp_path, reference):
    monitor = rs.Monitor(tmp_path / "m.db")
    monitor.set_reference(reference)
    return monitor


def fired(monitor):
    return [(alert.start, alert.rule) for alert in monitor.check()]


def test_at_most_one_in_a_hundred_steady_windows_raises_an_alert(monitor):
    for first in range(0, 1000, 100):
        monitor.update(traffic(100, N, first=first))
    assert monitor.status().n_windows == 1000
    assert len({alert.start for alert in monitor.alerts()}) <= 10


@pytest.mark.parametrize("seed", range(5))
def test_a_drop_in_auc_is_caught_in_its_first_window_once(monitor, seed):
    monitor.update(traffic(4, N))
    assert fired(monitor) == []
    separation = 2**0.5 * stats.norm.ppf(stats.norm.cdf(1.5 / 2**0.5) - 0.05)
    monitor.update(traffic(1, N, first=4, seed=seed, separation=separation))
    assert "against the reference's 0.85" in monitor.alerts()[-1].message
    assert (at(4), "difference.roc_auc.high >= 0") in fired(monitor)
    assert fired(monitor) == []
    assert {alert.state for alert in monitor.alerts()} == {"open"}
    monitor.update(traffic(1, N, first=5))
    assert {alert.state for alert in monitor.alerts()} == {"ended"}


@pytest.mark.parametrize("seed", range(5))
def test_a_tripled_flag_rate_is_caught_where_psi_is_blind(tmp_path, reference, seed):
    monitor = rs.Monitor(tmp_path / "m.db", thresholds=0.8)
    monitor.set_reference(reference)
    rows = unlabelled(traffic(1, N, seed=seed))
    scores = rows["score"].to_numpy().copy()
    scores[scores.argsort()[-round(3 * N * reference.confusion(0.8).flag_rate) :]] = 0.9
    monitor.update({"time": rows["time"], "score": scores})
    assert fired(monitor) == [(at(0), "flag_rate_ratio(threshold=0.8).low <= 1.5")]
    assert monitor.windows()["psi"][0].as_py() < 0.01


def test_drift_and_log_loss(monitor):
    monitor.update(traffic(1, N, shift=1))
    assert {"psi.low <= 0.1", "difference.log_loss.low <= 0"} < {rule for _, rule in fired(monitor)}


def test_tiny_windows_raise_nothing(monitor):
    monitor.update(traffic(100, 20))
    assert fired(monitor) == []


def test_gaps_and_volume_are_withdrawn_when_the_rows_come(monitor):
    rows = unlabelled(traffic(10, 1000))
    monitor.update(pa.concat_tables([rows[:4000], rows[6000:7100], rows[8000:9100]]))
    alerts = [(alert.start, alert.rule) for alert in monitor.alerts()]
    # The last window is low too, but it is still filling.
    assert alerts == [(at(4), "missing_windows <= 0"), (at(7), "volume_ratio.high >= 0.5")]
    assert monitor.alerts()[0].value == 2
    monitor.update(pa.concat_tables([rows[4000:6000], rows[7100:8000], rows[9100:]]))
    assert [alert.state for alert in monitor.alerts()] == ["withdrawn"] * 2
    assert fired(monitor) == []
    monitor.update(unlabelled(traffic(1, 3000, first=10)))
    assert fired(monitor) == [(at(10), "volume_ratio.low <= 2")]


@pytest.mark.parametrize(
    ("delay", "expected"), [(None, [(at(2), "missing_windows <= 0")]), ("1d", [])]
)
def test_a_feed_that_stops_is_a_missing_window(tmp_path, reference, monkeypatch, delay, expected):
    monitor = rs.Monitor(tmp_path / "m.db", delay=delay)
    monitor.set_reference(reference)
    monitor.update(unlabelled(traffic(2, 1000)))
    assert fired(monitor) == []
    for hours, alerts in ((2, expected), (3, [])):
        later = time.time() + hours * HOUR
        monkeypatch.setattr(time, "time", lambda later=later: later)
        assert fired(monitor) == alerts


def test_rules_use_the_grammar_of_gates_and_are_stored(tmp_path):
    rs.Monitor(tmp_path / "m.db", by="country").set_rules(
        ["roc_auc >= 0.7 in every slice", "recall(threshold=0.5).high >= 0.01", "volume >= 10"]
    )
    monitor = rs.Monitor(tmp_path / "m.db")
    monitor.update(pa.concat_tables([traffic(1, 3000), traffic(1, 3000, first=1, separation=0.5)]))
    (alert,) = monitor.alerts()
    assert alert.start == at(1)
    assert "for country=DE, and 2 more" in alert.message


@pytest.mark.parametrize(
    "rule", ["pis <= 1", "psi(bins=3) <= 1", "volume.low > 1", "roc_auc > 0.5 in every slice", "x"]
)
def test_a_bad_rule_is_refused_at_once(monitor, rule):
    with pytest.raises(rs.InputError):
        monitor.set_rules(rule)


def test_a_rule_that_cannot_be_measured_fires(monitor):
    monitor.set_rules("roc_auc(max_fpr=5) >= 0.5", defaults=False)
    monitor.update(traffic(1, 1000))
    assert "max_fpr must be" in monitor.alerts()[0].message


def test_a_reference_without_labels(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db")
    monitor.update(unlabelled(pa.concat_tables([traffic(2, N), traffic(1, N, first=2, shift=1)])))
    assert monitor.alerts() == []
    with pytest.raises(rs.InputError, match="start and end"):
        monitor.set_reference(monitor.evaluation())
    monitor.set_reference(end=at(2))
    assert (at(2), "psi.low <= 0.1") in fired(monitor)
    with pytest.raises(rs.InputError, match="differ in logits"):
        monitor.set_reference(rs.evaluate([0, 1], [-1, 2], logits=True))


@pytest.mark.parametrize(("n", "digits"), [(1000, 15), (1000, 1), (60_000, 15)])
def test_psi_and_ks_match_their_definitions(tmp_path, n, digits):
    before, rows = traffic(1, 2 * n, seed=3), traffic(1, n, shift=0.3)
    old, new = (table["score"].to_numpy().round(digits) for table in (before, rows))
    monitor = rs.Monitor(tmp_path / "m.db")
    monitor.set_reference(rs.evaluate(before["label"], old))
    monitor.update({"time": rows["time"], "score": new})
    (row,) = monitor.windows().to_pylist()
    slack = 1e-12 if n == 1000 else 5e-4
    assert row["drift_ks"] == pytest.approx(stats.ks_2samp(new, old, method="asymp")[0], abs=slack)
    if digits > 1:
        edges = [0, *np.sort(old)[n // 5 :: n // 5], 1]
        a, b = ((np.histogram(s, edges)[0] + 0.5) / (len(s) + 5) for s in (new, old))
        assert row["psi"] == pytest.approx(((a - b) * np.log(a / b)).sum(), abs=slack)


def test_a_change_of_float_type_is_no_drift(tmp_path):
    scores = np.array([0.1, 0.7] * 50)
    monitor = rs.Monitor(tmp_path / "m.db")
    monitor.set_reference(rs.evaluate(scores > 0.5, scores))
    monitor.update({"time": [at(0)] * 100, "score": scores.astype(np.float32)})
    assert monitor.windows().select(["psi", "drift_ks"]).to_pylist() == [{"psi": 0, "drift_ks": 0}]


def test_the_estimate_follows_a_shift_in_who_is_scored(tmp_path):
    before, rows = traffic(1, 100_000, seed=5), traffic(1, 100_000)
    rows = rows.filter(rows["score"].to_numpy() > 0.05)
    monitor = rs.Monitor(tmp_path / "m.db", by="country", thresholds=0.25)

    def miscalibrated(table):
        return table.set_column(2, "score", pa.array(table["score"].to_numpy() ** 2))

    monitor.set_reference(rs.evaluate_stream(miscalibrated(before), by="country"))
    monitor.update(miscalibrated(rows))
    (row,) = monitor.windows().to_pylist()
    assert row["roc_auc"] < 0.8
    for name in ("prevalence", "roc_auc", "average_precision", "precision", "recall"):
        assert row[f"estimated_{name}"] == pytest.approx(row[name], abs=0.02)
    assert min(monitor.windows(by="country")["psi"].to_pylist()) > 1
