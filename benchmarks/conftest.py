import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from harness import FULL_ROWS, Meter
from inputs import Store


def pytest_addoption(parser):
    add = parser.getgroup("rocstream benchmarks").addoption
    add("--rows", type=int, default=FULL_ROWS, help="the headline's rows; the others scale with it")
    add("--rounds", type=int, help="the most timed rounds; 1 also leaves out the warm-up")
    add("--data", default=Path(__file__).parents[1] / ".benchmarks" / "data", help="the data cache")
    add("--file", help="a file of your own")
    add("--label", default="label", help="its label column")
    add("--score", default="score", help="its score column")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A wrong answer leaves no figure in the tables."""
    report = yield
    if not report.passed and "benchmark" in (item.funcargs or {}):
        item.funcargs["benchmark"].extra_info.clear()
    return report


@pytest.fixture(scope="session")
def rows(pytestconfig):
    """The headline's row count, which every other size is a share of."""
    return pytestconfig.getoption("rows")


@pytest.fixture(scope="session")
def store(pytestconfig, rows):
    """Call it with an `Input` to get that `Data`."""
    return Store(pytestconfig.getoption("data"), rows)


@pytest.fixture
def measure(benchmark, pytestconfig):
    return Meter(benchmark, pytestconfig.getoption("rounds"))


@pytest.fixture
def require():
    """Skips a contender whose tool is not installed."""

    def check(entry):
        missing = [module for module in entry.needs if not find_spec(module)]
        missing += ["java"] if "pyspark" in entry.needs and not shutil.which("java") else []
        if missing:
            pytest.skip(f"{missing[0]} is not installed")

    return check
