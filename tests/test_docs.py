"""Every example in the README and the docs runs, and every link between pages leads somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def program_of(page):
    """The page's examples as one script, in order."""
    steps = []
    for language, code in blocks(page):
        if language == "python":
            steps.append(code)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("rocstream "):
                command = [sys.executable, "-m", *shlex.split(line, comments=True)]
                steps.append(f"assert __import__('subprocess').call({command}) in (0, 1), {line!r}")
    return "\n".join(steps)


@pytest.mark.parametrize("page", [p for p in PAGES if program_of(p)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "example.py").write_text(program_of(page))
    monkeypatch.setenv("MPLBACKEND", "agg")
    result = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
