"""Keeps rows by id until their labels come, and labels until their rows do.

A histogram cannot give a row back, so a window whose labels changed is folded again from its rows.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.batch import Batch
from rocstream.columns.classes import LabelReader
from rocstream.columns.ids import Id, id_values, respelt
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import POSITIVE, UNLABELLED
from rocstream.monitor.calendar import now
from rocstream.monitor.intake.folding import WindowAccumulator
from rocstream.monitor.intake.scores import ScoreChecker, Scored, kept_columns
from rocstream.monitor.intake.sketching import SliceHasher
from rocstream.monitor.intake.times import Placed
from rocstream.monitor.store.kept import INHERITED, MATCHED, WAITING, Chunk, KeptRows
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.sources import UNRECORDED
from rocstream.monitor.window import EXCLUDED, Window

# In a chunk's labels, the bit of a row that does not count, since another has its id and slice.
_REPEAT = 128
_OUTDATED = 255  # and this one never will
# Of a batch's repeats, this many are looked up to see whether their scores agree.
_COMPARED = 24


class _Keys(NamedTuple):
    """Some rows of a chunk."""

    places: Array
    ids: list[Id]
    slices: Array | None


class Joiner:
    """The joins of one transaction. `finish` brings the windows up to date with them."""

    def __init__(self, session: Session, source: int = UNRECORDED) -> None:
        settings = session.settings
        self.counts = Counter[str]()
        # By the source that had the id first, about how many repeats have another score.
        self.conflicts = Counter[int]()
        self._session, self._kept, self._source = session, KeptRows(session), source
        # Kept rows have passed their checks, perhaps under other settings.
        lenient = replace(settings, options=replace(settings.options, missing="drop"))
        self._checker = ScoreChecker(lenient, LabelReader(settings.options))
        self._slices, self._first_row = SliceHasher(), session.fact("next_row", 0)
        self._n_own_conflicts, self._by_slice = 0, session.fact("ids_by_slice", False)
        self._relabelled, self._rescored = set[int](), set[int]()

    def admit(self, batch: Batch, scored: Scored, ids: pa.Array, slices: Array | None) -> Scored:
        """Keep a batch's rows, and return those that are new, with any labels that came early."""
        placed, size = scored.placed, len(batch)
        codes = np.zeros(size, np.int32) if placed.codes is None else placed.codes
        first = self._session.fact("next_row", 0)
        self._session.set_fact("next_row", first + size)
        by_window, numbers = codes.argsort(kind="stable"), np.empty(size, np.int64)
        numbers[by_window] = np.arange(first, first + size)

        # In the order of the index, each of its pages is visited once.
        by_id = buffers.values(buffers.compute().array_sort_indices(ids)).view(np.int64)
        values = id_values(ids.take(buffers.wrap(by_id)))
        stored = replace(batch, columns=kept_columns(batch) | {"id": ids})
        holders, labels = numbers.copy(), scored.labels.copy()
        with self._session.undoable() as undo:
            own = slices[by_id] if self._by_slice and slices is not None else None
            claimed = self._claim(_Keys(by_id, values, own), numbers[by_id], labels[by_id])
            holders[by_id], labels[by_id] = claimed
            self._write_chunks(stored, labels, placed, by_window, first)
            new = holders == numbers
            if self._compare(np.flatnonzero(~new), holders, scored, slices):
                undo()
                self._by_slice = True
                self._session.set_fact("ids_by_slice", True)
                self.index_again()
                return self.admit(batch, scored, ids, slices)
        scored = scored._replace(labels=labels)
        if new.all():
            return scored
        self.counts["n_repeated"] += size - int(new.sum())
        # A repeat may bring the label that the row lacked, but a retry must not undo a later one.
        self._relabel(holders[~new], labels[~new] - _REPEAT, overrule=False)
        return scored.where(new)

    def add_labels(self, ids: list[Id], labels: list[int], times: list[int] | None) -> None:
        """Of several for one id, the latest counts: by its time, and then by its place."""
        when = None
        if times is not None:
            order = np.argsort(times, kind="stable").tolist()
            ids, labels = [ids[i] for i in order], [labels[i] for i in order]
            when = dict(zip(ids, sorted(times), strict=True))
        latest = dict(zip(ids, labels, strict=True))
        known = self._kept.labels(list(latest))
        for id, was in known.items():
            if when and was.time is not None and when[id] < was.time:
                del latest[id]
        found, numbers = self._kept.rows_of(list(latest))
        self._relabel(numbers, np.array([latest[id] for id in found], np.uint8))
        waiting = {id: latest.pop(id) for id in latest.keys() - found}
        self._kept.put_labels(latest, when, MATCHED)
        self._kept.put_labels(waiting, when, WAITING)
        self.counts.update(
            n_labelled=len(latest),
            n_unmatched=len(waiting),
            n_repeated=len(ids) - len(latest) - len(waiting),
            newly_matched=len(latest) - len(known.keys() & latest.keys()),
            newly_unmatched=len(waiting) - len(known.keys() & waiting.keys()),
        )

    def remove(self, start: int, sources: Collection[int]) -> None:
        """Take these sources' rows out of a window. Their labels wait for other rows."""
        for chunk in self._kept.chunks_in(start):
            if chunk.source in sources:
                self._let_go(chunk, chunk.labels < _REPEAT)
                self._kept.delete(chunk)
        self._rescored.add(start)

    def overrule(self, starts: Collection[int], going: Collection[tuple[int, int]]) -> None:
        """Have this transaction's repeats in these windows take the place of the earlier rows.

        The parts that are `going`, each a window and a source, need no such care.
        """
        for own in (c for s in starts for c in self._kept.chunks_in(s) if self._is_own(c)):
            keys = self._keys(own, own.labels >= _REPEAT)
            holders = self._kept.numbers(keys.ids, keys.slices)
            holders = np.unique(holders[(holders >= 0) & (holders < self._first_row)])
            for chunk, places, _ in self._by_chunk(holders):
                if (chunk.start, chunk.source) in going:
                    continue
                outdated = np.zeros(len(chunk.labels), bool)
                outdated[places] = True
                self._let_go(chunk, outdated)
                self._kept.relabel(
                    chunk, np.where(outdated, _OUTDATED, chunk.labels).astype(np.uint8)
                )
                self._rescored.add(chunk.start)
                self.counts["n_replaced"] += len(places)
        self.conflicts = Counter({self._source: self._n_own_conflicts})

    def finish(self, starts: Collection[int] = ()) -> None:
        """`starts` are the windows that this transaction has added to."""
        if self._rescored:
            for start in sorted(self._rescored | set(starts)):
                self._count_repeats_set_free(start)
        for start in sorted(self._relabelled | self._rescored):
            accumulator = WindowAccumulator(self._session.settings.options)
            for chunk in self._kept.chunks_in(start):
                if (counted := chunk.labels < _REPEAT).any():
                    rows = self._checker.rows(self._kept.rows(chunk))
                    scored = Scored(rows, chunk.labels, Placed([start], None))
                    accumulator.add(scored if counted.all() else scored.where(counted))
            empty = Window.empty(self._session.settings.options)
            expired = self._session.load("expired", start) or empty
            window = expired.merged(accumulator.result().get(start, empty))
            if start in self._rescored:
                self._session.replace_window(start, window)
            else:
                self._session.relabel_window(start, window)

    def expire(self) -> None:
        """Let go of what has waited for `join_for`, both in event time and since it arrived."""
        session, settings = self._session, self._session.settings
        arrived = now() - settings.join_for
        ended = session.clock - settings.join_for - settings.window
        for start in self._kept.windows_idle(ended, arrived):
            self.forget(start)
            if window := session.load("window", start):
                session.save("expired", start, window)
        if lost := self._kept.expire_labels(arrived):
            session.set_fact("n_expired_labels", session.fact("n_expired_labels", 0) + lost)

    def forget(self, start: int, *, keep_labels: bool = False) -> None:
        """Delete the rows that are kept for a window."""
        for chunk in self._kept.chunks_in(start):
            keys = self._let_go(chunk, chunk.labels < _REPEAT, keep_labels=keep_labels)
            if not keep_labels:
                self._kept.delete_labels(keys.ids)
            self._kept.delete(chunk)

    def index_again(self) -> None:
        """Index all kept rows, and give them the labels that wait under another spelling."""
        self._kept.release_all()
        for chunk in self._kept.all_chunks():
            keys = self._keys(chunk, chunk.labels < _REPEAT)
            self._kept.number_new(keys.ids, keys.slices, chunk.first + keys.places)
        if waiting := self._kept.waiting_labels():
            ids, labels = map(list, zip(*waiting, strict=True))
            spelt = id_values(respelt(pa.array(list(map(str, ids)), pa.large_string()))[0])
            found = set(self._kept.rows_of(spelt)[0])
            moved = [new != old or new in found for new, old in zip(spelt, ids, strict=True)]
            self._kept.delete_labels(list(compress(ids, moved)))
            self.add_labels(list(compress(spelt, moved)), list(compress(labels, moved)), None)

    def _claim(self, keys: _Keys, numbers: Array, labels: Array) -> tuple[Array, Array]:
        """Give rows their ids where those are free. Returns who holds each id, and the labels."""
        holders = numbers
        if self._kept.number_new(keys.ids, keys.slices, numbers) < len(numbers):
            holders = self._kept.numbers(keys.ids, keys.slices)
        new = holders == numbers
        ids = keys.ids if new.all() else list(compress(keys.ids, new.tolist()))
        if known := self._kept.labels(ids):
            labels = labels.copy()
            for place in np.flatnonzero(new & (labels != EXCLUDED)).tolist():
                stored = known.get(keys.ids[place])
                if stored and (stored.standing != INHERITED or labels[place] == UNLABELLED):
                    labels[place] = stored.label
            self._kept.mark_matched([i for i, k in known.items() if 0 < k.standing < INHERITED])
            self._kept.delete_labels([i for i, k in known.items() if k.standing == INHERITED])
            n_early = sum(stored.standing == WAITING for stored in known.values())
            self.counts.update(newly_matched=n_early, newly_unmatched=-n_early)
        return holders, np.where(new, labels, labels + _REPEAT).astype(np.uint8)

    def _count_repeats_set_free(self, start: int) -> None:
        for chunk in reversed(self._kept.chunks_in(start)):  # the newest have the first claim
            repeats = (chunk.labels >= _REPEAT) & (chunk.labels <= _REPEAT + EXCLUDED)
            if repeats.any():
                keys, labels = self._keys(chunk, repeats), chunk.labels.copy()
                own = labels[keys.places] - _REPEAT
                labels[keys.places] = self._claim(keys, chunk.first + keys.places, own)[1]
                if n_freed := int((labels != chunk.labels).sum()):
                    self._kept.relabel(chunk, labels)
                    self._rescored.add(start)
                    if self._is_own(chunk):
                        self.counts.update(n_added=n_freed, n_repeated=-n_freed)

    def _let_go(self, chunk: Chunk, chosen: Array, *, keep_labels: bool = True) -> _Keys:
        keys = self._keys(chunk, chosen)
        self._kept.release(keys.ids, keys.slices)
        if keep_labels:
            pairs = zip(keys.ids, chunk.labels[keys.places].tolist(), strict=True)
            self._kept.bequeath(pair for pair in pairs if pair[1] <= POSITIVE)
        return keys

    def _keys(self, chunk: Chunk, chosen: Array) -> _Keys:
        places, batch = np.flatnonzero(chosen), self._kept.rows(chunk)
        ids = respelt(batch.columns["id"].take(buffers.wrap(places)))[0]
        slices = self._slices.of(self._checker.rows(batch)) if self._by_slice else None
        return _Keys(places, id_values(ids), None if slices is None else slices[places])

    def _is_own(self, chunk: Chunk) -> bool:
        return bool(chunk.first >= self._first_row)

    def _compare(
        self, repeats: Array, holders: Array, scored: Scored, slices: Array | None
    ) -> bool:
        """Whether repeats show that slices have their own scores for an id, as models do.

        If not, it counts those that have another score.
        """
        step = len(repeats) // _COMPARED + 1
        repeats = repeats[::step][holders[repeats[::step]].argsort()]
        conflicts, n_own, n_elsewhere = Counter[int](), 0, 0
        for chunk, places, span in self._by_chunk(holders[repeats]):
            theirs, mine = self._checker.rows(self._kept.rows(chunk)), repeats[span]
            scores = theirs.scores[places], scored.rows.scores[mine]
            differ = ~np.isclose(*scores, rtol=1e-4, atol=1e-6, equal_nan=True)
            conflicts[chunk.source] += (n_rows := step * int(differ.sum()))
            n_own += n_rows * self._is_own(chunk)
            if slices is not None and (their_slices := self._slices.of(theirs)) is not None:
                n_elsewhere += step * int((differ & (their_slices[places] != slices[mine])).sum())
        if n_elsewhere > max(len(holders) / 100, 1):
            return True
        self.conflicts += conflicts
        self._n_own_conflicts += n_own
        return False

    def _relabel(self, numbers: Array, labels: Array, *, overrule: bool = True) -> None:
        given = np.flatnonzero(labels <= POSITIVE)
        order = given[numbers[given].argsort(kind="stable")]
        labels = labels[order]
        for chunk, places, span in self._by_chunk(numbers[order]):
            held = chunk.labels.copy()
            free = held[places] <= UNLABELLED if overrule else held[places] == UNLABELLED
            held[places[free]] = labels[span][free]
            if (held != chunk.labels).any():
                self._kept.relabel(chunk, held)
                self._relabelled.add(chunk.start)

    def _by_chunk(self, numbers: Array) -> Iterator[tuple[Chunk, Array, slice]]:
        """For rising row numbers: each chunk, their places in it, and their span in `numbers`."""
        done = 0
        while done < len(numbers):
            chunk = self._kept.chunk_with(int(numbers[done]))
            stop = int(numbers.searchsorted(chunk.first + len(chunk.labels)))
            yield chunk, numbers[done:stop] - chunk.first, slice(done, stop)
            done = stop

    def _write_chunks(
        self, batch: Batch, labels: Array, placed: Placed, order: Array, first: int
    ) -> None:
        index = buffers.wrap(order)
        taken = {role: buffers.plain(c).take(index) for role, c in batch.columns.items()}
        labels = labels[order]
        sizes = [len(order)] if placed.codes is None else np.bincount(placed.codes)
        spans = pairwise([0, *np.cumsum(sizes).tolist()])
        for start, (begin, end) in zip(placed.starts, spans, strict=False):
            own = labels[begin:end]
            # A recorded source's repeats are kept, since they count once the first rows go.
            if len(own) and (self._source != UNRECORDED or (own < _REPEAT).any()):
                rows = replace(batch, columns={role: c[begin:end] for role, c in taken.items()})
                self._kept.add_chunk(Chunk(first + begin, start, self._source, own), rows)
