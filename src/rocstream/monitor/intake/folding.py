"""Folds rows into the windows that they belong to."""

from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from rocstream.accumulate.accumulator import Accumulator
from rocstream.accumulate.sliced import SliceAccumulator
from rocstream.columns import buffers
from rocstream.columns.rows import Rows
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import DROPPED, POSITIVE, UNLABELLED
from rocstream.monitor.intake.scores import Scored
from rocstream.monitor.window import EXCLUDED, Window, window_bins
from rocstream.options import Options
from rocstream.state.slices import Slices, check_slice_count
from rocstream.state.state import State

# A run of one window's rows earns a table of its own from this length. Shorter ones are sorted.
_LONG_RUN = 1 << 15
_MOST_OPEN = 8
_MOST_WINDOWS = 1_000_000
_WITH_BUCKETS = 5  # times the bins


class WindowAccumulator:
    """One thread's running windows."""

    def __init__(self, options: Options) -> None:
        self._options, self._starts, self._n_rows = options, set[int](), 0
        self._bins_a_window = 0
        self._labelled, self._pending, self._excluded = (_StateAccumulator(options) for _ in "123")

    @property
    def most_bins(self) -> int:
        """A bound on what its result would hold."""
        most = self._n_rows * (1 + bool(self._options.by)), len(self._starts) * self._bins_a_window
        return min(most) * (_WITH_BUCKETS if self._options.cluster else 1)

    def add(self, scored: Scored) -> None:
        rows, labels, (starts, codes) = scored
        self._starts.update(starts)
        self._n_rows += len(rows)
        bins = window_bins(self._options) + len(rows.keys) * self._options.max_slice_bins
        self._bins_a_window = max(self._bins_a_window, bins)
        highest = labels.max(initial=0)
        if rows.complete and highest <= POSITIVE:
            self._labelled.add(replace(rows, classes=labels), starts, codes)
        elif rows.complete and highest == UNLABELLED == labels.min():
            self._pending.add(rows, starts, codes)
        else:
            dropped = rows.classes == DROPPED
            positive = (labels == POSITIVE) & ~dropped
            rows = replace(rows, classes=rows.classes + positive.view(np.uint8))
            for accumulator, kept in (
                (self._labelled, (labels <= POSITIVE) | dropped),
                (self._pending, (labels == UNLABELLED) & ~dropped),
                (self._excluded, (labels == EXCLUDED) & ~dropped),
            ):
                index = np.flatnonzero(kept)
                accumulator.add(rows.take(index), starts, None if codes is None else codes[index])

    def result(self) -> dict[int, Window]:
        states = [each.result() for each in (self._labelled, self._pending, self._excluded)]
        empty = State.empty(self._options)
        return {
            start: Window(*(found.get(start, empty) for found in states))
            for start in set().union(*states)
        }


class _StateAccumulator:
    """A state for each window. Rows in order take the plain fold; the rest are sliced by window."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._small = replace(options, bins=window_bins(options))
        self._open: dict[int, Accumulator] = {}
        self._states: dict[int, State] = {}
        self._mixed: dict[str, _Mixed] = {}

    def add(self, rows: Rows, starts: list[int], codes: Array | None) -> None:
        if not len(rows):
            return
        if codes is None:
            self._accumulator(starts[0]).add(rows)
        elif np.count_nonzero(changes := codes[1:] != codes[:-1]) < len(rows) // _LONG_RUN:
            for first, stop in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(rows)]):
                self._accumulator(starts[codes[first]]).add(rows[first:stop])
        else:
            if rows.float_type not in self._mixed:
                self._mixed[rows.float_type] = _Mixed(self._small)
            self._mixed[rows.float_type].add(rows, starts, codes)

    def result(self) -> dict[int, State]:
        for start, accumulator in self._open.items():
            self._keep(start, accumulator.result())
        for mixed in self._mixed.values():
            for start, state in mixed.result().items():
                self._keep(start, state)
        return {start: replace(s, options=self._options) for start, s in self._states.items()}

    def _accumulator(self, start: int) -> Accumulator:
        if start not in self._open:
            if len(self._open) == _MOST_OPEN:
                oldest = next(iter(self._open))
                self._keep(oldest, self._open.pop(oldest).result())
            self._open[start] = Accumulator(self._small)
        return self._open[start]

    def _keep(self, start: int, state: State) -> None:
        self._states[start] = self._states[start].merged(state) if start in self._states else state


class _Mixed:
    """Rows of many windows and one float type, with the window as one more key to slice by."""

    def __init__(self, options: Options) -> None:
        self._options = options
        wide = replace(options, by=("the window", *options.by), max_slices=_MOST_WINDOWS)
        self._windows = SliceAccumulator(replace(wide, slice_bins=options.max_bins), apart=True)
        self._slices = SliceAccumulator(wide) if options.by else None
        self._float_type: str | None = None

    def add(self, rows: Rows, starts: list[int], codes: Array) -> None:
        self._float_type = rows.float_type
        self._windows.add(replace(rows, codes=codes, keys=[(start,) for start in starts]))
        if self._slices is not None:
            assert rows.codes is not None
            n_keys = len(rows.keys)
            pairs, codes = _numbered(codes.astype(np.int64) * n_keys + rows.codes)
            keys = [(starts[pair // n_keys], *rows.keys[pair % n_keys]) for pair in pairs]
            self._slices.add(replace(rows, codes=codes, keys=keys))

    def result(self) -> dict[int, State]:
        options, windows, sliced = self._options, self._windows.result(), {}
        if self._slices is not None:
            pairs = self._slices.result()
            for start, run in groupby(enumerate(pairs.keys), key=lambda entry: entry[1][0]):
                places, keys = zip(*run, strict=True)
                check_slice_count(len(keys), options)
                sliced[start] = Slices([k[1:] for k in keys], pairs.groups.take(np.array(places)))
        return {
            start: State(
                options,
                windows.groups.take(np.array([place])),
                sliced.get(start),
                float_type=self._float_type,
                weighted=options.weight is not None,
            )
            for place, (start,) in enumerate(windows.keys)
        }


def _numbered(values: Array) -> tuple[list[int], Array]:
    """The distinct values, and each value's place among them."""
    codes, distinct = buffers.encoded(buffers.wrap(values))
    return distinct.to_pylist(), buffers.values(codes)
