"""Executors, Dask and Spark, all real and all on loopback, against one local pass."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from data import sample

import rocstream as rs
from rocstream.run import executor as engine

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")

LOOPBACK = "127.0.0.1"
ROWS, GROUP = 120_000, 10_000


def rows(shape="balanced", n=ROWS):
    y, p = sample(shape, n)
    random = np.random.default_rng(1)
    country = pa.array(["DE", "FR", None]).take(random.integers(3, size=n))
    return pa.table({"label": y, "score": p, "w": random.random(n), "country": country})


def with_users(table):
    return table.append_column("user", [(np.arange(len(table)) % 500).astype(str)])


def written(table, path):
    pq.write_table(table, path, row_group_size=GROUP)
    return path


def with_cell(table, column, row, value):
    values = table[column].to_numpy().copy()
    values[row] = value
    return table.set_column(table.column_names.index(column), column, pa.array(values))


def refusal(source, **options):
    with pytest.raises(rs.InputError) as caught:
        rs.evaluate_stream(source, **options)
    return str(caught.value)


def assert_same(got, expected, rel=0):
    """Unweighted histograms are identical. Sums of floats agree to rounding."""
    assert got.scalars() == pytest.approx(expected.scalars(), rel=1e-10, nan_ok=True)
    np.testing.assert_allclose(got.roc_curve().tpr, expected.roc_curve().tpr, rtol=rel)


def assert_same_slices(got, expected):
    assert_same(got, expected, rel=1e-10)
    assert set(got.slices) == {"DE", "FR", None}
    for key, part in expected.slices.items():
        assert_same(got.slices[key], part, rel=1e-10)


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(engine, "TASK_BYTES", 1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return written(rows(), tmp_path_factory.mktemp("engines") / "scores.parquet")


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def dask():
    distributed = pytest.importorskip("distributed")
    # The scheduler serves HTTP even without a dashboard, by default on a fixed port.
    http = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    cluster = distributed.LocalCluster(
        host=LOOPBACK, n_workers=2, threads_per_worker=1, scheduler_kwargs=http
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


class Lazy(Executor):
    """Runs a task when its result is asked for, and counts those that are out."""

    def __init__(self, before=lambda: None):
        self.futures, self.most_out, self._before = [], 0, before

    def submit(self, task):
        def result():
            self._before()
            future.set_result(None)
            return pickle.loads(pickle.dumps(task))()

        future = Future()
        future.result = result
        self.futures.append(future)
        self.most_out = max(self.most_out, sum(not f.done() for f in self.futures))
        return future


def test_an_executor_gives_the_local_answer(executor, path):
    got, expected = rs.evaluate_stream(path, executor=executor), rs.evaluate_stream(path)
    assert not got.roc_auc().exact
    assert_same(got, expected)
    assert got.summary()["n_files"] == 1


def test_an_executor_takes_slices_weights_and_filters(executor, path):
    options = {"by": "country", "weight": pc.field("w") * 2, "filter": "w > 0.1"}
    got = rs.evaluate_stream(path, executor=executor, **options)
    assert_same_slices(got, rs.evaluate_stream(path, **options))


@pytest.mark.parametrize(("column", "value"), [("score", np.nan), ("label", 7), ("w", -1)])
def test_bad_data_on_a_worker_is_the_local_error(executor, tmp_path, column, value):
    table = with_cell(rows(), column, [5 * GROUP, 9 * GROUP + 3], value)
    path = written(table, tmp_path / "bad.parquet")
    message = refusal(path, weight="w", executor=executor)
    assert "bad.parquet, row 50001 " in message
    assert message == refusal(path, weight="w", threads=1)


def test_labels_that_conflict_only_between_workers(executor, tmp_path):
    for name, negative in (("a", 0), ("b", -1)):
        written(pa.table({"label": [1, negative], "score": [0.9, 0.1]}), tmp_path / f"{name}.pq")
    message = refusal(tmp_path, executor=executor)
    assert "b.pq, row 2 " in message
    assert message == refusal(tmp_path, threads=1)


@pytest.mark.parametrize("opened", [str, ds.dataset])
def test_a_relative_path_is_the_callers(executor, path, monkeypatch, opened):
    rs.evaluate_stream(path, executor=executor)  # the workers start in the old folder
    monkeypatch.chdir(path.parent)
    assert rs.evaluate_stream(opened(path.name), executor=executor).n_rows == ROWS


def test_a_rewritten_file_is_read_again(dask, tmp_path):
    for n in (100, 200):
        path = written(rows(n=n), tmp_path / "scores.parquet")
        assert rs.evaluate_stream(path, executor=dask).n_rows == n


@pytest.mark.parametrize("task_bytes", [1, 100_000, 1 << 25])
def test_partitions_and_mixed_formats(threads, tmp_path, monkeypatch, task_bytes):
    monkeypatch.setattr(engine, "TASK_BYTES", task_bytes)
    table = rows(n=30_000)
    for day in range(3):
        (tmp_path / f"day={day}").mkdir()
        written(table.slice(day * 5000), tmp_path / f"day={day}" / "a.parquet")
        pyarrow.csv.write_csv(table.slice(0, 500), tmp_path / f"day={day}" / "b.csv")
    options = {"by": "day", "filter": "day > 0"}
    got = rs.evaluate_stream(tmp_path, executor=threads, **options)
    assert_same(got, rs.evaluate_stream(tmp_path, **options))
    assert {day: part.n_rows for day, part in got.slices.items()} == {1: 25_500, 2: 20_500}
    assert got.summary()["n_files"] == 4
    assert rs.evaluate_stream(tmp_path, executor=threads, filter="day > 5").n_rows == 0


def test_few_tasks_are_out_at_once(path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    rs.evaluate_stream(path, executor=(lazy := Lazy()))
    assert (len(lazy.futures), lazy.most_out) == (ROWS // GROUP, 4)


def test_an_error_cancels_the_tasks_that_are_out(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    path = written(with_cell(rows(), "score", 0, np.nan), tmp_path / "bad.parquet")
    refusal(path, executor=(lazy := Lazy()))
    assert sum(future.cancelled() for future in lazy.futures) == 3
    assert all(future.done() for future in lazy.futures)


def test_a_file_that_changes_after_it_is_shared_out(tmp_path):
    path = written(rows(n=2 * GROUP), tmp_path / "scores.parquet")
    assert "has changed" in refusal(path, executor=Lazy(lambda: written(rows(), path)))


def test_the_second_pass_runs_on_the_executor(processes, tmp_path):
    pq.write_table(rows("sliver", 800_000), path := tmp_path / "a.parquet", row_group_size=400_000)
    got, expected = (rs.evaluate_stream(path, by="country", executor=e) for e in (processes, None))
    assert not np.isnan(got.slices["DE"].roc_auc())
    assert_same_slices(got, expected)
    rs.evaluate_stream(path, executor=(lazy := Lazy()))
    assert len(lazy.futures) in (4, 6)  # each row group, in every pass


MODELS = {"old": "score", "new": pc.field("score") + pc.field("w") * 1e-7}


def assert_same_comparison(got, expected):
    for name in ("difference", "stderr"):
        found, wanted = (c.to_table()[name].to_pylist() for c in (got, expected))
        assert found == pytest.approx(wanted, rel=1e-6, abs=1e-14)


def test_compare_on_an_executor(executor, path):
    got, expected = (
        rs.compare(path, scores=MODELS, by="country", executor=e) for e in (executor, None)
    )
    assert_same_comparison(got, expected)


def test_clusters_on_an_executor(executor, tmp_path):
    path = written(with_users(rows(n=30_000)), tmp_path / "a.parquet")
    options = {"scores": MODELS, "cluster": "user", "by": "country", "weight": "w"}
    got, expected = rs.compare(path, executor=executor, **options), rs.compare(path, **options)
    assert_same_comparison(got, expected)
    assert got["old"].interval("f1").stderr == pytest.approx(expected["old"].interval("f1").stderr)


def test_what_an_executor_cannot_do_is_refused(threads, path):
    table = rows(n=10)
    assert "exact cannot be honoured" in refusal(path, executor=threads, exact=True)
    assert "must be a Dask Client" in refusal(path, executor="tcp://127.0.0.1:8786")
    for source in (table, [table], table.to_reader(), "-"):
        assert "workers read files" in refusal(source, executor=threads)


def test_progress_counts_tasks(threads, path, capsys):
    rs.evaluate_stream(path, executor=threads)
    assert capsys.readouterr() == ("", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORCE_COLOR", "1")
        patch.setenv("TERM", "xterm")
        rs.evaluate_stream(path, executor=threads)
    assert "100%" in capsys.readouterr().err


def command(*arguments, **environment):
    line = [sys.executable, "-m", "rocstream", "evaluate", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


def test_the_command_line_uses_a_scheduler(dask, path):
    def tasks_done(dask_worker):
        return dask_worker.state.executed_count

    before = sum(dask.run(tasks_done).values())
    done = command(path, "--json", "--scheduler", dask.scheduler.address)
    assert json.loads(done.stdout)["roc_auc"]["value"] == rs.evaluate_stream(path).roc_auc()
    assert sum(dask.run(tasks_done).values()) > before


def test_a_scheduler_that_is_not_there(path):
    pytest.importorskip("distributed")
    with socket.socket() as ours:
        ours.bind((LOOPBACK, 0))  # bound, so no one else's, but not listening
        address = f"tcp://{LOOPBACK}:{ours.getsockname()[1]}"
        done = command(
            path, "--scheduler", address, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="0.2"
        )
    assert done.returncode == 2
    assert done.stderr.startswith("Error: Cannot reach a Dask scheduler")


def test_a_worker_killed_mid_run_loses_and_repeats_nothing(dask, path, tmp_path):
    from distributed import WorkerPlugin

    last_words = tmp_path / "killed"

    class DiesOnce(WorkerPlugin):
        """In the first worker to start a third task, with results that only it holds."""

        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing"
            if self.started == 3 and not last_words.exists():
                last_words.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)

    dask.register_plugin(DiesOnce(), name="dies")
    got = rs.evaluate_stream(path, executor=dask)
    dask.wait_for_workers(2)
    dask.unregister_worker_plugin("dies")
    assert last_words.exists()
    assert_same(got, rs.evaluate_stream(path))


@pytest.fixture(scope="module")
def spark(program):
    program("java")
    sql = pytest.importorskip("pyspark.sql")
    settings = {
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", LOOPBACK)
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as s:
            yield s


@pytest.fixture
def frame_of(spark, tmp_path):
    """A DataFrame with a partition for each table."""

    def make(*tables):
        paths = [written(table, tmp_path / f"{i}.parquet") for i, table in enumerate(tables)]
        first, *others = (spark.read.parquet(str(path)) for path in paths)
        for other in others:
            first = first.union(other)
        return first

    return make


def test_spark_gives_the_local_answer(spark, frame_of):
    table, settings = rows(n=300_000), spark.conf.getAll
    frame = frame_of(table[:200_000], table[:0], table[200_000:])
    assert_same(rs.evaluate_stream(frame), rs.evaluate_stream(table))
    options = {"by": "country", "weight": pc.field("w") * 2, "filter": "w > 0.1"}
    assert_same_slices(rs.evaluate_stream(frame, **options), rs.evaluate_stream(table, **options))
    assert rs.evaluate_stream(frame.limit(0)).n_rows == 0
    assert spark.conf.getAll == settings


def test_spark_keeps_clusters_and_shuffles_groups(frame_of):
    table = with_users(rows(n=30_000))
    frame, options = frame_of(table[:9_000], table[9_000:]), {"group": "user", "by": "country"}
    got, expected = (rs.compare(each, scores=MODELS, **options) for each in (frame, table))
    assert_same_comparison(got, expected)
    assert_same_slices(got["old"], expected["old"])
    assert got["old"].n_groups == 500


def test_spark_gives_a_side_of_a_join(frame_of):
    table = rows(n=3_000).append_column("id", [np.arange(3_000)])
    got = rs.evaluate_stream(
        frame_of(table.drop("label")), labels=table[::-1], id="id", by="country"
    )
    assert_same_slices(got, rs.evaluate_stream(table, by="country"))


def test_spark_sharpens_and_compares(frame_of):
    table = rows("sliver", 800_000)
    got = rs.compare(frame_of(table[:150_000], table[150_000:]), scores=MODELS)
    assert got["old"].roc_auc() == pytest.approx(
        rs.evaluate(*table.columns[:2]).roc_auc(), abs=1e-5
    )
    assert_same_comparison(got, rs.compare(table, scores=MODELS))


def test_spark_vectors_and_only_the_wanted_columns(spark):
    from pyspark.ml.linalg import Vectors
    from pyspark.sql.functions import raise_error

    scores = [[0.9, 0.1], [0.6, 0.4], [0.5, 0.5], [0.2, 0.8]]
    vectors = [*map(Vectors.dense, scores), Vectors.sparse(2, {0: 1}), Vectors.sparse(2, {1: 1})]
    frame = spark.createDataFrame(zip([0, 1] * 3, vectors, strict=True), ["is.`bad`", "p"])
    frame = frame.withColumn("unused", raise_error("read").cast("int"))
    got = rs.evaluate_stream(frame, label="is.`bad`", score="P")
    assert_same(got, rs.evaluate([0, 1] * 3, [0.1, 0.4, 0.5, 0.8, 0, 1]))


def test_bad_data_on_spark_is_the_local_error(frame_of):
    bad = with_cell(rows(n=150_000), "score", 145_000, np.nan)
    place = "the Spark DataFrame, partition 1"
    assert refusal(frame_of(bad[:10], bad)) == refusal(bad).replace("the table", place)


def test_labels_that_conflict_only_between_partitions(frame_of):
    tables = (pa.table({"label": [1, negative], "score": [0.9, 0.1]}) for negative in (0, -1))
    message = refusal(frame_of(*tables))
    assert message.startswith("the Spark DataFrame, partition ")
    assert "column 'label'" in message
    assert "is a third value" in message


def test_what_spark_cannot_do_is_refused(spark, threads, tmp_path):
    frame = spark.sql("select 1 as label, 0.5 as score")
    assert "Did you mean 'score'?" in refusal(frame, score="scores")
    assert "not streaming" in refusal(spark.readStream.format("rate").load())
    options = {
        "exact": True,
        "executor": threads,
        "filesystem": pa.fs.LocalFileSystem(),
        "threads": 2,
        "progress": True,
        "spill_dir": tmp_path,
    }
    for name, value in options.items():
        assert f"{name} cannot be honoured" in refusal(frame, **{name: value})
