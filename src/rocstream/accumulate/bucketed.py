"""Folds rows into the buckets of their clusters."""

from dataclasses import replace

import numpy as np

from rocstream.accumulate.grouped import GroupAccumulator
from rocstream.columns.rows import Rows
from rocstream.kernels.jit import Array
from rocstream.kernels.rows import mark_used
from rocstream.options import Options
from rocstream.state.buckets import N_BUCKETS, Buckets, bucket_bins, bucket_options, bucket_width


class BucketAccumulator(GroupAccumulator):
    """A group for each bucket that has occurred. A row's code is its bucket's id."""

    def __init__(self, options: Options, *, apart: bool = False) -> None:
        """Slices that will be taken `apart` do not share out the buckets and bins."""
        super().__init__(bucket_options(options), bucket_bins(1, max(options.max_bins // 32, 128)))
        self._width, self._apart = N_BUCKETS, apart

    def add(self, rows: Rows, owners: Array | None = None, n_owners: int = 1) -> None:
        """Take complete rows, each with its slice's place. Those may grow in number."""
        if not self._apart:
            self._width, self._max_bins = (
                bucket_width(n_owners),
                bucket_bins(n_owners, self._max_bins),
            )
        if (short := n_owners * N_BUCKETS - len(self._groups)) > 0:
            self._groups = np.pad(self._groups, (0, short), constant_values=-1)
        codes = bucket_ids(rows, owners, self._width)
        self._add(replace(rows, codes=codes, clusters=None, queries=None))

    def result(self) -> Buckets:
        used = np.flatnonzero(self._groups >= 0)
        ids = used[self._groups[used].argsort()]
        return Buckets.arrange(ids, self._result(), self._width, self._max_bins)

    def _open_groups(self, rows: Rows) -> None:
        assert rows.codes is not None
        new = np.flatnonzero(mark_used(rows.codes, len(self._groups)) & (self._groups < 0))
        self._groups[new] = self._n_groups + np.arange(len(new))
        self._n_groups += len(new)


def bucket_ids(rows: Rows, owners: Array | None = None, width: int = N_BUCKETS) -> Array:
    assert rows.clusters is not None
    ids = rows.clusters.astype(np.int32)
    ids &= width - 1
    return ids if owners is None else ids + N_BUCKETS * owners.astype(np.int32, copy=False)
