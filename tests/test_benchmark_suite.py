"""Runs the benchmark suite tiny. It checks its own answers; no time is asserted."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from data import sample

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"
# These take long just to start, at any size, so only CI waits for them.
QUICK = "not (spark or torchmetrics or AVX2 or cold_cache)"


def benchmark(*arguments):
    before = PAGE.read_bytes()
    command = [sys.executable, ROOT / "benchmarks" / "run.py", "--rounds=1", *map(str, arguments)]
    # Under xdist, pytest-benchmark would turn itself off.
    alone = {name: value for name, value in os.environ.items() if "XDIST" not in name}
    done = subprocess.run(command, env=alone, capture_output=True, encoding="utf-8")
    assert PAGE.read_bytes() == before
    return done


def lines_of(results, section):
    table = results.partition(f"### {section}\n\n")[2].partition("\n\n")[0].splitlines()
    headings, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    return [dict(zip(headings, line, strict=True)) for line in lines]


def test_a_tiny_run_writes_its_tables_between_the_markers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"Before\n{BEGIN}\nstale\n{END}\nAfter\n")
    subset = "" if os.environ.get("CI") else QUICK
    done = benchmark("--rows=100k", "--data", tmp_path, "--output", page, "-k", subset)
    assert done.returncode == 0, done.stderr
    assert page.read_text("utf-8") == f"Before\n{BEGIN}\n\n{done.stdout}\n{END}\nAfter\n"

    ours, decode, *_, loop = lines_of(done.stdout, "Parquet")[:5]
    assert (ours["Rows"], loop["Contender"]) == ("100,000", "NumPy loop")
    assert decode["Target"] == "Our time over it ≤ 1.5"
    ratio = float(loop["Seconds"]) / float(ours["Seconds"])
    assert 0.9 < float(loop["Our speed over it"]) / ratio < 1.1
    assert {line["Met"] for line in lines_of(done.stdout, "Our error")} == {"yes"}
    if sys.platform == "linux":  # a tiny run must own up to being tiny
        assert "| Rows ≥ 2,000,000,000 | 4,000,000 |" in done.stdout.partition("###")[0]


def test_a_file_of_ones_own(tmp_path):
    y, p = sample("margin", 5000)
    pq.write_table(pa.table({'the "label"': y, "p": p}), path := tmp_path / "it's.parquet")
    columns = ("--file", path, "--label", 'the "label"')
    done = benchmark(*columns, "--score=p", "-k", "rocstream_exact or DuckDB")
    assert done.returncode == 0, done.stderr
    lines = lines_of(done.stdout, "Your file")
    assert [line["Contender"] for line in lines] == ["rocstream exact", "DuckDB"]
    assert all(float(line["Error"]) < 1e-3 for line in lines)

    done = benchmark(*columns)
    assert (done.returncode, done.stdout) == (2, "")
    assert "has no column 'score'" in done.stderr
