"""Sorted runs of scores in a temporary file, which give the scores back in order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rocstream.accumulate.sorted_scores import SortedScores
from rocstream.columns.rows import Rows, all_of_class
from rocstream.kernels.jit import Array
from rocstream.state.spill_file import Folder, SpillFile


@dataclass(frozen=True)
class _Run:
    """Sorted rows of one class."""

    file: SpillFile
    side: int
    length: int
    columns: dict[str, tuple[int, np.dtype[Any]]]  # each one's offset and type
    sample: Array

    def rows(self) -> Rows:
        """A view of the file. Dropping it gives back the pages that were read."""
        values = {
            name: np.asarray(np.memmap(self.file.handle, dtype, "r", offset, (self.length,)))
            for name, (offset, dtype) in self.columns.items()
        }
        return Rows.of_values(all_of_class(self.side, self.length), values, "")


class Spill:
    """Holds at most `capacity` rows in memory at a time. Close it to free the file."""

    def __init__(self, folder: Folder, capacity: int) -> None:
        self.capacity, self._file = capacity, SpillFile(folder)
        self._stride = max(min(capacity // 1024, 4096), 16)
        self._runs: list[_Run] = []

    @property
    def is_used(self) -> bool:
        return bool(self._runs)

    def close(self) -> None:
        self._file.close()

    def write(self, ranked: SortedScores) -> None:
        for side, rows in enumerate((ranked.negatives, ranked.positives)):
            if len(rows):
                columns = {name: (self._file.append(c), c.dtype) for name, c in rows.values.items()}
                sample = rows.scores[:: self._stride].astype(np.float64)
                self._runs.append(_Run(self._file, side, len(rows), columns, sample))

    def ranges(self) -> Iterator[SortedScores]:
        """The rows in ranges that fit in memory, from the highest scores down."""
        sample = np.sort(np.concatenate([run.sample for run in self._runs]))
        pivots = np.unique(sample[:: max(self.capacity // (2 * self._stride), 1)])
        # Odd spans hold one pivot's ties, which may be any number of rows; even ones lie between.
        cuts = [_cuts(run.rows().scores, pivots) for run in self._runs]
        no_rows = self._runs[0].rows()[:0].copy()
        for span in range(2 * len(pivots), -1, -1):
            kept = _collapsed if span % 2 else Rows.copy
            sides = ([kept(no_rows)], [kept(no_rows)])
            for run, cut in zip(self._runs, cuts, strict=True):
                if cut[span] < cut[span + 1]:
                    sides[run.side].append(kept(run.rows()[cut[span] : cut[span + 1]]))
            yield SortedScores.of_batches(*sides)


def _cuts(scores: Array, pivots: Array) -> list[int]:
    # Pivots in the run's own type, or NumPy would widen the whole run to compare.
    with np.errstate(over="ignore"):
        near = pivots.astype(scores.dtype)
    left, right = scores.searchsorted(near, "left"), scores.searchsorted(near, "right")
    starts, stops = np.where(near < pivots, right, left), np.where(near > pivots, left, right)
    return [0, *np.column_stack([starts, stops]).ravel().tolist(), len(scores)]


def _collapsed(tie: Rows) -> Rows:
    """One row with the same weight and sum of squares as all the rows of a tie."""
    one, mass = tie[:1].copy(), tie.mass
    total = np.full(len(one), len(tie) if mass is None else mass.sum(), np.float64)
    if mass is not None and tie.weights is not None and len(tie):
        one.weights = (mass / total) @ tie.weights * np.ones(1)
        total /= one.weights
    one.counts = total
    return one
