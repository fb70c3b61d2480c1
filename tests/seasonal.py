"""Traffic with days, nights and weekends, for a model that is perfect: it gives the true odds.

Rows are counted in the column "n", so that any volume is cheap.
"""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from data import sigmoid

MONDAY = datetime(2025, 3, 3, tzinfo=UTC)
# The region "b" always has a tenth of the rows.
TENTH = "b"
_EVIDENCE = np.linspace(-4, 6, 81)
_SEPARATION = 1.9


def hour(number):
    return MONDAY + timedelta(hours=number)


def seasonal(hours, rate, seed=0, *, regions=6, fault=None, where=None, weekend=0.5):
    """About `rate` rows in each of a range of hours.

    The `fault` is a "shift" of 2 in the log-odds, a model gone "blind", or a feed gone "silent":
    in all regions, or in the one that is named by `where`.
    """
    world = np.random.default_rng([seed, regions])
    others = world.dirichlet(np.full(regions - 1, 1.5)) * 0.9
    share, noon = np.insert(others, 1, 0.1), world.uniform(0, 24, regions)
    prevalence, names = (
        np.exp(world.uniform(-5, -3.3, regions)),
        [chr(97 + i) for i in range(regions)],
    )

    when = np.array(hours)
    luck = [np.random.default_rng([seed, 7, day]).lognormal(0, 0.1, regions) for day in when // 24]
    week = np.where(when // 24 % 7 < 5, 1, weekend)[:, None] * 7 / (5 + 2 * weekend)
    busy = (1 + 0.85 * np.cos((when[:, None] - noon) * np.pi / 12)) * week
    # Fraud keeps less regular hours, so it is a larger share of quiet ones.
    classes = np.stack([(1 - prevalence) * busy, prevalence * np.sqrt(busy)], axis=-1)
    shapes = np.exp(-((_EVIDENCE - [[0], [_SEPARATION]]) ** 2) / 2)
    means = (
        (rate * share * luck)[..., None, None]
        * classes[..., None]
        * shapes
        / shapes.sum(1)[:, None]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = np.log(means[:, :, 1] / means[:, :, 0])

    hit = [name == (where or name) for name in names]
    if fault == "shift":
        odds[:, hit] += 2
    elif fault == "silent":
        means[:, hit] = 0
    elif fault == "blind":
        mixed = means.sum(axis=2, keepdims=True)
        means[:, hit] = (mixed * means.sum(axis=3, keepdims=True) / mixed.sum(3, keepdims=True))[
            :, hit
        ]

    random = np.random.default_rng([seed, 9, when[0]])
    counts = random.poisson(means)
    step, region, label, cell = np.nonzero(counts)
    seconds = int(MONDAY.timestamp()) + 3600 * when[step] + random.integers(3600, size=len(step))
    jitter = random.uniform(-0.1, 0.1, len(step))
    return pa.table(
        {
            "time": pa.array(seconds, pa.timestamp("s")),
            "region": np.array(names)[region],
            "score": sigmoid(odds[step, region, cell] + jitter),
            "label": label,
            "n": counts[step, region, label, cell],
        }
    )
