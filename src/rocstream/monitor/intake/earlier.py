"""Finds the earlier sources that new rows may bear on, and keeps their records true."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rocstream.monitor.intake.likeness import Earlier, meets, together
from rocstream.monitor.intake.listing import Listing, folder_of, partition_of
from rocstream.monitor.intake.rewrites import OnRewrite, Verdict
from rocstream.monitor.sketch import Part, Sketch
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.sources import UNRECORDED, Record, SourcesRead

# A small file among more neighbours than this is compared only with the likeliest of them.
_MOST_COMPARED = 32


class Neighbours(NamedTuple):
    counted: list[Earlier]
    repeats: list[Earlier]  # whose rows are counted from other sources


class EarlierSources:
    def __init__(self, session: Session, listing: Listing) -> None:
        self._session, self.listing = session, listing
        self._sources = SourcesRead(session, "scores")
        self._sketches: dict[tuple[Record, int], Sketch | None] = {}

    def around(
        self, new: Sketch, names: Sequence[str] | None, known: Sequence[Record]
    ) -> Neighbours:
        """The sources that new rows overwrite and, unless `names` is None, those in their time.

        Rows from files, which `names` has, are compared only with files.
        """
        found = [] if names is None else self._sources.overlapping(new, batches=not names)
        if len(found) > _MOST_COMPARED and sum(r.n_rows or 0 for r, _ in found) > 8 * new.n_rows:
            total = Part.sum(new.parts.values()).total
            likely = (f for f in found if f[1] % 2**32 == total or self.listing.is_gone(f[0]))
            found = [*likely, *found[-_MOST_COMPARED:]]
        records = {record.number: record for record in (*(r for r, _ in found), *known)}
        folders, neighbours = set(map(folder_of, names or ())), Neighbours([], [])
        version = self._session.removals() if records else 0
        for record in records.values():
            if (sketch := self._sketch(record, version)) and sketch.parts:
                overwritten = record in known and not record.departed
                gone = record in known or self.listing.is_gone(record)
                beside = record.name is None or folder_of(record.name) in folders
                old = Earlier(
                    record, sketch, overwritten, gone, beside and bool(sketch.slices & new.slices)
                )
                (neighbours.counted if record.counted else neighbours.repeats).append(old)
        return neighbours

    def _sketch(self, record: Record, version: int) -> Sketch | None:
        """The shards of one partition are each other's neighbours, time after time."""
        if len(self._sketches) > 4 * _MOST_COMPARED:
            self._sketches.clear()
        if (record, version) not in self._sketches:
            self._sketches[record, version] = self._sources.sketch(record.number)
        return self._sketches[record, version]

    def cleared_in_order(self, gone: Sequence[Earlier], later: Sequence[Earlier] = ()) -> bool:
        """Whether files seem to be deleted from the oldest on, up to these."""
        if self.listing.is_table:
            return False
        first, sources = min(old.sketch.middle for old in gone), self._sources
        if any(map(self.listing.as_it_was, sources.in_place_before(first))):
            return False
        if sources.has_counted_before(first):
            return True
        # They were the first, so it takes a later file that stays to show that this is no inbox.
        others, new = sources.in_place_before(math.inf), [old.record for old in later]
        return not any(self.listing.as_it_was(record) for record in others if record not in new)

    def beside_unrecorded(
        self, new: Sketch, known: Sequence[Record], names: Sequence[str], on_rewrite: OnRewrite
    ) -> Verdict:
        """What new files do to the rows from a store of schema 1.

        Of those rows, only their number in each window and in each file is known.
        """
        until = self._session.fact("unsketched_until")
        if until is None or on_rewrite == "add" or new.rows_before(until + 1) < new.n_rows / 4:
            return Verdict()
        if not (sizes := self._sources.unrecorded_rows(new.parts)):
            return Verdict()
        files = self._sources.unsketched_files()
        gone = [record for record in files if self.listing.is_gone(record)]
        equal = all(new.parts[start].n_rows == n for start, n in sizes.items())
        if not (gone or equal):
            return Verdict()
        own, folders = [r for r in gone if r in known], set(map(folder_of, names))
        beside = [record for record in gone if folder_of(record.name or "") in folders]
        choices = [own, beside, gone] if equal or len(gone) < len(files) else [own]
        for records in choices:
            if sum(record.n_rows or 0 for record in records) == sum(sizes.values()):
                return Verdict({(start, UNRECORDED) for start in sizes}, unsketched=records)
        if on_rewrite == "replace":
            return Verdict(self.unrecorded_parts(new))
        return Verdict(doubt="may repeat rows that were read before the store was upgraded")

    def unrecorded_parts(self, new: Sketch) -> set[tuple[int, int]]:
        """Those in the windows where the new source has more than a few late rows."""
        sizes = self._sources.unrecorded_rows(new.parts).items()
        return {(start, UNRECORDED) for start, n in sizes if new.stands_for(start, n)}

    def unsketched_twin(self, name: str, digest: bytes) -> Record | None:
        """A file from a store of schema 1 with the same bytes and partition keys."""
        twins = (record for record in self._sources.with_digest(digest) if not record.sketched)
        return next((r for r in twins if partition_of(r.name or "") == partition_of(name)), None)

    def retire(self, verdict: Verdict, neighbours: Neighbours) -> None:
        """Once the windows are without the replaced parts."""
        sources, superseded = self._sources, []
        self._session.note_removal()
        sources.remove_parts(part for part in verdict.replaced if part[1] == UNRECORDED)
        for record in verdict.unsketched:
            sources.delete(record.number)
        if not verdict.unsketched and any(source == UNRECORDED for _, source in verdict.replaced):
            sources.mark_unsketched_due()  # some may have had rows there too
        for old in neighbours.counted:
            parts, number = old.parts(), old.record.number
            if not parts <= verdict.replaced:
                sources.remove_parts(parts & verdict.replaced)
                continue
            sources.stop_counting(number)
            if not parts <= verdict.repeated:
                superseded.append(old)
            elif old.overwritten:
                sources.delete(number)
        before = together(superseded) if superseded else None
        outdated = [old for old in neighbours.repeats if before and before.could_hold(old.sketch)]
        for old in (*superseded, *outdated):
            sources.remove_parts(old.parts())
            if old.gone:
                sources.delete(old.record.number)

    def successors_of(self, gone: Record) -> tuple[Verdict, Neighbours]:
        """A rewrite may have been added beside the files that it replaces, before they went."""
        sketch, name = self._sources.sketch(gone.number), gone.name or ""
        if not (sketch and sketch.parts):
            return Verdict(), Neighbours([], [])
        later = [
            old
            for old in self.around(sketch, [name], []).counted
            if old.beside and not old.gone and old.record.number > gone.number
            if meets(sketch, old.sketch)
        ]
        if not later:
            return Verdict(), Neighbours([], [])
        new, first = together(later), min(old.record.number for old in later)
        neighbours = self.around(new, [name], [])
        olds = [o for o in neighbours.counted if o.gone and o.beside and o.record.number < first]
        olds = [old for old in olds if meets(new, old.sketch)]
        if not olds or _sizes(together(olds)) != _sizes(new):
            return Verdict(), neighbours
        # Where files are deleted in order anyway, it takes the very same rows, dealt anew.
        is_dealt_anew = len(later) + len(olds) > 2 and together(olds).parts == new.parts
        if self.cleared_in_order(olds, later) and not is_dealt_anew:
            return Verdict(), neighbours
        return Verdict(set().union(*(old.parts() for old in olds))), neighbours


def _sizes(sketch: Sketch) -> dict[int, int]:
    return {start: part.n_rows for start, part in sketch.parts.items()}
