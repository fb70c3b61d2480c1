"""What a monitor costs beside a plain evaluation, beside bare inserts, and as its history grows."""

import itertools
import shutil
import sqlite3
import uuid
from contextlib import closing

import data as shapes
import numpy as np
import oracle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import FULL_ROWS, OURS, PEAK, TIME, at_most, fresh_process, peak_memory

import rocstream as rs

HOUR_US = 3600 * 10**6
FIRST_HOUR = 474_792  # 2024-03-01
HISTORY_HOURS = 100
LARGE_FILES = [
    "one window",
    "a day in order, to the second",
    "a day in order, to the microsecond",
    "a day shuffled, to the second",
]


def traffic(n, hours, first=0, ids=None):
    """Rows in order of time, at random microseconds, which do not compress."""
    random = np.random.default_rng(first)
    label, score = shapes.sample("balanced", n, first, np.float32)
    time = np.sort(random.integers(hours * HOUR_US, size=n)) + (FIRST_HOUR + first) * HOUR_US
    columns = {"time": pa.array(time, pa.timestamp("us")), "label": label, "score": score}
    if ids == "integer":
        columns["id"] = first * 10**9 + np.arange(n)
    elif ids == "UUID":
        columns["id"] = [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(n)]
    return pa.table(columns)


def check(evaluation, n, auc):
    low, high = evaluation.roc_auc().error_bounds
    assert evaluation.n_rows == n
    assert low - 1e-12 <= auc <= high + 1e-12


def true_auc(table):
    return oracle.areas(table["label"].to_numpy() == 1, table["score"].to_numpy())["roc_auc"]


@pytest.fixture
def new_path(tmp_path):
    """Gives the path for a store, after deleting the last one."""

    def clear():
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        return tmp_path / "m.db"

    return clear


@pytest.fixture(scope="module", params=LARGE_FILES)
def large_file(request, rows, tmp_path_factory):
    table = traffic(rows // 2, 1 if request.param == "one window" else 24)
    if "to the second" in request.param:
        table = table.set_column(0, "time", table["time"].cast(pa.timestamp("s"), safe=False))
    if "shuffled" in request.param:
        table = table.take(np.random.default_rng(0).permutation(len(table)))
    path = tmp_path_factory.mktemp("monitor") / "scores.parquet"
    pq.write_table(table, path)
    yield request.param, path, len(table), true_auc(table)
    path.unlink()


@pytest.mark.parametrize("contender", [OURS, "evaluate_stream"])
def test_a_large_file(contender, large_file, new_path, measure):
    case, path, n, auc = large_file
    where = {"section": "Monitor, without ids", "case": case, "rows": n, "rounds": 5}

    def update(monitor):
        monitor.update(path)
        return monitor

    if contender == OURS:
        evaluation = measure(update, setup=lambda: rs.Monitor(new_path()), **where).evaluation()
    else:
        targets = [at_most(TIME, 3)]
        evaluation = measure(
            lambda: rs.evaluate_stream(path), contender=contender, targets=targets, **where
        )
    check(evaluation, n, auc)


@pytest.mark.parametrize("contender", [OURS, "bare SQLite inserts"])
@pytest.mark.parametrize("ids", ["integer", "UUID"])
def test_rows_with_ids(ids, contender, rows, new_path, tmp_path, measure):
    table = traffic(rows // 50, 24, ids=ids)
    where = {"section": "Monitor, with ids", "case": f"{ids} ids", "rows": len(table), "rounds": 3}

    def update(monitor):
        monitor.update(table)
        return monitor

    if contender == OURS:
        monitor = measure(update, setup=lambda: rs.Monitor(new_path(), id="id"), **where)
        check(monitor.evaluation(), len(table), true_auc(table))
        measure.note({"Bytes a row": (tmp_path / "m.db").stat().st_size / len(table)})
        return

    # At their best: the rows are Python tuples already, sorted by id, in one transaction.
    plain = table.set_column(0, "time", table["time"].cast(pa.int64())).sort_by("id")
    tuples = list(zip(*plain.to_pydict().values(), strict=True))
    key = "INTEGER PRIMARY KEY)" if ids == "integer" else "TEXT PRIMARY KEY) WITHOUT ROWID"

    def insert(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute(f"CREATE TABLE scores (time, label, score, id {key}")
            return db.executemany("INSERT INTO scores VALUES (?, ?, ?, ?)", tuples).rowcount

    targets = [at_most(TIME, 2)]
    inserted = measure(insert, setup=new_path, contender=contender, targets=targets, **where)
    assert inserted == len(table)


@pytest.mark.parametrize("times", [10, 1])
@pytest.mark.parametrize("ids", [None, "integer", "UUID"])
def test_an_update_beside_history(ids, times, rows, tmp_path, measure):
    an_hour, hours = max(rows // 25_000, 10), times * HISTORY_HOURS
    monitor = rs.Monitor(tmp_path / "m.db", id=ids and "id")
    monitor.update(traffic(an_hour * hours, hours, ids=ids))
    upcoming, added = itertools.count(hours), []

    def next_file():
        added.append(traffic(an_hour, 1, next(upcoming), ids))
        pq.write_table(added[-1], path := tmp_path / f"{len(added)}.parquet")
        return path

    measure(
        monitor.update,
        setup=next_file,
        section="Monitor, with ten times the history",
        case=f"{ids or 'no'} ids",
        contender=OURS if times == 10 else "a tenth of the history",
        rows=an_hour,
        targets=[] if times == 10 else [at_most(TIME, 1.1)],
        rounds=30,
    )
    new = pa.concat_tables(added)
    first = new["time"][0].as_py().replace(minute=0, second=0, microsecond=0)
    check(monitor.evaluation(first), len(new), true_auc(new))


def backfill(path, hours):
    """In a process of its own."""
    monitor = rs.Monitor(path)
    monitor.update(traffic(4000 * 50, 50, first) for first in range(0, hours, 50))
    return monitor.status().volume, peak_memory()


@pytest.mark.parametrize("years", [1, 0.1])
def test_a_long_backfill(years, rows, new_path, measure):
    hours = 50 * max(round(years * 175 * rows / FULL_ROWS), 1)
    with fresh_process() as call:
        volume, peak = measure(
            lambda path: call(backfill, path, hours),
            setup=new_path,
            section="Monitor, a long backfill",
            case="a year of hours" if years == 1 else "a tenth of that",
            rows=4000 * hours,
            rounds=1,
        )
    measure.note({PEAK: peak})
    assert volume == 4000 * hours
