"""Keeps every score within a memory limit, by spilling sorted runs to a temporary file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Lock
from typing import IO, Any

import numpy as np

from rocstream.accumulate.sorted_scores import SortedScores, exact_areas
from rocstream.columns.rows import Rows
from rocstream.errors import RocstreamError
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import NEGATIVE, POSITIVE
from rocstream.options import Options
from rocstream.state.histograms import Histograms

# Sorting needs room beside the rows: their joined copy and, with weights, the order.
_HEADROOM = 4
# A bin, and the arrays that the curves make of it.
BYTES_A_DISTINCT_SCORE = 200


@dataclass(frozen=True)
class _Run:
    """Sorted rows of one class in the spill file."""

    file: IO[bytes]
    length: int
    columns: dict[str, tuple[int, np.dtype[Any]]]  # each one's offset and type
    sample: Array

    def rows(self, side: int) -> Rows:
        """A view of the file. Dropping it gives back the pages that were read."""
        columns = {
            name: np.asarray(np.memmap(self.file, dtype, "r", offset, (self.length,)))
            for name, (offset, dtype) in self.columns.items()
        }
        classes = np.broadcast_to(np.uint8(side), self.length)
        return Rows(classes, columns["scores"], "", columns.get("weights"), columns.get("counts"))


class ScoreStore:
    """Takes rows from any thread, then gives them back in order. Close it to free the file."""

    def __init__(self, options: Options, folder: str | os.PathLike[str] | None, threads: int):
        self._options, self._folder, self._threads = options, folder, threads
        row_bytes = 8 * (1 + (options.weight is not None) + (options.count is not None))
        self._capacity = options.memory_limit // (_HEADROOM * row_bytes)
        self._stride = max(min(self._capacity // 1024, 4096), 16)
        self._lock = Lock()
        self._waiting: tuple[list[Rows], list[Rows]] = ([], [])
        self._n_waiting = 0
        self._runs: tuple[list[_Run], list[_Run]] = ([], [])
        self._no_rows: Rows | None = None
        self._file: IO[bytes] | None = None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def add(self, rows: Rows) -> None:
        """Keep complete rows."""
        rows = replace(rows, codes=None, keys=())
        sides = [rows.of_class(side) for side in (NEGATIVE, POSITIVE)]
        with self._lock:
            self._no_rows = self._no_rows if self._no_rows is not None else rows[:0].copy()
            for waiting, side in zip(self._waiting, sides, strict=True):
                waiting.append(side)
            self._n_waiting += len(rows)
            if self._n_waiting > self._capacity:
                self._spill()

    def finish(
        self, positive_weight: float, keep: bool
    ) -> tuple[tuple[float, float], Histograms | None]:
        """The exact AUC and AP and, if `keep` and the limit allow, a bin for each score."""
        if self._file is not None:
            self._spill()
        held = None if self._file is not None else [self._sorted()]
        n_distinct = 0

        def counted() -> Iterator[SortedScores]:
            nonlocal n_distinct
            for ranked in held or self._ranges():
                n_distinct += ranked.n_distinct() if keep else 0
                yield ranked

        areas = exact_areas(counted(), positive_weight)
        if not keep or n_distinct * BYTES_A_DISTINCT_SCORE > self._options.memory_limit:
            return areas, None
        bins = [ranked.bins() for ranked in held or self._ranges()]
        return areas, Histograms.single(np.concatenate(bins[::-1]), 0)

    def _joined(self, batches: list[Rows]) -> Rows:
        """A copy of `batches`, which are let go."""
        assert self._no_rows is not None
        joined = Rows.concatenate([self._no_rows, *batches])
        batches.clear()
        return joined

    def _sorted(self) -> SortedScores:
        self._n_waiting = 0
        negatives, positives = map(self._joined, self._waiting)
        return SortedScores.sort(negatives, positives, self._threads)

    def _spill(self) -> None:
        ranked = self._sorted()
        with spilling(self._folder):
            if self._file is None:
                # It has no name, so it goes away however the process ends.
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            for runs, rows in zip(self._runs, (ranked.negatives, ranked.positives), strict=True):
                if len(rows):
                    runs.append(self._write(self._file, rows))

    def _write(self, file: IO[bytes], rows: Rows) -> _Run:
        columns = {}
        for name in ("scores", "weights", "counts"):
            if (column := getattr(rows, name)) is not None:
                columns[name] = (
                    file.seek(-file.seek(0, os.SEEK_END) % 8, os.SEEK_END),
                    column.dtype,
                )
                unwritten = memoryview(column).cast("B")
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
        return _Run(file, len(rows), columns, rows.scores[:: self._stride].astype(np.float64))

    def _ranges(self) -> Iterator[SortedScores]:
        """The spilled rows in ranges that fit in memory, from the highest scores down."""
        sample = np.sort(np.concatenate([run.sample for runs in self._runs for run in runs]))
        pivots = np.unique(sample[:: max(self._capacity // (2 * self._stride), 1)])
        # Odd spans hold one pivot's ties, which may be any number of rows; even ones lie between.
        cuts = [[_cuts(run.rows(0).scores, pivots) for run in runs] for runs in self._runs]
        for span in range(2 * len(pivots), -1, -1):
            sides = []
            for side, runs in enumerate(self._runs):
                views = (
                    run.rows(side)[cut[span] : cut[span + 1]]
                    for run, cut in zip(runs, cuts[side], strict=True)
                    if cut[span] < cut[span + 1]
                )
                if span % 2:
                    ties = [_collapsed(rows) for rows in views]
                    sides.append(Rows.concatenate([_collapsed(self._joined([])), *ties]))
                else:
                    sides.append(self._joined([rows.copy() for rows in views]))
            yield SortedScores.sort(sides[0], sides[1], self._threads)


@contextmanager
def spilling(folder: str | os.PathLike[str] | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RocstreamError(
            f"Cannot spill scores to {folder or tempfile.gettempdir()}: {error.strerror}. "
            "Free some disk space, or choose another spill_dir."
        ) from error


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
