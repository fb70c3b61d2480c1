"""Sketches a source's rows as they pass."""

import zlib
from collections.abc import Sequence

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.hashes import hash_integers, hash_rows, move_low_to_front
from rocstream.kernels.jit import Array
from rocstream.monitor.intake.scores import Scored
from rocstream.monitor.intake.times import Times
from rocstream.monitor.sketch import NO_LIMIT, SAMPLE_SIZE, Part, Sketch, lowest, span_of
from rocstream.monitor.store.session import ALL_TIME
from rocstream.state.slices import SliceKey, key_identity

_POINTS = 64


class SliceHasher:
    """A hash of each row's slice, whatever its key's spelling."""

    def __init__(self) -> None:
        self._keys: Sequence[SliceKey] = ()
        self._hashes = np.empty(0, np.uint32)

    def of(self, rows: Rows) -> Array | None:
        if rows.codes is None:
            return None
        if rows.keys is not self._keys:
            texts = (ascii(key_identity(key)).encode() for key in rows.keys)
            self._keys, self._hashes = rows.keys, np.array(list(map(zlib.crc32, texts)), np.uint32)
        return self._hashes.take(rows.codes)


class Sketcher:
    """One thread's share of a sketch."""

    def __init__(self) -> None:
        self.reach = ALL_TIME[0]  # the newest time, leaving strays aside
        self.n_labelled = self._variety = 0
        self._totals: list[tuple[list[int], Array]] = []  # for each of some windows
        self._sample, self._limit = np.empty(0, np.uint32), NO_LIMIT
        self._times: list[tuple[Array, int]] = []
        self._slices: set[int] = set()
        self._hashes = self._salts = np.empty(0, np.uint32)

    def add(self, scored: Scored, times: Times, slices: Array | None, ids: Array | None) -> None:
        rows, labels, (starts, codes) = scored
        if not self._totals or starts != self._totals[-1][0]:
            self._totals = [self._summed()] if len(self._totals) > _POINTS else self._totals
            self._salts = hash_integers(np.array(starts)).astype(np.uint32)
            self._totals.append((starts, np.zeros((len(starts), 3), np.int64)))
        if len(self._hashes) < len(rows):
            self._hashes = np.empty(len(rows), np.uint32)
        hashes, marks = self._hashes[: len(rows)], _marks(rows, slices, ids)
        totals = self._totals[-1][1]
        self.n_labelled += hash_rows(rows.scores, marks, labels, codes, self._salts, hashes, totals)
        some = slice(None, None, len(rows) // _POINTS + 1)
        if self._variety < _POINTS // 2:
            self._variety = max(self._variety, len(set(hashes[some].tolist())))
        self._slices.update([0] if slices is None else slices[some].tolist())
        # A limit that lets through twice a sample's worth spares sorting a whole batch.
        self._limit = min(self._limit, 2**33 * SAMPLE_SIZE // len(rows))
        if n_low := move_low_to_front(hashes, self._limit):
            self._sample = np.concatenate([self._sample, hashes[:n_low]])
        if len(self._sample) > 4 * SAMPLE_SIZE:
            self._sample, self._limit = lowest(self._sample, self._limit)
        self._times.append((times.sample, len(rows)))
        self.reach = max(self.reach, times.reach)

    def merged(self, other: "Sketcher") -> "Sketcher":
        self._totals += other._totals
        self._sample = np.concatenate([self._sample, other._sample])
        self._limit = min(self._limit, other._limit)
        self._times += other._times
        self._slices |= other._slices
        self.n_labelled += other.n_labelled
        self._variety, self.reach = max(self._variety, other._variety), max(self.reach, other.reach)
        return self

    def result(self) -> Sketch | None:
        if not self._times:
            return None
        starts, totals = self._totals[0] if len(self._totals) == 1 else self._summed()
        found = zip(starts, totals.tolist(), strict=True)
        parts = {start: Part(n, a % 2**32, b % 2**32) for start, (n, a, b) in found if n}
        sample, limit = lowest(self._sample, self._limit)
        span, slices = span_of(self._times)[None], frozenset(self._slices)
        return Sketch(parts, sample, limit, span, self.n_labelled, self._variety, slices)

    def _summed(self) -> tuple[list[int], Array]:
        starts, totals = map(np.concatenate, zip(*self._totals, strict=True))
        distinct, places = np.unique(starts, return_inverse=True)
        np.add.at(summed := np.zeros((len(distinct), 3), np.int64), places, totals)
        return distinct.tolist(), summed


def _marks(rows: Rows, slices: Array | None, ids: Array | None) -> Array | None:
    """One hash of all that tells rows apart beside their scores."""
    marks = [mark for mark in (slices, ids) if mark is not None]
    for place, amount in enumerate(rows.amounts):
        if amount is not None:
            with np.errstate(over="ignore"):
                bits = amount.astype(np.float32).view(np.uint32)
            marks.append(hash_integers(bits + np.int64(place << 32)))
    total: Array | None = None
    for mark in marks:
        narrow = mark.astype(np.uint32, copy=False)
        total = narrow if total is None else total + narrow
    return total
