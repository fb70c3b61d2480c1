import json
import math
import os
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from traffic import at, shuffled_pieces, traffic, unlabelled

import rocstream as rs
from rocstream.monitor.intake.once import confirm_unchanged
from rocstream.sources.files import File

ROWS = traffic(3, 200)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scores").mkdir()
    return tmp_path / "scores"


@pytest.fixture
def monitor(tmp_path):
    return rs.Monitor(tmp_path / "m.db")


def names(paths):
    return sorted(Path(path).name for path in paths)


def age(path):
    os.utime(path, (time.time() - 3600,) * 2)


def test_only_new_files_are_read_whatever_their_format_or_path(monitor, folder, monkeypatch):
    assert monitor.update(folder).added == []
    pq.write_table(ROWS[:100], folder / "a.parquet")
    pyarrow.csv.write_csv(unlabelled(ROWS[100:200]), folder / "b.csv")
    assert monitor.update(folder).n_added == 200
    records = unlabelled(ROWS[200:400]).to_pylist() + ROWS[400:].to_pylist()
    (folder / "c.jsonl").write_text("\n".join(json.dumps(r, default=str) for r in records))
    monkeypatch.chdir(folder)
    update = monitor.update(".")
    assert (names(update.added), names(update.skipped)) == (["c.jsonl"], ["a.parquet", "b.csv"])
    age(folder / "b.csv")
    (folder / "a.parquet").rename(folder / "renamed.parquet")
    update = monitor.update(folder.glob("*"))
    assert (update.added, update.changed) == ([], {})
    assert (monitor.evaluation().n_rows, monitor.evaluation().n_unlabelled) == (300, 300)


def test_the_time_may_be_a_partition_key(monitor, folder):
    for day in ("2024-03-01", "2024-03-02"):
        (folder / f"time={day}").mkdir()
        pq.write_table(ROWS.select(["score"]), folder / f"time={day}" / "part.parquet")
    monitor.update(folder)
    assert monitor.windows()["volume"].to_pylist() == [600, 600]


def test_a_mistyped_folder_is_an_error(monitor, folder):
    with pytest.raises(rs.InputError, match="No data file matches"):
        monitor.update(folder / "typo")


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.csv.gz"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_half_written_file_waits_and_is_reported_if_it_stays_so(monitor, folder, name, share):
    with pyarrow.output_stream(folder / name) as stream:
        (pq.write_table if "parquet" in name else pyarrow.csv.write_csv)(ROWS, stream)
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: int(share * len(whole))].rstrip(b"\n"))
    update = monitor.update(folder)
    assert (names(update.waiting), update.failed, update.n_added) == ([name], {}, 0)
    age(folder / name)
    assert names(monitor.update(folder).failed) == names(monitor.status().problems["failed"])
    assert names(monitor.status().problems["failed"]) == [name]
    (folder / name).write_bytes(whole)
    assert monitor.update(folder).n_added == 600
    assert monitor.status().problems["failed"] == {}


def test_one_bad_file_stops_no_other(monitor, folder):
    (folder / "a.csv").write_text("time,score\n2024-03-01,0.5\n2024-03-01,high\n")
    pq.write_table(ROWS, folder / "b.parquet")
    update = monitor.update(folder)
    assert update.n_added == monitor.status().volume == 600
    assert "line 3" in update.failed[str(folder / "a.csv")]
    with pytest.raises(rs.InputError, match="line 3"):
        monitor.update(folder / "a.csv")


def test_a_changed_file_is_reported_and_replaces_its_rows(monitor, folder):
    pq.write_table(ROWS[:100], folder / "a.parquet")
    pyarrow.csv.write_csv(ROWS[400:], folder / "b.csv")
    monitor.update(folder)
    pq.write_table(ROWS[:300], folder / "a.parquet")
    pyarrow.csv.write_csv(ROWS[401:], folder / "b.csv")
    assert names(monitor.update(folder).changed) == ["a.parquet", "b.csv"]
    assert (monitor.update(folder).changed, monitor.status().volume) == ({}, 499)


