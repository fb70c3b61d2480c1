"""Paths, folders, partitions and the binary formats."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from input_cases import TABLE, assert_read, assert_right, numbered, refused, write, write_text
from pyarrow import fs

import rocstream as rs
from rocstream.sources.files import list_files
from rocstream.sources.request import Request
from rocstream.sources.source import file_source, open_source

FORMATS = ["parquet", "arrow", "arrows", "feather", "csv", "tsv", "jsonl"]
COMPRESSED = ["csv.gz", "csv.bz2", "tsv.zst", "jsonl.lz4", "arrows.gz", "arrow.zst"]


@pytest.mark.parametrize("ending", FORMATS + COMPRESSED)
def test_every_format(tmp_path, ending):
    assert_read(write(tmp_path / f"a.{ending}"))
    write(tmp_path / f"b.{ending}")
    assert_read(tmp_path, copies=2)


@pytest.mark.parametrize("ending", FORMATS)
def test_content_tells_the_format_where_the_name_does_not(tmp_path, ending):
    assert_read(write(tmp_path / f"a.{ending}").rename(tmp_path / "scores"))


@pytest.mark.parametrize("ending", ["parquet", "arrow", "arrows", "csv"])
def test_a_file_without_rows_gives_an_empty_result(tmp_path, ending):
    assert rs.evaluate_stream(write(tmp_path / f"a.{ending}", TABLE[:0])).n_rows == 0


@pytest.mark.parametrize("ending", ["parquet.gzip", "snappy.parquet", "parquet.gz", "PARQUET"])
def test_parquet_named_after_its_codec(tmp_path, ending):
    write(tmp_path / "a.parquet").rename(tmp_path / f"a.{ending}")
    assert_read(tmp_path)


def test_ways_to_name_files(tmp_path, monkeypatch):
    first, second = write(tmp_path / "run:1/a.parquet"), write(tmp_path / "run:1/[x] y/b.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    both = [".", "run:1", "./run:1/", "~", "**/*", "run*", tmp_path.as_uri(), [first, str(second)]]
    for source in both:
        assert_read(source, copies=2)
    for source in ["*/*.parquet", "**/b.csv", "run:1/[x] y", second.as_uri(), (first,)]:
        assert_read(source)
    assert_right(rs.evaluate_stream(tmp_path.rglob("*.csv")))
    inside = fs.SubTreeFileSystem(str(first.parent), fs.LocalFileSystem())
    assert_right(rs.evaluate_stream("a.parquet", filesystem=inside))


def test_an_fsspec_file_system(tmp_path):
    local = pytest.importorskip("fsspec").filesystem("file")
    paths = [write(tmp_path / f"a.{ending}") for ending in ("parquet", "csv", "arrow")]
    assert_right(rs.evaluate_stream([tmp_path, *paths], filesystem=local), copies=3)


def test_a_file_named_twice_counts_once(tmp_path, monkeypatch):
    path = write(tmp_path / "data/a.parquet")
    (tmp_path / "data/link.parquet").symlink_to(path)
    (tmp_path / "latest").symlink_to(path.parent)
    monkeypatch.chdir(tmp_path)
    assert_read([path, "data", "latest", "data/../data/*.parquet", path.as_uri()])
    assert_read(ds.dataset([path, path]))


def test_what_writers_leave_in_a_folder_is_skipped(tmp_path):
    folder = write(tmp_path / "_out/part-0.parquet").parent
    write(folder / "_temporary/0/part-1.parquet")
    for name in ["_SUCCESS", ".part-0.parquet.crc", ".a.parquet", "README.md", "state.json"]:
        (folder / name).write_text("not data")
    assert_read(folder)
    assert_read(folder / "*.parquet")


def test_no_data_file_is_passed_over(tmp_path):
    write(tmp_path / "a.csv")
    write(tmp_path / "b.jsonl").rename(tmp_path / "b.json")
    assert_read(tmp_path, copies=2)
    (tmp_path / "c.csv.xz").write_bytes(b"\xfd7zXZ")
    with refused("c.csv.xz", "does not read", ".gz"):
        rs.evaluate_stream(tmp_path)


@pytest.mark.parametrize("name", ["missing.csv", "*.parquet", "", "a\0b", "[", "x" * 5000])
def test_a_path_without_files_is_an_error(tmp_path, name):
    with refused(tmp_path.name):
        rs.evaluate_stream(f"{tmp_path}/{name}")


def test_a_bad_file_system_is_an_error(tmp_path):
    with refused("filesystem must be"):
        rs.evaluate_stream(tmp_path, filesystem="local")


@pytest.mark.parametrize("ending", ["parquet", "csv", "arrow", "jsonl"])
def test_partition_keys_are_columns(tmp_path, ending):
    rows = TABLE.select(["score"])
    write(tmp_path / f"label=0/city=S%C3%A3o%20Paulo/z=007/a.{ending}", rows.take([0, 2]))
    write(tmp_path / f"label=0/city=__HIVE_DEFAULT_PARTITION__/z=7/a.{ending}", rows.take([5]))
    write(tmp_path / f"label=1/city=Bonn/z=7/a.{ending}", rows.take([1, 3, 4]))
    evaluation = rs.evaluate_stream(tmp_path, by=["city", "z"])
    assert_right(evaluation)
    sizes = {key: part.n_rows for key, part in evaluation.slices.items()}
    assert sizes == {("São Paulo", "007"): 2, (None, "7"): 1, ("Bonn", "7"): 3}
    assert rs.evaluate_stream(tmp_path, filter="z == 7").n_rows == 4
    assert rs.evaluate_stream(tmp_path, filter="city == null").n_rows == 1


def test_a_filter_skips_partitions_unread(tmp_path):
    write(tmp_path / "day=2024-02-01/fold=10/a.parquet")
    write(tmp_path / "day=2024-01-31/fold=9/a.parquet").write_bytes(b"damaged")
    day = pc.field("day") > datetime(2024, 1, 31).date()
    for wanted in ["fold > 9", "day >= 2024-02-01", "Fold == 10", pc.field("fold") == 10, day]:
        assert_right(rs.evaluate_stream(tmp_path, filter=wanted))
    assert rs.evaluate_stream(tmp_path, filter="fold == 11").n_rows == 0
    with refused("true or false"):
        rs.evaluate_stream(tmp_path / "day=2024-02-01", filter=pc.field("fold") - 10)


def test_a_filter_skips_row_groups_unread(tmp_path):
    path = write(tmp_path / "a.parquet", numbered(400), row_group_size=100)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(2).data_page_offset)
        file.write(b"\xff" * 20)
    assert rs.evaluate_stream(path, filter="id >= 250").n_rows == 150
    assert rs.evaluate_stream(path, filter=pc.field("id") < 100).n_rows == 100
    with refused("a.parquet"):
        rs.evaluate_stream(path, filter="id >= 150")


def test_row_groups_with_nan_are_not_skipped(tmp_path):
    table = TABLE.append_column("x", pa.array([1.0, np.nan] * 3))
    path = write(tmp_path / "a.parquet", table, row_group_size=2)
    assert rs.evaluate_stream(path, filter=pc.field("x") != 1.0).n_rows == 3


@pytest.mark.parametrize("repeats", [1, 5000])
def test_files_with_other_types_and_dictionaries(tmp_path, repeats):
    def save(name, labels, scores):
        table = pa.table({"score": scores, "label": labels}).take([0, 1] * repeats)
        write(tmp_path / name, table, row_group_size=3000)

    save("a.parquet", pa.array([False, True]), pa.array([0.25, 0.75], pa.float32()))
    save("b.parquet", ["true", "false"], [0.5 + 1e-12, 0.5])
    save("c.parquet", pa.array(["0", "1"]).dictionary_encode(), [0.5 - 1e-12, 1.0])
    save("d.parquet", pa.array(["1", "0"]).dictionary_encode(), [1.0, 0.0])
    for source in (tmp_path, ds.dataset(tmp_path)):
        evaluation = rs.evaluate_stream(source)
        assert (evaluation.n_rows, evaluation.roc_auc()) == (8 * repeats, 1)


def test_a_column_missing_from_one_file(tmp_path):
    write(tmp_path / "a.parquet")
    write(tmp_path / "b.parquet", TABLE.rename_columns(["labels", "score", "country"]))
    for source in (tmp_path, ds.dataset(tmp_path)):
        with refused("b.parquet has no column 'label'", "Did you mean 'labels'?"):
            rs.evaluate_stream(source)


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_datasets(tmp_path, kind):
    ds.write_dataset(TABLE, tmp_path, format=kind, partitioning=["country"])
    dataset = ds.dataset(tmp_path, format=kind, partitioning=["country"])
    assert_read(dataset)
    assert rs.evaluate_stream(dataset, by="country").slices["NA"].n_rows == 2
    assert rs.evaluate_stream(dataset, filter="country == DE").n_rows == 3
    assert rs.evaluate_stream(dataset.filter(pc.field("score") > 0.4)).n_rows == 3
    assert rs.evaluate_stream(dataset.scanner(filter=pc.field("country") == "FR")).n_rows == 1


def test_a_dataset_in_memory_or_of_some_row_groups(tmp_path):
    assert_read(ds.dataset(TABLE))
    whole = ds.dataset(write(tmp_path / "a.parquet", numbered(30), row_group_size=10))
    parts = next(whole.get_fragments()).split_by_row_group()[1:]
    assert rs.evaluate_stream(ds.FileSystemDataset(parts, whole.schema, whole.format)).n_rows == 20


def test_a_file_can_be_sent_to_a_process_in_another_folder(tmp_path, monkeypatch):
    write(tmp_path / "k=1/a.parquet", numbered(30), row_group_size=10)
    monkeypatch.chdir(tmp_path)
    (file,) = pickle.loads(pickle.dumps(list_files(["k=1"])))
    monkeypatch.chdir(tmp_path.parent)
    file.row_groups = [0, 2]
    pieces = file_source([file], Request({"id": "id", "key": "k"})).pieces(1)
    columns = [batch.columns for piece in pieces for batch in piece]
    assert [i for c in columns for i in c["id"].to_pylist()] == [*range(10), *range(20, 30)]
    assert {key for c in columns for key in c["key"].to_pylist()} == {1}


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl", "arrow", None])
@pytest.mark.parametrize("ids", [[1, 2**53 + 1], [1, 2**63 + 1]])
def test_a_large_id_keeps_its_digits(tmp_path, ending, ids):
    table = pa.table({"id": pa.array(ids, pa.uint64())})
    source = write(tmp_path / f"a.{ending}", table) if ending else {"id": ids}
    ((batch,),) = open_source(source, Request({"id": "id"})).pieces(1)
    assert list(map(int, batch.columns["id"].to_pylist())) == ids


def test_far_int96_timestamps_do_not_wrap(tmp_path):
    far = datetime(9999, 12, 31)
    table = TABLE.append_column("until", pa.array([far] * 6))
    path = write(
        tmp_path / "a.parquet", table, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert_right(rs.evaluate_stream(path, by="until", filter="until > 3000-01-01").slices[far])


@pytest.mark.parametrize("ending", ["parquet", "arrow", "arrows", "csv.gz", "jsonl.zst", "jsonl"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_empty_and_truncated_files(tmp_path, ending, kept):
    path = write(tmp_path / f"cut.{ending}", numbered(5001))
    os.truncate(path, int(path.stat().st_size * kept))
    with refused(path.name):
        rs.evaluate_stream(path)


def test_a_failing_checksum(tmp_path):
    path = tmp_path / "a.parquet"
    write(path, compression=None, use_dictionary=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(np.float64(0.375).tobytes(), bytes(8)))
    with refused("a.parquet", "checksum", "replace it"):
        rs.evaluate_stream(path)


@pytest.mark.parametrize("ending", ["parquet", "arrow", "arrows"])
def test_a_changed_byte_raises_nothing_but_input_errors(tmp_path, ending):
    table = pa.concat_tables([TABLE] * (700 if ending == "parquet" else 1))
    options = {"compression": None} if ending == "parquet" else {}
    path = write(tmp_path / f"a.{ending}", table, **options)
    whole, messages = path.read_bytes(), []
    for place in np.random.default_rng(0).integers(len(whole), size=80):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x83]) + whole[place + 1 :])
        try:
            rs.evaluate_stream(path, by="country")
        except rs.InputError as error:
            messages.append(str(error))
    assert len(messages) > 10
    assert all(path.name in message for message in messages)


def test_a_workbook_is_refused(tmp_path):
    with refused("a.xlsx", "Save it as Parquet or CSV"):
        rs.evaluate_stream(write_text(tmp_path / "a.xlsx", "PK\3\4"))


@pytest.mark.parametrize("ending", ["parquet", "arrow", "arrows", "csv", "jsonl"])
def test_an_error_names_its_row_in_a_later_part_and_after_filters(tmp_path, ending):
    table = numbered(90_000, score={10: None, 88_001: None, 89_001: None})
    path = write(tmp_path / f"a.{ending}", table, row_group_size=7000)
    row = 88_002 + (ending == "csv")
    with refused(f"{path}, row {row} ", "column 'score'", "null", 'missing="drop"'):
        rs.evaluate_stream(path, filter=["id > 30000", "label == 1"], threads=2)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_many_small_files(tmp_path, ending):
    for i in range(40):
        write(tmp_path / f"k={i % 7}/{i:02}.{ending}")
    write(tmp_path / f"k=3/11.{ending}", TABLE[:0])
    evaluation = rs.evaluate_stream(tmp_path, by=["k", "country"])
    assert_right(evaluation, copies=40)
    assert evaluation.slices[6, "NA"].n_rows == 10
    write(tmp_path / f"k=3/17.{ending}", TABLE.set_column(0, "label", [[0, 1, 0, 0, 2, 1]]))
    with refused(f"17.{ending}, row {5 + (ending == 'csv')} ", "label 2"):
        rs.evaluate_stream(tmp_path, filter="country == DE")


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "arrows", "jsonl"])
def test_a_named_pipe(tmp_path, ending):
    data, pipe = write(tmp_path / f"a.{ending}").read_bytes(), tmp_path / f"pipe.{ending}"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_bytes, data)
        assert_right(rs.evaluate_stream(pipe))


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_a_wide_file(tmp_path, ending):
    others = {f"feature {i}": TABLE["country"] for i in range(2000)}
    assert_read(write(tmp_path / f"a.{ending}", pa.table(others | TABLE.to_pydict())))


def test_plain_files_do_not_import_pandas(tmp_path):
    paths = [str(write(tmp_path / f"a.{ending}")) for ending in ("parquet", "csv", "arrow")]
    code = "import sys, rocstream; rocstream.evaluate_stream(sys.argv[1:]); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, *paths], capture_output=True, check=True)
    assert b"pyarrow.csv" in run.stdout.split()
    assert b"pandas" not in run.stdout.split()


def test_a_file_called_dash_is_not_standard_input(tmp_path, monkeypatch):
    write(tmp_path / "a.csv").rename(tmp_path / "-")
    monkeypatch.chdir(tmp_path)
    assert_read(Path("-"))


def test_a_files_own_column_wins_over_a_key(tmp_path):
    write(tmp_path / "country=all/a.parquet")
    assert rs.evaluate_stream(tmp_path, filter="country == DE").n_rows == 3
    paths = [
        write(tmp_path / "b.parquet"),
        write(tmp_path / "country=DE/c.csv", TABLE.select([0, 1])),
    ]
    assert rs.evaluate_stream(paths, filter="country == DE").n_rows == 9


def test_names_in_messages_cannot_steer_a_terminal(tmp_path):
    hostile = "\x1b[2J"
    table = TABLE.set_column(1, "score", pa.array([{hostile: 1}] * len(TABLE)))
    with refused("\\x1b[2J.parquet", "struct<\\x1b[2J") as caught:
        rs.evaluate_stream(write(tmp_path / f"{hostile}.parquet", table))
    assert "\x1b" not in str(caught.value)
