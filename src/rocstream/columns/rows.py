"""Columns, in the form that the kernels take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.kernels.layout import PLAIN_WIDTH, POSITIVE, WEIGHTED_WIDTH
from rocstream.kernels.rows import select
from rocstream.state.slices import SliceKey

_COLUMNS = ("classes", "scores", "weights", "counts", "codes", "clusters", "queries")


def all_of_class(side: int, n_rows: int) -> Array:
    """A column of one class, which takes no memory."""
    return np.ndarray(n_rows, np.uint8, bytes([side]), strides=(0,))


@dataclass(slots=True)
class Rows:
    """One batch, ready to fold. All arrays are contiguous and of one length."""

    classes: Array  # uint8, as in kernels.layout
    scores: Array  # float32 or float64, higher for more positive
    float_type: str  # the float type that the scores came in
    weights: Array | None = None
    counts: Array | None = None
    complete: bool = True  # whether every row is negative or positive
    codes: Array | None = None  # int32 places in `keys`, of which some may be unused
    keys: Sequence[SliceKey] = ()
    # Unchecked rows have raw labels for classes, and here the negative and the positive one.
    pair: Array | None = None
    clusters: Array | None = None  # the hashes of the ids
    queries: Array | None = None  # and of the ids of users' groups

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def layout(self) -> tuple[str, bool, bool]:
        """What batches must share to be joined."""
        return self.float_type, self.weights is None, self.counts is None

    @property
    def amounts(self) -> tuple[Array | None, Array | None]:
        """The weights and the counts, in the order that kernels take them."""
        return self.weights, self.counts

    @property
    def values(self) -> dict[str, Array]:
        """By name, the columns that go along when rows of one class are sorted or moved."""
        named = zip(("scores", "weights", "counts"), (self.scores, *self.amounts), strict=True)
        return {name: column for name, column in named if column is not None}

    @classmethod
    def of_values(cls, classes: Array, values: dict[str, Array], float_type: str) -> "Rows":
        return cls(
            classes, values["scores"], float_type, values.get("weights"), values.get("counts")
        )

    @property
    def bin_width(self) -> int:
        return PLAIN_WIDTH if self.weights is None else WEIGHTED_WIDTH

    def _mapped(self, function: Callable[[Array], Array]) -> "Rows":
        classes, scores = function(self.classes), function(self.scores)
        weights, counts, codes, clusters, queries = (
            None if column is None else function(column)
            for column in (self.weights, self.counts, self.codes, self.clusters, self.queries)
        )
        rest = (self.complete, codes, self.keys, self.pair, clusters, queries)
        return Rows(classes, scores, self.float_type, weights, counts, *rest)

    def __getitem__(self, index: slice | Array) -> "Rows":
        return self._mapped(lambda column: column[index])

    def take(self, places: Array) -> "Rows":
        return self._mapped(lambda column: column.take(places, mode="clip"))  # the quickest mode

    def copy(self) -> "Rows":
        """Rows that the caller's next write to its own arrays cannot change."""
        return self._mapped(np.ndarray.copy)

    def split(self) -> tuple["Rows", Array]:
        """The rows that are evaluated, in some order, and the places of the others."""
        if self.complete:
            return self, np.empty(0, np.int64)
        aside = np.flatnonzero(self.classes > POSITIVE)
        # Filling the gaps from the end costs by their number, where closing them costs by the row.
        n_kept = len(self) - len(aside)
        spare = n_kept + np.flatnonzero(self.classes[n_kept:] <= POSITIVE)

        def filled(column: Array) -> Array:
            kept = column[:n_kept].copy()
            kept[aside[: len(spare)]] = column.take(spare)
            return kept

        rows = self._mapped(filled)
        rows.complete = True
        return rows, aside

    def of_class(self, side: int) -> "Rows":
        """A copy of the negatives or of the positives."""
        size = int(np.count_nonzero(self.classes == side))

        def selected(column: Array) -> Array:
            if column is self.classes:
                return all_of_class(side, size)
            return select(column, self.classes, side, np.empty(size + 1, column.dtype))

        return self._mapped(selected)

    def sort(self, start: int, stop: int, rank: int | None = None) -> None:
        """Sort a span of one class by score, in place, or only partition it at `rank`."""
        scores = self.scores[start:stop]
        if self.weights is not None or self.counts is not None:
            order = scores.argsort() if rank is None else scores.argpartition(rank)
            for column in self.values.values():
                column[start:stop] = column[start:stop].take(order)
        elif rank is None:
            scores.sort()
        else:
            scores.partition(rank)

    @property
    def mass(self) -> Array | None:
        """Each row's weight times its count, or None where all are 1."""
        if self.weights is None or self.counts is None:
            return self.counts if self.weights is None else self.weights
        mass: Array = self.weights * self.counts
        return mass

    @property
    def weight(self) -> float:
        mass = self.mass
        return float(len(self) if mass is None else mass.sum())

    @staticmethod
    def concatenate(batches: Sequence["Rows"]) -> "Rows":
        """Batches of one layout and the same `keys`, end to end."""
        if len(batches) == 1:
            return batches[0]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(rows, name) for rows in batches])
            for name in _COLUMNS
            if getattr(batches[0], name) is not None
        }
        complete = all(rows.complete for rows in batches)
        return replace(batches[0], **columns, complete=complete)
