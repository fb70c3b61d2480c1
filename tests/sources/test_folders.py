"""Every data file in a folder is read or refused by name, and none that was disowned counts."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from input_cases import TABLE, assert_read, numbered, refused, write, write_text

import rocstream as rs
from rocstream.accumulate.accumulator import Accumulator


def put(path, ending="parquet", table=TABLE):
    """A file of some format under any name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return write(path.parent / f"scratch.{ending}", table).rename(path)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("000000_0", "parquet"),
        ("20240112_093000_00042_abcde_bucket-00001", "parquet"),
        ("part-0000.snappy", "parquet"),
        ("query.gz", "parquet"),
        ("part.0", "arrows"),
        ("export.bin", "parquet"),
        ("0000_part_00", "csv"),
        ("0001_part_00.gz", "csv.gz"),
        ("more.txt", "tsv"),
        ("b.csv000", "csv"),
        ("results.v2", "csv"),
        ("late.json", "jsonl"),
        ("_NULL_/data_0.parquet", "parquet"),
    ],
)
def test_data_is_read_whatever_its_name(tmp_path, name, ending):
    write(tmp_path / "in/a.parquet")
    put(tmp_path / "in" / name, ending)
    assert_read(tmp_path / "in", copies=2)
    assert_read(tmp_path / "i*", copies=2)
    with rs.Monitor(tmp_path / "m.db", time="day") as monitor:
        dated = (tmp_path / "in").rename(tmp_path / "day=2024-01-12")
        update = monitor.update(dated)
        assert update.n_added == 6
        assert update.n_repeated == 6 or "has the scores of" in str(update.failed)


def test_notes_and_leftovers_are_skipped(tmp_path):
    write(tmp_path / "a.parquet")
    for name in (
        "README",
        "LICENSE",
        "run.txt",
        "job.log",
        "plot.png",
        "q.csv.metadata",
        "manifest",
    ):
        write_text(tmp_path / name, "Scores of model 3\nfor the release, by day.\n")
    for name in (
        "b.parquet.tmp",
        "a.parquet.bak",
        "c.parquet._COPYING_",
        "cache-0f3a9b2c11d4e5f6.arrow",
    ):
        put(tmp_path / name)
    for name in ("SUCCESS", "day_$folder$", "part-00001-c000.csv", "part-00002.json"):
        (tmp_path / name).touch()
    assert_read(tmp_path)


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("000001_0", b"ORC\n\0\0", "does not read"),
        ("a.parquet.1a2B", b"PAR1", "may be a copy"),
        ("b.avro", b"Obj\1", "does not read"),
        ("000002_0", b"1\x010.5\n0\x010.2\n", "columns="),
        ("scores.npy", b"\x93NUMPY\1\0", "numpy.load"),
    ],
)
def test_data_that_cannot_be_read_is_refused_by_name(tmp_path, name, start, words):
    write(tmp_path / "a.parquet")
    (tmp_path / name).write_bytes(start)
    with refused(name, words) as caught:
        rs.evaluate_stream(tmp_path)
    assert "encoding" not in str(caught.value)


@pytest.mark.parametrize("pattern", ["", "*", "**/*.parquet"])
@pytest.mark.parametrize("name", ["b.parquet", "day=2"])
def test_a_link_to_nothing_is_refused(tmp_path, name, pattern):
    write(tmp_path / "a.parquet")
    (tmp_path / name).symlink_to(tmp_path / "unmounted")
    with refused(name, "link to nothing"):
        rs.evaluate_stream(tmp_path / pattern)


@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
def test_links_in_a_circle(tmp_path, pattern):
    write(tmp_path / "in/a.parquet")
    for name in ("up", "back", "again"):
        (tmp_path / "in" / name).symlink_to(tmp_path)
    assert_read(tmp_path / pattern)


@pytest.mark.parametrize("ending", ["arrows", "arrows.gz"])
def test_every_stream_in_an_arrow_file(tmp_path, ending):
    path = write(tmp_path / f"a.{ending}")
    other = write(tmp_path / f"b.{ending}", TABLE.select(["score", "label"]))
    path.write_bytes(path.read_bytes() + other.read_bytes())
    assert_read(path, copies=2)


