"""The other tools, each in the fastest form that was found for the same work.

Each imports its library when it runs, so that its peak memory holds no other's.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import contenders
import numpy as np
import pyarrow.parquet as pq
from harness import CORES
from oracle import EPSILON, areas_of_counts

BINS = 10_000
# About the fewest that rocstream keeps for a slice, whose limit is twice this.
SLICE_BINS = 2048
# The time of torchmetrics grows with the thresholds, so it cannot have 10,000.
TORCH_THRESHOLDS = 100
RAPIDSTATS_DRAWS = 50


def arrays(data):
    table = pq.read_table(data.path, columns=data.columns)
    return table[data.label].to_numpy(), table[data.score].to_numpy()


def _answer(keys, counts, log_sum, square_sum):
    """The measures from the rows at each key, which is twice the bin plus the label."""
    histogram = np.bincount(keys, counts, 2 * BINS + 2).reshape(-1, 2)
    rows = histogram.sum()
    return areas_of_counts(*histogram.T) | {"log_loss": -log_sum / rows, "brier": square_sum / rows}


def _placed(score, data):
    """Scores, or an expression of them, on the scale of the bins."""
    low, high = data.span
    return (score - low if low else score) * (BINS / (high - low))


class NumpyFold:
    """In place wherever NumPy allows it, and off BLAS, whose threads would compete."""

    def __init__(self):
        self.counts, self.log_sum, self.square_sum = np.zeros(2 * BINS + 2, np.int64), 0.0, 0.0

    def add(self, y, p, placed):
        keys = placed.astype(np.intp)
        keys *= 2
        keys += y
        if len(keys) < BINS:
            np.add.at(self.counts, keys, 1)
        else:
            self.counts += np.bincount(keys, minlength=len(self.counts))
        miss = np.subtract(p, y, dtype=np.float64)
        self.square_sum += np.einsum("i,i", miss, miss)
        hit = np.subtract(1, np.abs(miss, out=miss), out=miss)
        self.log_sum += np.log(np.maximum(hit, EPSILON, out=hit), out=hit).sum()

    @staticmethod
    def answer(folds):
        totals = map(sum, zip(*((f.counts, f.log_sum, f.square_sum) for f in folds), strict=True))
        return _answer(np.arange(2 * BINS + 2), *totals)


def numpy_loop(data):
    def fold(batches):
        state = NumpyFold()
        for batch in batches:
            y, p = (batch[name].to_numpy(zero_copy_only=False) for name in data.columns)
            state.add(y, p, _placed(p, data))
        return state

    return NumpyFold.answer(contenders.map_batches(data, fold, batch_rows=1 << 16))


def numpy_array_updates(batches):
    state = NumpyFold()
    for y, p in batches:
        state.add(y, p, p * BINS)
    return NumpyFold.answer([state])


def numpy_updates(batches):
    return numpy_array_updates((b["label"].to_numpy(), b["score"].to_numpy()) for b in batches)


@cache
def _duckdb():
    import duckdb

    # The threshold lets it index an array by the key, where it knows the key's range.
    return duckdb.connect(config={"threads": CORES, "perfect_ht_threshold": 16})


def duckdb(data):
    label, score = ('"{}"'.format(name.replace('"', '""')) for name in data.columns)
    low, high = data.span
    source = "read_parquet(?)"
    if data.path.endswith(".csv"):
        source = "read_csv(?, header = true, auto_detect = false, "
        source += "columns = {label: tinyint, score: double})"
    query = f"""
        select (({f"p - {low}::double" if low else "p"}) * {BINS / (high - low)}::double)::int * 2
            + y as key, count(*), sum(ln(greatest(1 - abs(miss), {EPSILON}))), sum(miss * miss)
        from (select {label}::int as y, {score}::double as p, y - p as miss from {source})
        group by key"""
    keys, counts, logs, squares = _duckdb().execute(query, [data.path]).fetchnumpy().values()
    return _answer(keys, counts, logs.sum(), squares.sum())


def duckdb_slices(data):
    query = f"""
        select slice * {SLICE_BINS} + (score * {SLICE_BINS - 1})::int as key, count(*), sum(label)
        from read_parquet(?) group by key"""
    keys, rows, positives = _duckdb().execute(query, [data.path]).fetchnumpy().values()
    size = (keys.max() // SLICE_BINS + 1) * SLICE_BINS
    sides = (
        np.bincount(keys, side, size).reshape(-1, SLICE_BINS)
        for side in (rows - positives, positives)
    )
    return {"mean_slice_auc": np.mean([a["roc_auc"] for a in map(areas_of_counts, *sides)])}


def duckdb_groups(data):
    """Ranks from one window, with each tie's mean, which is quicker than a second window."""
    query = """
        select sum(n * (ranks - hits * (hits + 1) / 2) / (hits * (n - hits))) / sum(n)
        from (
            select count(*) as n, sum(label) as hits, sum(label * rank) as ranks
            from (
                select "user", label, (rank() over own + count(*) over own) / 2 as rank
                from read_parquet(?) window own as (partition by "user" order by score))
            group by "user")
        where hits > 0 and hits < n"""
    return {"group_auc": _duckdb().execute(query, [data.path]).fetchall()[0][0]}


