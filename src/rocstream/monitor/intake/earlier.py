"""Finds the earlier sources that new rows may bear on, and keeps their records true."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rocstream.monitor.intake.listing import Listing, folder_of, partition_of
from rocstream.monitor.intake.rewrites import Earlier, OnRewrite, Verdict, together
from rocstream.monitor.sketch import Part, Sketch
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.sources import UNRECORDED, Record, SourcesRead

# A small file among more neighbours than this is compared only with the likeliest of them.
_MOST_COMPARED = 64
_MOST_SUCCESSORS = 100


class Neighbours(NamedTuple):
    counted: list[Earlier]
    repeats: list[Earlier]  # whose rows are counted from other sources


class EarlierSources:
    def __init__(self, session: Session, listing: Listing) -> None:
        self._session, self._listing = session, listing
        self._sources = SourcesRead(session, "scores")

    def around(
        self, new: Sketch, names: Sequence[str] | None, known: Sequence[Record]
    ) -> Neighbours:
        """The sources that new rows overwrite and, unless `names` is None, those in their time.

        Rows from files, which `names` has, are compared only with files.
        """
        found = [] if names is None else self._sources.overlapping(new, batches=not names)
        if len(found) > _MOST_COMPARED and sum(r.n_rows or 0 for r, _ in found) > 8 * new.n_rows:
            total = Part.sum(new.parts.values()).total
            likely = (f for f in found if f[1] % 2**32 == total or self._listing.is_gone(f[0]))
            found = [*likely, *found[-_MOST_COMPARED:]]
        records = {record.number: record for record in (*(r for r, _ in found), *known)}
        folders, neighbours = set(map(folder_of, names or ())), Neighbours([], [])
        for record in records.values():
            if (sketch := self._sources.sketch(record.number)) and sketch.parts:
                overwritten = record in known
                gone = overwritten or self._listing.is_gone(record)
                beside = record.name is None or folder_of(record.name) in folders
                old = Earlier(record, sketch, overwritten, gone, beside)
                (neighbours.counted if record.counted else neighbours.repeats).append(old)
        return neighbours

    def cleared_in_order(self, gone: Sequence[Earlier]) -> bool:
        """Whether files seem to be deleted from the oldest on, up to these."""
        first, any_older = min(old.sketch.middle for old in gone), False
        for record in self._sources.counted_files_before(first):
            if self._listing.as_it_was(record):
                return False
            any_older = True
        if any_older:
            return True
        # They were the first to come. A partition is there to be overwritten.
        if all("=" in folder_of(old.record.name or "").rpartition("/")[2] for old in gone):
            return False
        others = self._sources.counted_files_before(math.inf)
        return not any(map(self._listing.as_it_was, others))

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
        gone = [record for record in files if self._listing.is_gone(record)]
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
        return {(start, UNRECORDED) for start, n in sizes if 10 * new.parts[start].n_rows >= n}

    def unsketched_twin(self, name: str, digest: bytes) -> Record | None:
        """A file from a store of schema 1 with the same bytes and partition keys."""
        twins = (record for record in self._sources.with_digest(digest) if not record.sketched)
        return next((r for r in twins if partition_of(r.name or "") == partition_of(name)), None)

    def retire(self, verdict: Verdict, neighbours: Neighbours) -> None:
        """Once the windows are without the replaced parts."""
        sources, superseded = self._sources, []
        sources.remove_parts(part for part in verdict.replaced if part[1] == UNRECORDED)
        for record in verdict.unsketched:
            sources.delete(record.number)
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

    def note_successor(self, number: int, new: Sketch, neighbours: Neighbours) -> None:
        """A correction may be written before the files that it corrects are deleted."""
        staying = [old for old in neighbours.counted if old.beside and not old.gone]
        for olds in [staying, *([old] for old in staying)] if staying else ():
            if new.has_the_times_of(together(olds)):
                noted = [
                    *self._session.fact("successors", []),
                    [number, *(o.record.number for o in olds)],
                ]
                self._session.set_fact("successors", noted[-_MOST_SUCCESSORS:])
                return

    def succeeded(self) -> list[Earlier]:
        """The files that have gone since their successors came."""
        found, listing = dict[int, Earlier](), self._listing
        for numbers in self._session.fact("successors", []):
            records = [
                r for r in map(self._sources.numbered, numbers) if r and r.counted and r.name
            ]
            if len(records) < len(numbers) or not listing.as_it_was(records[0]):
                continue
            if all(r.name not in listing.files and listing.is_gone(r) for r in records[1:]):
                sketches = ((r, self._sources.sketch(r.number)) for r in records[1:])
                gone = [Earlier(r, sketch, False, True, True) for r, sketch in sketches if sketch]
                if not self.cleared_in_order(gone):
                    found |= {old.record.number: old for old in gone}
        return list(found.values())
