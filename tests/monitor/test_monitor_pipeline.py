"""A pipeline does what pipelines do, at random, while its monitor keeps being killed.

ROCSTREAM_KILLS sets how many kills each test goes on for.
"""

import itertools
import os
import shutil
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from killing import killer
from sklearn.metrics import roc_auc_score
from traffic import HOUR, START

import rocstream as rs

KILLS = int(os.environ.get("ROCSTREAM_KILLS", 40))
WORK = """
def work(store, root, id=None):
    monitor = rs.Monitor(store, id=id, by="country", negative_after="0s")
    updates = [monitor.update(f"{root}/scores")]
    updates += [monitor.add_labels(f"{root}/labels", value=1, as_of="2025-01-01")] if id else []
    assert not any(update.failed or update.waiting for update in updates), vars(updates[0])
"""


class Pipeline:
    """Hourly partitions of scores. `truth` has each hour's rows, whatever became of its files."""

    def __init__(self, root, seed, has_ids):
        self.root, self.truth, self.live, self.log = root, {}, [], []
        self._random, self._has_ids = np.random.default_rng(seed), has_ids
        self._numbers, self._ids = itertools.count(), 0
        (root / "labels").mkdir(parents=True)

    def events(self):
        """It changes the files, and yields whenever a monitor might look."""
        for _ in range(4):
            self.new_hour()
        while True:
            yield
            if self._random.random() < 0.3:
                self.new_hour()
            if len(self.live) > 5 and self._random.random() < 0.3:
                self.log.append("retention")
                shutil.move(self._folder(self.live.pop(0)), self._archive())
            if self._random.random() < 0.05:
                self.log.append("new root")
                moved = self.root.with_name(f"root{next(self._numbers)}")
                self.root = shutil.copytree(self.root, moved, copy_function=shutil.copy)
                yield
            # Whether the oldest was swapped, or deleted and then followed, cannot be told.
            hours = self._random.permutation(self.live[1:])[: self._random.integers(1, 3)]
            for hour in hours.tolist():
                event = self._random.choice(EVENTS)
                self.log.append(f"{event.__name__} {hour}")
                yield from event(self, hour) or ()

    def new_hour(self):
        hour = len(self.truth)
        self.truth[hour], self.live = self._rows(hour), [*self.live, hour]
        self._write_all(hour)

    def late_rows(self, hour):
        self._write(hour, more := self._rows(hour))
        self.truth[hour] = pa.concat_tables([self.truth[hour], more])

    def retry(self, hour):
        original = self._any_file(hour)
        copy = shutil.copy(original, self._name(hour, original.suffix))
        yield
        (original, copy)[self._random.integers(2)].unlink()
        yield

    def rename(self, hour):
        for file in self._files(hour):
            shutil.copy(file, self._name(hour, file.suffix))
            file.unlink()

    def touch(self, hour):
        os.utime(self._any_file(hour), (time.time() - self._random.integers(10**6),) * 2)

    def deal_anew(self, hour):
        """A compaction or a split, whose output may be seen beside its input."""
        old = self._files(hour)
        self._write_all(hour, n_files=1 if (seen := self._random.random() < 0.5) else None)
        if seen:
            yield
        for file in old:
            file.unlink()

    def rewrite_in_place(self, hour):
        file = self._any_file(hour)
        mine = np.isin(self.truth[hour]["id"], self._read(file)["id"])
        rows = self._changed(hour, self.truth[hour].filter(mine))
        self._write(hour, rows, file)
        self.truth[hour] = pa.concat_tables([self.truth[hour].filter(~mine), rows])

    def overwrite_partition(self, hour):
        names = self._files(hour)
        for file in names:
            file.unlink()
        anew = self._random.random() < 0.3
        self.truth[hour] = self._rows(hour) if anew else self._changed(hour, self.truth[hour])
        self._write_all(hour, names=names if self._random.random() < 0.5 else ())

    def _changed(self, hour, rows):
        kind = self._random.integers(3)
        if kind == 0:
            return pa.concat_tables([rows, self._rows(hour)])
        return (
            rows.filter(self._random.random(len(rows)) < 0.8) if kind == 1 else self._rescored(rows)
        )

    def _rescored(self, rows):
        return rows.set_column(2, "score", pa.array(self._random.random(len(rows))))

    def _rows(self, hour):
        n, random = int(self._random.integers(300, 900)), self._random
        micros = int(START.timestamp() + hour * HOUR) * 10**6 + random.integers(
            HOUR * 10**6, size=n
        )
        score, self._ids = random.random(n), self._ids + n
        columns = {
            "id": np.arange(self._ids - n, self._ids),
            "time": pa.array(np.sort(micros), pa.timestamp("us")),
            "score": score,
            "label": (random.random(n) < score).astype(int),
            "country": random.choice(["DE", "FR"], n),
        }
        rows = pa.table(columns)
        positives = rows.filter(columns["label"] == 1).select(["id"])
        pq.write_table(positives, self.root / "labels" / f"{next(self._numbers)}.parquet")
        return rows

    def _write_all(self, hour, n_files=None, names=()):
        rows, n_files = self.truth[hour], len(names) or n_files or self._random.integers(1, 5)
        by_time = np.argsort(rows["time"].to_numpy())
        order = by_time if self._random.random() < 0.5 else self._random.permutation(len(rows))
        for part, name in itertools.zip_longest(np.array_split(order, n_files), names):
            self._write(hour, rows.take(part), name)

    def _write(self, hour, rows, path=None):
        path = path or self._name(hour, self._random.choice([".parquet", ".parquet", ".csv"]))
        write = pq.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv
        write(rows.drop_columns("label") if self._has_ids else rows, path)

    def _read(self, path):
        return pq.read_table(path) if path.suffix == ".parquet" else pyarrow.csv.read_csv(path)

    def _folder(self, hour):
        (folder := self.root / "scores" / f"hour={hour}").mkdir(parents=True, exist_ok=True)
        return folder

    def _archive(self):
        (folder := self.root.with_name("archive")).mkdir(exist_ok=True)
        return folder

    def _name(self, hour, ending):
        return self._folder(hour) / f"{next(self._numbers)}{ending}"

    def _files(self, hour):
        return sorted(self._folder(hour).iterdir())

    def _any_file(self, hour):
        return self._random.choice(self._files(hour))

    def assert_matches(self, monitor):
        found = monitor.windows().to_pylist()
        assert [row["volume"] for row in found] == list(map(len, self.truth.values())), self.log
        for row, rows in zip(found, self.truth.values(), strict=True):
            assert row["roc_auc"] == pytest.approx(
                roc_auc_score(rows["label"], rows["score"]), abs=1e-4
            ), self.log
            assert row["mean_score"] == pytest.approx(np.mean(rows["score"])), self.log

    def read_afresh(self, store, id):
        monitor = rs.Monitor(store, id=id, by="country", negative_after="0s")
        monitor.update([self._archive(), self.root / "scores"])
        if id:
            monitor.add_labels(self.root / "labels", value=1, as_of="2025-01-01")
        return monitor


