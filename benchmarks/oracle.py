"""The right answers, by one sort in NumPy, and how an answer is held against them."""

import numpy as np
from data import sigmoid

EPSILON = np.finfo(np.float64).eps
AREAS = ("roc_auc", "average_precision")
LOSSES = ("log_loss", "brier")


def areas_of_counts(negatives, positives):
    """AUC and AP from each class's weight at rising scores. A bin counts as a tie."""
    negatives, positives = (np.asarray(side, np.float64)[::-1] for side in (negatives, positives))
    fp, tp = negatives.cumsum(), positives.cumsum()
    hit = positives > 0
    return {
        "roc_auc": (negatives * (tp - positives / 2)).sum() / (fp[-1] * tp[-1]),
        "average_precision": (positives[hit] * tp[hit] / (tp + fp)[hit]).sum() / tp[-1],
    }


def areas(y, p, weight=None):
    order = p.argsort()
    y, p = y[order], p[order]
    weight = np.ones(len(y)) if weight is None else weight[order].astype(np.float64)
    starts = np.flatnonzero(np.concatenate([[True], p[1:] != p[:-1]]))
    return areas_of_counts(*(np.add.reduceat(weight * side, starts) for side in (~y, y)))


def group_auc(y, p, user):
    """By the sum of each user's positives' ranks, which a tie shares."""
    order = np.lexsort((p, user))
    y, p, user = y[order], p[order], user[order]
    ties = np.flatnonzero(np.concatenate([[True], (p[1:] != p[:-1]) | (user[1:] != user[:-1])]))
    lengths, rows, hits = np.diff(ties, append=len(y)), np.bincount(user), np.bincount(user, y)
    ranks = (ties + (lengths + 1) / 2).repeat(lengths) - (rows.cumsum() - rows)[user]
    both = (hits > 0) & (hits < rows)
    wins = np.bincount(user, ranks * y) - hits * (hits + 1) / 2
    return np.average(wins[both] / (hits * (rows - hits))[both], weights=rows[both])


def truth(table):
    """The measures of a table. Scores outside [0, 1] are read as logits for the losses."""
    table = table.drop_null()
    y, p = table["label"].to_numpy().astype(bool), table["score"].to_numpy()
    if "slice" in table.column_names:
        keys = table["slice"].to_numpy().astype(np.int16)
        slices = np.split(keys.argsort(kind="stable"), np.bincount(keys).cumsum()[:-1])
        return {"mean_slice_auc": np.mean([areas(y[i], p[i])["roc_auc"] for i in slices])}
    weight = table["weight"].to_numpy() if "weight" in table.column_names else None
    answer, p = areas(y, p, weight), p.astype(np.float64)
    if "user" in table.column_names:
        answer["group_auc"] = group_auc(
            y, p, table["user"].combine_chunks().dictionary_encode().indices.to_numpy()
        )
    p = p if p.min() >= 0 and p.max() <= 1 else sigmoid(p)
    return answer | {
        "log_loss": -np.average(np.log(np.where(y, p, 1 - p).clip(EPSILON)), weights=weight),
        "brier": np.average((y - p) ** 2, weights=weight),
    }


def area_error(answer, expected):
    """The larger error of AUC and AP, among those that the answer has."""
    return np.max([abs(answer[name] - expected[name]) for name in AREAS if name in answer])


def check(answer, expected, tolerance):
    """Areas must be within `tolerance` and their own bounds; the rest is never approximate."""
    assert answer
    for name, value in answer.items():
        allowed = 1e-9 if name in (*LOSSES, "rows", "group_auc") else tolerance
        assert abs(value - expected[name]) <= allowed, f"{name} is {value}, not {expected[name]}"
        if hasattr(value, "error_bounds"):
            low, high = value.error_bounds
            assert low - 1e-9 <= expected[name] <= high + 1e-9, f"{name} is outside its bounds"
