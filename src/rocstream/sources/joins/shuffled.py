"""Joins sources in any order and of any size, with Arrow's hash table on one part at a time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import compress, permutations
from operator import not_
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.batch import Batch
from rocstream.columns.ids import id_hashes, of_one_type
from rocstream.columns.shuffle import Portion, Shuffle, by_schema, portions
from rocstream.kernels.jit import Array
from rocstream.kernels.rows import mark_used
from rocstream.kernels.shuffle import has_repeats
from rocstream.sources.joins.mismatches import Mismatches
from rocstream.sources.joins.sides import Side, joined_batch, joined_source
from rocstream.sources.request import PASSES
from rocstream.sources.source import Source
from rocstream.state.spill_file import Folder
from rocstream.state.state import Matches
from rocstream.threads import map_threads

_PORTION_ROWS = 1 << 15  # Arrow's hash table takes about 100 bytes for each


class _Rows(NamedTuple):
    """One side's rows in a portion."""

    kept: list[pa.RecordBatch]  # one for each schema
    filtered_out: list[pa.RecordBatch]  # only whether each failed each filter
    ids: pa.Array
    filtered_ids: pa.Array

    def failures(self) -> dict[str, Array]:
        roles = self.filtered_out[0].schema.names[1:] if self.filtered_out else []
        return {
            role: np.concatenate([buffers.values(rows[role]) for rows in self.filtered_out]) > 0
            for role in roles
        }


class ShuffledJoin:
    """`take` each side and add all its batches, and then read `source`. Close it to free the rows.

    With `has_labels`, the last side gives no score.
    """

    def __init__(
        self, unmatched: Collection[str], memory_a_side: int, folder: Folder, *, has_labels: bool
    ) -> None:
        self._unmatched, self._has_labels = unmatched, has_labels
        self._memory_a_side, self._folder = memory_a_side, folder
        self._sides: list[Side] = []
        self._shuffles: list[Shuffle] = []
        self._found = Mismatches([])
        self._choosing: set[str] | None = None

    def take(self, side: Side) -> Callable[[Batch], None]:
        """The next side. Any thread may hand its batches to the function that this returns."""
        self._sides.append(side)
        self._shuffles.append(Shuffle(lambda r: id_hashes(r[0]), self._memory_a_side, self._folder))
        return partial(self._add, side, self._shuffles[-1])

    def _add(self, side: Side, shuffle: Shuffle, batch: Batch) -> None:
        if (passes := side.passes(batch)) and not (kept := np.all([*passes.values()], 0)).all():
            # Their ids stay, so that the other sides' rows for them need not count as unmatched.
            rest = batch.where(~kept)
            rest = rest.where(side.has_id(rest))
            failed = {role: buffers.wrap(~mask) for role, mask in side.passes(rest).items()}
            shuffle.add(pa.record_batch({"id": side.ids(rest)} | failed))
            batch = batch.where(kept)
        columns = {role: buffers.plain(column) for role, column in side.values(batch).items()}
        shuffle.add(pa.record_batch({"id": side.ids(batch)} | columns))

    @property
    def source(self) -> Source:
        return joined_source(self._sides, self._pieces, self._matched)

    def close(self) -> None:
        for shuffle in self._shuffles:
            shuffle.close()

    def _pieces(self, threads: int) -> Iterator[Iterator[Batch]]:
        self._found, found = Mismatches(self._sides), portions(self._shuffles, _PORTION_ROWS)
        if self._choosing is None:
            filtered = found if any(side.filters for side in self._sides) else []
            self._choosing = set().union(*map_threads(self._choosing_in, filtered))
        size = self.source.size or 0
        return (self._batches(portion, size / len(found)) for portion in found)

    def _matched(self) -> Matches:
        return self._found.checked(self._unmatched, has_labels=self._has_labels)

    def _batches(self, portion: Portion, progress: float) -> Iterator[Batch]:
        for part in portion.within_limit():
            for batch in self._joined(part):
                batch.progress, progress = progress, 0
                yield batch

    def _read(self, portion: Portion) -> list[_Rows]:
        """Each side's, with ids of one type."""
        found = []
        for place in range(len(self._sides)):
            if portion.is_too_large:  # one id's repeats, which a few rows show as well as all
                own = by_schema(pa.concat_batches([rows[:2]]) for rows in portion.batches(place))
            else:
                own = portion.whole(place)
            is_out = [rows.schema.names[1].startswith(PASSES) for rows in own]
            found += [list(compress(own, map(not_, is_out))), list(compress(own, is_out))]
        ids = _concatenated([[rows[0] for rows in own] for own in found])
        return [_Rows(*found[i : i + 2], *ids[i : i + 2]) for i in range(0, len(found), 2)]

    def _choosing_in(self, portion: Portion) -> set[str]:
        """The filters that choose among the rows of one id, as that of a model in a long table.

        An id that fails only those is not left out on purpose: it lacks the row that was wanted.
        """
        found: set[str] = set()
        for rows in (rows for part in portion.within_limit() for rows in self._read(part)):
            if rows.filtered_out:
                has_another = _is_in(rows.filtered_ids, rows.ids)
                found |= {role for role, out in rows.failures().items() if out[has_another].any()}
        return found

    def _joined(self, portion: Portion) -> Iterator[Batch]:
        sides = self._read(portion)
        ids = [rows.ids for rows in sides]
        all_ids, places = _outer_join(ids)
        if (places < 0).any() or any(len(own) < len(all_ids) for own in ids):
            repeating = [place for place, own in enumerate(ids) if has_repeats(id_hashes(own))]
            if [place for place in repeating if self._found.add_repeats(place, ids[place])]:
                return
            used = buffers.wrap(kept := self._sort_out(all_ids, places >= 0, sides))
            all_ids, places = all_ids.filter(used), places[:, kept]
        else:
            self._found.add(Matches(len(all_ids)))
        yield from self._gathered(all_ids, [rows.kept for rows in sides], places)

    def _sort_out(self, ids: pa.Array, present: Array, sides: list[_Rows]) -> Array:
        """Count the ids by the sides that have them, and say which give a row."""
        matched = present.all(axis=0)
        lonely = ~matched
        for rows in sides:
            for role, failed in rows.failures().items():
                if role not in (self._choosing or ()):
                    passed = present[[role in side.filters for side in self._sides]].any(axis=0)
                    lonely &= passed | ~_is_in(ids, rows.filtered_ids.filter(buffers.wrap(failed)))
        unlabelled = lonely & present[:-1].all(axis=0) & self._has_labels
        counts = (int(rows.sum()) for rows in (matched, unlabelled, lonely & ~unlabelled))
        self._found.add(Matches(*counts))
        for has, lacks in permutations(range(len(present)), 2):
            if (rows := lonely & present[has] & ~present[lacks]).any():
                self._found.add_lonely(has, lacks, ids.filter(buffers.wrap(rows)))
        return np.asarray(matched | unlabelled if "negative" in self._unmatched else matched)

    def _gathered(
        self, ids: pa.Array, tables: list[list[pa.RecordBatch]], places: Array
    ) -> Iterator[Batch]:
        """A batch for each way to pair the sides' tables, whose column types differ."""
        starts = [np.cumsum([0, *map(len, own)]) for own in tables]
        if not len(ids):
            return
        ways = [(np.zeros(len(tables), int), ids, places)]
        if max(map(len, tables)) > 1 or (places[-1] < 0).any():
            kinds = np.array(
                [s.searchsorted(p, "right") - 1 for s, p in zip(starts, places, strict=True)]
            )
            codes = np.ravel_multi_index(tuple(kinds + 1), list(map(len, starts)))
            masks = [codes == code for code in np.unique(codes)]
            ways = [
                (kinds[:, m.argmax()], ids.filter(buffers.wrap(m)), places[:, m]) for m in masks
            ]
        for way, own_ids, rows in ways:
            columns: dict[str, pa.Array] = {}
            for i, (side, kind) in enumerate(zip(self._sides, way.tolist(), strict=True)):
                if kind < 0:  # rows without a label column are negative
                    blank = pa.nulls(len(own_ids), pa.string())
                    columns |= {role: blank for role in side.roles if role != "label"}
                else:
                    taken = buffers.wrap(rows[i] - np.int32(starts[i][kind]))
                    columns |= {role: tables[i][kind][role].take(taken) for role in side.roles}
            yield joined_batch(self._sides, own_ids, columns)


