"""What the release with format 1 and schema 1 wrote opens whole. It also wrote numbers.json."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from pytest import approx

import rocstream as rs

FOLDER = Path(__file__).parents[1] / "fixtures" / "version-1"
NUMBERS = json.loads((FOLDER / "numbers.json").read_text())


def assert_as_then(now, then):
    for name, value in then.items():
        found = None if now[name] != now[name] else now[name]
        assert found == (approx(value, rel=1e-12) if isinstance(value, float) else value), name


def assert_same_numbers(e, name):
    assert_as_then(e.scalars(), NUMBERS[name]["scalars"])
    for now, then in zip(e.to_table().to_pylist(), NUMBERS[name]["slices"], strict=True):
        if name == "exact-areas":  # that interval rested on bins too coarse for it
            then = then | {"roc_auc_ci_low": None, "roc_auc_ci_high": None}
        assert_as_then(now, then)


@pytest.mark.parametrize("name", ["weights-and-slices", "exact", "exact-areas"])
def test_saved_evaluations(name, tmp_path):
    assert_same_numbers(e := rs.load(FOLDER / f"{name}.rocstream"), name)
    e.save(tmp_path / "again")
    assert_same_numbers(rs.load(tmp_path / "again"), name)


def test_pickles():
    evaluation, evaluator = (
        pickle.loads((FOLDER / f"{kind}.pickle").read_bytes())
        for kind in ("evaluation", "evaluator")
    )
    assert_same_numbers(evaluation, "weights-and-slices")
    assert_same_numbers(evaluator.result(), "weights-and-slices")
    evaluator.update({"label": [1], "score": [0.5], "w": [2.0], "os": ["new"]})
    assert (evaluator.result().n_rows, len(evaluator.result().slices)) == (601, 4)


def test_a_store_with_weights_ids_and_alerts(tmp_path):
    with rs.Monitor(shutil.copy(FOLDER / "weights-and-ids.db", tmp_path)) as monitor:
        windows = monitor.windows().to_pylist()
        for now, then in zip(windows, NUMBERS["monitor"]["windows"], strict=True):
            assert_as_then(now, then)
        assert list(map(str, monitor.alerts())) == NUMBERS["monitor"]["alerts"]
        assert monitor.add_labels({"txn": ["t599", "t600"]}, value=1).n_unmatched == 1
        assert monitor.evaluation().n_unlabelled == 99


def test_a_store_with_windows_that_are_not_yet_mature(tmp_path):
    with rs.Monitor(shutil.copy(FOLDER / "maturing.db", tmp_path)) as monitor:
        assert monitor.windows()["n_positive"].to_pylist() == [1, 1, 0]
        assert (monitor.evaluation().n_rows, len(monitor.alerts())) == (4, 2)
