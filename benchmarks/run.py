"""Runs the benchmarks and prints their tables. A full run also writes docs/performance.md."""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import tables

SUITE = Path(__file__).resolve().parent
PAGE = SUITE.parent / "docs" / "performance.md"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"


def row_count(text):
    match = re.fullmatch(r"(\d[\d_,]*)([kmb]?)", text.lower())
    rows = match and int(re.sub("[_,]", "", match[1])) * 1000 ** " kmb".index(match[2] or " ")
    if not rows or rows < 100_000:
        raise argparse.ArgumentTypeError("give 100,000 rows or more, as in 500000 or 5M")
    return rows


def parser():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add("--rows", type=row_count, help="the headline's rows, if not 50M; the others scale with it")
    add("--file", help="benchmark on this file of yours in place of the suite")
    add("--label", help='its label column, if not "label"')
    add("--score", help='its score column, if not "score"')
    add("-k", metavar="WORDS", help='run a subset, as in -k "Features and weights"')
    add("--rounds", type=int, help="the most timed rounds; 1 also leaves out the warm-up")
    add("--data", help="where to keep the synthetic files, if not in .benchmarks/data")
    add("--output", type=Path, help="write the tables to this Markdown file")
    return parser


def write(page, results):
    """Replace what lies between the markers, and keep the rest of the page."""
    block, text = f"{BEGIN}\n\n{results}\n\n{END}", page.read_text("utf-8") if page.exists() else ""
    before, _, rest = text.partition(BEGIN)
    page.write_text(before + block + (rest.partition(END)[2] if END in rest else "\n"), "utf-8")


def main():
    usage = parser()
    given = {name: value for name, value in vars(usage.parse_args()).items() if value is not None}
    is_full = given.keys() <= {"data"}
    page, subset = given.pop("output", PAGE if is_full else None), given.pop("k", "")
    if page and (page.is_dir() or not page.parent.is_dir()):
        usage.error(f"cannot write {page}: name a file in a folder that exists")
    if "file" not in given and given.keys() & {"label", "score"}:
        usage.error("--label and --score name the columns of --file")
    own = SUITE / "test_own_file.py"
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "results.json")
        arguments = [own] if "file" in given else [SUITE, f"--ignore={own}"]
        arguments += [f"--{name}={value}" for name, value in given.items()]
        arguments += ["-k", subset, "-ra", "--benchmark-quiet", f"--benchmark-json={saved}"]
        arguments += ["-W", "ignore:Not saving anything"]
        status = subprocess.call([sys.executable, "-m", "pytest", *arguments], stdout=sys.stderr)
        if not saved.exists() or not saved.stat().st_size:
            return status or 1
        command = shlex.join(["scripts/benchmark", *([] if is_full else sys.argv[1:])])
        results = tables.render(json.loads(saved.read_text()), command)
    print(results)
    if page and status:
        print(f"A benchmark failed, so {page} was left as it was.", file=sys.stderr)
    elif page:
        write(page, results)
    return status


if __name__ == "__main__":
    sys.exit(main())
