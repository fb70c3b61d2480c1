"""Sources that have the same ids in the same order need no join, only a check that they do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from threading import Lock

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.batch import Batch, Piece
from rocstream.columns.ids import id_hashes, of_one_type
from rocstream.columns.shuffle import Portion, Shuffle, portions
from rocstream.kernels.jit import Array
from rocstream.kernels.shuffle import has_repeats
from rocstream.sources.joins.sides import Side, joined_batch
from rocstream.sources.source import Source
from rocstream.state.spill_file import Folder
from rocstream.state.state import Matches
from rocstream.threads import map_threads


class OutOfStep(Exception):
    """The sources need a real join after all."""


class _Cursor:
    """A side's rows in order, for one thread at a time."""

    def __init__(self, side: Side) -> None:
        self.lock, self._batches = Lock(), filter(len, side.source.batches())
        self._rest: Batch | None = None

    def next_batch(self) -> Batch | None:
        rest, self._rest = self._rest, None
        return rest or next(self._batches, None)

    def take(self, n_rows: int) -> list[Batch]:
        taken = []
        while n_rows:
            if (batch := self.next_batch()) is None:
                raise OutOfStep
            if len(batch) > n_rows:
                batch, self._rest = batch.part(0, n_rows), batch.part(n_rows, len(batch))
            taken.append(batch)
            n_rows -= len(batch)
        return taken


class InStep:
    """Reads sides that can be read again. A pass raises `OutOfStep` unless ids agree and differ."""

    def __init__(self, sides: Sequence[Side], memory_limit: int, folder: Folder) -> None:
        self._sides = sides
        self._matches: Matches | None = None  # until a pass has checked the ids
        self._sizes: list[int] = []
        # Ids that rise cannot repeat, so each batch leaves only its range. Others leave a hash.
        self._ranges: list[tuple[int, int]] = []
        self._hashes = Shuffle(lambda rows: buffers.values(rows[0]), memory_limit, folder)
        self._rising: bool | None = None
        self._deciding = Lock()

    @property
    def source(self) -> Source:
        files = [file for side in self._sides for file in side.source.files]
        return Source(self._pieces, True, files, matched=self._matched)

    def close(self) -> None:
        self._hashes.close()

    def _pieces(self, threads: int) -> list[Piece]:
        cursors = [_Cursor(side) for side in self._sides]
        return [self._batches(cursors) for _ in range(threads)]

    def _batches(self, cursors: list[_Cursor]) -> Iterator[Batch]:
        while runs := _next_rows(cursors):
            ends = sorted({end for run in runs for end in accumulate(map(len, run))})
            for start, stop in pairwise([0, *ends]):
                yield self._joined([_part(run, start, stop) for run in runs])

    def _joined(self, parts: list[Batch]) -> Batch:
        pairs = list(zip(self._sides, parts, strict=True))
        masks: dict[str, Array] = {}
        for role, mask in (each for side, part in pairs for each in side.passes(part).items()):
            if (masks.setdefault(role, mask) != mask).any():
                raise OutOfStep
        progress = sum(part.progress for part in parts)
        if masks and not all(side.has_id(part).all() for side, part in pairs):
            raise OutOfStep  # a row that is filtered out needs no id
        ids, *others = of_one_type([side.ids(part) for side, part in pairs])
        if not all(map(ids.equals, others)):
            raise OutOfStep
        if self._matches is None:
            self._note(ids)
        if masks:
            kept = np.logical_and.reduce(list(masks.values()))
            ids, pairs = (
                ids.filter(buffers.wrap(kept)),
                [(s, part.where(kept)) for s, part in pairs],
            )
        self._sizes.append(len(ids))
        columns = {role: c for side, part in pairs for role, c in side.values(part).items()}
        return replace(joined_batch(self._sides, ids, columns), progress=progress)

    def _note(self, ids: pa.Array) -> None:
        numbers = None if self._rising is False else buffers.numbers(ids)
        rising = numbers is not None and bool((numbers[1:] > numbers[:-1]).all())
        with self._deciding:
            self._rising = rising if self._rising is None else self._rising
        if not self._rising:
            self._hashes.add(pa.record_batch([buffers.wrap(id_hashes(ids))], ["hash"]))
        elif numbers is not None and rising:
            self._ranges.append((numbers[0], numbers[-1]))
        else:
            raise OutOfStep

    def _matched(self) -> Matches:
        for side in self._sides:
            side.source.confirm()
        if self._matches is None:
            overlap = any(a[1] >= b[0] for a, b in pairwise(sorted(self._ranges)))
            if overlap or any(map_threads(_may_repeat, portions([self._hashes]))):
                raise OutOfStep
            self._matches = Matches(sum(self._sizes))
            self._hashes.close()
        return self._matches


def _next_rows(cursors: list[_Cursor]) -> list[list[Batch]]:
    """The first side's next batch and as many rows of the others, or nothing at the end.

    A thread takes the next side's lock before it lets go of one. So threads keep their order, and
    all sides decode at once.
    """
    held = cursors[0]
    held.lock.acquire()
    try:
        runs = [[first]] if (first := held.next_batch()) else []
        for cursor in cursors[1:]:
            cursor.lock.acquire()
            held, passed = cursor, held
            passed.lock.release()
            if first is not None:
                runs.append(cursor.take(len(first)))
            elif cursor.next_batch() is not None:
                raise OutOfStep
    finally:
        held.lock.release()
    return runs


def _part(run: list[Batch], start: int, stop: int) -> Batch:
    """Rows that lie in one of the batches, counting through them all."""
    for batch in run:
        if start < len(batch):
            break
        start, stop = start - len(batch), stop - len(batch)
    return batch if stop - start == len(batch) else batch.part(start, stop)


def _may_repeat(portion: Portion) -> bool:
    return any(
        part.is_too_large or has_repeats(buffers.values(part.whole()[0][0]))
        for part in portion.within_limit()
    )
