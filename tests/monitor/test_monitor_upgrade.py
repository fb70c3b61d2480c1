"""Stores of schema 1, as commit 680152c wrote them from the files of `hourly_csv`."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from killing import killer

import rocstream as rs

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version-1"


def hourly_csv(hour, factor=1):
    scores = enumerate(factor * (i * 37 + hour) % 100 / 100 for i in range(60))
    lines = (f"{100 * hour + i}.0,2024-03-01 {hour:02}:{i:02}:00,{p}\n" for i, p in scores)
    return "txn,time,score\n" + "".join(lines)


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path.resolve() / "scores").mkdir()
    for hour in range(3):
        (folder / f"{hour}.csv").write_text(hourly_csv(hour))
    return folder


@pytest.fixture
def monitor(tmp_path, folder):
    path = shutil.copy(FIXTURES / "files.db", tmp_path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE files SET path = ? || path", (f"{folder}/",))
    return rs.Monitor(path)


def volumes(monitor):
    return monitor.windows()["volume"].to_pylist()


def test_its_files_are_known_under_any_name_and_may_grow(monitor, folder):
    assert len(monitor.update(folder).skipped) == 3
    moved = shutil.copytree(folder, folder.with_name("moved"), copy_function=shutil.copy)
    (moved / "3.csv").write_text(hourly_csv(3))
    assert monitor.update(moved).n_added == 60
    (moved / "2.csv").write_text(hourly_csv(2) + "999,2024-03-01 02:59:30,0.5\n")
    assert (monitor.update(moved).n_added, volumes(monitor)) == (1, [60, 60, 61, 60])


def test_a_rewrite_is_followed_where_the_numbers_add_up(monitor, folder):
    (folder / "1.csv").write_text(hourly_csv(1, factor=0))
    assert monitor.update(folder).n_replaced == 60
    assert (volumes(monitor), monitor.windows()["mean_score"][1].as_py()) == ([60] * 3, 0)


def test_a_compaction_is_held_until_the_originals_go(monitor, folder):
    lines = [hourly_csv(hour).splitlines(keepends=True)[hour > 0 :] for hour in range(3)]
    (folder / "all.csv").write_text("".join(line for part in lines for line in part))
    assert "on_rewrite" in monitor.update(folder).failed[str(folder / "all.csv")]
    for hour in range(3):
        (folder / f"{hour}.csv").unlink()
    assert (monitor.update(folder).failed, volumes(monitor)) == ({}, [60] * 3)


def test_replacing_a_window_reads_its_other_files_again(monitor, folder):
    lines = hourly_csv(1, factor=0).splitlines(keepends=True)
    (folder / "more.csv").write_text("".join(lines[:31]))
    assert monitor.update(folder / "more.csv", on_rewrite="add").n_added == 30
    (folder / "0.csv").write_text(hourly_csv(0, factor=0) + "".join(lines[31:]))
    assert monitor.update(folder).failed
    monitor.update(folder, on_rewrite="replace")
    assert volumes(monitor) == [60, 120, 60]


def test_its_dropped_windows_are_read_in_again(monitor, folder):
    monitor.drop("2024-03-01 02:00")
    assert (monitor.update(folder).n_added, volumes(monitor)) == (120, [60] * 3)


def test_ids_are_respelt_and_the_clock_is_set_right(tmp_path):
    """Its ids are "0.0" and so on, its labels for 0, 1 and 2 are waiting, and a row is of 2099."""
    monitor = rs.Monitor(shutil.copy(FIXTURES / "floats-and-a-stray.db", tmp_path))
    assert monitor.windows()["n_positive"].to_pylist() == [3, 0, 0, 0]
    assert not any(monitor.windows()["mature"].to_pylist())
    assert monitor.status().n_waiting_labels == 0
    assert monitor.add_labels({"txn": [101]}, value=1).n_labelled == 1


def test_the_upgraded_tables_are_those_of_a_new_store(monitor, tmp_path):
    def columns(path):
        query = "SELECT t.name, c.name FROM sqlite_master t LEFT JOIN pragma_table_info(t.name) c"
        with closing(sqlite3.connect(path)) as db:
            return {row for row in db.execute(query) if "autoindex" not in row[0]}

    rs.Monitor(tmp_path / "new.db")
    assert columns(tmp_path / "files.db") == columns(tmp_path / "new.db")


# It dawdles at each statement, so that kills fall all through the upgrade.
WORK = """
import sqlite3, time
connect = sqlite3.connect
def slow(*arguments, **options):
    db = connect(*arguments, **options)
    db.set_trace_callback(lambda _: time.sleep(0.001))
    return db
sqlite3.connect = slow
def work(store):
    rs.Monitor(store)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_killed_upgrade_leaves_the_old_store_or_the_new(tmp_path):
    original, versions = FIXTURES / "floats-and-a-stray.db", []
    before = dump(shutil.copy(original, tmp_path / "before.db"))
    expected = rs.Monitor(shutil.copy(original, tmp_path / "clean.db")).windows()["n_positive"]

    def inspect():
        found = dump(path)
        versions.append(found[0])
        assert found == before or found[0] == 2

    with killer(WORK, tmp_path, shutil.copy(original, tmp_path / "warm.db")) as worker:
        while worker.n_kills < 30:
            path = shutil.copy(original, tmp_path / f"{len(versions)}-{worker.n_kills}.db")
            worker.run(path, after_a_kill=inspect)
            assert rs.Monitor(path).windows()["n_positive"] == expected
    assert versions.count(1) > 20