def test_a_store_that_lists_finer_times_than_it_tells_is_read(folder):
    class Coarse:
        def get_file_info(self, path):
            seconds = int(os.stat(path).st_mtime)
            return pyarrow.fs.FileInfo(path, size=os.stat(path).st_size, mtime_ns=seconds * 10**9)

    pq.write_table(ROWS, path := folder / "a.parquet")
    store = Coarse()
    listed = File(store, str(path), "a.parquet", path.stat().st_size, path.stat().st_mtime_ns)
    confirm_unchanged(listed)
    with pytest.raises(rs.InputError, match="still being written"):
        confirm_unchanged(replace(listed, modified=listed.modified - 2 * 10**9))


def test_of_a_text_file_that_grew_only_the_new_rows_are_read(monitor, folder):
    rows = traffic(2, 20_000)
    for size in (100, 30_000, 40_000):
        pyarrow.csv.write_csv(rows[:size], folder / "a.csv")
        assert bool(monitor.update(folder).changed) == (size > 100)
    assert monitor.evaluation().brier() == pytest.approx(rs.evaluate_stream(rows).brier(), 1e-12)
    assert monitor.status().volume == 40_000


def test_a_rewritten_label_file_is_read_again(tmp_path, folder):
    monitor = rs.Monitor(tmp_path / "m.db", id="id")
    monitor.update(unlabelled(ROWS))
    for text, expected in (("id,label\n1,1\n", 1), ("id,label\n1,0\n2,1\n3,1\n", 2)):
        (folder / "labels.csv").write_text(text)
        monitor.add_labels(folder)
        assert monitor.evaluation().n_positive == expected


def test_a_batch_id_makes_a_retry_harmless(monitor):
    with pytest.raises(rs.InputError):
        monitor.update(ROWS.drop_columns("score"), batch_id=7)
    assert monitor.update(ROWS, batch_id=7).n_added == 600
    assert monitor.update(ROWS, batch_id=7).skipped == ["7"]
    assert monitor.status().volume == 600


def test_a_second_writer_is_told_and_readers_go_on(monitor, tmp_path):
    monitor.update(ROWS)

    def batches():
        yield ROWS
        other = rs.Monitor(tmp_path / "m.db", timeout=0.05)
        assert (other.evaluation().n_rows, other.windows().num_rows, other.alerts()) == (600, 3, [])
        with pytest.raises(rs.RocstreamError, match="Another process has been writing"):
            other.update(ROWS)

    assert monitor.update(batches()).n_added == 600


def test_writers_that_race_read_each_file_once(tmp_path, folder):
    for i, piece in enumerate(shuffled_pieces(ROWS, 12)):
        pq.write_table(piece, folder / f"{i}.parquet")
    with ThreadPoolExecutor(4) as pool:
        updates = list(pool.map(lambda _: rs.Monitor(tmp_path / "m.db").update(folder), range(4)))
    assert sum(update.n_added for update in updates) == 600


def test_other_settings_are_an_error_that_names_them(tmp_path):
    rs.Monitor(tmp_path / "m.db", score="p", id="txn", negative_after="90d").close()
    with rs.Monitor(tmp_path / "m.db", window="60m", thresholds=0.5, label="label") as monitor:
        assert monitor.windows().num_rows == monitor.evaluation().n_rows == 0
    for options, message in (
        ({"window": "1d"}, "window is '1h' there, not '1d'"),
        ({"id": None}, "id is 'txn' there, not None"),
        ({"negative_after": "400d"}, "negative_after is '90d' there, not '400d'"),
        ({"by": "os", "score": "q"}, "by is .* score is 'p' there"),
    ):
        with pytest.raises(rs.InputError, match=message):
            rs.Monitor(tmp_path / "m.db", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "1M"}, "must be a duration"),
        ({"window": "0h"}, "must be a duration"),
        ({"timezone": "Mars/Olympus"}, "Unknown timezone"),
        ({"timezone": "Europe/Paris", "window": "7h"}, "cannot follow"),
        ({"negative_after": "9d", "join_for": "1d"}, "late positives would be lost"),
        ({"windw": "1h"}, "Did you mean 'window'"),
        ({"exact": True}, "neither every score"),
    ],
)
def test_bad_settings_leave_no_file(tmp_path, options, message):
    with pytest.raises(rs.InputError, match=message):
        rs.Monitor(tmp_path / "m.db", **options)
    assert not list(tmp_path.iterdir())