def _is_in(ids: pa.Array, others: pa.Array) -> Array:
    return buffers.values(buffers.compute().is_in(ids, others)).view(bool)


def _concatenated(runs: list[list[pa.Array]]) -> list[pa.Array]:
    """Each run of id columns as one, and all of one type."""
    alike = list(of_one_type([column for run in runs for column in run]))
    empty, columns = alike[0][:0], iter(alike)
    own = [[next(columns) for _ in run] or [empty] for run in runs]
    return [pa.concat_arrays(run) if len(run) > 1 else run[0] for run in own]


def _outer_join(ids: Sequence[pa.Array]) -> tuple[pa.Array, Array]:
    """The first side's ids and any others, and each one's place on each side or -1.

    `index_in` takes a quarter of the time of `Table.join`, and repeats cannot multiply its rows.
    """
    all_ids, places = ids[0], [np.arange(len(ids[0]), dtype=np.int32)]
    for own in ids[1:]:
        found = buffers.dense_codes(buffers.compute().index_in(all_ids, own), len(own))
        extra = np.flatnonzero(~mark_used(found, len(own) + 1)[:-1]).astype(np.int32)
        found = np.where(found < len(own), found, np.int32(-1))
        if len(extra):
            all_ids = pa.concat_arrays([all_ids, own.take(buffers.wrap(extra))])
            places = [np.pad(each, (0, len(extra)), constant_values=-1) for each in places]
        places.append(np.concatenate([found, extra]))
    return all_ids, np.array(places)
