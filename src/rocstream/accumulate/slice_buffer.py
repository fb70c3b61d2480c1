"""Rows that wait by group and class, until enough have come to be worth sorting."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.jit import Array
from rocstream.kernels.pages import PAGE, collect, deal, put
from rocstream.state.memory import scratch
from rocstream.threads import runs_of

# Groups are sorted, summed and binned in runs of about this many rows, which stay in the cache.
_RUN = 1 << 17


class SliceBuffer:
    """Room for rows of one layout. Memory is taken only as it is written to."""

    def __init__(self, like: Rows, n_rows: int) -> None:
        self.layout, self._float_type = like.layout, like.float_type
        self._owners = np.empty(n_rows // PAGE + 1, np.uint32)
        self._columns = {
            name: scratch(len(self._owners) * PAGE, column.dtype)
            for name, column in like.values.items()
        }
        self._cursors = np.zeros(0, np.uint32)
        self._n_pages = 0

    @property
    def is_full(self) -> bool:
        return self._n_pages == len(self._owners)

    def add(self, rows: Rows, groups: Array, n_groups: int) -> int:
        """Take complete rows, until one's code has no group or there is no room. Says how many."""
        if (short := 2 * n_groups - len(self._cursors)) > 0:
            self._cursors = np.pad(self._cursors, (0, short))
        places = np.empty(len(rows), np.uint32)
        assert rows.codes is not None
        done, self._n_pages = deal(
            rows.codes, groups, rows.classes, self._cursors, self._owners, self._n_pages, places
        )
        for name, pages in self._columns.items():
            put(getattr(rows, name), places[:done], pages)
        return done

    def sizes(self, n_groups: int) -> Array:
        """The most rows that each group may have here."""
        return PAGE * np.bincount(self._owners[: self._n_pages] // 2, minlength=n_groups)

    def runs(self) -> Iterator[tuple[slice, Rows, Array]]:
        """Runs of groups, with their rows by group, class and score, and each segment's offset."""
        owners, n_segments = self._owners[: self._n_pages], len(self._cursors)
        lengths = np.full(len(owners), PAGE)
        last, used = np.divmod(self._cursors, PAGE)
        lengths[last[used > 0]] = used[used > 0]
        order = owners.astype(np.min_scalar_type(n_segments)).argsort(kind="stable")
        first_pages = np.concatenate([[0], np.bincount(owners, minlength=n_segments).cumsum()])
        lengths = lengths[order]
        starts = np.concatenate([[0], lengths.cumsum()])[first_pages]
        for run in runs_of(starts[::2], _RUN):
            offsets = starts[2 * run.start : 2 * run.stop + 1] - starts[2 * run.start]
            span = slice(first_pages[2 * run.start], first_pages[2 * run.stop])
            columns = {name: np.empty(offsets[-1], c.dtype) for name, c in self._columns.items()}
            for name, pages in self._columns.items():
                collect(pages, order[span], lengths[span], columns[name])
            classes = (np.arange(len(offsets) - 1) % 2).astype(np.uint8).repeat(np.diff(offsets))
            rows = Rows.of_values(classes, columns, self._float_type)
            for start, stop in pairwise(offsets.tolist()):
                if stop - start > 1:
                    rows.sort(start, stop)
            yield run, rows, offsets
