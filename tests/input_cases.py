"""One small table that every source and type is made from, and its result worked out by hand."""

import json
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import rocstream as rs

# Every score is exact in bfloat16. Of the 9 pairs, 7 are in order and one is a tie.
LABELS = [0, 1, 0, 1, 1, 0]
SCORES = [0.125, 0.375, 0.5, 0.875, 0.5, 0.25]
COUNTRIES = ["DE", "DE", "NA", "NA", "DE", "FR"]
COLUMNS = {"label": LABELS, "score": SCORES, "country": COUNTRIES}
TABLE = pa.table(COLUMNS)
AUC = 7.5 / 9


def assert_right(evaluation, copies=1, unlabelled=0):
    assert (evaluation.n_rows, evaluation.n_positive) == (6 * copies, 3 * copies)
    assert evaluation.n_unlabelled == unlabelled
    assert evaluation.roc_auc() == pytest.approx(AUC, abs=1e-12)
    assert evaluation.mean_score == pytest.approx(0.4375, abs=1e-12)


def assert_read(source, copies=1, unlabelled=0, **options):
    """Through both ways in, for a source that can be read twice."""
    assert_right(rs.evaluate_stream(source, **options), copies, unlabelled)
    evaluator = rs.Evaluator(**options)
    evaluator.update(source)
    assert_right(evaluator.result(), copies, unlabelled)


@contextmanager
def refused(*words):
    with pytest.raises(rs.InputError) as caught:
        yield caught
    for word in words:
        assert word in str(caught.value)


def numbered(n_rows, **changes):
    """Many rows, with `changes` such as score={7: None}."""
    rows = np.arange(n_rows)
    columns = {"id": rows, "label": rows % 2, "score": rows % 64 / 64}
    for name, cells in changes.items():
        columns[name] = [cells.get(row, cell) for row, cell in enumerate(columns[name].tolist())]
    return pa.table(columns)


def _bytes(table, ending, **options):
    sink = pa.BufferOutputStream()
    if ending == "parquet":
        pq.write_table(table, sink, **options)
    elif ending in ("csv", "tsv"):
        delimiter = "," if ending == "csv" else "\t"
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(delimiter=delimiter))
    elif ending == "jsonl":
        sink.write("".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode())
    else:
        new = pa.ipc.new_stream if ending == "arrows" else pa.ipc.new_file
        packed = pa.ipc.IpcWriteOptions(compression="lz4" if ending == "feather" else None)
        with new(sink, table.schema, options=packed) as writer:
            writer.write_table(table, options.get("row_group_size"))
    return sink.getvalue()


def write(path, table=TABLE, **options):
    """Save a table in the format and compression that the name tells."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.output_stream(path) as file:
        file.write(_bytes(table, path.name.split(".")[1], **options))
    return path


def write_text(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path
