"""The default rules on seasonal traffic: false alerts, the time to catch a fault, and cost."""

import itertools
import shutil

import pytest
from harness import FULL_ROWS, SECONDS, at_most
from seasonal import TENTH, hour, seasonal

import rocstream as rs

WEEK, MONTH = 168, 730
FALSE_ALERTS, HOURS = "False alerts a month", "Most hours to an alert"


def seeds(rows, most):
    return range(max(most * rows // FULL_ROWS, 1))


def watched(path, rate, weeks, seed, **traffic):
    """Its first two weeks are the reference."""
    monitor = rs.Monitor(path, count="n", by="region")
    for week in range(weeks):
        monitor.update(seasonal(range(week * WEEK, (week + 1) * WEEK), rate, seed, **traffic))
    monitor.set_reference(end=hour(2 * WEEK))
    return monitor


@pytest.mark.parametrize("regions", [6, 20])
@pytest.mark.parametrize("rate", [200, 1000, 100_000, 10_000_000])
def test_false_alerts(rate, regions, rows, tmp_path, measure):
    def count():
        stores = (
            watched(tmp_path / f"{s}.db", rate, 10, s, regions=regions) for s in seeds(rows, 4)
        )
        return [len(monitor.alerts()) for monitor in stores]

    counts = measure(
        count,
        section="Alerts",
        case=f"healthy, {rate:,} rows an hour in {regions} slices",
        targets=[at_most(FALSE_ALERTS, 1)],
        rounds=1,
        warm_up=False,
        show_time=False,
    )
    measure.note({FALSE_ALERTS: sum(counts) / (len(counts) * 8 * WEEK / MONTH)})


@pytest.fixture(scope="module")
def healthy(rows, tmp_path_factory):
    """For each seed, a store and its next hour, which falls on another day and time for each."""
    folder, stores = tmp_path_factory.mktemp("alerts"), {}
    for seed in seeds(rows, 10):
        monitor = watched(path := folder / f"{seed}.db", 1000, 3, seed)
        monitor.update(seasonal(range(3 * WEEK, first := 3 * WEEK + 1 + 17 * seed), 1000, seed))
        monitor.check()
        stores[seed] = path, first
    return stores


@pytest.mark.parametrize(
    ("case", "fault", "where", "most"),
    [
        ("all scores shift", "shift", None, 3),
        ("a tenth shifts", "shift", TENTH, 24),
        ("a tenth is silent", "silent", TENTH, 24),
        ("a tenth is blind", "blind", TENTH, 96),
    ],
)
def test_time_to_an_alert(case, fault, where, most, healthy, tmp_path, measure):
    def hours_to_alert(seed):
        path, first = healthy[seed]
        monitor = rs.Monitor(shutil.copy(path, tmp_path))
        for hours in range(1, 4 * most):
            monitor.update(seasonal([first + hours - 1], 1000, seed, fault=fault, where=where))
            if any(where in (None, alert.slice) for alert in monitor.check()):
                return hours
        return pytest.fail("The fault was never caught.")

    found = measure(
        lambda: sorted(map(hours_to_alert, healthy)),
        section="Alerts",
        case=f"{case}, at 1,000 rows an hour",
        targets=[at_most(HOURS, most)],
        rounds=1,
        warm_up=False,
        show_time=False,
    )
    measure.note({HOURS: found[-1], "Median hours": found[len(found) // 2]})


@pytest.mark.parametrize("weeks", [52, 5])
def test_a_check_after_a_new_hour(weeks, rows, tmp_path, measure):
    held = max(weeks * rows // FULL_ROWS, 2)
    monitor = watched(tmp_path / "m.db", 10_000, held, 0, regions=20)
    monitor.check()
    upcoming = itertools.count(held * WEEK)
    measure(
        lambda _: monitor.check(),
        setup=lambda: monitor.update(seasonal([next(upcoming)], 10_000, regions=20)),
        section="Monitor, a check after one new hour",
        case=f"{weeks} weeks with 20 slices",
        targets=[at_most(SECONDS, 1)],
    )
    monitor.update(seasonal([next(upcoming)], 10_000, regions=20, fault="shift"))
    assert "psi" in [alert.rule for alert in monitor.check()]
