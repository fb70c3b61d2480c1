"""The default rules on traffic with days, nights and weekends."""

import shutil

import pytest
from seasonal import TENTH, hour, seasonal

import rocstream as rs

WEEK = 168


def watched(path, rate, weeks, seed=0, **traffic):
    monitor = rs.Monitor(path, count="n", by="region")
    monitor.update(seasonal(range(weeks * WEEK), rate, seed, **traffic))
    monitor.set_reference(end=hour(2 * WEEK))
    return monitor


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    path = tmp_path_factory.mktemp("healthy") / "m.db"
    assert watched(path, 1000, 3).check() == []
    return path


@pytest.fixture
def monitor(healthy, tmp_path):
    return rs.Monitor(shutil.copy(healthy, tmp_path))


def go_on(monitor, first, hours, **fault):
    monitor.update(seasonal(range(3 * WEEK + first, 3 * WEEK + first + hours), 1000, **fault))
    return monitor.check()


@pytest.mark.parametrize(("rate", "weekend"), [(200, 0.5), (1e7, 0.5), (5000, 0.05), (5000, 0)])
def test_a_healthy_model_raises_nothing(tmp_path, rate, weekend):
    assert watched(tmp_path / "m.db", rate, 5, seed=1, weekend=weekend).alerts() == []


@pytest.mark.parametrize(
    ("fault", "where", "hours", "rule"),
    [
        ("shift", None, 3, "psi"),
        ("blind", None, 24, "roc_auc"),
        ("shift", TENTH, 24, "psi"),
        ("silent", TENTH, 24, "volume"),
        ("blind", TENTH, 96, "roc_auc"),
    ],
)
def test_one_fault_is_one_alert_until_it_is_over(monitor, fault, where, hours, rule):
    (alert,) = go_on(monitor, 0, hours, fault=fault, where=where)
    assert (alert.rule, alert.slice, alert.state, alert.end) == (rule, where, "open", None)
    assert hour(3 * WEEK - hours // 24) <= alert.start <= hour(3 * WEEK + hours // 2)
    assert go_on(monitor, hours, 120 - hours, fault=fault, where=where) == []
    assert monitor.alerts()[0].state == "open"
    assert go_on(monitor, 120, 2 * WEEK - 120) == []
    (alert,) = monitor.alerts()
    assert hour(3 * WEEK + 108) <= alert.end <= hour(3 * WEEK + 144)
    # The first time does not make it a custom of that weekday.
    assert [a.rule for a in go_on(monitor, 2 * WEEK, hours, fault=fault, where=where)] == [rule]


def test_checking_each_hour_finds_what_one_check_does(monitor, healthy, tmp_path):
    once, told = rs.Monitor(shutil.copy(healthy, tmp_path / "once.db")), []
    for first in range(60):
        fault = "shift" if 5 <= first < 20 else None
        told += go_on(monitor, first, 1, fault=fault)
        once.update(seasonal([3 * WEEK + first], 1000, fault=fault))
    spans = [[(a.rule, a.start, a.end) for a in each.alerts()] for each in (monitor, once)]
    assert spans[0] == spans[1] == [("psi", hour(3 * WEEK + 5), hour(3 * WEEK + 20))]
    assert len(told) == 1


def test_the_message_has_the_numbers_of_its_windows(monitor):
    (alert,) = go_on(monitor, 0, 96, fault="blind", where=TENTH)
    then = monitor.evaluation(end=hour(2 * WEEK)).slices[TENTH].roc_auc()
    assert alert.message.startswith(f"ROC AUC in region=b has fallen from {then:.2f} to ")
    assert f"{alert.value:.2f} in the " in alert.message
    assert alert.message.endswith(f" since {alert.start:%a %d %b %H:%M}.")
    assert alert.value == pytest.approx(0.5, abs=0.2)


def test_an_open_alert_hides_no_graver_fault(monitor):
    monitor.update(seasonal(range(3 * WEEK, 3 * WEEK + 48), 3500))
    assert ["risen" in alert.message for alert in monitor.check()] == [True]
    monitor.update(seasonal(range(3 * WEEK + 48, 3 * WEEK + 72), 3500, fault="silent", where=TENTH))
    assert [(alert.slice, alert.value) for alert in monitor.check()] == [(TENTH, 0)]
    monitor.update(seasonal(range(3 * WEEK + 90, 3 * WEEK + 93), 3500))
    (alert,) = monitor.check()
    assert (alert.start, alert.message[:7]) == (hour(3 * WEEK + 72), "No rows")


def test_a_model_that_goes_blind_each_day_is_no_custom(tmp_path):
    monitor = watched(tmp_path / "m.db", 20_000, 2)
    for first in range(2 * WEEK, 5 * WEEK, 24):
        monitor.update(seasonal(range(first, first + 5), 20_000, fault="blind"))
        monitor.update(seasonal(range(first + 5, first + 24), 20_000))
    last = [alert for alert in monitor.alerts() if alert.rule == "roc_auc"][-1]
    assert last.state == "open" or last.start == hour(5 * WEEK - 24)


def test_a_burst_makes_the_next_week_no_fall(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", count="n")
    monitor.update(seasonal(range(2 * WEEK), 1000))
    monitor.update(seasonal(range(36, 41), 5000))
    monitor.set_reference(end=hour(WEEK))
    assert monitor.alerts() == []
