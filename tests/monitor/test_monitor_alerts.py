import time

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from traffic import DAY, at, positives, traffic, unlabelled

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


def test_tiny_windows_raise_nothing(monitor):
    monitor.update(traffic(100, 20))
    assert fired(monitor) == []


def test_a_tripled_flag_rate_is_caught_where_psi_is_blind(tmp_path, reference):
    monitor = rs.Monitor(tmp_path / "m.db", thresholds=0.8)
    monitor.set_reference(reference)
    monitor.update(unlabelled(traffic(48, 2000)))
    rows = unlabelled(traffic(8, 2000, first=48))
    scores = rows["score"].to_numpy().copy()
    scores[scores.argsort()[-round(3 * len(rows) * reference.confusion(0.8).flag_rate) :]] = 0.9
    monitor.update({"time": rows["time"], "score": scores})
    assert fired(monitor) == [(at(48), "flag_rate(threshold=0.8)")]
    assert monitor.windows()["psi"][-1].as_py() < 0.02


def test_a_gap_is_withdrawn_when_its_rows_come(monitor):
    monitor.update(unlabelled(traffic(100, 1000)))
    rows = unlabelled(traffic(10, 1000, first=100))
    monitor.set_rules("missing_windows <= 0")
    monitor.update(pa.concat_tables([rows[:4000], rows[6000:]]))
    assert fired(monitor) == [(at(104), "volume"), (at(104), "missing_windows <= 0")]
    assert [(alert.end, alert.value) for alert in monitor.alerts()] == [(at(106), 0), (at(106), 2)]
    monitor.update(rows[4000:6000])
    assert [alert.state for alert in monitor.alerts()] == ["withdrawn"] * 2
    assert fired(monitor) == []


class WallClock:
    def __init__(self, monkeypatch):
        self.hours = 0
        monkeypatch.setattr(time, "time", lambda: at(self.hours).timestamp())


@pytest.mark.parametrize(("every", "noticed"), [(1, 5), (24, 40)])
def test_the_usual_delay_is_no_fault_but_a_stop_is(
    tmp_path, reference, monkeypatch, every, noticed
):
    monitor, clock = rs.Monitor(tmp_path / "m.db"), WallClock(monkeypatch)
    monitor.set_reference(reference)
    for first in range(0, 96, every):
        for clock.hours in np.arange(first + 1.5, first + every + 1, 3):
            assert fired(monitor) == []
        clock.hours = first + every + 0.4
        monitor.update(unlabelled(traffic(every, 300, first=first)))
    clock.hours += noticed
    assert fired(monitor) == [(at(96), "volume")]
    clock.hours += 100
    assert (fired(monitor), monitor.alerts()[0].state) == ([], "open")


