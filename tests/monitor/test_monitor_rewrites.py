"""What each thing that a pipeline does to its files does to the store."""

import shutil
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from traffic import DAY, at, positives, shuffled_pieces, traffic, unlabelled

import rocstream as rs
from rocstream.monitor.intake import reading

N = 1000


def hour(number, seed=0, n=N):
    """At times to the microsecond."""
    rows, random = traffic(1, n, first=number, seed=seed), np.random.default_rng([seed, number])
    micros = int(at(number).timestamp()) * 10**6 + np.sort(random.integers(3600 * 10**6, size=n))
    rows = rows.set_column(1, "time", pa.array(micros, pa.timestamp("us")))
    return rows.set_column(0, "id", pa.array(rows["id"].to_numpy() + seed * 10**10))


def rescored(rows, score=0.25):
    return rows.set_column(2, "score", pa.array(np.full(len(rows), score)))


def put(rows, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pq.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(rows, path)
    return path


def volumes(monitor):
    return monitor.windows()["volume"].to_pylist()


@pytest.fixture(params=[None, "id"])
def id(request):
    return request.param


@pytest.fixture
def folder(tmp_path):
    for number in range(4):
        put(hour(number), tmp_path / "s" / f"hour={number}" / "a.parquet")
    return tmp_path / "s"


@pytest.fixture
def monitor(tmp_path, folder, id):
    monitor = rs.Monitor(tmp_path / "m.db", id=id)
    monitor.update(folder)
    return monitor


@pytest.mark.parametrize("keep_originals", [False, True])
@pytest.mark.parametrize("name", ["all.parquet", "all.csv"])
def test_a_compaction_changes_nothing(monitor, folder, name, keep_originals):
    before = monitor.windows().select(["volume", "roc_auc"])
    if not keep_originals:
        shutil.rmtree(folder)
    put(pa.concat_tables(map(hour, range(4))).sort_by("score"), folder / name)
    update = monitor.update(folder)
    assert (update.n_added, update.n_repeated, update.added, update.failed) == (0, 4 * N, [], {})
    assert monitor.windows().select(["volume", "roc_auc"]) == before


def test_a_split_that_comes_piece_by_piece_changes_nothing(monitor, folder):
    (folder / "hour=2" / "a.parquet").unlink()
    for number, piece in enumerate(shuffled_pieces(hour(2), 3)):
        put(piece, folder / "hour=2" / f"{number}.parquet")
        assert monitor.update(folder).failed == {}
    assert volumes(monitor) == [N] * 4


def test_a_copy_of_some_rows_changes_nothing(monitor, folder):
    put(hour(2)[300:600], folder / "hour=2" / "retry.parquet")
    assert (monitor.update(folder).n_repeated, volumes(monitor)) == (300, [N] * 4)


@pytest.mark.parametrize("name", ["a.parquet", "b.parquet"])
@pytest.mark.parametrize("rows", [rescored(hour(2)), hour(2, seed=1, n=700), hour(2)[::2]])
def test_a_rewrite_replaces_the_old_rows(monitor, folder, name, rows):
    (folder / "hour=2" / "a.parquet").unlink()
    put(rows, folder / "hour=2" / name)
    update = monitor.update(folder)
    assert (update.n_added, update.n_replaced, volumes(monitor)) == (
        len(rows),
        N,
        [N, N, len(rows), N],
    )
    assert monitor.evaluation(at(2), at(3)).brier() == pytest.approx(
        rs.evaluate_stream(rows).brier()
    )


def test_an_overwrite_may_use_only_some_names_again(monitor, folder):
    extra = put(hour(2, seed=1), folder / "hour=2" / "b.parquet")
    monitor.update(folder)
    extra.unlink()
    put(hour(2, seed=2, n=700), folder / "hour=2" / "a.parquet")
    assert (monitor.update(folder).failed, volumes(monitor)) == ({}, [N, N, 700, N])


def test_a_correction_may_come_before_the_old_file_goes(tmp_path, folder):
    monitor = rs.Monitor(tmp_path / "m.db")
    monitor.update(folder)
    put(rescored(hour(2)), folder / "hour=2" / "b.parquet")
    monitor.update(folder)
    (folder / "hour=2" / "a.parquet").unlink()
    assert monitor.update(folder).n_replaced == N
    assert monitor.windows()["mean_score"][2].as_py() == 0.25


def test_replaced_rows_keep_their_labels(tmp_path):
    monitor, rows = rs.Monitor(tmp_path / "m.db", id="id", negative_after="0s"), hour(0)
    monitor.update(put(unlabelled(rows), tmp_path / "a.parquet"))
    monitor.add_labels(positives(rows), value=1, as_of=at(9))
    monitor.update(put(unlabelled(rescored(rows)), tmp_path / "a.parquet"))
    e = monitor.evaluation()
    assert (e.n_positive, e.score_range) == (len(positives(rows)), (0.25, 0.25))
    assert monitor.status().n_waiting_labels == 0


@pytest.mark.parametrize("reused", [False, True])
def test_an_inbox_with_late_rows_loses_nothing(tmp_path, id, reused):
    monitor, rows = rs.Monitor(tmp_path / "m.db", id=id, window="1d"), traffic(6, N)
    random = np.random.default_rng(0)
    arrives = np.arange(len(rows)) // 500 + (random.random(len(rows)) < 0.04) * random.integers(
        4, size=len(rows)
    )
    for number in range(arrives.max() + 1):
        path = put(
            rows.filter(arrives == number), tmp_path / "in" / f"{0 if reused else number}.csv"
        )
        assert monitor.update(path.parent).failed == {}
        path.unlink()
    assert volumes(monitor) == [6 * N]


