"""Sketches a source's rows as they pass."""

import zlib
from collections.abc import Sequence

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.hashes import hash_integers, hash_rows
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import POSITIVE
from rocstream.monitor.calendar import HOUR
from rocstream.monitor.intake.scores import Scored
from rocstream.monitor.intake.times import Times
from rocstream.monitor.sketch import NO_LIMIT, Part, Sketch, lowest, span_of
from rocstream.monitor.store.session import ALL_TIME
from rocstream.state.slices import SliceKey, key_identity

_POINTS = np.linspace(0, 1, 64)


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
        self._totals: dict[int, Array] = {}
        self._sample, self._limit = np.empty(0, np.uint32), NO_LIMIT
        self._times: list[tuple[Array, int]] = []
        self._n_labelled = self._variety = 0
        self._slices: set[int] = set()

    def add(self, scored: Scored, times: Times, slices: Array | None, ids: Array | None) -> None:
        rows, labels, (starts, codes) = scored
        salts = hash_integers(np.array(starts)).astype(np.uint32)
        hashes, totals = np.empty(len(rows), np.uint32), np.zeros((len(starts), 3), np.int64)
        hash_rows(rows.scores, _marks(rows, slices, ids), labels, codes, salts, hashes, totals)
        for place in np.flatnonzero(totals[:, 0]).tolist():
            self._totals[starts[place]] = totals[place] + self._totals.get(starts[place], 0)
        if len(low := hashes[hashes < self._limit]):
            self._sample, self._limit = lowest(np.concatenate([self._sample, low]), self._limit)
        some = slice(None, None, len(hashes) // len(_POINTS) + 1)
        self._variety = max(self._variety, len(set(hashes[some].tolist())))
        self._n_labelled += int(np.count_nonzero(labels <= POSITIVE))
        self._slices.update([0] if slices is None else slices[some].tolist())
        sample = times.sample()
        self._times.append((sample, len(rows)))
        self.reach = max(self.reach, _reach(times, sample))

    def merged(self, other: "Sketcher") -> "Sketcher":
        for start, totals in other._totals.items():
            self._totals[start] = totals + self._totals.get(start, 0)
        both, limit = np.concatenate([self._sample, other._sample]), min(self._limit, other._limit)
        self._sample, self._limit = lowest(both[both < limit], limit)
        self._times += other._times
        self._slices |= other._slices
        self._n_labelled += other._n_labelled
        self._variety, self.reach = max(self._variety, other._variety), max(self.reach, other.reach)
        return self

    def result(self) -> Sketch | None:
        if not self._times:
            return None
        times = [np.interp(_POINTS * (len(t) - 1), np.arange(len(t)), t) for t, _ in self._times]
        weights = np.repeat([n / len(_POINTS) for _, n in self._times], len(_POINTS))
        parts = {start: Part.sum([Part(*t.tolist())]) for start, t in self._totals.items()}
        span = span_of(np.concatenate(times), weights)[None]
        return Sketch(
            parts,
            self._sample,
            self._limit,
            span,
            self._n_labelled,
            self._variety,
            frozenset(self._slices),
        )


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


def _reach(times: Times, sample: Array) -> int:
    """The newest time that is not far ahead of nearly all others."""
    few = len(sample) // 16
    fence = sample[-1 - few] + max(sample[-1 - few] - sample[few], HOUR)
    if sample[-1] <= fence:
        return times.newest
    return int(times.ticks[times.ticks <= fence * times.per_second].max()) // times.per_second