def test_a_foreign_or_newer_file_is_refused_untouched(tmp_path, monitor):
    (tmp_path / "text").write_text("score,label\n" * 100)
    for name, statement in (("other", "CREATE TABLE t (x)"), ("m.db", "PRAGMA user_version = 3")):
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(statement)
    for name, message in (
        ("text", "not a monitor"),
        ("other", "not a monitor"),
        ("m.db", "Upgrade"),
    ):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(rs.InputError, match=message):
            rs.Monitor(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_a_store_of_schema_version_1_goes_on(tmp_path):
    """It holds ids 0 to 11 over three days, with 3 and 7 positive, and an early label for 12."""
    store = Path(__file__).parents[1] / "fixtures" / "version-1" / "maturing.db"
    monitor = rs.Monitor(shutil.copy(store, tmp_path))
    assert monitor.windows()["mature"].to_pylist() == [True, False, False]
    assert [alert.rule for alert in monitor.alerts()][:1] == ["volume >= 5"]
    assert monitor.windows()["psi"][0].as_py() == 0
    scores = {"txn": [11, 12], "time": ["2024-03-03"] * 2, "score": [0.5, 0.95], "os": ["a", "b"]}
    assert monitor.update(scores, batch_id="first").skipped == ["first"]
    assert monitor.update(scores).n_repeated == 1
    monitor.add_labels({"txn": [1]}, value=1, as_of="2024-04-01")
    e = monitor.evaluation()
    assert (e.n_rows, e.n_positive, e.slices["b"].n_positive) == (13, 4, 4)
    assert e.roc_auc() == rs.evaluate([i in (1, 3, 7, 12) for i in range(13)], range(13)).roc_auc()


@pytest.mark.parametrize(("unit", "id"), [("s", None), ("us", "id"), ("ns", None)])
def test_row_groups_placed_by_the_footer_match_those_that_are_read(tmp_path, folder, unit, id):
    rows = traffic(2, 100_000)
    rows = rows.set_column(1, "time", rows["time"].cast(pyarrow.timestamp(unit)))
    pq.write_table(rows, folder / "a.parquet", row_group_size=40_000)
    from_file, from_table = (rs.Monitor(tmp_path / name, id=id) for name in "ab")
    from_file.update(folder)
    from_table.update(rows)
    same = ["start", "volume", "roc_auc"]
    assert from_file.windows().select(same) == from_table.windows().select(same)
    assert from_file.status().newest_score == from_table.status().newest_score


def test_several_may_make_one_store_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        made = pool.map(lambda i: rs.Monitor(tmp_path / f"{i // 4}.db").status(), range(200))
        assert {status.n_windows for status in made} == {0}


def test_alter_says_from_when_each_setting_holds(tmp_path):
    monitor, rows = rs.Monitor(tmp_path / "m.db", thresholds=[0.3, 0.5]), traffic(3, 20_000)
    other = rs.Monitor(tmp_path / "m.db")
    monitor.update(rows[:30_000])
    holds = monitor.alter(delay="2h", missing="drop", thresholds=[0.5, 0.07], label="label")
    assert holds == {"delay": None, "missing": at(2), "thresholds": at(2)}
    other.update(rows[30_000:])
    assert other.update({"time": [at(2)], "score": [math.nan]}).n_added == 1
    found = rs.Monitor(tmp_path / "m.db", delay="2h").windows().to_pydict()
    expected = [
        np.mean(rows["score"].to_numpy()[i : i + 20_000] >= 0.5) for i in (0, 20_000, 40_000)
    ]
    assert found["flag_rate_at_0.5"] == pytest.approx(expected, abs=1e-12)
    assert np.isnan(found["flag_rate_at_0.07"]).tolist() == [True, True, False]
    assert monitor.evaluation().confusion(0.5) == rs.evaluate_stream(rows).confusion(0.5)
    for options in ({"window": "1d"}, {"id": "id"}, {"by": "country"}):
        with pytest.raises(rs.InputError, match="without the old rows"):
            monitor.alter(**options)


def test_one_thread_starts_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread started."))
    monitor = rs.Monitor(tmp_path / "m.db", threads=1)
    assert monitor.update(traffic(2, 200_000)).n_added == 400_000
