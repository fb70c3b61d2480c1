"""Folds rows into their slices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rocstream.accumulate.bucketed import BucketAccumulator
from rocstream.accumulate.grouped import GroupAccumulator
from rocstream.columns.rows import Rows
from rocstream.kernels.rows import mark_used
from rocstream.options import Options
from rocstream.state.slices import SliceKey, Slices, check_slice_count


class SliceAccumulator(GroupAccumulator):
    """A group for each key that has occurred."""

    def __init__(self, options: Options, exact_bins: int = 0, *, apart: bool = False) -> None:
        super().__init__(options, options.max_slice_bins, exact_bins)
        self._options = options
        self._places: dict[SliceKey, int] = {}
        self._keys: Sequence[SliceKey] = ()  # which the codes stand for
        self._buckets = BucketAccumulator(options, apart=apart) if options.clustered_by else None

    def add(self, rows: Rows) -> None:
        if rows.keys is not self._keys or not rows.complete:
            self._open_groups(rows)
        rows = self._sums.set_aside(rows, self._groups)
        self._add(rows)
        if self._buckets is not None:
            assert rows.codes is not None
            self._buckets.add(rows, self._groups.take(rows.codes), self._n_groups)

    def result(self) -> Slices:
        groups = self._result()
        if self._buckets is not None:
            groups = replace(groups, buckets=self._buckets.result())
        return Slices.arrange(list(self._places), groups, self._bin_limit)

    def _open_groups(self, rows: Rows) -> None:
        if rows.keys is not self._keys:
            self._keys, self._groups = rows.keys, np.full(len(rows.keys), -1, np.int32)
        assert rows.codes is not None
        new = np.flatnonzero(mark_used(rows.codes, len(rows.keys)) & (self._groups < 0))
        places, keys = self._places, rows.keys
        self._groups[new] = [places.setdefault(keys[i], len(places)) for i in new.tolist()]
        check_slice_count(len(places), self._options)
        self._n_groups = len(places)
        self._sums.reserve(len(places))
