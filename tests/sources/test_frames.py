"""Frames, streams, arrays and tensors."""

import duckdb
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from input_cases import COLUMNS, LABELS, SCORES, TABLE, assert_read, assert_right, numbered, refused

import rocstream as rs
from rocstream.sources.request import Request
from rocstream.sources.source import open_source

Y, P = np.array(LABELS), np.array(SCORES)
PAIRS = np.column_stack([1 - P, P])
WORDS = ["yes" if y else "no" for y in LABELS]


class Stream:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


class Tensor:
    """As strict as PyTorch's: NumPy gets neither gradients, nor another device, nor bfloat16."""

    def __init__(self, array, attached=True, on_device=True):
        self._array, self._attached, self._on_device = array, attached, on_device
        self.dtype = f"torch.{array.dtype}"

    def detach(self):
        return Tensor(self._array, False, self._on_device)

    def cpu(self):
        return Tensor(self._array, self._attached, False)

    def float(self):
        return Tensor(self._array.astype(np.float32), self._attached, self._on_device)

    def numpy(self):
        if self._attached or self._on_device or "bfloat16" in self.dtype:
            raise TypeError("cannot convert this tensor")
        return self._array


SOURCES = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "chunks": lambda: pa.Table.from_batches(TABLE.to_batches(2)),
    "list of tables": lambda: [TABLE[:1], TABLE[1:].to_pandas()],
    "records": TABLE.to_pylist,
    "generator": lambda: (batch for batch in TABLE.to_batches(4)),
    "reader": lambda: TABLE.to_reader(4),
    "readers": lambda: [TABLE[:3].to_reader(), TABLE[3:].to_reader()],
    "C stream": Stream,
    "dict": lambda: COLUMNS,
    "dict of arrays": lambda: COLUMNS | {"label": Y[:, None], "score": PAIRS, 5: object()},
    "dict of tensors": lambda: COLUMNS | {"score": Tensor(P.astype(ml_dtypes.bfloat16))},
    "pandas": lambda: pd.DataFrame(COLUMNS | {"mixed": [1, "a", None, (), 2.5, len]}),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype("category"),
    "pandas objects": lambda: pd.DataFrame(COLUMNS | {"score": list(PAIRS)}).astype(object),
    "pandas sparse": lambda: pd.DataFrame(COLUMNS).astype({"score": "Sparse[float]"}),
    "polars": lambda: pl.DataFrame(COLUMNS | {"label": WORDS}),
    "polars categories": lambda: pl.DataFrame(COLUMNS | {"label": WORDS}).cast(
        {"label": pl.Enum(["maybe", "yes", "no"]), "country": pl.Categorical}
    ),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS),
    "duckdb": lambda: duckdb.from_arrow(TABLE).project('*, error(\'unwanted\') as "a""b"'),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_sources(kind):
    make = SOURCES[kind]
    evaluation = rs.evaluate_stream(make(), by="country")
    assert_right(evaluation)
    assert evaluation.slices["NA"].n_rows == 2
    assert rs.evaluate_stream(make(), filter="country == DE").n_rows == 3
    evaluator = rs.Evaluator()
    evaluator.update(make())
    assert_right(evaluator.result())
    with refused("no column 'scores'", "Did you mean 'score'?"):
        rs.evaluate_stream(make(), score="scores")


@pytest.mark.parametrize("kind", ["generator", "reader", "C stream", "polars lazy", "duckdb"])
def test_a_stream_is_never_read_twice(kind):
    assert not open_source(SOURCES[kind](), Request({"score": "score"})).repeatable


def test_a_generator_may_reuse_its_buffers():
    def batches():
        labels, scores = np.empty(1, int), np.empty(1)
        for labels[0], scores[0] in zip(LABELS, SCORES, strict=True):
            yield {"label": labels, "score": scores}

    assert_right(rs.evaluate_stream(batches()))
    assert_right(rs.evaluate_stream(batches(), exact=True))


def test_rows_are_numbered_across_batches():
    table = numbered(300_000, score={299_990: None})
    streams = [table[:100].to_reader(), table[100:].to_reader()]
    for source in (table, table.to_reader(7000), table.to_batches(7000), streams):
        with refused("row 299991 ", "column 'score'"):
            rs.evaluate_stream(source, filter="id > 5")


def test_a_failing_query_is_an_input_error():
    query = (
        "select 1 as label, if(i < 299000, 0.5, error('no score')) as score from range(300000) t(i)"
    )
    with refused("the stream", "no score"):
        rs.evaluate_stream(duckdb.connect().sql(query))


@pytest.mark.parametrize(
    "source", [None, 5, P, SCORES, b"a.csv", pd.Series(P), pl.Series(P), TABLE["score"], ["a", 1]]
)
def test_what_is_not_a_source(source):
    with refused("Cannot read rows from", "update_arrays"):
        rs.evaluate_stream(source)


def test_a_spark_frame_is_not_pulled_through_the_driver():
    frame = type("DataFrame", (Stream,), {"__module__": "pyspark.sql.dataframe"})()
    with refused("Spark"):
        rs.Evaluator().update(frame)


