"""Keeps every score, for exact answers, and says how many the memory limit allows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from threading import Lock

import numpy as np

from rocstream.accumulate.sorted_scores import WORTH_A_THREAD, SortedScores, exact_areas
from rocstream.accumulate.spill import Spill
from rocstream.columns.batch import BATCH_ROWS
from rocstream.columns.rows import Rows
from rocstream.kernels.layout import NEGATIVE, POSITIVE
from rocstream.options import Options
from rocstream.state.histograms import Histograms
from rocstream.state.spill_file import Folder
from rocstream.state.state import State
from rocstream.threads import at_most, map_threads, thread_count

# A bin, and the copies that merging makes of it.
_BYTES_A_BIN = 100
# Sorting needs room beside the rows: their joined copy and, with weights, the order.
_HEADROOM = 4


def most_exact_bins(options: Options) -> int:
    """The distinct scores that an exact state may hold, with those of its slices."""
    return options.memory_limit // _BYTES_A_BIN


def spill_for(options: Options, folder: Folder) -> Spill:
    row_bytes = 8 * (1 + (options.weight is not None) + options.has_counts)
    return Spill(folder, options.memory_limit // (_HEADROOM * row_bytes))


class ExactScores:
    """Takes complete rows from any thread. Without a `spill`, it holds them all in memory."""

    def __init__(self, spill: Spill | None = None) -> None:
        self.spill, self._threads, self._lock = spill, thread_count(), Lock()
        self._waiting: tuple[list[Rows], list[Rows]] = ([], [])
        self._n_waiting = 0
        self._held: list[SortedScores] = []

    def add(self, rows: Rows) -> None:
        rows = Rows.of_values(rows.classes, rows.values, rows.float_type)
        sides = map_threads(
            rows.of_class, (NEGATIVE, POSITIVE), worth_it=len(rows) > WORTH_A_THREAD
        )
        with self._lock:
            for waiting, side in zip(self._waiting, sides, strict=True):
                waiting.append(side)
            self._n_waiting += len(rows)
            if self.spill is not None and self._n_waiting > self.spill.capacity:
                with at_most(self._threads):  # the other threads wait for the lock
                    self.spill.write(self._sorted())

    def completed(self, state: State) -> State:
        """The state of the same rows, with exact areas and, where they fit, all distinct scores."""
        if self.spill is not None:
            return self._within_limit(state)
        if not self._waiting[0]:
            return state
        ranked = self._sorted()
        areas = exact_areas([ranked], state.overall.positive_weight)
        extents = np.array([ranked.extent])
        overall = replace(
            state.overall, extents=extents, source=lambda: _histogram([ranked]), exact_areas=areas
        )
        return replace(state, overall=overall)

    def rows(self) -> Iterator[Rows]:
        """All rows again, where `completed` had to leave them in bins."""
        for ranked in self.ranges():
            for side in (ranked.negatives, ranked.positives):
                for start in range(0, len(side), BATCH_ROWS):
                    yield side[start : start + BATCH_ROWS]

    def ranges(self) -> Iterable[SortedScores]:
        """All rows that were added, from the highest scores down."""
        if self._waiting[0] and self.spill and self.spill.is_used:
            self.spill.write(self._sorted())
        elif self._waiting[0]:
            self._held = [self._sorted()]
        return self.spill.ranges() if self.spill and self.spill.is_used else self._held

    def _within_limit(self, state: State) -> State:
        options, slices = state.options, state.slices
        overall = state.overall.coarsened(options.max_bins)
        if overall.histograms.grains.any():  # or else the bins hold every distinct score already
            n_distinct = 0

            def counted() -> Iterator[SortedScores]:
                nonlocal n_distinct
                for ranked in self.ranges():
                    n_distinct += ranked.n_distinct()
                    yield ranked

            overall = replace(overall, exact_areas=exact_areas(counted(), overall.positive_weight))
            if n_distinct <= most_exact_bins(options):
                overall = replace(overall, source=_histogram(self.ranges()))
        state = replace(state, overall=overall)
        if slices is not None and state.n_bins > most_exact_bins(options):
            slices = replace(slices, groups=slices.groups.coarsened(options.max_slice_bins))
        return replace(state, slices=slices)

    def _sorted(self) -> SortedScores:
        self._n_waiting = 0
        return SortedScores.of_batches(*self._waiting)


def _histogram(ranges: Iterable[SortedScores]) -> Histograms:
    bins = [ranked.bins() for ranked in ranges]
    return Histograms.single(bins[0] if len(bins) == 1 else np.concatenate(bins[::-1]), 0)
