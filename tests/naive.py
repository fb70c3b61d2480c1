"""Slow and obvious versions of every measure, straight from the raw rows."""

import math
from itertools import pairwise

import numpy as np
from scipy.integrate import quad
from sklearn import metrics

TRANSFORMS = {
    "exponential": lambda x, a: math.expm1(-a * x) / math.expm1(-a),
    "power": lambda x, a: x ** (1 / (1 + a)),
    "logarithmic": lambda x, a: math.log1p(a * x) / math.log1p(a),
}


class Naive:
    def __init__(self, labels, scores, weights=None):
        weights = np.ones(len(labels)) if weights is None else np.asarray(weights, float)
        kept = weights > 0
        self.y, self.s, self.w = (
            np.asarray(labels, bool)[kept],
            np.asarray(scores)[kept],
            weights[kept],
        )
        self.positives, self.negatives = self.w[self.y].sum(), self.w[~self.y].sum()

    def counts(self, threshold):
        """TP, FP, FN and TN."""
        with np.errstate(over="ignore"):
            flagged = self.s >= self.s.dtype.type(threshold)
        masks = (flagged & self.y, flagged & ~self.y, ~flagged & self.y, ~flagged & ~self.y)
        return tuple(math.fsum(self.w[mask]) for mask in masks)

    def points(self):
        """TP and FP with nothing flagged, and then at each distinct score."""
        return [(0, 0)] + [self.counts(t)[:2] for t in np.unique(self.s)[::-1]]

    def rates(self):
        return [(fp / self.negatives, tp / self.positives) for tp, fp in self.points()]

    def wins(self):
        """For each positive and each negative: 1, a half or 0."""
        positives, negatives = self.s[self.y][:, None], self.s[~self.y]
        return (positives > negatives) + (positives == negatives) / 2

    def roc_auc(self, max_fpr=None):
        if max_fpr is None:
            pairs = self.w[self.y][:, None] * self.w[~self.y]
            return (self.wins() * pairs).sum() / pairs.sum()
        mean = _mean_credit(self.rates(), lambda x: max(1 - x / max_fpr, 0), max_fpr)
        return 0.5 + 0.5 * (mean - max_fpr / 2) / (1 - max_fpr / 2)

    def gini(self):
        return 2 * self.roc_auc() - 1

    def average_precision(self):
        steps = pairwise(self.points())
        return (
            sum((tp - before) * tp / (tp + fp) for (before, _), (tp, fp) in steps) / self.positives
        )

    def ks(self):
        return max(abs(tpr - fpr) for fpr, tpr in self.rates())

    def croc_auc(self, alpha=7, transform="exponential"):
        return _mean_credit(self.rates(), lambda x: 1 - TRANSFORMS[transform](x, alpha))

    def gains(self):
        return [((tp + fp) / self.w.sum(), tp / self.positives) for tp, fp in self.points()]

    def bedroc(self, alpha=20):
        share = self.positives / self.w.sum()
        worst, actual, best = (
            _mean_credit(curve, lambda x: math.exp(-alpha * x))
            for curve in ([(1 - share, 0), (1, 1)], self.gains(), [(0, 0), (share, 1)])
        )
        return (actual - worst) / (best - worst)

    def enrichment(self, fraction=0.01):
        return np.interp(fraction, *zip(*self.gains(), strict=True)) / fraction

    def cost(self, x):
        return min(fpr * (1 - x) + (1 - tpr) * x for fpr, tpr in self.rates())

    def cost_area(self):
        rates = np.array(self.rates())
        right, up = (rates[:, None] - rates).reshape(-1, 2).T
        rising = (right >= 0) & (up >= 0) & (right + up > 0)
        x = np.unique([0, 1, *(right[rising] / (right + up)[rising])])
        lines = rates[:, :1] * (1 - x) + (1 - rates[:, 1:]) * x
        return np.trapezoid(lines.min(axis=0), x)

    def log_loss(self):
        p = self.s.astype(float)
        right = np.maximum(np.where(self.y, p, 1 - p), np.finfo(float).eps)
        return math.fsum(-self.w * np.log(right)) / math.fsum(self.w)

    def brier(self):
        return math.fsum(self.w * (self.s.astype(float) - self.y) ** 2) / math.fsum(self.w)

    def ece(self, bins=10, strategy="quantile"):
        edges = np.arange(1, bins) / bins
        if strategy == "uniform":
            group = edges.astype(self.s.dtype).searchsorted(self.s, "right")
        else:
            below = np.array([self.w[self.s < score].sum() for score in self.s]) / self.w.sum()
            group = edges.searchsorted(below + 1e-12, "right")
        gaps = np.bincount(group, self.w * (self.s.astype(float) - self.y))
        return np.abs(gaps).sum() / self.w.sum()

    def placements(self):
        """DeLong's, for the positives and for the negatives."""
        return self.wins().mean(axis=1), self.wins().mean(axis=0)


def delong_variance(positives, negatives):
    return positives.var(ddof=1) / len(positives) + negatives.var(ddof=1) / len(negatives)


def _mean_credit(curve, credit, kink=None):
    """The positives' mean credit, where those of each segment are spread evenly along it."""
    total = 0
    for (left, low), (right, high) in pairwise(curve):
        if high > low and right > left:
            points = [kink] if kink and left < kink < right else None
            area = quad(credit, left, right, points=points, epsabs=1e-14, full_output=1)[0]
            total += (high - low) * area / (right - left)
        elif high > low:
            total += (high - low) * credit(left)
    return total


def within_groups(y, p, group, weight=None, k=None):
    """Group AUC by each weight, NDCG and reciprocal rank, with one group at a time."""
    weight = np.ones(len(y)) if weight is None else weight
    aucs, weights, ndcgs, ranks = [], [], [], []
    for rows in (np.flatnonzero(group == each) for each in np.unique(group)):
        own, scores, w = y[rows].astype(bool), p[rows], weight[rows]
        if own.any() and not own.all():
            aucs.append(metrics.roc_auc_score(own, _ranks(scores), sample_weight=w))
            weights.append((w.sum(), 1, w[own].sum()))
        if own.any():
            ndcgs.append(metrics.ndcg_score([own], [_ranks(scores)], k=k) if len(own) > 1 else 1)
            best = scores[own].max()
            above, n, hits = (
                (scores > best).sum(),
                (scores == best).sum(),
                own[scores == best].sum(),
            )
            chances = [math.comb(n - j, hits - 1) / math.comb(n, hits) for j in range(1, n + 1)]
            ranks.append(sum(chance / (above + j) for j, chance in enumerate(chances, 1)))
    by_weight = zip(("rows", "equal", "positives"), np.transpose(weights), strict=True)
    found = {name: np.average(aucs, weights=own) for name, own in by_weight}
    return found | {"ndcg": np.mean(ndcgs), "mrr": np.mean(ranks)}


def _ranks(scores):
    return np.unique(scores, return_inverse=True)[1]


def jackknife_stderr(measure, clusters):
    """`measure` takes a mask of the rows to use."""
    values = np.array([measure(clusters != each) for each in np.unique(clusters)])
    return np.sqrt((len(values) - 1) * values.var())
