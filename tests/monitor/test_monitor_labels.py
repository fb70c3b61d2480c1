import math
import os
import time
import uuid
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from traffic import DAY, START, at, positives, shuffled_pieces, traffic, unlabelled

import rocstream as rs


def pass_days(monkeypatch, days):
    later = time.time() + days * DAY
    monkeypatch.setattr(time, "time", lambda: later)


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_scores_and_labels_gives_the_final_labels(tmp_path, seed):
    rows, random = traffic(4, 300), np.random.default_rng(seed)
    truth = rows.select(["id", "label"])
    wrong = pa.table({"id": truth["id"][::3], "label": 1 - truth["label"][::3].to_numpy()})
    monitor = rs.Monitor(tmp_path / "m.db", id="id", by="country")
    scores = shuffled_pieces(unlabelled(rows), 4, seed)
    steps = {
        monitor.update: [*scores, pa.concat_tables([scores[0], scores[0]])],
        monitor.add_labels: [wrong, *shuffled_pieces(truth, 3, seed), truth[:100]],
    }
    for turn in random.permutation([0, 1] * 5):
        step, sources = list(steps.items())[turn]
        step(sources.pop(0))
    found, expected = monitor.evaluation(), rs.evaluate_stream(rows, by="country")
    assert found.scalars() == pytest.approx(expected.scalars(), abs=1e-12)
    assert found.slices["FR"].roc_auc() == expected.slices["FR"].roc_auc()
    assert monitor.status().n_waiting_labels == 0


