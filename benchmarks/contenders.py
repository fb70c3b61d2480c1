"""rocstream's entries, and decoding alone. Each goes from its input to a dict of measures."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import CORES
from oracle import AREAS, LOSSES

import rocstream as rs
from rocstream.columns.batch import BATCH_ROWS

DRAWS = 1000


def measures(evaluation, names=AREAS + LOSSES):
    return {name: getattr(evaluation, name)() for name in names}


def stream(data, names=AREAS + LOSSES, **options):
    evaluation = rs.evaluate_stream(data.path, label=data.label, score=data.score, **options)
    rows = evaluation.n_rows + evaluation.n_unlabelled
    return measures(evaluation, names) | {"rows": rows}


def exact(data, **options):
    return stream(data, AREAS, exact=True, **options)


def slices(data):
    table = rs.evaluate_stream(data.path, by="slice").to_table()
    return {"mean_slice_auc": table["roc_auc"].to_numpy().mean()}


def compare(data):
    comparison = rs.compare(data.path, scores=["score", "other"])
    assert all(comparison.difference("other", "score", name).stderr > 0 for name in AREAS + LOSSES)
    return measures(comparison["score"])


def groups(data, **options):
    return {"group_auc": rs.evaluate_stream(data.path, group="user", **options).group_auc()}


def clusters(data):
    interval = rs.evaluate_stream(data.path, cluster="user").interval("roc_auc")
    assert interval.low < interval.high
    return {"roc_auc": interval.value}


def join(data, **options):
    scores, labels = sides(data)
    evaluation = rs.evaluate_stream(scores, labels=labels, id="id", **options)
    return measures(evaluation) | {"rows": evaluation.n_rows}


def sides(data):
    return f"{data.path}/scores", f"{data.path}/labels"


def arrays_auc(arrays):
    return {"roc_auc": rs.evaluate(*arrays).roc_auc()}


def bootstrap(arrays):
    interval = rs.evaluate(*arrays).interval("average_precision", draws=DRAWS)
    assert interval.low < interval.high
    return {"average_precision": (interval.low + interval.high) / 2}


def updates(batches):
    evaluator = rs.Evaluator()
    for batch in batches:
        evaluator.update(batch)
    return measures(evaluator.result())


def array_updates(batches):
    evaluator = rs.Evaluator()
    for y, p in batches:
        evaluator.update_arrays(y, p)
    return measures(evaluator.result())


def command_line(data):
    summary = run_python("-m", "rocstream", "evaluate", data.path, "--json")
    return {name: summary[name]["value"] for name in AREAS + LOSSES}


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return json.loads(done.stdout)


def decode(data, threads=CORES):
    """The limit: read the two columns as rocstream does, and do nothing with them."""
    return {"rows": sum(map_batches(data, lambda batches: sum(map(len, batches)), threads))}


def decode_users(data):
    return decode(replace(data, more=("user",)))


def decode_sides(data):
    scores, labels = (f"{side}/0.parquet" for side in sides(data))
    decode(replace(data, path=scores, label="id"))
    return decode(replace(data, path=labels, score="id"))


def map_batches(data, fold, threads=CORES, batch_rows=BATCH_ROWS):
    """Each thread's `fold` of its share of a Parquet file's row groups, or of a folder's files."""

    def opened(handle, metadata=None):
        return pq.ParquetFile(
            handle,
            metadata=metadata,
            pre_buffer=False,
            buffer_size=1 << 20,
            page_checksum_verification=True,
        )

    def read(reader, groups=None):
        return reader.iter_batches(batch_rows, groups, data.columns, use_threads=False)

    def of_files():
        for file in taken():
            yield from read(opened(pa.OSFile(str(file))))

    def of_row_groups():
        reader = opened(handle, metadata)
        for groups in taken():
            yield from read(reader, groups)

    def taken():
        while True:
            with lock:
                piece = next(pieces, None)
            if piece is None:
                return
            yield piece

    lock, path = threading.Lock(), Path(data.path)
    if path.is_dir():
        pieces, batches = path.rglob("*.parquet"), of_files
    else:
        handle = pa.OSFile(data.path)
        metadata = opened(handle).metadata
        n_groups = metadata.num_row_groups
        step = max(batch_rows * n_groups // metadata.num_rows, 1)  # small groups go together
        pieces = (np.r_[i : min(i + step, n_groups)].tolist() for i in range(0, n_groups, step))
        batches = of_row_groups
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(fold, batches()) for _ in range(threads - 1)]
        return [fold(batches()), *(other.result() for other in others)]
