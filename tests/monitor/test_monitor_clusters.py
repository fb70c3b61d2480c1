"""A monitor of traffic in which a few users make most of each hour."""

import numpy as np
import pyarrow as pa
import pytest
from data import sigmoid
from pytest import approx
from traffic import HOUR, START, at

import rocstream as rs

DAYS = 16


def sessions(seed=0, *, broken_from=None):
    """Each user comes once, with rows that are much alike."""
    random, n_users = np.random.default_rng(seed), 24 * DAYS * 60
    sizes = np.minimum(3_000, 5 * (random.pareto(1.2, n_users) + 1)).astype(int)
    user = np.arange(n_users).repeat(sizes)
    z = random.normal(-1.5, 1.5, n_users)
    label = (random.random(n_users) < sigmoid(z))[user] ^ (random.random(len(user)) < 0.02)
    if broken_from is not None:
        z[60 * broken_from :] = random.permutation(z[60 * broken_from :])
    return pa.table(
        {
            "id": np.arange(len(user)),
            "time": pa.array(int(START.timestamp()) + user * HOUR // 60, pa.timestamp("s")),
            "score": sigmoid(z[user] + random.normal(0, 0.1, len(user))),
            "label": label,
            "user": user,
            "country": user % 2,
        }
    )


def watched(path, rows, **options):
    monitor = rs.Monitor(path, by="country", **options)
    monitor.update(rows)
    monitor.set_reference(start=at(0), end=at(24 * 7))
    return monitor


def test_heavy_users_raise_no_alert(tmp_path):
    rows = sessions()
    rules = [
        "psi.low < 0.1",
        "difference.roc_auc.high > -0.02 over 1d",
        "flag_rate_ratio.low < 1.5",
    ]
    by_rows = watched(tmp_path / "rows.db", rows)
    assert len(by_rows.alerts()) > 5
    by_users = watched(tmp_path / "users.db", rows, cluster="user")
    assert by_users.alerts() == []
    for monitor in (by_rows, by_users):
        monitor.set_rules(rules, defaults=False)
    assert {alert.rule for alert in by_rows.alerts()} >= set(rules)
    assert by_users.alerts() == []


def test_a_broken_model_still_does(tmp_path):
    monitor = watched(tmp_path / "m.db", sessions(broken_from=24 * 12), cluster="user")
    assert "roc_auc" in {alert.rule for alert in monitor.alerts()}


@pytest.mark.parametrize("late", [False, True])
def test_its_intervals_are_those_of_an_evaluation(late, tmp_path):
    rows = sessions()[:20_000]
    monitor = rs.Monitor(tmp_path / "m.db", cluster="user", by="country", id="id" if late else None)
    for part in rows.to_batches(7_000):
        monitor.update(part.drop_columns("label") if late else part)
    if late:
        monitor.add_labels(rows.select(["id", "label"]))
    e, expected = monitor.evaluation(), rs.evaluate_stream(rows, cluster="user")
    assert e.interval("log_loss").stderr == approx(expected.interval("log_loss").stderr)
    assert e.interval("roc_auc").stderr == approx(expected.interval("roc_auc").stderr, rel=0.02)
    first = rs.evaluate_stream(rows.filter(rows["user"].to_numpy() < 60), cluster="user")
    low = monitor.windows()["roc_auc_ci_low"][0].as_py()
    assert low == approx(first.interval("roc_auc").low, abs=0.01)
    assert len(monitor.windows(by="country", rolling="6h")) > 0
    with pytest.raises(rs.InputError, match="cluster cannot be changed"):
        monitor.alter(cluster=None)


def test_a_fault_that_also_makes_all_ids_one_is_seen(tmp_path):
    rows = sessions()
    broken = rows["user"].to_numpy() >= 60 * 24 * 13
    for name, value in (("user", 0), ("score", 1 - rows["score"].to_numpy() / 4)):
        rows = rows.drop(name).append_column(name, [np.where(broken, value, rows[name])])
    alerts = watched(tmp_path / "m.db", rows, cluster="user").alerts()
    assert "psi" in {alert.rule for alert in alerts}


def test_a_backfill_of_many_windows_keeps_all_buckets(tmp_path):
    rows = sessions()[::4].combine_chunks()
    monitor = watched(tmp_path / "m.db", rows, cluster="user")
    stderr = rs.evaluate_stream(rows, cluster="user").interval("brier").stderr
    assert monitor.evaluation().interval("brier").stderr == approx(stderr)
