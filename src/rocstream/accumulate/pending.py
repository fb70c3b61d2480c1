"""A state with small batches waiting beside it, so that adding one costs little.

A ledger never changes. Replacing one by the next is the only step of an update that counts, so an
update that raises, or is interrupted, has changed nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rocstream.accumulate.accumulator import fold_held
from rocstream.columns.rows import Rows, SliceKey
from rocstream.errors import InputError
from rocstream.kernels.rows import mark_used
from rocstream.options import Options
from rocstream.state.labels import Labels
from rocstream.state.state import State

_MOST_ROWS, _MOST_BATCHES = 1 << 22, 1 << 13
# A bin, and the copies that merging makes of it.
_BYTES_A_BIN = 100


class Ledger(NamedTuple):
    state: State
    seen: Labels | None = None  # the labels, with those of the waiting rows
    waiting: tuple["Sequence[Rows]", object] | None = None  # the newest batches, then the rest
    n_batches: int = 0
    n_rows: int = 0
    new_keys: frozenset[SliceKey] = frozenset()

    @property
    def labels(self) -> Labels:
        return self.seen or self.state.labels

    def added(self, batches: Sequence[Rows], labels: Labels) -> "Ledger":
        state, options, keys = self.state, self.state.options, self.new_keys
        n_rows, n_batches = self.n_rows + sum(map(len, batches)), self.n_batches + len(batches)
        due = n_rows > _MOST_ROWS or n_batches > _MOST_BATCHES
        # Near a limit, fold at once, so that the update that passes it is the one that fails.
        if state.slices is not None:
            if new := _keys_of(batches) - keys - state.slices.places.keys():
                keys |= new
            due |= len(state.slices.keys) + len(keys) > options.max_slices
        if options.exact:
            due |= _size(state, n_rows) > options.memory_limit
        ledger = Ledger(state, labels, (batches, self.waiting), n_batches, n_rows, keys)
        return ledger.settled() if due else ledger

    def merged(self, other: State) -> "Ledger":
        return Ledger(_within_limit(self.settled().state.merged(other)))

    def settled(self) -> "Ledger":
        """This ledger with nothing waiting."""
        if self.waiting is None:
            return self
        batches: list[Rows] = []
        link: object = self.waiting
        while isinstance(link, tuple):
            newest, link = link
            batches += reversed(newest)
        folded = replace(fold_held(batches[::-1], self.state.options), labels=self.labels)
        return Ledger(_within_limit(self.state.merged(folded)))


class ExactFolder:
    """Folds a source exactly in memory, and raises at the limit."""

    def __init__(self, options: Options) -> None:
        self._ledger = Ledger(State.empty(options))

    def add(self, rows: Rows) -> None:
        self._ledger = self._ledger.added([rows.copy()], Labels())

    def result(self) -> State:
        return self._ledger.settled().state


def _within_limit(state: State) -> State:
    options = state.options
    if options.exact and _size(state, 0) > options.memory_limit:
        raise InputError(
            f"Keeping every distinct score would pass memory_limit ({options.memory_limit:,} "
            "bytes). Raise it, drop exact=True, or use evaluate_stream, which spills to disk."
        )
    return state


def _size(state: State, more_rows: int) -> int:
    """The most memory that an exact state can take after `more_rows`."""
    groups = [state.overall] if state.slices is None else [state.overall, state.slices.groups]
    return _BYTES_A_BIN * sum(int(group.histograms.sizes.sum()) + more_rows for group in groups)


def _keys_of(batches: Sequence[Rows]) -> set[SliceKey]:
    return {
        rows.keys[code]
        for rows in batches
        if rows.codes is not None
        for code in mark_used(rows.codes, len(rows.keys)).nonzero()[0].tolist()
    }
