import datetime
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from data import sample
from pytest import approx

import rocstream as rs

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version-1" / "few-bins.rocstream"


def fixture_evaluation():
    """What the fixture was saved from."""
    i = np.arange(60)
    rows = {
        "y": [None if n == 59 else "fraud" if n * 7 % 10 < n / 9 else "ok" for n in i],
        "p": np.float32((i + 1) / 64),
        "w": 1.0 + i % 3,
        "day": [datetime.date(2024, 1, 1 + n % 2) for n in i],
    }
    options = {"label": "y", "score": "p", "weight": "w", "positive": "fraud", "by": "day"}
    return rs.evaluate_stream(rows, **options, thresholds=[0.3, 0.7], bins=16, slice_bins=8)


def assert_same(loaded, original):
    assert loaded.summary() == original.summary()
    assert str(loaded.to_table().to_pylist()) == str(original.to_table().to_pylist())
    assert loaded.roc_curve().to_table() == original.roc_curve().to_table()


def test_version_1_opens_whole():
    loaded, fresh = rs.load(FIXTURE), fixture_evaluation()
    assert (loaded.n_rows, loaded.n_positive, loaded.n_unlabelled) == (59, 21, 1)
    assert loaded.scalars() == approx(fresh.scalars())
    assert loaded.confusion(0.3) == fresh.confusion(0.3)
    assert (
        loaded.slices[datetime.date(2024, 1, 2)].roc_auc() == fresh.slices["2024-01-02"].roc_auc()
    )
    assert rs.merge([loaded, fresh]).roc_auc() == approx(fresh.roc_auc())


@pytest.mark.parametrize(
    "make",
    [
        fixture_evaluation,
        lambda: rs.evaluate(*sample("margin", 500), logits=True),
        lambda: rs.evaluate([0, 1, 1], [-np.inf, 0.5, 2], thresholds=[np.inf], bins=[0, np.inf]),
        lambda: rs.evaluate_stream(
            dict(zip(["label", "score"], sample("sliver", 200_000), strict=True))
        ),
        lambda: rs.evaluate_stream(
            {
                "label": [0, 1],
                "score": [0.1, 0.2],
                "a": [True, None],
                "b": [datetime.datetime(2024, 1, 1)] * 2,
            },
            by=["a", "b"],
        ),
    ],
)
def test_round_trip(make, tmp_path):
    e = make()
    e.save(tmp_path / "e")
    assert_same(rs.load(tmp_path / "e"), e)
    assert_same(pickle.loads(pickle.dumps(e)), e)
    assert pickle.loads(pickle.dumps(e.roc_auc())).error_bounds == e.roc_auc().error_bounds


def test_an_empty_result_saves_and_merges(tmp_path):
    rs.Evaluator(by="g").result().save(tmp_path / "e")
    full = rs.evaluate_stream({"label": [0, 1], "score": [0.1, 0.2], "g": [1, 1]}, by="g")
    assert_same(rs.merge([rs.load(tmp_path / "e"), full]), full)


def test_any_damage_is_noticed(tmp_path):
    data, path = FIXTURE.read_bytes(), tmp_path / "day.rocstream"
    flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(len(data))]
    for damaged in [*flipped, *(data[:i] for i in range(0, len(data), 7)), data + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(rs.InputError, match=r"day\.rocstream"):
            rs.load(path)


def test_a_newer_version_is_refused(tmp_path):
    data = FIXTURE.read_bytes()
    (tmp_path / "e").write_bytes(data[:10] + struct.pack("<I", 3) + data[14:])
    with pytest.raises(rs.InputError, match=r"version 3, which is newer.*Upgrade"):
        rs.load(tmp_path / "e")


def test_a_pickle_is_not_loaded(tmp_path):
    (tmp_path / "e").write_bytes(pickle.dumps(fixture_evaluation()))
    with pytest.raises(rs.InputError, match="not a saved evaluation"):
        rs.load(tmp_path / "e")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "")

    path = tmp_path / "e"
    path.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(rs.RocstreamError, match="No space left"):
        fixture_evaluation().save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