def polars_groups(data):
    import polars as pl

    n, hits, y = pl.col("n"), pl.col("hits"), pl.col("label").cast(pl.Float64)
    ranks = (pl.col("score").rank() * y).sum()
    users = pl.scan_parquet(data.path).group_by("user").agg(n=pl.len(), hits=y.sum(), ranks=ranks)
    auc = (pl.col("ranks") - hits * (hits + 1) / 2) / (hits * (n - hits))
    mean = users.filter((hits > 0) & (hits < n)).select((n * auc).sum() / n.sum())
    return {"group_auc": mean.collect().item()}


def duckdb_join(data):
    """Into rocstream, and without a check for repeated or unmatched ids."""
    scores, labels = (_duckdb().read_parquet(f"{side}/*") for side in contenders.sides(data))
    joined = scores.set_alias("scores").join(labels.set_alias("labels"), "id")
    return contenders.stream(replace(data, path=joined))


def polars(data):
    import polars as pl

    frame, y, p = pl.scan_parquet(data.path), pl.col(data.label), pl.col(data.score)
    miss = y - p.cast(pl.Float64)
    queries = [
        frame.group_by(key=_placed(p, data).cast(pl.Int32) * 2 + y).len(),
        frame.select(logs=(1 - miss.abs()).clip(EPSILON).log().sum(), squares=(miss * miss).sum()),
    ]
    counts, sums = pl.collect_all(queries, engine="streaming")
    return _answer(counts["key"].to_numpy(), counts["len"].to_numpy(), *sums.row(0))


def _both(library, y, p, names=("roc_auc", "average_precision")):
    """AUC and AP side by side, so that a library without threads has two cores as well."""
    with ThreadPoolExecutor(min(CORES, 2)) as pool:
        auc, ap = pool.map(lambda name: float(getattr(library, name)(y, p)), names)
    return {"roc_auc": auc, "average_precision": ap}


def sklearn(data):
    from sklearn import metrics

    return _both(metrics, *arrays(data), ("roc_auc_score", "average_precision_score"))


def sklearn_auc(arrays):
    from sklearn.metrics import roc_auc_score

    return {"roc_auc": roc_auc_score(*arrays)}


_SCRIPT = """
import json, sys, pandas
from sklearn import metrics
frame = pandas.read_parquet(sys.argv[1])
y, p = frame["label"], frame["score"]
print(json.dumps({
    "roc_auc": metrics.roc_auc_score(y, p),
    "average_precision": metrics.average_precision_score(y, p),
    "log_loss": metrics.log_loss(y, p),
    "brier": metrics.brier_score_loss(y, p),
}))"""


def sklearn_script(data):
    return contenders.run_python("-c", _SCRIPT, data.path)


def rapidstats(data):
    import polars as pl
    from rapidstats import metrics

    return _both(metrics, *pl.read_parquet(data.path, columns=data.columns))


def rapidstats_bootstrap(arrays):
    from rapidstats import Bootstrap

    bootstrap = Bootstrap(RAPIDSTATS_DRAWS, sampling_method="poisson", seed=0)
    low, _, high = bootstrap.average_precision(*arrays)
    assert low < high
    return {"average_precision": (low + high) / 2}


def scors(data):
    import scors

    return _both(scors, *arrays(data))


def scors_presorted(data):
    """Its kernels for sorted samples, after NumPy has sorted each class on a thread."""
    import scors

    def sample(rows):
        scores = np.compress(rows, p)
        scores.sort()
        return scores[::-1]

    def side(scores, label):
        return np.full(len(scores), label, np.uint8), scores, np.ones_like(scores)

    y, p = arrays(data)
    with ThreadPoolExecutor(min(CORES, 2)) as pool:
        negatives, positives = pool.map(sample, (y == 0, y == 1))
        both = (*side(negatives, 0), *side(positives, 1))
        kernels = scors.roc_auc_on_two_sorted_samples, scors.average_precision_on_two_sorted_samples
        auc, ap = pool.map(lambda kernel: kernel(*both), kernels)
    return {"roc_auc": auc, "average_precision": ap}


def torchmetrics(data, thresholds=None):
    """One precision-recall state serves both measures, as in a MetricCollection."""
    import torch
    from torchmetrics import MetricCollection, classification

    kinds = {
        "roc_auc": classification.BinaryAUROC,
        "average_precision": classification.BinaryAveragePrecision,
    }
    metrics = MetricCollection(
        {name: kind(thresholds=thresholds, validate_args=False) for name, kind in kinds.items()},
        compute_groups=[list(kinds)],
    )
    for batch in pq.ParquetFile(data.path).iter_batches(1 << 18, columns=data.columns):
        y, p = (batch[name].to_numpy(zero_copy_only=False) for name in data.columns)
        p = _placed(p, data) / BINS if thresholds else p
        metrics.update(torch.tensor(p), torch.tensor(y))
    return {name: value.item() for name, value in metrics.compute().items()}


def torchmetrics_binned(data):
    return torchmetrics(data, TORCH_THRESHOLDS)


def spark_frame(data):
    """The file as a DataFrame of local Spark, which listens on loopback only."""
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()
    return session.read.parquet(data.path)


def spark(data):
    """AUC alone, with its default 1,000 bins. Its area under PR is not average precision."""
    from pyspark.ml.evaluation import BinaryClassificationEvaluator

    frame = spark_frame(data)
    frame = frame.select(*(frame[name].cast("double") for name in data.columns))
    evaluator = BinaryClassificationEvaluator(labelCol=data.label, rawPredictionCol=data.score)
    return {"roc_auc": evaluator.evaluate(frame)}


def on_spark(data):
    """rocstream on the same DataFrame."""
    return contenders.measures(contenders.rs.evaluate_stream(spark_frame(data)))
