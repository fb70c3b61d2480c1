"""S3, against a server on loopback that this file starts."""

import os
import pickle
import traceback
from threading import Thread
from unittest import mock
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from input_cases import TABLE, assert_read, assert_right, refused, write
from pyarrow import fs

import rocstream as rs
from rocstream.sources.files import list_files
from rocstream.sources.formats import parquet

KEY, SECRET = "dummy-key", "dummy/secret"


class Store:
    def __init__(self, port, requests, folder):
        self.requests, self._folder = requests, folder
        self._options = {
            "endpoint_override": f"127.0.0.1:{port}",
            "scheme": "http",
            "region": "us-east-1",
        }
        self.filesystem = fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **self._options
        )
        self.filesystem.create_dir("bucket")

    def uri(self, path, **options):
        return f"s3://{KEY}:{SECRET}@bucket/{path}?{urlencode(self._options | options)}"

    def put(self, path, table=TABLE, **options):
        data = write(self._folder / path, table, **options).read_bytes()
        with self.filesystem.open_output_stream(f"bucket/{path}", compression=None) as file:
            file.write(data)

    def ranges(self):
        """The sizes of the reads since the last call."""
        spans = [text.removeprefix("bytes=").split("-") for text in self.requests if text]
        self.requests.clear()
        return [int(last) - int(first) + 1 for first, last in spans]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, requests = DomainDispatcherApplication(create_backend_app), []

    def counting(environ, start_response):
        requests.append(environ.get("HTTP_RANGE"))
        return moto(environ, start_response)

    with mock.patch.dict(os.environ, AWS_EC2_METADATA_DISABLED="true", no_proxy="127.0.0.1"):
        server = make_server("127.0.0.1", 0, counting, threaded=True)
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Store(server.port, requests, tmp_path_factory.mktemp("bucket"))
        finally:
            server.shutdown()
            server.server_close()


def test_uris_file_systems_and_datasets(store):
    for name in ("a.parquet", "b.csv.gz", "c.arrow", "d.jsonl"):
        store.put(f"mixed/city=S%C3%A3o/{name}")
    assert_read(store.uri("mixed"), copies=4)
    assert_read([store.uri("mixed/*/*.parquet"), store.uri("mixed/city=S%C3%A3o/a.parquet")])
    for path in ("bucket/mixed/", store.uri("mixed")):
        evaluation = rs.evaluate_stream(path, filesystem=store.filesystem, by="city")
        assert_right(evaluation.slices["São"], copies=4)
    assert_read(ds.dataset(["bucket/mixed/city=S%C3%A3o/a.parquet"], filesystem=store.filesystem))
    (file,) = pickle.loads(pickle.dumps(list_files([store.uri("mixed/*/*.parquet")])))
    assert file.filesystem.get_file_info(file.path).size == file.size


def test_column_chunks_come_in_few_large_requests(store, monkeypatch):
    random, n = np.random.default_rng(0), 600_000
    table = pa.table({"label": np.arange(n) % 2, "score": random.random(n), "x": random.random(n)})
    options = {"use_dictionary": False, "data_page_size": 1 << 14}
    store.put("large/a.parquet", table, row_group_size=n // 2, **options)
    store.ranges()
    assert rs.evaluate_stream(store.uri("large/a.parquet"), tolerance=None).n_rows == n
    sizes = store.ranges()
    assert len(sizes) == 3  # the footer, and both columns of each row group
    assert 8 * n < sum(sizes) < 10 * n

    # Past the buffer's size, a row group comes in parts, so that memory stays bounded.
    monkeypatch.setattr(parquet, "_REMOTE_BUFFER", 1 << 20)
    assert rs.evaluate_stream(store.uri("large/a.parquet"), tolerance=None).n_rows == n
    sizes = store.ranges()
    assert len(sizes) <= 15
    assert max(sizes) < 1.1 * (1 << 20)


def test_credentials_stay_out_of_errors(store):
    store.put("bad/a.parquet", TABLE.set_column(0, "label", [[0, 1, 2, 0, 1, 0]]))
    cases = [
        (store.uri("bad"), {}, "s3://bucket/bad/a.parquet, row 3 "),
        (store.uri("bad"), {"filesystem": store.filesystem}, "s3://bucket/bad/a.parquet, row 3 "),
        (store.uri("absent"), {}, "No data file matches s3://bucket/absent."),
        (store.uri("bad", unknown=SECRET), {}, "Cannot open s3://bucket"),
        (store.uri("bad").replace(KEY, f"{KEY} ["), {}, "Cannot open s3://bucket"),
    ]
    for uri, options, words in cases:
        with refused(words) as caught:
            rs.evaluate_stream(uri, **options)
        assert "dummy" not in "".join(traceback.format_exception(caught.value))