def test_columns_of_different_lengths():
    with refused("'label' has 6", "'score' has 5"):
        rs.evaluate_stream({"label": LABELS, "score": SCORES[:5]})


ARRAYS = {
    "lists": (LABELS, tuple(SCORES)),
    "words": (WORDS, list(map(str, SCORES))),
    "NumPy words": (np.array(WORDS), P),
    "mixed": ([0, "1", False, True, 1.0, 0], P),
    "strided": (np.repeat(Y, 2)[::2], np.repeat(P, 3)[::3]),
    "big-endian": (Y.astype(">i4"), P.astype(">f4")),
    "long double": (Y, P.astype(np.longdouble)),
    "column against row": (Y[:, None], P),
    "images": (Y.reshape(2, 1, 3), np.asfortranarray(P.reshape(2, 3))),
    "predict_proba": (Y, PAIRS),
    "predict_proba frame": (pd.Series(Y), pd.DataFrame(PAIRS)),
    "predict_proba images": (Y.reshape(3, 2), PAIRS.reshape(3, 2, 2)),
    "two columns each": (Y.reshape(2, 3).T, P.reshape(2, 3).T),
    "pandas": (pd.Series(WORDS, dtype="category"), pd.Series(P, range(6, 0, -1), "Float32")),
    "polars": (pl.Series(WORDS), pl.Series(P)),
    "Arrow": (pa.chunked_array([Y[:2], Y[2:]]), pa.array(P)),
    "bfloat16": (Y.astype(ml_dtypes.bfloat16), P.astype(ml_dtypes.bfloat16)),
    "tensors": (Tensor(Y.astype(bool)), Tensor(PAIRS.astype(ml_dtypes.bfloat16))),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays(kind):
    assert_right(rs.evaluate(*ARRAYS[kind]))
    assert_right(rs.evaluate(*ARRAYS[kind], bins=100))
    evaluator = rs.Evaluator()
    evaluator.update_arrays(*ARRAYS[kind])
    assert_right(evaluator.result())


@pytest.mark.parametrize(
    "labels",
    [
        [*LABELS, None],
        [*WORDS, np.nan],
        np.array([*LABELS, np.nan]),
        np.ma.masked_equal([*LABELS, 9], 9),
        np.ma.masked_equal([*WORDS, "x"], "x"),
        pd.Series([*LABELS, None], dtype="boolean"),
        pd.Series([*WORDS[:5], 0, pd.NA], dtype=object).replace({"yes": "1", "no": "0"}),
    ],
)
def test_ways_to_leave_a_label_out(labels):
    assert_right(rs.evaluate(labels, [*SCORES, 1]), unlabelled=1)


def test_masked_scores_and_weights():
    scores = np.ma.masked_greater([*SCORES, 2], 1)
    with refused("row 7 ", 'missing="drop"'):
        rs.evaluate([*LABELS, 0], scores)
    assert_right(rs.evaluate([*LABELS, 0], scores, missing="drop"))
    assert_right(rs.evaluate([*LABELS, 0], scores.data, scores * 0 + 1, missing="drop"))


def test_bfloat16_meets_its_own_threshold():
    scores = np.array([0.7, 0.1], ml_dtypes.bfloat16)
    assert float(scores[0]) < 0.7
    assert rs.evaluate([1, 0], Tensor(scores), thresholds=0.7).confusion(0.7).tp == 1
    columns = {"label": [1, 0], "Score": scores}
    assert rs.evaluate_stream(columns, thresholds=0.7).confusion(0.7).tp == 1


def test_a_list_of_pairs_may_lack_one():
    pairs = [*PAIRS.tolist(), None]
    assert_read({"label": [*LABELS, 0], "score": pairs}, missing="drop")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ((Y, P[:5]), ["(6,)", "(5,)", "one score for each label"]),
        ((Y, np.ones((6, 3))), ["(6, 3)"]),
        ((Y, PAIRS.T), ["(2, 6)"]),
        ((Y.reshape(2, 3), P.reshape(3, 2)), ["(3, 2)"]),
        ((Y, P, P[:2]), ["sample_weight"]),
        (([0, 1], [[0.1], [0.2, 0.3]]), ["row 1 ", "1 values"]),
        ((Y, P * 1j), ["complex"]),
        ((Y, iter(P)), ["y_score", "Pass a list"]),
        ((None, None), ["y_true"]),
        (([0, 1], [0.5, object()]), ["row 2 ", "not a number"]),
        (([0, 1], [0.5, 2**53 + 1]), ["row 2 ", "2^53"]),
        (([0, 1], [1, 10**400]), ["row 2 ", "2^53"]),
    ],
)
def test_bad_arrays(arrays, words):
    with refused(*words):
        rs.evaluate(*arrays)


def test_a_polars_struct_with_text_can_be_filtered():
    frame = pl.DataFrame(COLUMNS).select("label", row=pl.struct("score", "country"))
    assert rs.evaluate_stream(frame, score="row.score", filter="row.country == DE").n_rows == 3
