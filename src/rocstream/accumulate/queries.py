"""Keeps rows until each query is whole, and then measures it. A query is a user's group."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from threading import Lock, get_ident

import numpy as np
import pyarrow as pa

from rocstream.accumulate.bucketed import bucket_ids
from rocstream.accumulate.exact import ExactScores, spill_for
from rocstream.columns.buffers import values, wrap
from rocstream.columns.rows import Rows
from rocstream.columns.shuffle import Portion, Shuffle, portions
from rocstream.kernels.hashes import hash_integers
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import N_QUERIES, QUERY_WIDTH
from rocstream.kernels.queries import WALK_WIDTH, falling_keys, walk_queries
from rocstream.kernels.rows import mark_used
from rocstream.kernels.shuffle import order_by_hash
from rocstream.options import Options
from rocstream.state.buckets import N_BUCKETS, bucket_width, narrowed
from rocstream.state.groups import Groups
from rocstream.state.slices import SliceKey, key_identity
from rocstream.state.spill_file import Folder
from rocstream.state.state import State
from rocstream.threads import map_threads, thread_count

_LEFT_OPEN = np.empty(0, np.int64)
_SPARE_BITS = 29  # that a float32 leaves empty in a float64


@dataclass(frozen=True, eq=False)
class QuerySums:
    """Sums by bucket. The buckets' owners are all rows, under the empty key, and the slices."""

    keys: Sequence[SliceKey]
    ids: Array
    sums: Array

    def merged(self, other: "QuerySums") -> "QuerySums":
        """For sums over different queries."""
        places = {key: place for place, key in enumerate(dict.fromkeys([*self.keys, *other.keys]))}
        theirs = other._ids_at(np.array([places[key] for key in other.keys]))
        ids = np.union1d(self.ids, theirs)
        sums = np.zeros((len(ids), QUERY_WIDTH))
        sums[ids.searchsorted(self.ids)] = self.sums
        sums[ids.searchsorted(theirs)] += other.sums
        return QuerySums(list(places), ids, sums)

    def added_to(self, state: State) -> State:
        """The state of the same rows."""

        def of(groups: Groups, owners: Array) -> Groups:
            assert groups.buckets is not None
            ids, buckets = self._ids_at(owners), groups.buckets
            sums, own = np.zeros((len(buckets.ids), QUERY_WIDTH)), ids >= 0
            places = buckets.ids.searchsorted(narrowed(ids[own], buckets.width))
            np.add.at(sums, places, self.sums[own])
            return groups.with_queries(sums)

        overall = of(state.overall, np.array([-1 if key else 0 for key in self.keys]))
        if (slices := state.slices) is not None:
            slices = replace(slices, groups=of(slices.groups, slices.places_of(self.keys)))
        return replace(state, overall=overall, slices=slices)

    def _ids_at(self, owners: Array) -> Array:
        ids: Array = owners[self.ids // N_BUCKETS] * N_BUCKETS + self.ids % N_BUCKETS
        return ids


class QueryAccumulator:
    """Takes rows from any thread. In a slice, a query is the part of it that lies there."""

    def __init__(self, options: Options, folder: Folder = None) -> None:
        self._options, self._folder, self._lock = options, folder, Lock()
        self._shuffle = Shuffle(lambda rows: values(rows["hash"]), options.memory_limit, folder)
        self._owners: dict[SliceKey, int] = {(): 0}
        self._last: dict[int, tuple[Sequence[SliceKey], Array]] = {}  # by thread: keys, and owners

    def add(self, rows: Rows) -> None:
        rows = rows.split()[0]
        assert rows.queries is not None
        self._keep(rows, rows.queries, None)
        if rows.codes is not None:
            owners = self._owners_of(rows.codes, rows.keys)
            # Hashed once, slice 1 of id 2 would be slice 2 of id 1.
            salts = hash_integers(hash_integers(owners.astype(np.int64)).view(np.int64))
            self._keep(rows, rows.queries ^ salts, owners)

    def result(self) -> QuerySums:
        """Once all rows have come."""
        ids = np.arange(len(self._owners) * N_BUCKETS)
        ids[N_BUCKETS:] = narrowed(ids[N_BUCKETS:], bucket_width(len(self._owners) - 1))
        ids, places = np.unique(ids, return_inverse=True)
        by_thread: dict[int, Array] = {}

        def measure(portion: Portion) -> None:
            if (sums := by_thread.get(get_ident())) is None:
                sums = by_thread[get_ident()] = np.zeros((len(ids), QUERY_WIDTH))
            for part in portion.within_limit():
                (self._walk_giant if part.is_too_large else _walk)(part, places, sums)

        with closing(self):
            map_threads(measure, portions([self._shuffle]))
        used = np.zeros(len(ids), bool)
        for sums in by_thread.values():
            used |= sums[:, N_QUERIES] > 0
        total = sum(
            (sums[used] for sums in by_thread.values()), np.zeros((used.sum(), QUERY_WIDTH))
        )
        return QuerySums(list(self._owners), ids[used], total)

    def close(self) -> None:
        self._shuffle.close()

    def _keep(self, rows: Rows, hashes: Array, owners: Array | None) -> None:
        marks = 2 * bucket_ids(rows, owners) + rows.classes
        columns = {"hash": hashes, "marks": marks if self._options.by else marks.astype(np.uint8)}
        self._shuffle.add(pa.record_batch({n: wrap(c) for n, c in (columns | rows.values).items()}))

    def _owners_of(self, codes: Array, keys: Sequence[SliceKey]) -> Array:
        known, owners = self._last.get(get_ident(), ((), _LEFT_OPEN))
        if keys is not known:
            self._last[get_ident()] = keys, (owners := np.full(len(keys), -1, np.int32))
        new = np.flatnonzero(mark_used(codes, len(keys)) & (owners < 0)).tolist()
        with self._lock:
            found = self._owners
            owners[new] = [found.setdefault(key_identity(keys[i]), len(found)) for i in new]
        return owners.take(codes)

    def _walk_giant(self, portion: Portion, places: Array, sums: Array) -> None:
        """A query that does not fit in memory is sorted on disk."""
        share = replace(self._options, memory_limit=self._options.memory_limit // thread_count())
        with closing(spill_for(share, self._folder)) as spill:
            scores, lowest = ExactScores(spill), len(places)
            for batch in portion.batches():
                columns = _columns([batch])
                lowest = min(lowest, int(columns["marks"].min()) >> 1)
                scores.add(Rows.of_values((columns["marks"] & 1).astype(np.uint8), columns, ""))
            walk = np.zeros(WALK_WIDTH)
            for rows, following in pairwise(chain(_ranges(scores), [None])):
                assert rows is not None
                marks, order = 2 * lowest + rows.classes.astype(np.int32), _downward(rows.scores)
                starts = np.array([0, len(rows)], np.uint32)
                ends = places if following is None else _LEFT_OPEN
                walk_queries(rows.scores, marks, *rows.amounts, order, starts, ends, walk, sums)


def _walk(portion: Portion, places: Array, sums: Array) -> None:
    columns = _columns(portion.whole())
    scores, amounts = columns["scores"], (columns.get("weights"), columns.get("counts"))
    ordered = order_by_hash(columns["hash"], _downward(scores))
    walk_queries(scores, columns["marks"], *amounts, *ordered, places, np.zeros(WALK_WIDTH), sums)


def _columns(batches: Sequence[pa.RecordBatch]) -> dict[str, Array]:
    found = {name: [values(rows[name]) for rows in batches] for name in batches[0].schema.names}
    return {name: np.concatenate(c) if len(c) > 1 else c[0] for name, c in found.items()}


def _ranges(scores: ExactScores) -> Iterator[Rows]:
    parts = (part for ranked in scores.ranges() for part in ranked.parts() if len(part))
    return (Rows.concatenate([part.negatives, part.positives]) for part in parts)


def _downward(scores: Array) -> Array:
    """The rows by falling score. Sorting integers takes half the time of `argsort`."""
    row_bits = len(scores).bit_length()
    keys = falling_keys(scores, row_bits)
    keys.sort()
    order: Array = keys.astype(np.uint32) & ((1 << row_bits) - 1)
    if scores.dtype == np.float64 or row_bits > _SPARE_BITS:  # the lost bits may have mattered
        falling = scores.take(order)
        if (falling[1:] > falling[:-1]).any():
            order = order.take((-falling).argsort(kind="stable"))
    return order