def test_updates_count_what_they_met(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", id="id")
    batch = {"id": [1, 2, 1], "time": [START] * 3, "score": [0.1, 0.2, 0.9], "label": [0, None, 0]}
    update = monitor.update(batch)
    assert (update.n_added, update.n_labelled, update.n_repeated) == (2, 1, 1)
    update = monitor.add_labels({"id": [1, 1, 9, 2], "label": [0, 1, 1, None]})
    assert (update.n_labelled, update.n_repeated, update.n_unmatched) == (1, 1, 1)
    monitor.update(batch | {"label": [0, 0, 0]})  # fills in the second label, and undoes nothing
    e = monitor.evaluation()
    assert (e.n_positive, e.n_negative, e.score_range) == (1, 1, (0.1, 0.2))


ROUNDED = [1.0, 2.0**60], ["1", "1.23457E+11"], ["1", "1.2e+17"]
ID = uuid.UUID(int=2**100 + 200)


@pytest.mark.parametrize(
    ("scored", "labelled", "matches"),
    [
        ([7], ["7"], 1),
        ([7.0], pa.array([7], pa.uint8()), 1),
        *[([100_000], [text], 1) for text in ("100000.0", "1e+05", "1.0E5", "100000,0", "1E+5")],
        (["100000.000"], pa.array([Decimal(100_000)], pa.decimal128(38, 9)), 1),
        ([str(10**25)], pa.array([Decimal(10**25)], pa.decimal128(38, 9)), 1),
        (["100"], ["100,000"], 0),
        (["1.5"], ["1.50"], 0),
        (["007"], [7], 0),
        (["1e3"], ["1000"], 0),
        ([2**63 - 1], [str(2**63 - 1)], 1),
        (pa.array([2**64 - 1], pa.uint64()), [str(2**64 - 1)], 1),
        (pa.array([ID.bytes], pa.uuid()), [str(ID)], 1),
        ([b"\xff\0a"], [b"\xff\0a"], 1),
        (["a\0b"], ["a\0c"], 0),
        (["'); DROP TABLE ids; --"], pa.array(["'); DROP TABLE ids; --"]).dictionary_encode(), 1),
    ],
)
def test_ids_match_across_types(tmp_path, scored, labelled, matches):
    monitor = rs.Monitor(tmp_path / "m.db", id="id")
    monitor.update({"id": scored, "time": [START], "score": [0.5]})
    monitor.add_labels({"id": labelled}, value=1)
    assert monitor.evaluation().n_positive == matches


@pytest.mark.parametrize(
    ("ids", "message"), [([1, None], "missing"), *[(ids, "rounded") for ids in ROUNDED]]
)
def test_a_bad_id_undoes_the_whole_source(tmp_path, ids, message):
    monitor = rs.Monitor(tmp_path / "m.db", id="id")
    good = {"id": [5, 6], "time": [START] * 2, "score": [0.1, 0.2]}
    with pytest.raises(rs.InputError, match=f"row 4 .* column 'id'.*{message}"):
        monitor.update([good, good | {"id": ids}])
    assert monitor.update(good).n_added == 2


def test_positives_only_mature_by_event_time(tmp_path):
    rows = traffic(10, 1000, length=DAY)
    monitor = rs.Monitor(tmp_path / "m.db", window="1d", id="id", negative_after="3d")
    monitor.update(unlabelled(rows))
    monitor.add_labels(positives(rows[:6000]), value=1)
    monitor.add_labels(positives(rows[6000:])[::5], value=1)
    monitor.set_reference(rs.evaluate_stream(traffic(1, 20_000, seed=1)))
    monitor.set_rules("precision >= 0.4")
    table = monitor.windows().to_pylist()
    assert [row["mature"] for row in table] == [True] * 6 + [False] * 4
    assert all(math.isnan(row["precision"]) and row["n_positive"] for row in table[6:])
    assert monitor.alerts() == []
    # The young windows' first positives must not bias the whole.
    whole, expected = monitor.evaluation(), rs.evaluate_stream(rows[:6000])
    assert (whole.confusion(), whole.n_unlabelled) == (expected.confusion(), 4000)
    assert monitor.evaluation(at(6 * 24)).n_negative == 0

    monitor.add_labels(positives(rows), value=1, as_of="2024-03-14")
    assert monitor.evaluation().confusion() == rs.evaluate_stream(rows).confusion()


@pytest.mark.parametrize("id", [None, "id"])
def test_rows_from_the_future_are_set_aside_until_their_time(tmp_path, monkeypatch, id):
    monitor, path = rs.Monitor(tmp_path / "m.db", id=id, time_unit="s"), tmp_path / "a.csv"
    times = [int(time.time()) + days * DAY for days in (0, 3, 2_000_000)]
    path.write_text("id,time,score\n" + "".join(f"{t},{t},0.5\n" for t in times))
    update = monitor.update(path)
    assert (update.n_added, update.n_set_aside, monitor.status().volume) == (1, 2, 1)
    assert "line 3" in update.set_aside[str(path)]
    pass_days(monkeypatch, 3)
    assert (monitor.update(path).n_set_aside, monitor.status().volume) == (1, 2)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("hours", [-400_000, 30, 9000])
def test_a_stray_row_in_a_replay_sets_no_clock(tmp_path, alone, hours):
    monitor, rows = rs.Monitor(tmp_path / "m.db", negative_after="5h"), unlabelled(traffic(10, 200))
    monitor.set_reference(rs.evaluate_stream(traffic(1, 20_000, seed=1)))
    stray = unlabelled(traffic(1, 1, first=abs(hours)))
    stray = stray.set_column(
        1, "time", pa.array([at(hours).replace(tzinfo=None)], pa.timestamp("s"))
    )
    for source in [rows, stray] if alone else [pa.concat_tables([rows, stray])]:
        monitor.update(source)
    assert at(9.9) < monitor.status().newest_score < at(10)
    assert sum(monitor.windows(START)["mature"].to_pylist()) == 4
    assert "volume" not in [alert.rule for alert in monitor.alerts()]
    assert monitor.drop(timedelta(hours=20)) == (hours < 0)


def test_as_of_is_never_in_the_future_and_can_be_corrected(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", id="id", negative_after="3d")
    monitor.update(unlabelled(traffic(2, 10)))
    with pytest.raises(rs.InputError, match="in the future"):
        monitor.add_labels({"id": [1]}, value=1, as_of="2099-01-01")
    for as_of, mature in ("2025-03-01", True), ("2024-03-02", False):
        monitor.add_labels({"id": [1]}, value=1, as_of=as_of)
        assert monitor.windows()["mature"].to_pylist() == [mature] * 2


@pytest.mark.parametrize("id", [None, "id"])
@pytest.mark.parametrize("as_text", [False, True])
def test_rows_that_can_never_get_a_label_never_become_negative(tmp_path, id, as_text):
    rows = traffic(3, 1000)
    blocked = rows["score"].to_numpy() > 0.6
    rows = rows.append_column("decision", pa.array(np.where(blocked, "block", "allow")))
    options = {"negative_after": "0s", "unlabelled_if": "decision == block", "by": "country"}
    monitor = rs.Monitor(tmp_path / "m.db", id=id, **options)
    pyarrow.csv.write_csv(unlabelled(rows) if id else rows, tmp_path / "a.csv")
    monitor.update(tmp_path / "a.csv" if as_text else unlabelled(rows) if id else rows)
    if id:
        monitor.add_labels(positives(rows), value=1, as_of=at(9))
    e, expected = monitor.evaluation(), rs.evaluate_stream(rows.filter(~blocked))
    assert (e.confusion(), e.n_unlabelled) == (expected.confusion(), blocked.sum())
    flagged = rows["score"].to_numpy()[:1000] >= 0.5
    assert monitor.windows()["flag_rate"][0].as_py() == pytest.approx(flagged.mean())


@pytest.mark.parametrize("scores_first", [False, True])
def test_an_old_label_that_comes_again_undoes_no_reversal(tmp_path, scores_first):
    monitor = rs.Monitor(tmp_path / "m.db", id="id", label_time="at")
    scores = {"id": [1, 2], "time": [START] * 2, "score": [0.9, 0.8]}
    old = {"id": [1, 2], "label": [1, 1], "at": ["2024-03-02 10:00:00.1"] * 2}
    reversal = {"id": [1, 1], "label": [0, 1], "at": ["2024-03-02 10:00:00.2", "2024-03-01"]}
    for source in [scores] * scores_first + [old, reversal, old, scores]:
        (monitor.update if source is scores else monitor.add_labels)(source)
    assert (monitor.evaluation().n_positive, monitor.evaluation().n_negative) == (1, 1)


def test_a_longer_batch_of_labels_is_read(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", id="id")
    monitor.update(unlabelled(traffic(1, 10)))
    for ids, skipped in ([1], []), ([1], ["7"]), ([1, 2], []):
        assert monitor.add_labels({"id": ids}, value=1, batch_id=7).skipped == skipped
    assert monitor.evaluation().n_positive == 2


def test_a_value_of_one_is_positive_beside_named_labels(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", id="id", positive="fraud")
    monitor.update({"id": [1, 2], "time": [START] * 2, "score": [0.9, 0.1], "label": [None, "ok"]})
    monitor.add_labels({"id": [1]}, value=1)
    assert monitor.evaluation().roc_auc() == 1


def test_rows_and_labels_expire_by_both_clocks(tmp_path, monkeypatch):
    rows = traffic(10, 100, length=DAY)
    labels = rows.select(["id", "label"])
    monitor = rs.Monitor(tmp_path / "m.db", window="1d", id="id", join_for="2d")
    monitor.update(unlabelled(rows[1:]))
    assert monitor.add_labels(labels[:50]).n_labelled == 49  # a replay loses nothing

    pass_days(monkeypatch, 3)
    monitor.update(unlabelled(rows[-1:]))
    assert monitor.add_labels(labels[50:60]).n_labelled == 10  # nor does an outage
    assert monitor.status().n_expired_labels == 1
    update = monitor.add_labels(labels[60:])
    assert (update.n_labelled, update.n_unmatched) == (300, 640)

    # A late row joins an expired window, beside what that already holds.
    monitor.update(unlabelled(rows[:1]))
    monitor.add_labels(labels[:1])
    first = monitor.evaluation(end=at(24))
    assert (first.n_unlabelled, first.roc_auc()) == (40, rs.evaluate_stream(rows[:60]).roc_auc())


def test_dropping_old_windows(tmp_path):
    rows = traffic(6, 100)
    monitor = rs.Monitor(tmp_path / "m.db", id="id")
    monitor.update(unlabelled(rows))
    assert (monitor.drop(at(1)), monitor.drop(timedelta(hours=2))) == (1, 2)
    assert monitor.add_labels(rows).n_unmatched == 300
    assert monitor.windows()["n_rows"].to_pylist() == [100] * 3


def test_labels_need_an_id(tmp_path):
    with pytest.raises(rs.InputError, match='id="txn"'):
        rs.Monitor(tmp_path / "m.db").add_labels({"label": [1]})


def test_kept_rows_outlast_a_stricter_setting(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", id="id", missing="drop")
    monitor.update({"id": [1, 2], "time": [START] * 2, "score": [0.5, None]})
    monitor.alter(missing="error")
    monitor.add_labels({"id": [1]}, value=1)
    assert (monitor.evaluation().n_positive, monitor.evaluation().n_dropped) == (1, 1)


def test_a_new_filter_has_no_label_file_read_again(tmp_path):
    monitor, path = rs.Monitor(tmp_path / "m.db", id="id"), tmp_path / "labels.csv"
    monitor.update({"id": [1], "time": [START], "score": [0.5]})
    path.write_text("id,label\n1,1\n")
    monitor.add_labels(path)
    monitor.add_labels({"id": [1], "label": [0]})
    monitor.alter(filter="score > 0")
    os.utime(path, (0, 0))
    monitor.add_labels(path)
    assert monitor.evaluation().n_positive == 0
