"""Synthetic scoring traffic for the monitor's tests."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from data import sigmoid

START = datetime(2024, 3, 1, tzinfo=UTC)
HOUR, DAY = 3600, 86_400


def at(hours):
    return START + timedelta(hours=hours)


def traffic(n_windows, n, *, first=0, length=HOUR, seed=0, separation=1.5, shift=0.0, share=0.1):
    """`n` rows in each window. At the defaults scores are calibrated, with an AUC of 0.856."""
    random = np.random.default_rng([seed, first])
    size = n_windows * n
    label = random.random(size) < share
    margin = random.normal(size=size) + separation * label
    score = sigmoid(1.5 * margin - 1.125 + np.log(share / (1 - share)) + shift)
    seconds = int(START.timestamp()) + first * length + np.arange(size) * length // n
    return pa.table(
        {
            "id": first * 10**6 + np.arange(size),
            "time": pa.array(seconds, pa.timestamp("s")),
            "score": score,
            "label": label.astype(np.int8),
            "country": np.array(["DE", "FR", "US"])[random.integers(3, size=size)],
        }
    )


def shuffled_pieces(table, n_pieces, seed=0):
    order = np.random.default_rng(seed).permutation(len(table))
    return [table.take(part) for part in np.array_split(order, n_pieces)]


def unlabelled(table):
    return table.drop_columns("label")


def positives(table):
    return table.filter(table["label"].cast(pa.bool_())).select(["id"])
