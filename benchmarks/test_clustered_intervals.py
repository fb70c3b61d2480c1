"""How often intervals cover, and equal models differ, where users' sizes have a heavy tail."""

from functools import cache

import numpy as np
import pytest
from harness import FULL_ROWS, at_least, at_most
from logs import logs

import rocstream as rs

NAMES = ("roc_auc", "average_precision", "log_loss", "normalized_entropy", "recall", "group_auc")
COVERED, DIFFERED = "% covered", "% of equal models differ"
USERS, TRIALS, OPTIONS = 1_000, 1_000, {"thresholds": 0.3}


@cache
def simulated(trials):
    """By trial and measure: whether each happened with clusters, and without."""
    whole = rs.evaluate_stream(logs(USERS * trials, 10**6), group="user", **OPTIONS)
    truths, found = [whole.interval(name, draws=10).value for name in NAMES], []
    for seed in range(trials):
        rows = logs(USERS, seed)
        rows["user"] += USERS * seed
        for group in ("user", None):
            c = rs.compare(rows, scores=["score", "other"], group=group, threads=1, **OPTIONS)
            for name, truth in zip(NAMES, truths, strict=True):
                own, change = (
                    c["score"].interval(name, draws=200),
                    c.difference("other", "score", name),
                )
                found.append((own.low <= truth <= own.high, change.p_value < 0.05))
    return np.reshape(found, (trials, 2, len(NAMES), 2))


@pytest.mark.parametrize("name", NAMES)
def test_clusters_in_a_simulation(name, rows, measure):
    trials = max(TRIALS * rows // FULL_ROWS, 2)
    found = measure(
        lambda: simulated(trials),
        section="Clusters in a simulation",
        case=f"{name}, {trials:,} trials",
        targets=[
            at_least(COVERED, 92),
            at_most(COVERED, 98),
            at_least(DIFFERED, 3),
            at_most(DIFFERED, 8),
        ],
        rounds=1,
        warm_up=False,
        show_time=False,
    )
    clustered, by_rows = 100 * found.mean(axis=0)[:, NAMES.index(name)]
    measure.note(dict(zip((COVERED, DIFFERED), clustered, strict=True)))
    if name != "group_auc":
        measure.note({"Covered without cluster": by_rows[0], "Differ without cluster": by_rows[1]})
