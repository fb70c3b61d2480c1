"""Deals rows into parts by a hash, so that all rows of an id can be read together.

Parts stay in memory up to a limit, and then go to a temporary file.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import BATCH_ROWS
from rocstream.columns.buffers import wrap
from rocstream.kernels.jit import Array
from rocstream.kernels.shuffle import N_PARTS, order_by_part
from rocstream.state.spill_file import Folder, SpillFile
from rocstream.threads import runs_of, thread_count

_TOP_BYTE = 56
# Portions of this many rows stay in the cache, and up to this many bytes are never too many.
_PORTION_ROWS, _SMALL_PORTION = 1 << 16, 1 << 23
# Working on a portion takes several times its own size.
_HEADROOM = 8


class _Chunk(NamedTuple):
    rows: pa.RecordBatch  # by part
    starts: list[int]

    def of(self, parts: slice) -> pa.RecordBatch:
        start = self.starts[parts.start]
        return self.rows.slice(start, self.starts[parts.stop] - start)


class _Run(NamedTuple):
    schema: pa.Schema
    spans: Array  # each part's offset and size in the file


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
        self._chunks: list[_Chunk] = []
        self._runs: list[_Run] = []
        self._n_small = self._n_held = 0
        self.n_rows, self.n_bytes = np.zeros(N_PARTS, np.int64), np.zeros(N_PARTS)
        self._seen = np.zeros((N_PARTS, 2), np.uint64)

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
        for schema, spans in self._runs:
            for offset, size in spans[parts].tolist():
                if size:
                    yield pa.ipc.read_record_batch(self._file.read(offset, size), schema)
        yield from filter(len, (chunk.of(parts) for chunk in self._chunks))

    def has_several_hashes(self, part: int) -> bool:
        return bool(self._seen[part, 0] & self._seen[part, 1])

    def split(self, parts: slice) -> "Shuffle":
        """One part's rows, dealt by the next byte of their hashes."""
        limit = self.memory_limit // (2 * thread_count())
        finer = Shuffle(self._hashes_of, limit, self._folder, self._shift - 8)
        for rows in self.batches(parts):
            finer.add(rows)
        return finer

    def close(self) -> None:
        self._chunks = []
        self._file.close()

    def _deal(self, rows: pa.RecordBatch) -> None:
        seen = np.zeros_like(self._seen)
        order, starts = order_by_part(self._hashes_of(rows), self._shift, seen)
        chunk, sizes = _Chunk(rows.take(wrap(order)), starts.tolist()), np.diff(starts)
        n_bytes = chunk.rows.get_total_buffer_size()
        with self._lock:
            self._chunks.append(chunk)
            self._n_held += n_bytes
            self.n_rows += sizes
            self.n_bytes += sizes * (n_bytes / len(rows))
            self._seen |= seen
            if self._n_held <= self.memory_limit // 2:
                return
            # One half is written while the other fills, and if that is full too, all threads wait.
            self._writing.acquire()
            full, self._chunks, self._n_held = self._chunks, [], 0
        try:
            self._spill(full)
        finally:
            self._writing.release()

    def _spill(self, chunks: list[_Chunk]) -> None:
        while chunks:
            schema, spans = chunks[0].rows.schema, np.zeros((N_PARTS, 2), np.int64)
            alike = [c for c in chunks if c.rows.schema.equals(schema, check_metadata=True)]
            chunks = [c for c in chunks if not c.rows.schema.equals(schema, check_metadata=True)]
            for part in range(N_PARTS):
                pieces = [chunk.of(slice(part, part + 1)) for chunk in alike]
                # A part that one id fills is written as it lies, so that it reads back in pieces.
                if sum(map(len, pieces)) > BATCH_ROWS:
                    for piece in filter(len, pieces):
                        self._runs.append(_Run(schema, own := np.zeros_like(spans)))
                        own[part] = self._write(piece)
                elif len(rows := pa.concat_batches(pieces)):
                    spans[part] = self._write(rows)
            self._runs.append(_Run(schema, spans))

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

    def within_limit(self) -> Iterator["Portion"]:
        """Itself, or smaller ones. Only the rows of a single hash can still be too large."""
        if self.is_too_large and any(s.has_several_hashes(self.parts.start) for s in self.shuffles):
            for portion in portions([shuffle.split(self.parts) for shuffle in self.shuffles]):
                yield from portion.within_limit()
        else:
            yield self


def portions(shuffles: Sequence[Shuffle]) -> list[Portion]:
    """All rows, once they have been added, in portions that suit a thread."""
    for shuffle in shuffles:
        shuffle.settle()
    n_rows, n_bytes = (
        np.max([s.n_rows for s in shuffles], 0),
        np.sum([s.n_bytes for s in shuffles], 0),
    )
    room = sum(shuffle.memory_limit for shuffle in shuffles) // (_HEADROOM * thread_count())
    too_large = n_bytes > max(room, _SMALL_PORTION)
    runs = runs_of(np.append(0, n_rows.cumsum()), _PORTION_ROWS)
    alone = np.flatnonzero(too_large)
    cuts = np.unique([*(run.start for run in runs), *alone, *(alone + 1), N_PARTS]).tolist()
    return [
        Portion(shuffles, slice(start, stop), bool(too_large[start]))
        for start, stop in pairwise(cuts)
        if n_rows[start:stop].any()
    ]


def by_schema(batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """The same rows, in one batch for each schema."""
    alike: dict[bytes, list[pa.RecordBatch]] = defaultdict(list)
    schema, same = None, list[pa.RecordBatch]()
    for rows in batches:
        if schema is None or not rows.schema.equals(schema, check_metadata=True):
            schema = rows.schema
            same = alike[schema.serialize().to_pybytes()]
        same.append(rows)
    return [pa.concat_batches(own) if len(own) > 1 else own[0] for own in alike.values()]
