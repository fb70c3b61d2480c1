"""Sources that have the same ids in the same order need no join, only a check that they do."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from threading import Condition, Lock

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.batch import Batch, Piece
from rocstream.columns.ids import id_hashes, of_one_type
from rocstream.columns.shuffle import Portion, Shuffle, portions
from rocstream.kernels.jit import Array
from rocstream.kernels.shuffle import has_repeats
from rocstream.sources.joins.sides import Side, joined_batch, joined_source
from rocstream.sources.source import Source
from rocstream.state.spill_file import Folder
from rocstream.state.state import Matches
from rocstream.threads import map_threads

_AHEAD = 8  # batches of a side that may wait for the others


class OutOfStep(Exception):
    """The sources need a real join after all."""


@dataclass
class _Cursor:
    batches: Iterator[Batch]
    decoded: deque[Batch] = field(default_factory=deque)
    is_busy: bool = False
    has_ended: bool = False


class _Abreast:
    """Threads share one. Each decodes whichever side is free and furthest behind."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._cursors = [_Cursor(filter(len, side.source.batches())) for side in sides]
        self._changed = Condition()

    def next_rows(self) -> list[Batch]:
        """As many rows of each side, or nothing at the end."""
        while isinstance(turn := self._turn(), _Cursor):
            batch = None
            try:
                batch = next(turn.batches, None)
            finally:
                with self._changed:
                    turn.decoded += [batch] if batch else []
                    turn.is_busy, turn.has_ended = False, batch is None
                    self._changed.notify_all()
        return turn

    def _turn(self) -> list[Batch] | _Cursor:
        cursors = self._cursors
        with self._changed:
            while not all(cursor.decoded for cursor in cursors):
                spent = [cursor.has_ended and not cursor.decoded for cursor in cursors]
                if all(spent):
                    return []
                if any(spent) and any(cursor.decoded for cursor in cursors):
                    raise OutOfStep
                free = [
                    c for c in cursors if not (c.is_busy or c.has_ended) and len(c.decoded) < _AHEAD
                ]
                if free:
                    (behind := min(free, key=lambda cursor: len(cursor.decoded))).is_busy = True
                    return behind
                self._changed.wait()
            whole = [cursor.decoded.popleft() for cursor in cursors]
            n_rows = min(map(len, whole))
            for cursor, batch in zip(cursors, whole, strict=True):
                if len(batch) > n_rows:
                    cursor.decoded.appendleft(batch.part(n_rows, len(batch)))
            self._changed.notify_all()
            return [batch.part(0, n_rows) if len(batch) > n_rows else batch for batch in whole]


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
        return joined_source(self._sides, self._pieces, self._matched)

    def close(self) -> None:
        self._hashes.close()

    def _pieces(self, threads: int) -> list[Piece]:
        abreast = _Abreast(self._sides)
        return [map(self._joined, iter(abreast.next_rows, [])) for _ in range(threads)]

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


def _may_repeat(portion: Portion) -> bool:
    return any(
        part.is_too_large or has_repeats(buffers.values(part.whole()[0][0]))
        for part in portion.within_limit()
    )