EVENTS = [
    *(Pipeline.late_rows, Pipeline.retry, Pipeline.rename, Pipeline.touch, Pipeline.deal_anew),
    *(Pipeline.rewrite_in_place, Pipeline.overwrite_partition),
]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.parametrize("id", [None, "id"])
def test_the_store_equals_a_fresh_reading_of_the_final_files(tmp_path, id):
    Pipeline(warm := tmp_path / "warm", 0, id).new_hour()
    with killer(WORK, tmp_path, "warm.db", warm, id or "") as worker:
        for seed in itertools.takewhile(lambda _: worker.n_kills < KILLS, itertools.count()):
            pipeline = Pipeline(tmp_path / str(seed) / "root", seed, id)
            store = pipeline.root.with_name("m.db")
            for _ in itertools.islice(pipeline.events(), 15):
                worker.run(store, pipeline.root, id or "")
                pipeline.assert_matches(rs.Monitor(store))
            fresh = pipeline.read_afresh(store.with_name("fresh.db"), id)
            same = ["start", "country", "volume", "n_positive", "n_negative", "roc_auc"]
            assert rs.Monitor(store).windows(by="country").select(same) == fresh.windows(
                by="country"
            ).select(same)


@pytest.mark.parametrize("id", [None, "id"])
@pytest.mark.parametrize("seed", [117, 147, 160])
def test_longer_histories_without_kills(tmp_path, id, seed):
    pipeline = Pipeline(tmp_path / "root", seed, id)
    monitor = rs.Monitor(tmp_path / "m.db", id=id, by="country", negative_after="0s")
    for _ in itertools.islice(pipeline.events(), 30):
        assert monitor.update(pipeline.root / "scores").failed == {}, pipeline.log
        if id:
            monitor.add_labels(pipeline.root / "labels", value=1, as_of="2025-01-01")
        pipeline.assert_matches(monitor)