def test_a_slice_that_always_comes_late_is_no_fault(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", by="country")
    monitor.set_reference(rs.evaluate_stream(traffic(1, 50_000, seed=9), by="country"))
    rows = traffic(110, 900)
    is_late = np.array(rows["country"]) == "FR"
    arrives = np.arange(len(rows)) // 900 + 5 * is_late
    for hour in range(110):
        monitor.update(rows.filter(arrives == hour))
        assert hour < 70 or fired(monitor) == []


def test_a_reference_span_follows_its_labels_and_outlasts_its_windows(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", window="1d", id="id", negative_after="5d")
    good, bad = traffic(3, 3000, length=DAY), traffic(10, 3000, first=3, length=DAY, separation=0)
    monitor.update(unlabelled(good))
    monitor.set_reference(end=at(72))
    monitor.update(unlabelled(bad))
    monitor.add_labels(positives(pa.concat_tables([good, bad])), value=1)
    assert monitor.drop(at(72)) == 3
    (alert,) = [alert for alert in monitor.check() if alert.rule == "roc_auc"]
    assert (alert.start, alert.state) == (at(72), "open")
    assert f"from {rs.evaluate_stream(good).roc_auc():.2f} to {alert.value:.2f}" in alert.message


def test_a_new_reference_leaves_the_old_models_windows_alone(monitor):
    def new_model(hours, **where):
        return traffic(hours, 2000, shift=2, **where)

    monitor.update(pa.concat_tables([traffic(30, 2000), new_model(2, first=30)]))
    assert fired(monitor) == [(at(30), "psi")]
    for _ in range(2):  # as a command does in each run
        monitor.set_reference(rs.evaluate_stream(new_model(20, seed=4)))
        monitor.update(new_model(30, first=32), batch_id=1)
        assert fired(monitor) == []
    assert [(alert.state, alert.end) for alert in monitor.alerts()] == [("ended", at(32))]
    psi = monitor.windows()["psi"].to_numpy()
    assert max(psi[:30].max(), psi[32:].max()) < 0.05 < psi[30]
    monitor.set_reference(rs.evaluate_stream(new_model(20, seed=4)), effective_from=at(30))
    assert [alert.state for alert in monitor.alerts()] == ["withdrawn"]


@pytest.mark.parametrize(("fault", "says"), [("dead", "No label"), ("ids", "stopped matching")])
def test_labels_that_stop_are_one_alert_long_before_maturity(tmp_path, reference, fault, says):
    monitor = rs.Monitor(tmp_path / "m.db", window="1d", id="id", negative_after="10d")
    monitor.set_reference(reference)
    found = []
    for day in range(34):
        rows = traffic(1, 1000, first=day, length=DAY)
        monitor.update(unlabelled(rows))
        if day < 12 or day == 33:
            monitor.add_labels(positives(rows), value=1)
        elif fault == "ids":
            monitor.add_labels({"id": [f"T{n}" for n in positives(rows)["id"]]}, value=1)
        found += [(day, alert) for alert in monitor.check()]
    ((day, alert),) = found
    assert (12 < day < 17, alert.rule, says in alert.message) == (True, "labels", True)
    assert monitor.alerts()[0].state == "ended"


def test_an_alert_is_told_only_once_it_is_delivered(monitor):
    monitor.update(traffic(2, N, shift=3))

    def fail(alerts):
        raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        monitor.check(fail)
    delivered = []
    assert monitor.check(delivered.extend) == delivered == monitor.alerts() != []
    assert monitor.check(fail) == []


def test_rules_and_defaults_are_set_apart(monitor):
    monitor.set_rules(defaults=False)
    monitor.set_rules("volume >= 1000000")
    monitor.update(traffic(3, N, shift=3))
    assert fired(monitor) == [(at(0), "volume >= 1000000")]
    monitor.set_rules(defaults=True)
    assert fired(monitor) == [(at(0), "psi")]
    monitor.set_rules([])
    assert [alert.state for alert in monitor.alerts()] == ["ended", "open"]


@pytest.mark.parametrize(
    "rule",
    [
        "psi.low <= 0.2 in every slice",
        "drift_ks <= 0.2 over 3h in every slice",
        "mean_score <= 0.2 in every slice over 2h",
        "flag_rate_ratio.low <= 2 in every slice",
        "difference.log_loss.low <= 0 in every slice",
    ],
)
def test_any_measure_is_judged_in_every_slice(tmp_path, rule):
    monitor = rs.Monitor(tmp_path / "m.db", by="country")
    monitor.set_reference(rs.evaluate_stream(traffic(1, 50_000, seed=9), by="country"))
    monitor.set_rules(rule, defaults=False)
    good, bad = traffic(8, 3000), traffic(8, 3000, shift=3)
    struck = (np.array(good["country"]) == "FR") & (np.arange(len(good)) >= 12_000)
    monitor.update(pa.concat_tables([good.filter(~struck), bad.filter(struck)]))
    (alert,) = monitor.alerts()
    assert (alert.slice, alert.state, "country=FR" in alert.message) == ("FR", "open", True)


@pytest.mark.parametrize("rule", ["volume >= 10", "volume_ratio >= 0.1", "missing_windows <= 1"])
def test_a_silent_slice_fails_rules_on_volume(tmp_path, rule):
    monitor, rows = rs.Monitor(tmp_path / "m.db", by="country"), traffic(9, 300)
    monitor.set_rules(f"{rule} in every slice")
    monitor.update(rows.filter((np.array(rows["country"]) != "FR") | (np.arange(2700) < 1500)))
    assert [(alert.slice, alert.state) for alert in monitor.alerts()] == [("FR", "open")]


def test_over_pools_windows(tmp_path):
    monitor, rows = rs.Monitor(tmp_path / "m.db"), traffic(30, 50)
    monitor.set_rules(["roc_auc >= 0.99 over 24h", "volume >= 1200 over 1d"])
    monitor.update(rows)
    (alert,) = monitor.alerts()
    assert (alert.start, alert.value) == (at(0), rs.evaluate_stream(rows[:1200]).roc_auc())
    with pytest.raises(rs.InputError, match="multiple of the window"):
        monitor.set_rules("volume >= 1 over 90m")
    with pytest.raises(rs.InputError, match="with a monitor"):
        monitor.evaluation().check("roc_auc >= 0.5 over 24h")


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
    monitor.update(unlabelled(pa.concat_tables([traffic(2, N), traffic(1, N, first=2, shift=2)])))
    assert monitor.alerts() == []
    with pytest.raises(rs.InputError, match="start and end"):
        monitor.set_reference(monitor.evaluation())
    monitor.set_reference(end=at(2))
    assert (at(2), "psi") in fired(monitor)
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


@pytest.mark.parametrize(
    ("window", "timezone", "hours"),
    [("5m", "UTC", 1), ("7h", "UTC", 7), ("1d", "Europe/Berlin", 24), ("1mo", "Asia/Tokyo", 720)],
)
def test_windows_of_any_length_are_judged(tmp_path, reference, window, timezone, hours):
    monitor = rs.Monitor(tmp_path / "m.db", window=window, timezone=timezone, by="country")
    monitor.set_reference(reference)
    monitor.update(traffic(12, 4000, length=3600 * hours))
    assert fired(monitor) == []
    monitor.update(traffic(3, 4000, first=12, length=3600 * hours, shift=3))
    # In a window that has only a little of the shift, the flag rate may show it first.
    ((start, rule),) = [alert for alert in fired(monitor) if "flag_rate" not in alert[1]]
    assert (rule, abs(start - at(12 * hours)) <= at(hours) - at(0)) == ("psi", True)
