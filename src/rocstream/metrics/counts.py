"""The one cumulative count that all curves and ranking measures are read from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rocstream.forks import cached_property
from rocstream.kernels.jit import Array


@dataclass(frozen=True, eq=False)
class Counts:
    """Each class's weight in each bin, from the highest scores down.

    Bins lie along the last axis. Any axes before it are resamples, so that a formula is written
    once for a measure and for its bootstrap. Cumulative arrays start with 0, for nothing flagged.
    """

    negatives: Array
    positives: Array
    mixed: Array  # which bins hold several distinct scores
    negative_squares: Array
    positive_squares: Array

    @cached_property
    def fp(self) -> Array:
        return running_total(self.negatives)

    @cached_property
    def tp(self) -> Array:
        return running_total(self.positives)

    # Summed from below: a difference from the total would lose small weights beside large ones.
    @cached_property
    def tn(self) -> Array:
        return running_total(self.negatives[..., ::-1])[..., ::-1]

    @cached_property
    def fn(self) -> Array:
        return running_total(self.positives[..., ::-1])[..., ::-1]

    @cached_property
    def fpr(self) -> Array:
        return ratio(self.fp, self.fp[..., -1:])

    @cached_property
    def tpr(self) -> Array:
        return ratio(self.tp, self.tp[..., -1:])

    @cached_property
    def flagged(self) -> Array:
        """The share of all weight that is flagged."""
        both = self.fp + self.tp
        return ratio(both, both[..., -1:])

    @cached_property
    def hits(self) -> Array:
        """Each bin's share of the positives."""
        return ratio(self.positives, self.tp[..., -1:])

    @cached_property
    def prevalence(self) -> Array:
        return ratio(self.tp[..., -1:], self.tp[..., -1:] + self.fp[..., -1:])

    @cached_property
    def best_roc(self) -> tuple[Array, Array] | None:
        """The ROC points in the best order; None if no bin is mixed."""
        return (self.best_order.fpr, self.best_order.tpr) if self.mixed.any() else None

    @cached_property
    def best_order(self) -> "Counts":
        """As if each mixed bin's positives came before its negatives."""
        return self._ordered(later=0)

    @property
    def worst_order(self) -> "Counts":
        return self._ordered(later=1)

    def _ordered(self, later: int) -> "Counts":
        """Each bin as two, of which the second takes one class of a mixed one."""
        sides = np.zeros((2, len(self.mixed), 2))
        sides[:, :, 0] = self.negatives, self.positives
        sides[later, :, 1] = sides[later, :, 0] * self.mixed
        sides[later, :, 0] *= ~self.mixed
        negatives, positives = sides.reshape(2, -1)
        return Counts(negatives, positives, np.zeros(len(negatives), bool), negatives, positives)


def running_total(values: Array) -> Array:
    totals = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, axis=-1, out=totals[..., 1:])
    return totals


def ratio(top: Any, bottom: Any) -> Array:
    """A quotient that is NaN for 0 / 0, without a warning."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        quotient: Array = np.divide(top, bottom)
    return quotient


def dot(first: Array, second: Array) -> Array:
    # Not BLAS, whose threads take longer to wake than these sums do.
    total: Array = (first * second).sum(axis=-1)
    return total
