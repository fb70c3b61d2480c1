"""Synthetic logs in which users have many rows, and each model misjudges a user as a whole."""

import numpy as np
from data import sigmoid


def logs(n_users, seed=0, *, most=500, tail=1.3, least=10, base=-2.0):
    """Users' sizes have a Pareto tail. The models `score` and `other` are equally good."""
    random = np.random.default_rng(seed)
    sizes = np.minimum(most, least * (random.pareto(tail, n_users) + 1)).astype(int)
    user = np.arange(n_users).repeat(sizes)
    z = base + random.normal(0, 1, n_users)[user] + random.normal(0, 0.7, len(user))
    rows = {"label": random.random(len(z)) < sigmoid(z), "user": user}
    for model in ("score", "other"):
        noise = random.normal(0, 0.5, n_users)[user] + random.normal(0, 0.2, len(user))
        rows[model] = sigmoid(z + noise)
    return rows
