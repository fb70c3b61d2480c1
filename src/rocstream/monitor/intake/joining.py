"""Keeps rows by id until their labels come, and labels until their rows do.

A histogram cannot give a row back, so a window whose labels changed is folded again from its rows.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.batch import Batch
from rocstream.columns.classes import LabelReader
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import POSITIVE, UNLABELLED
from rocstream.monitor.calendar import now
from rocstream.monitor.intake.folding import WindowAccumulator
from rocstream.monitor.intake.ids import id_column, id_values
from rocstream.monitor.intake.scores import ScoreChecker, Scored, without
from rocstream.monitor.intake.times import Placed
from rocstream.monitor.store.kept import Id, KeptRows
from rocstream.monitor.store.session import Session
from rocstream.monitor.window import Window

# In a chunk's labels, the mark of a row whose id had been seen before.
_REPEAT = 255


class Joiner:
    """The joins of one transaction. `finish` brings the windows up to date with them."""

    def __init__(self, session: Session) -> None:
        self.counts = Counter[str]()
        self._session, self._kept = session, KeptRows(session)
        self._relabelled: set[int] = set()

    def admit(self, batch: Batch, scored: Scored) -> Scored:
        """Keep a batch's rows, and return those that are new, with any labels that came early."""
        rows, labels, placed = scored
        column, size = self._ids(batch), len(rows)
        labels = np.full(size, UNLABELLED, np.uint8) if labels is None else labels.copy()
        codes = np.zeros(size, np.int32) if placed.codes is None else placed.codes
        first = self._session.fact("next_row", 0)
        self._session.set_fact("next_row", first + size)
        by_window, numbers = codes.argsort(kind="stable"), np.empty(size, np.int64)
        numbers[by_window] = np.arange(first, first + size)

        # In the order of the index, each of its pages is visited once.
        by_id = buffers.values(buffers.compute().array_sort_indices(column)).view(np.int64)
        ids = id_values(column.take(buffers.wrap(by_id)))
        if self._kept.number_new(ids, numbers[by_id].tolist()) < size:
            kept = np.empty(size, np.int64)
            kept[by_id] = self._numbers(ids)
        else:
            kept = numbers
        new = kept == numbers
        if early := self._kept.take_early_labels(ids):
            own = labels[by_id].tolist()
            labels[by_id] = [early.get(each, label) for each, label in zip(ids, own, strict=True)]
        self._write_chunks(batch, column, np.where(new, labels, _REPEAT), placed, by_window, first)
        if new.all():
            return Scored(rows, labels, placed)
        self.counts["n_repeated"] += size - int(new.sum())
        # A repeat may bring the label that the row lacked, but a retry must not undo a later one.
        self._relabel(kept[~new], labels[~new], overrule=False)
        return Scored(rows[new], labels[new], placed._replace(codes=codes[new]))

    def add_labels(self, batch: Batch, labels: Array) -> None:
        given = np.flatnonzero(labels <= POSITIVE)
        ids = id_values(self._ids(batch).take(buffers.wrap(given)))
        latest = dict(zip(ids, labels[given].tolist(), strict=True))
        ids, labels = list(latest), np.array(list(latest.values()), np.uint8)
        numbers = self._numbers(ids)
        found = numbers >= 0
        self._relabel(numbers[found], labels[found], overrule=True)
        arrived, early = now(), (ids[i] for i in np.flatnonzero(~found).tolist())
        self._kept.add_early_labels((i, latest[i], arrived) for i in early)
        matched = int(found.sum())
        self.counts.update(
            n_labelled=matched, n_unmatched=len(ids) - matched, n_repeated=len(given) - len(ids)
        )

    def finish(self) -> None:
        settings = self._session.settings
        checker = ScoreChecker(settings, LabelReader(settings.options))
        for start in sorted(self._relabelled):
            accumulator = WindowAccumulator(settings.options)
            for batch, labels in self._chunks(start):
                rows, kept = checker.rows(batch), labels != _REPEAT
                if not kept.all():
                    rows, labels = rows[kept], labels[kept]
                accumulator.add(rows, labels, Placed([start], None, start))
            expired = self._session.load("expired", start) or Window.empty(settings.options)
            self._session.replace_window(start, expired.merged(accumulator.result()[start]))

    def expire(self) -> None:
        """Let go of what has waited for `join_for`, both in event time and since it arrived."""
        session, settings = self._session, self._session.settings
        arrived = now() - settings.join_for
        ended = session.clock - settings.join_for - settings.window
        for start in self._kept.windows_idle(ended, arrived):
            self.forget(start)
            if window := session.load("window", start):
                session.save("expired", start, window)
        if lost := self._kept.expire_early_labels(arrived):
            session.set_fact("n_expired_labels", session.fact("n_expired_labels", 0) + lost)

    def forget(self, start: int) -> None:
        """Delete the rows that are kept for a window."""
        chunks = self._chunks(start)
        columns = (
            batch.columns["id"].filter(buffers.wrap(kind != _REPEAT)) for batch, kind in chunks
        )
        self._kept.forget(start, map(id_values, columns))

    def _ids(self, batch: Batch) -> pa.Array:
        return batch.read("id", self._session.settings.id, id_column)

    def _numbers(self, ids: list[Id]) -> Array:
        """The number of each id's row, or -1."""
        known = self._kept.numbers(ids)
        return np.array([known.get(each, -1) for each in ids], np.int64)

    def _relabel(self, numbers: Array, labels: Array, *, overrule: bool) -> None:
        given = np.flatnonzero(labels <= POSITIVE)
        order = given[numbers[given].argsort(kind="stable")]
        numbers, labels, done = numbers[order], labels[order], 0
        while done < len(numbers):
            first, start, before = self._kept.chunk_with(int(numbers[done]))
            stop = int(numbers.searchsorted(first + len(before)))
            held, places = np.frombuffer(before, np.uint8).copy(), numbers[done:stop] - first
            free = overrule | (held[places] == UNLABELLED)
            held[places[free]] = labels[done:stop][free]
            if (after := held.tobytes()) != before:
                self._kept.relabel_chunk(first, after)
                self._relabelled.add(start)
            done = stop

    def _write_chunks(
        self, batch: Batch, ids: pa.Array, labels: Array, placed: Placed, order: Array, first: int
    ) -> None:
        columns = without(batch.columns, "label", "time") | {"id": ids}
        taken = {role: buffers.plain(c).take(buffers.wrap(order)) for role, c in columns.items()}
        labels = labels[order]
        sizes = [len(order)] if placed.codes is None else np.bincount(placed.codes)
        spans, arrived = pairwise([0, *np.cumsum(sizes).tolist()]), now()
        for start, (begin, end) in zip(placed.starts, spans, strict=False):
            if (labels[begin:end] != _REPEAT).any():
                rows = replace(batch, columns={role: c[begin:end] for role, c in taken.items()})
                own = labels[begin:end].tobytes()
                self._kept.add_chunk(first + begin, start, arrived, own, rows.to_bytes())

    def _chunks(self, start: int) -> Iterator[tuple[Batch, Array]]:
        for rows, labels in self._kept.chunks(start):
            yield rows, np.frombuffer(labels, np.uint8)
