"""Turns pytest-benchmark's JSON into Markdown tables."""

import math
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import psutil
from harness import CORES, OURS, RATE, SECONDS, SPEED, TIME, Target

# Sections that are not named here follow, in the order in which they ran.
_FIRST = ("Parquet", "Peers", "Error of each tool", "Our error")
_PACKAGES = "rocstream numba numpy pyarrow duckdb polars scikit-learn rapidstats scors"
_PACKAGES += " torchmetrics torch pandas pyspark"


def render(report, command):
    rows = list(_rows(report["benchmarks"]))
    sections = dict.fromkeys([*_FIRST, *(row["section"] for row in rows)])
    parts = [_setting(report, command), _verdict(rows)]
    for section in sections:
        if own := [row for row in rows if row["section"] == section]:
            parts += [f"### {section}", _section(own)]
    return "\n\n".join(parts)


def _rows(benchmarks):
    rows = [
        b["extra_info"] | {"seconds": b["stats"]["min"] * b["extra_info"]["scale"]}
        for b in benchmarks
        if b["extra_info"]
    ]
    ours = {(r["section"], r["case"]): r["seconds"] for r in rows if r["contender"] == OURS}
    for row in rows:
        seconds, targets = row["seconds"], [Target(*target) for target in row["targets"]]
        figures = {SECONDS: seconds} if row["show_time"] else {}
        if row["rows"]:
            figures = {"Rows": row["rows"], **figures, RATE: row["rows"] / seconds / 1e6}
        mine = ours.get((row["section"], row["case"]))
        if mine and row["contender"] != OURS and row["show_time"]:
            as_time = any(target.figure == TIME for target in targets)
            figures |= {TIME: mine / seconds} if as_time else {SPEED: seconds / mine}
        figures |= row.get("figures", {})
        # A ratio has no verdict when -k has left out rocstream's side of it.
        targets = [target for target in targets if target.figure in figures]
        missed = [target for target in targets if not target.is_met(figures[target.figure])]
        yield row | {"figures": figures, "targets": targets, "missed": missed}


def _section(rows):
    headings = list(dict.fromkeys(name for row in rows for name in row["figures"]))
    columns = {"Case": [row["case"] for row in rows]}
    if any(row["contender"] != OURS for row in rows):
        columns["Contender"] = [row["contender"] for row in rows]
    for name in headings:
        columns[name] = [number(r["figures"][name]) if name in r["figures"] else "" for r in rows]
    if any(row["targets"] for row in rows):
        columns["Target"] = ["; ".join(map(_goal, row["targets"])) for row in rows]
        columns["Met"] = ["**no**" if r["missed"] else "yes" if r["targets"] else "" for r in rows]
    rule = ["--:" if name in headings else "---" for name in columns]
    return _markdown([list(columns), rule, *zip(*columns.values(), strict=True)])


def _verdict(rows):
    missed = [
        (f"{row['section']}: {row['case']}", row["contender"], _goal(target), number(value))
        for row in rows
        for target in row["missed"]
        for value in [row["figures"][target.figure]]
    ]
    n_targets = sum(len(row["targets"]) for row in rows)
    text = f"Targets met: {n_targets - len(missed)} of {n_targets}."
    header = [("Missed", "Contender", "Target", "Measured"), ("---", "---", "---", "--:")]
    return f"{text}\n\n{_markdown(header + missed)}" if missed else text


def _setting(report, command):
    cpu, versions = report["machine_info"]["cpu"], []
    for package in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    vectors = next((flag for flag in ("avx512f", "avx2") if flag in cpu.get("flags", ())), None)
    hardware = f"{CORES} cores of {cpu.get('brand_raw') or platform.machine()}"
    hardware += f" with {vectors.upper()}" if vectors else ""
    return (
        f"Measured on {report['datetime'][:10]} by `{command}`.\n\n"
        f"- Hardware: {hardware}, {psutil.virtual_memory().total / 2**30:.0f} GiB of memory.\n"
        f"- Software: {platform.system()}, Python {platform.python_version()}, "
        f"{', '.join(versions)}."
    )


def _goal(target):
    return f"{target.figure} {target.relation} {number(target.bound)}"


def _markdown(lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value):
    """Three digits, or all of a whole number."""
    if not math.isfinite(value):
        return "n/a"
    if abs(value) >= 100 or not value:
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) >= 1e-3 else f"{value:.1e}".replace("e-0", "e-")
