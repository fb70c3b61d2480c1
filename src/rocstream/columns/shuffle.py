"""Deals rows into parts by a hash, so that all rows of an id can be read together.

Parts stay in memory up to a limit, and then go to a temporary file.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import BATCH_ROWS, gathered
from rocstream.columns.buffers import wrap
from rocstream.kernels.jit import Array
from rocstream.kernels.shuffle import N_PARTS, order_by_part
from rocstream.state.spill_file import Folder, SpillFile
from rocstream.threads import runs_of, thread_count

_TOP_BYTE = 56
# Portions of this many rows stay in the cache, and up to this many bytes are never too many.
_PORTION_ROWS, _SMALL_PORTION = 1 << 17, 1 << 23
# Working on a portion takes several times its own size.
_HEADROOM = 8


class _Chunk(NamedTuple):
    rows: pa.RecordBatch  # by part
    starts: list[int]


class Shuffle:
    """Any thread may add batches, of any schemas without dictionaries. Close it to free them."""

    def __init__(
        self,
        hashes_of: Callable[[pa.RecordBatch], Array],
        memory_limit: int,
        folder: Folder,
        shift: int = _TOP_BYTE,
    ) -> None:
        self._hashes_of, self.memory_limit, self._folder = hashes_of, memory_limit, folder
        self._shift, self._file = shift, SpillFile(folder)
        self._lock, self._writing = Lock(), Lock()
        self._small: list[pa.RecordBatch] = []
        self._chunks: dict[pa.Schema, list[_Chunk]] = defaultdict(list)
        # For each run of rows in the file, each part's offset and size.
        self._runs: dict[pa.Schema, list[Array]] = defaultdict(list)
        self._n_small = self._n_held = 0
        self.n_rows, self.n_bytes = np.zeros(N_PARTS, np.int64), np.zeros(N_PARTS)

    def add(self, rows: pa.RecordBatch) -> None:
        if len(rows) >= BATCH_ROWS // 2:
            self._deal(rows)
        elif len(rows):
            with self._lock:
                self._small.append(pa.concat_batches([rows]))  # a copy: a stream may reuse its own
                self._n_small += len(rows)
            if self._n_small >= BATCH_ROWS // 2:
                self.settle()

    def settle(self) -> None:
        """Deal the small batches that have waited for company."""
        with self._lock:
            small, self._small, self._n_small = self._small, [], 0
        for rows in by_schema(small):
            self._deal(rows)

    def batches(self, parts: slice) -> Iterator[pa.RecordBatch]:
        for schema in self._runs | self._chunks:
            yield from self._read(schema, parts)

    def whole(self, parts: slice) -> list[pa.RecordBatch]:
        found = (list(self._read(schema, parts)) for schema in self._runs | self._chunks)
        return [pa.concat_batches(own) for own in found if own]

    def has_several_hashes(self, parts: slice) -> bool:
        hashes = map(self._hashes_of, self.batches(parts))
        first = next(hashes, np.zeros(1))
        return any((each != first[0]).any() for each in chain([first], hashes))

    def split(self, parts: slice) -> "Shuffle":
        """One part's rows, dealt by the next byte of their hashes."""
        limit = self.memory_limit // (2 * thread_count())
        finer = Shuffle(self._hashes_of, limit, self._folder, self._shift - 8)
        for rows in self.batches(parts):
            finer.add(rows)
        return finer

    def close(self) -> None:
        self._chunks.clear()
        self._file.close()

    def _deal(self, rows: pa.RecordBatch) -> None:
        order, starts = order_by_part(self._hashes_of(rows), self._shift)
        chunk, sizes = _Chunk(rows.take(wrap(order)), starts.tolist()), np.diff(starts)
        n_bytes = chunk.rows.get_total_buffer_size()
        with self._lock:
            self._chunks[rows.schema].append(chunk)
            self._n_held += n_bytes
            self.n_rows += sizes
            self.n_bytes += sizes * (n_bytes / len(rows))
            if self._n_held <= self.memory_limit // 2:
                return
            # One half is written while the other fills, and if that is full too, all threads wait.
            self._writing.acquire()
            full, self._chunks, self._n_held = self._chunks, defaultdict(list), 0
        try:
            for schema, chunks in full.items():
                self._runs[schema] += self._spilt(chunks)
        finally:
            self._writing.release()

    def _read(self, schema: pa.Schema, parts: slice) -> Iterator[pa.RecordBatch]:
        for run in self._runs.get(schema, ()):
            for offset, size in run[parts].tolist():
                if size:
                    yield pa.ipc.read_record_batch(self._file.read(offset, size), schema)
        yield from _pieces(self._chunks.get(schema, ()), parts.start, parts.stop)

    def _spilt(self, chunks: list[_Chunk]) -> list[Array]:
        runs = [np.zeros((N_PARTS, 2), np.int64)]
        for part in range(N_PARTS):
            # A part that one id fills takes several runs, so that it can be read back in pieces.
            pieces = gathered(_pieces(chunks, part, part + 1), type, BATCH_ROWS)
            for i, own in enumerate(pieces):
                runs += [np.zeros_like(runs[0])] if i == len(runs) else []
                runs[i][part] = self._write(pa.concat_batches(own))
        return runs

    def _write(self, rows: pa.RecordBatch) -> tuple[int, int]:
        data = rows.serialize()
        return self._file.append(data), len(data)


class Portion(NamedTuple):
    """The same neighbouring parts of one or more shuffles."""

    shuffles: Sequence[Shuffle]
    parts: slice
    is_too_large: bool

    def batches(self, side: int = 0) -> Iterator[pa.RecordBatch]:
        return self.shuffles[side].batches(self.parts)

    def whole(self, side: int = 0) -> list[pa.RecordBatch]:
        """In one batch for each schema."""
        return self.shuffles[side].whole(self.parts)

    def within_limit(self) -> Iterator["Portion"]:
        """Itself, or smaller ones. Only the rows of a single hash can still be too large."""
        if self.is_too_large and any(s.has_several_hashes(self.parts) for s in self.shuffles):
            for portion in portions([shuffle.split(self.parts) for shuffle in self.shuffles]):
                yield from portion.within_limit()
        else:
            yield self


def portions(shuffles: Sequence[Shuffle], size: int = _PORTION_ROWS) -> list[Portion]:
    """All rows, once they have been added, in portions of about `size` rows or of one part."""
    for shuffle in shuffles:
        shuffle.settle()
    n_rows = np.max([shuffle.n_rows for shuffle in shuffles], axis=0)
    n_bytes = np.sum([shuffle.n_bytes for shuffle in shuffles], axis=0)
    room = sum(shuffle.memory_limit for shuffle in shuffles) // (_HEADROOM * thread_count())
    too_large = n_bytes > max(room, _SMALL_PORTION)
    runs = runs_of(np.append(0, n_rows.cumsum()), size)
    alone = np.flatnonzero(too_large)
    cuts = np.unique([*(run.start for run in runs), *alone, *(alone + 1), N_PARTS]).tolist()
    return [
        Portion(shuffles, slice(start, stop), bool(too_large[start]))
        for start, stop in pairwise(cuts)
        if n_rows[start:stop].any()
    ]


def by_schema(batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """The same rows, in one batch for each schema."""
    alike = defaultdict(list)
    for rows in batches:
        alike[rows.schema].append(rows)
    return [pa.concat_batches(own) for own in alike.values()]


def _pieces(chunks: Iterable[_Chunk], first: int, stop: int) -> list[pa.RecordBatch]:
    return [
        rows.slice(at[first], at[stop] - at[first]) for rows, at in chunks if at[first] < at[stop]
    ]