@pytest.mark.parametrize("digits", [1, 3, 15])
def test_shards_with_equal_scores_are_no_repeats(tmp_path, digits):
    monitor = rs.Monitor(tmp_path / "m.db", window="1d", time="dt")
    for seed in range(30):
        rows = pa.table({"score": hour(0, seed, 500)["score"].to_numpy().round(digits)})
        put(rows, tmp_path / "s" / "dt=20240301" / f"{seed}.parquet")
    assert (monitor.update(tmp_path / "s").failed, volumes(monitor)) == ({}, [15_000])


@pytest.mark.parametrize(("on_rewrite", "expected"), [("add", 2 * N), ("replace", N)])
def test_what_cannot_be_told_is_held(tmp_path, folder, on_rewrite, expected):
    monitor = rs.Monitor(tmp_path / "m.db")
    monitor.update(folder)
    path = put(
        pa.concat_tables([hour(2)[::2], hour(2, seed=1, n=500)]), folder / "hour=2" / "b.parquet"
    )
    for _ in range(2):
        assert "on_rewrite" in monitor.update(folder).failed[str(path)]
    assert volumes(monitor) == [N] * 4
    assert monitor.update(folder, on_rewrite=on_rewrite).failed == {}
    assert volumes(monitor) == [N, N, expected, N]