@pytest.mark.parametrize("part", ["", "data", "data/day=1", "data/day=1/*.parquet", "data/*/*"])
@pytest.mark.parametrize(
    ("log", "advice"),
    [
        ("_delta_log/0.json", "polars.scan_delta"),
        ("metadata/v1.metadata.json", "to_arrow_batch_reader"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_any_part_of_a_table_is_refused(tmp_path, log, advice, part):
    live = write(tmp_path / "data/day=1/live.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with refused("deleted rows", advice):
        rs.evaluate_stream(tmp_path / part)
    assert_read(live)


def test_a_monitor_follows_a_tables_live_files(tmp_path):
    (folder := tmp_path / "day=2024-01-12").mkdir()
    (tmp_path / "_delta_log").mkdir()
    scores = np.random.default_rng(0).random(300)
    for name, own in ("a", scores[:100]), ("b", scores[100:]), ("all", scores), ("new", scores**2):
        pq.write_table(pa.table({"score": own}), folder / f"{name}.parquet")
    store = pa.fs.SubTreeFileSystem(str(tmp_path), pa.fs.LocalFileSystem())
    with rs.Monitor(tmp_path / "m.db", time="day") as monitor:
        for names, n_added in ("a", 100), ("a", 0), ("a b", 200), ("all", 0), ("new", 300):
            live = [f"{folder.name}/{name}.parquet" for name in names.split()]
            dataset = ds.dataset(live, filesystem=store, partitioning="hive")
            assert monitor.update(dataset).n_added == n_added
        assert monitor.status().volume == 300


@pytest.mark.parametrize("part", ["", "day=1", "*/*.parquet"])
def test_a_streaming_sink_goes_by_its_log(tmp_path, part):
    names = ("early", "with space", "failed")
    files = [write(tmp_path / f"day=1/{name}.parquet") for name in names]
    (log := tmp_path / "_spark_metadata").mkdir()
    for batch, file in ("8", files[2]), ("9.compact", files[0]), ("10", files[1]):
        write_text(log / batch, "v1\n" + json.dumps({"path": file.as_uri(), "action": "add"}))
    assert_read(tmp_path / part, copies=2)


def test_databricks_commit_files(tmp_path):
    for transaction in (1, 2, 3):
        write(tmp_path / f"part-00000-tid-{transaction}-c000.parquet")
        (tmp_path / f"_started_{transaction}").touch()
    write_text(tmp_path / "_committed_1", '{"added": [], "removed": []}')
    write_text(tmp_path / "_committed_2", '{"removed": ["part-00000-tid-1-c000.parquet"]}')
    assert_read(tmp_path)


@pytest.mark.parametrize("ending", ["parquet", "csv", "arrow"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_file_that_changes_while_it_is_read(tmp_path, ending, remote, monkeypatch):
    path = write(tmp_path / f"a.{ending}", numbered(300_000), row_group_size=100_000)
    os.utime(path, (0, 0))
    fold = Accumulator.fold

    def after_a_write(self, rows):
        with open(path, "r+b") as file:
            file.write(path.read_bytes())
        return fold(self, rows)

    monkeypatch.setattr(Accumulator, "fold", after_a_write)
    store = pa.fs.SubTreeFileSystem("/", pa.fs.LocalFileSystem()) if remote else None
    with refused(path.name, "changed while it was read"):
        rs.evaluate_stream(str(path)[remote:], threads=1, filesystem=store)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_in_delta_encodings_and_in_structs(tmp_path, encoding):
    table = pa.concat_tables([TABLE] * 2_000)
    table = table.append_column(
        "user", pa.chunked_array([table.to_struct_array().combine_chunks()])
    )
    layout = {"use_dictionary": ["user"], "column_encoding": {"country": encoding}}
    path = write(tmp_path / "a.parquet", table, row_group_size=5_000, **layout)
    for column in ("country", "user.country"):
        assert rs.evaluate_stream(path, by=column).slices["FR"].n_rows == 2_000


def test_a_dataset_whose_schema_has_grown(tmp_path):
    write(tmp_path / "a.parquet", TABLE.drop_columns("country"))
    write(tmp_path / "b.parquet")
    e = rs.evaluate_stream(ds.dataset(tmp_path, schema=TABLE.schema), by="country")
    assert (e.slices[None].n_rows, e.slices["DE"].n_rows) == (6, 3)


def test_an_encrypted_dataset(tmp_path):
    crypto = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(crypto.KmsClient):
        def wrap_key(self, key, _):
            return key.hex()

        def unwrap_key(self, wrapped, _):
            return bytes.fromhex(wrapped)

    keys = crypto.CryptoFactory(lambda _: Keys()), crypto.KmsConnectionConfig()
    locked = crypto.EncryptionConfiguration("a", column_keys={"a": ["score"]})
    writing = ds.ParquetFileFormat().make_write_options(
        encryption_config=ds.ParquetEncryptionConfig(*keys, locked)
    )
    ds.write_dataset(TABLE, tmp_path, format="parquet", file_options=writing)
    opening = ds.ParquetDecryptionConfig(*keys, crypto.DecryptionConfiguration())
    scanning = ds.ParquetFragmentScanOptions(decryption_config=opening)
    kind = ds.ParquetFileFormat(default_fragment_scan_options=scanning)
    assert_read(ds.dataset(tmp_path, format=kind))
