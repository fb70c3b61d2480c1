"""What only a fresh process shows: imports, Numba's cache, forks, signals and installation."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
JOB = """
import sys, numpy as np, rocstream as rs
for dtype in sys.argv[1:]:
    rows = {"label": np.array([0, 1, 0, 1], dtype), "score": np.array([1, 4, 5, 8], dtype) / 16}
    e = rs.evaluate_stream(rows)
    print(e.roc_auc(), e.brier())
"""
ANSWER = "0.75 0.228515625\n"


def start(code, *args, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, args)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        text=True,
    )


def output(process):
    out, _ = process.communicate(timeout=600)
    assert process.returncode == 0, out
    return out


def test_help_imports_neither_numba_nor_arrow():
    code = """
    import atexit, sys
    from rocstream.cli import main
    atexit.register(lambda: print({"numba", "pyarrow", "numpy"} & set(sys.modules)))
    main()
    """
    assert output(start(code, "evaluate", "--help")).endswith("set()\n")


def test_many_cold_starts_share_a_cache_that_survives_damage(tmp_path):
    orders = [("f4", "f8"), ("f8", "f4")] * 2
    for process in [start(JOB, *order, NUMBA_CACHE_DIR=tmp_path) for order in orders]:
        assert output(process) == 2 * ANSWER
    assert output(start(JOB, "f4", "f8", NUMBA_CACHE_DIR=tmp_path)) == 2 * ANSWER
    damaged = [*tmp_path.rglob("*fitting_grain*.nbi"), *tmp_path.rglob("*classify*.nbc")]
    assert len(damaged) == 4
    for file in damaged:
        file.write_bytes(file.read_bytes()[:100])
    assert output(start(JOB, "f4", "f8", NUMBA_CACHE_DIR=tmp_path)) == 2 * ANSWER
    assert all(file.stat().st_size > 100 for file in damaged)


def test_kernels_stay_in_bounds(tmp_path):
    chosen = "sorting_and_hashing or exact_sort or counter_that or leave_the or declared_thresholds"
    chosen += " or one_shot_source or mixed_float or unlabelled_rows or each_segment"
    chosen += " or sharper_bins_hold or slivers_are_paired or a_saved_csv"
    names = ["properties", "evaluating", "comparison", "exact", "labels", "measures", "text"]
    files = [next(ROOT.glob(f"tests/**/test_{name}.py")) for name in names]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", chosen],
        cwd=ROOT,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)},
        check=True,
    )


@posix_only
def test_a_forked_child_evaluates_too():
    code = """
    import multiprocessing, numpy as np, rocstream as rs

    def job(seed):
        scores = np.random.default_rng(seed).random(600_000)
        return rs.evaluate_stream({"label": scores > 0.5, "score": scores}, threads=2)

    first = job(0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        total = rs.merge([first, *pool.map(job, [1, 2])])
    print(total.n_rows, total.roc_auc())
    """
    assert output(start(code)) == "1800000 1.0\n"


@posix_only
def test_ctrl_c_stops_every_thread():
    code = """
    import signal, threading, numpy as np, pyarrow as pa, rocstream as rs
    signal.signal(signal.SIGINT, signal.default_int_handler)
    scores = np.random.default_rng(0).random(4_000_000)
    batch = pa.record_batch({"label": scores > 0.5, "score": scores})
    rs.evaluate_stream(batch)
    timer = threading.Timer(0.5, print, ["running"], {"flush": True})
    try:
        timer.start()
        rs.evaluate_stream([batch] * 1_000_000, threads=3)  # many minutes of work
    except KeyboardInterrupt:
        timer.join()
        print("threads left:", threading.active_count())
    """
    with start(code) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert output(process) == "threads left: 1\n"


@posix_only
def test_a_wheel_runs_where_nothing_is_writable(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = ["install", "-q", "--no-deps", "--no-compile", "--no-build-isolation", "--target"]
    subprocess.run([sys.executable, "-m", "pip", *install, site, source], check=True)
    assert (site / "rocstream" / "py.typed").exists()
    assert list((site / "rocstream" / "present" / "report").rglob("*.html*"))
    # A file where each cache folder would go stops even root.
    (site / "rocstream" / "kernels" / "__pycache__").touch()
    nowhere = {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": ""}
    process = start(JOB + "print(rs.__file__)", "f4", PYTHONPATH=site, **nowhere)
    assert output(process) == f"{ANSWER}{site}/rocstream/__init__.py\n"


@posix_only
def test_the_exit_status_is_about_the_rules_alone(tmp_path):
    (tmp_path / "a.csv").write_text("label,score,g\n0,0.1,\u65e5\n1,0.9,\u65e5\n", "utf-8")
    command = [sys.executable, "-m", "rocstream", "evaluate", "a.csv", "--by", "g"]
    command += ["--require", "roc_auc > 0.5"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"g=\\u65e5" in subprocess.check_output(command, cwd=tmp_path, env=ascii_only)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("redirect", [">/dev/full 2>&1", ">&- 2>&-", "2>&1 | true"])
@pytest.mark.parametrize("words", ["evaluate missing.csv", "evaluate --wrong", "monitor m.db ."])
def test_a_closed_or_full_output_leaves_status_2(tmp_path, words, redirect):
    (tmp_path / "a.csv").write_text("time,score\nnever,0.5\n")
    line = f"set -o pipefail; {sys.executable} -m rocstream {words} {redirect}"
    assert subprocess.run(["bash", "-c", line], cwd=tmp_path).returncode == 2


@posix_only
def test_a_fork_while_another_thread_updates():
    code = """
    import os, signal, threading, time, numpy as np, rocstream as rs

    evaluator, rows = rs.Evaluator(by="g"), {"label": [0, 1] * 999, "score": np.ones(1998)}
    rows["g"] = np.arange(1998)

    def busy():
        while True:
            evaluator.update(rows)
            evaluator.result().to_table()

    threading.Thread(target=busy, daemon=True).start()
    while not evaluator.result().n_rows:
        time.sleep(0.01)
    for _ in range(20):
        time.sleep(0.01)
        if not (child := os.fork()):
            signal.alarm(100)
            evaluator.update(rows)
            os._exit(evaluator.result().n_rows % 1998 > 0)
        print(os.waitpid(child, 0)[1], end="", flush=True)
    os._exit(0)
    """
    assert output(start(code, PYTHONWARNINGS="ignore")) == "0" * 20


def test_threads_follow_the_cpu_quota():
    code = """
    import builtins, io, os
    os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: set(range(64))
    quota, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open
    os.path.exists = lambda path: path == quota or exists(path)
    builtins.open = lambda path, *a, **k: (
        io.StringIO("300000 100000") if path == quota else real_open(path, *a, **k)
    )
    from rocstream.threads import thread_count
    print(thread_count())
    """
    assert output(start(code)) == "3\n"


def test_without_the_compiler_it_says_so():
    code = """
    import rocstream as rs
    try:
        rs.evaluate([0, 1], [0.1, 0.2])
    except rs.RocstreamError as error:
        print(error)
    """
    assert "Unset NUMBA_DISABLE_JIT" in output(start(code, NUMBA_DISABLE_JIT=1))


def test_each_cpu_has_its_own_names_in_the_cache(tmp_path):
    code = "import numpy; from rocstream.kernels.rows import find_extent as f; f(numpy.ones(2))"
    for target in ({}, {"NUMBA_CPU_NAME": "generic"}):
        output(start(code, NUMBA_CACHE_DIR=tmp_path, **target))
    assert len(list(tmp_path.rglob("*find_extent*.nbi"))) == 2


ZONED = """
import datetime, sys, pyarrow as pa, rocstream as rs
times = pa.array([0, 86_400], pa.timestamp("s", "Asia/Tokyo"))
rows = {"label": [0, 1], "score": [0.1, 0.2], "time": times, "text": ["1970-01-01 09:00 UTC"] * 2}
e = rs.evaluate_stream(rows, by="time", filter=["time > 1970-01-01", "text < 1971-01-01"])
monitor = rs.Monitor(sys.argv[1], timezone="Europe/Berlin", window="1d")
monitor.update(rows)
print(*e.slices, len(e.to_table()), monitor.windows()["start"][0].as_py())
"""


def test_time_zones_need_no_database_of_the_system(tmp_path):
    process = start(ZONED, tmp_path / "m.db", PYTHONTZPATH="", TZDIR=tmp_path)
    assert output(process) == "1970-01-02 09:00:00+09:00 1 1970-01-01 00:00:00+01:00\n"