def test_other_rows_in_the_time_of_an_emptied_inbox_are_held(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db")
    monitor.update(path := put(hour(0), tmp_path / "in" / "a.parquet"))
    path.unlink()
    with pytest.raises(rs.InputError, match=r"other rows in the time of .*a\.parquet.*on_rewrite"):
        monitor.update(put(hour(0, seed=1), tmp_path / "in" / "b.parquet"))


def test_a_rolling_export_keeps_what_has_left_it(tmp_path, id):
    monitor = rs.Monitor(tmp_path / "m.db", id=id)
    for first in range(3):
        monitor.update(
            put(pa.concat_tables(map(hour, range(first, first + 4))), tmp_path / "a.parquet")
        )
    assert volumes(monitor) == [N] * 6


def test_one_of_many_files_is_replaced_by_reading_the_others_again(tmp_path):
    monitor, shards = rs.Monitor(tmp_path / "m.db"), [hour(0, seed, 4000) for seed in range(12)]
    paths = [put(rows, tmp_path / "s" / f"{i}.parquet") for i, rows in enumerate(shards)]
    monitor.update(tmp_path / "s")
    assert (tmp_path / "m.db").stat().st_size < 500_000
    shards[3] = rescored(shards[3])
    put(shards[3], paths[3])
    monitor.update(tmp_path / "s")
    assert monitor.evaluation().brier() == pytest.approx(rs.evaluate_stream(shards).brier(), 1e-12)
    paths[0].unlink()
    monitor.update(tmp_path / "s")
    put(rescored(shards[4], 0.5), paths[4])
    assert "sources that are gone" in monitor.update(tmp_path / "s").failed[str(paths[4])]
    assert volumes(monitor) == [48_000]


def test_a_batch_that_comes_again(tmp_path, id):
    monitor, rows = rs.Monitor(tmp_path / "m.db", id=id), hour(0)
    monitor.update(hour(0, seed=1))
    monitor.update(rows[:600], batch_id=7)
    assert monitor.update(rows, batch_id=7).n_added == 400
    assert monitor.update(rows[:600], batch_id=7).skipped == ["7"]
    for others in hour(5), hour(0, seed=2):
        with pytest.raises(rs.InputError, match="batch_id of other rows"):
            monitor.update(others, batch_id=7)
    assert volumes(monitor) == [2 * N]


def test_a_table_may_replace_all_rows_in_its_time(monitor):
    monitor.update(hour(2, seed=1))
    monitor.update(rescored(hour(2)), on_rewrite="replace")
    assert (volumes(monitor), monitor.windows()["mean_score"][2].as_py()) == ([N] * 4, 0.25)


def test_a_table_may_replace_rows_by_some_of_them(monitor):
    monitor.update(hour(2)[:400], on_rewrite="replace")
    assert volumes(monitor) == [N, N, 400, N]


def test_a_shadow_model_evicts_nothing(tmp_path):
    def of(model, rows):
        return unlabelled(rows).append_column("model", pa.array([model] * len(rows)))

    champion, shadow = of("champion", hour(0)), of("shadow", rescored(hour(0)))
    plain = rs.Monitor(tmp_path / "plain.db", id="id")
    with pytest.raises(rs.InputError, match="second model"):
        plain.update(pa.concat_tables([shadow, champion]))
    plain.update(champion)
    with pytest.raises(rs.InputError, match="second model"):
        plain.update(shadow)
    assert plain.update(shadow, on_rewrite="add").n_repeated == N

    both = rs.Monitor(tmp_path / "both.db", id="id", by="model")
    both.update(shadow)
    both.add_labels(hour(0))
    both.update(champion)
    slices = both.evaluation().slices
    assert slices["champion"].roc_auc() == rs.evaluate_stream(hour(0)).roc_auc()
    assert slices["shadow"].n_rows == N

    one = rs.Monitor(tmp_path / "one.db", id="id", filter="model == champion")
    assert one.update(pa.concat_tables([shadow, champion])).n_added == N


def test_dropped_windows_are_read_in_again_unless_they_are_too_old(monitor, folder):
    before = monitor.windows().select(["volume", "roc_auc"])
    monitor.drop(at(2))
    assert monitor.update(folder).n_added == 2 * N
    monitor.drop(timedelta(hours=1))
    assert (monitor.update(folder).n_added, volumes(monitor)) == (0, [N] * 2)
    monitor.drop(timedelta(days=9))
    monitor.update(folder)
    assert monitor.windows().select(["volume", "roc_auc"]) == before


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_backfill_that_spills_is_the_same(tmp_path, monkeypatch, id, shuffled):
    rows = (
        shuffled_pieces(traffic(9, 400, length=DAY), 1)[0]
        if shuffled
        else traffic(9, 400, length=DAY)
    )
    whole, spilled = (
        rs.Monitor(tmp_path / name, id=id, by="country", window="1d") for name in "ab"
    )
    whole.update(rows)
    monkeypatch.setattr(reading, "_MOST_BINS", 500)
    spilled.update(rows.to_batches(300))
    same = ["start", "country", "volume", "roc_auc"]
    assert spilled.windows(by="country").select(same) == whole.windows(by="country").select(same)


def dated(rows):
    return rows.set_column(1, "time", rows["time"].cast(pa.date32()))


def few_valued(rows):
    return rows.set_column(2, "score", pa.array((rows["score"].to_numpy() * 4).round() / 4))


def test_an_inbox_of_dates_loses_nothing(tmp_path, id):
    monitor = rs.Monitor(tmp_path / "m.db", id=id, window="1d")
    for seed in range(3):
        path = put(dated(hour(0, seed)), tmp_path / "in" / "dt=20240301" / f"{seed}.parquet")
        if monitor.update(tmp_path / "in").failed:
            assert id is None
            monitor.update(tmp_path / "in", on_rewrite="add")
        path.unlink()
        monitor.update(tmp_path / "in")
    assert volumes(monitor) == [3 * N]


def test_equal_scores_at_other_times_are_other_rows(tmp_path):
    monitor, first = rs.Monitor(tmp_path / "m.db"), few_valued(hour(0))
    put(first, tmp_path / "s" / "a.parquet")
    put(hour(0, seed=1).set_column(2, "score", first["score"]), tmp_path / "s" / "b.parquet")
    assert (monitor.update(tmp_path / "s").failed, volumes(monitor)) == ({}, [2 * N])


@pytest.mark.parametrize("together", [False, True])
def test_a_split_of_few_scores_may_come_before_its_file_goes(tmp_path, together):
    monitor, rows, folder = rs.Monitor(tmp_path / "m.db"), few_valued(hour(0)), tmp_path / "s"
    monitor.update(put(rows, folder / "a.parquet"))
    for number, piece in enumerate(shuffled_pieces(rows, 4)):
        put(piece, folder / f"{number}.parquet")
        if not together:
            monitor.update(folder)
    monitor.update(folder)
    (folder / "a.parquet").unlink()
    assert (monitor.update(folder).failed, volumes(monitor)) == ({}, [N])


def test_a_shadow_models_file_replaces_no_champions(tmp_path):
    monitor = rs.Monitor(tmp_path / "m.db", id="id", by="country")
    for name, rows in ("champion", hour(0)), ("shadow", rescored(hour(0))):
        rows = rows.set_column(4, "country", pa.array([name] * N))
        monitor.update(put(rows, tmp_path / "in" / f"{name}.parquet").parent)
        (tmp_path / "in" / f"{name}.parquet").unlink()
    assert monitor.windows(by="country")["volume"].to_pylist() == [N, N]


@pytest.mark.parametrize("as_dates", [False, True])
def test_an_export_of_the_last_rows_loses_none(tmp_path, id, as_dates):
    monitor = rs.Monitor(tmp_path / "m.db", id=id, window="1d")
    rows = pa.concat_tables(hour(24 * day, n=300) for day in range(6))
    for first in range(0, 801, 200):
        monitor.update(
            put((dated(rows) if as_dates else rows)[first : first + 1000], tmp_path / "a.csv")
        )
    assert volumes(monitor) == [300] * 6


def test_an_earlier_export_takes_no_labels_away(tmp_path):
    monitor, rows = rs.Monitor(tmp_path / "m.db"), hour(0)
    partly = pa.array(rows["label"].to_numpy(), mask=np.arange(N) >= 300)
    early = put(rows.set_column(3, "label", partly), tmp_path / "s" / "early.parquet")
    monitor.update(tmp_path / "s")
    monitor.update(put(rows, tmp_path / "s" / "final.parquet"))
    monitor.update(early.rename(early.with_name("old.parquet")).parent)
    assert monitor.evaluation().n_rows == N


def test_times_that_are_corrected_in_place_leave_no_rows_behind(tmp_path):
    monitor, rows = rs.Monitor(tmp_path / "m.db"), pa.concat_tables(map(hour, range(4)))
    monitor.update(put(rows, tmp_path / "a.parquet"))
    later = pa.array(rows["time"].to_numpy() + np.timedelta64(1, "h"))
    monitor.update(put(rows.set_column(1, "time", later), tmp_path / "a.parquet"))
    assert (volumes(monitor), monitor.windows()["start"][0].as_py()) == ([N] * 4, at(1))
