"""Carries out a verdict: takes out the parts that it replaces, and puts a source's rows in."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from rocstream.errors import InputError
from rocstream.monitor.clock import Delivery, advance_clock, set_clock
from rocstream.monitor.intake.earlier import EarlierSources, Neighbours
from rocstream.monitor.intake.parts import Parts
from rocstream.monitor.intake.reading import Reading, open_file, read_again
from rocstream.monitor.intake.rewrites import OnRewrite, Verdict
from rocstream.monitor.intake.update import Update, add_to
from rocstream.monitor.sketch import Sketch
from rocstream.monitor.store.arrivals import note_arrival
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.sources import SourcesRead
from rocstream.sources.files import File
from rocstream.sources.source import format_of

# Past this share of a source's rows, ids that come again with other scores are no mere retries.
_MOST_CONFLICTS = 0.2


def held(name: str, reason: str, remedy: str) -> InputError:
    return InputError(f"{name} was not added, since it {reason}. {remedy}.")


@dataclass
class Change:
    session: Session
    name: str  # of the new source, for messages
    verdict: Verdict
    neighbours: Neighbours
    on_rewrite: OnRewrite
    earlier: EarlierSources
    delivery: Delivery

    def __post_init__(self) -> None:
        self._sources = SourcesRead(self.session, "scores")

    def windows(self, new: Sketch) -> tuple[int, int]:
        """The first and the last that any verdict on these rows may change."""
        gone = (old.sketch for old in self.neighbours.counted if old.gone)
        starts = [start for sketch in (new, *gone) for start in sketch.parts]
        return min(starts), max(starts)

    def needs_reading_again(self) -> bool:
        return bool(Parts(self.session, self.verdict.replaced).lacking())

    def is_possible(self) -> bool:
        parts = Parts(self.session, self.verdict.replaced)
        return not parts.expired() and all(map(self._file_of, parts.lacking()))

    def has_conflicts(self, reading: Reading) -> bool:
        """Whether many of its ids belong to rows that stay, and have other scores there."""
        if not (reading.joiner and reading.sketch) or self.on_rewrite == "add":
            return False
        going = {source for _, source in self.verdict.replaced}
        n_rows = sum(n for source, n in reading.joiner.conflicts.items() if source not in going)
        return n_rows > max(_MOST_CONFLICTS * reading.sketch.n_rows, 2)

    def allow_for_store(self, new: Sketch) -> Verdict:
        """The same rows need not change hands where that cannot be done. Ids settle any doubt."""
        verdict, session = self.verdict, self.session
        if verdict.unchanged and not self.is_possible():
            self.verdict = Verdict(redundant=True)
        elif session.settings.id is not None and (verdict.doubt or verdict.redundant):
            has_ids = not any(session.has("expired", start) for start in new.parts)
            self.verdict = Verdict() if has_ids else verdict
        return self.verdict

    def make(self, reading: Reading | None, done: Update, *, overwrites: bool = False) -> None:
        session, verdict = self.session, self.verdict
        if verdict.doubt:
            raise held(self.name, verdict.doubt, verdict.remedy)
        if reading:
            self._settle_conflicts(reading, overwrites)
            reading.omit(verdict.omitted)
        n_same = self._sources.count_rows(verdict.repeated)
        counts = Counter(n_replaced=self._sources.count_rows(verdict.replaced) - n_same)
        counts.update(n_added=-n_same, n_repeated=n_same)
        parts = Parts(session, verdict.replaced)
        self._prepare(parts)
        late = parts.apply(reading)
        if verdict.replaced:
            self.earlier.retire(verdict, self.neighbours)
        if reading and reading.sketch:
            self._sources.add_sketch(reading.source, reading.sketch)
        if verdict.replaced:
            set_clock(session)
        elif reading and reading.sketch:
            advance_clock(session, max(reading.sketch.parts), reading.reach)
        if reading:
            counts.update(reading.counts)
            counts.update(reading.joiner.counts if reading.joiner else {})
            self._note_arrival(reading, late, counts)
            if reading.ahead:
                done.set_aside[self.name] = _set_aside(*reading.ahead, counts["n_set_aside"])
        add_to(done, counts)

    def _settle_conflicts(self, reading: Reading, overwrites: bool) -> None:
        if not (reading.joiner and reading.sketch):
            return
        # The same ids, where a file has been or in place of files that are gone, are a correction.
        gone = {old.record.number for old in self.neighbours.counted if old.gone and old.beside}
        corrects = overwrites or gone.issuperset(+reading.joiner.conflicts or [None])
        if self.on_rewrite == "replace" or (corrects and self.on_rewrite is None):
            reading.joiner.overrule(reading.sketch.parts.keys(), self.verdict.replaced)
        if self.has_conflicts(reading):
            raise held(
                self.name,
                "gives other scores to many ids that have one",
                "For a second model, use a store of its own, or one with the model's column in by. "
                'Otherwise pass on_rewrite="replace" for the new scores, or "add" for the first',
            )

    def _note_arrival(self, reading: Reading, late: int | None, counts: Counter[str]) -> None:
        if self.verdict.unchanged:
            del counts["n_labelled"]
        elif new := reading.sketch:
            self.delivery.note(new, late)
            early = counts["newly_matched"], counts["newly_unmatched"]
            note_arrival(self.session, *early, self.delivery.clock)
            note_arrival(self.session, new.n_labelled, 0, self.session.clock)

    def _prepare(self, parts: Parts) -> None:
        """Read again the sources that stay beside those that go, or refuse."""
        for start, wholly in parts.expired().items():
            if not wholly:
                raise self._cannot(start, "which is past join_for and has other rows too")
            if self.on_rewrite != "replace":
                reason = "would lose the labels of rows that are past join_for"
                raise held(self.name, reason, self.verdict.remedy)
        for number, starts in parts.lacking().items():
            file, stored, again = self._file_of(number), self._sources.sketch(number), None
            if file is not None:
                file.format = format_of(file)
                source = open_file(file, self.session.settings)
                again = read_again(self.session, source, starts, parts.read_again)
            if not (
                again and stored and all(again.parts.get(s) == stored.parts[s] for s in starts)
            ):
                raise self._cannot(min(starts), "where they are merged with sources that are gone")

    def _cannot(self, start: int, why: str) -> InputError:
        window = self.session.settings.calendar.to_datetime(start)
        return held(
            self.name,
            f"would replace rows in the window of {window:%Y-%m-%d %H:%M}, {why}",
            'Pass its folder, if its neighbours are still there, or on_rewrite="add" to keep both',
        )

    def _file_of(self, number: int) -> File | None:
        """A source's file, if it can be read again."""
        record = self._sources.numbered(number)
        return record and self.earlier.listing.as_it_was(record)


def _set_aside(moment: int, where: str, n_rows: int) -> str:
    when = datetime.fromtimestamp(0, UTC) + timedelta(seconds=moment)
    return (
        f"{where} is dated {when:%Y-%m-%d %H:%M} UTC, more than a day ahead. Such rows are left "
        f"out, and there are {n_rows:,}. Correct their time, or its unit."
    )
