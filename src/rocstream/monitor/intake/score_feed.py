"""Adds scores, in place of whatever earlier rows they repeat or correct."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from rocstream.errors import printable, quote
from rocstream.forks import cached_property
from rocstream.monitor.clock import MOST_AHEAD, Delivery
from rocstream.monitor.intake.change import Change, held
from rocstream.monitor.intake.earlier import EarlierSources, Neighbours
from rocstream.monitor.intake.likeness import Earlier
from rocstream.monitor.intake.once import Found, Intake, confirm_unchanged, unread_rows
from rocstream.monitor.intake.reading import open_file, read
from rocstream.monitor.intake.rewrites import Case, OnRewrite, Verdict
from rocstream.monitor.intake.scores import ScoreRequest
from rocstream.monitor.intake.update import Update, add_to
from rocstream.monitor.sketch import Sketch
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.sources import UNRECORDED, Record
from rocstream.sources.files import File
from rocstream.sources.source import Source


class _Sketched(NamedTuple):
    found: Found
    sketch: Sketch
    n_read: int
    windows: tuple[int, int]  # the first and the last that it may change


class _NeedsOthersError(Exception):
    """A file can be judged only together with the call's other files."""


class ScoreFeed(Intake):
    feed = "scores"

    def __init__(
        self, session: Session, stop: Callable[[], bool] | None, on_rewrite: OnRewrite
    ) -> None:
        super().__init__(session, stop)
        self._on_rewrite, self._delivery = on_rewrite, Delivery(session)
        self._n_files = 0  # that this call has to read
        self._first = self._sources.next_number()  # of those that it brings

    @cached_property
    def _earlier(self) -> EarlierSources:
        return EarlierSources(self._session, self._listing)

    def _request(self) -> ScoreRequest:
        return ScoreRequest.of_monitor(self._session.settings)

    def _take_batch(self, source: Source, batch_id: str | None) -> Update:
        sources, replacing = self._sources, self._on_rewrite == "replace"
        known = None if batch_id is None else sources.named(batch_id, is_file=False)
        if known and not known.sketched and not known.is_due:
            return Update(skipped=[str(batch_id)])
        with self._session.undoable() as undo:
            number = sources.add(is_file=False) if batch_id is not None or replacing else UNRECORDED
            reading = read(self._session, source, number)
            verdict, neighbours = Verdict(), Neighbours([], [])
            if reading.sketch and (known or replacing):
                verdict, neighbours = self._judge_batch(reading.sketch, known)
            if verdict.redundant or (known and verdict.unchanged):
                undo()
                return Update(skipped=[] if batch_id is None else [batch_id])
            name = "The table" if batch_id is None else f"The batch {quote(batch_id)}"
            change = self._change(name, verdict, neighbours)
            change.make(reading, self._update, overwrites=known is not None)
        if batch_id is not None:
            self._remember(known, Record(number, False, batch_id))
            self._update.added.append(batch_id)
        return self._update

    def _judge_batch(self, new: Sketch, known: Record | None) -> tuple[Verdict, Neighbours]:
        """A batch replaces the one with its id, or whatever is in its time if the caller says."""
        neighbours = self._earlier.around(new, None if known else [], [known] if known else [])
        verdict = self._case(new, neighbours, [], named=True).verdict()
        if known is None:
            verdict.replaced.update(self._earlier.unrecorded_parts(new))
        elif not known.sketched:
            verdict = Verdict(redundant=bool(self._sources.unrecorded_rows(new.parts)))
        for old in neighbours.counted if known and self._on_rewrite != "replace" else ():
            if old.sketch.n_rows > new.n_rows and old.sketch.could_hold(new):
                verdict = Verdict(redundant=True)
            elif not (self._on_rewrite or (verdict.replaced and _is_a_version(new, old.sketch))):
                verdict = Verdict(doubt="has the batch_id of other rows")
        return verdict, neighbours

    def _take_files(self, files: list[File]) -> None:
        if self._listing.has_folders:
            self._note_departures()
        self._take_in_turn(files)
        if self._update.n_replaced and self._session.fact("unsketched_until") is not None:
            self._take_in_turn([f for f in self._unread() if f.name in self._update.skipped])

    def _take_in_turn(self, files: list[File]) -> None:
        deferred, self._n_files = list[_Sketched](), len(files)
        for file in files:
            if self._stop():
                return
            try:
                with self._attempt([file]) as done:
                    self._take_file(file, done, alone=True)
            except _NeedsOthersError as error:
                deferred += error.args
        for group in _sharing_windows(deferred):
            if self._stop():
                return
            with self._attempt([each.found.file for each in group]) as done:
                self._take_group(group, done)

    def _note_departures(self) -> None:
        departed = [
            number for number, name in self._sources.files_in_place() if self._listing.lacks(name)
        ]
        with self._attempt([]) if departed else nullcontext(Update()) as done:
            for record in filter(None, map(self._sources.numbered, departed)):
                self._sources.mark_departed(record.number)
                change = self._change("", *self._earlier.successors_of(record))
                if change.verdict.replaced and self._on_rewrite != "add" and change.is_possible():
                    change.make(None, done)

    def _take_file(self, file: File, done: Update, *, alone: bool) -> None:
        """`alone` is before the call's other files are known, and defers whatever may need them."""
        if (found := self._examine(file)) is None or self._is_known_by_digest(found):
            done.skipped.append(file.name)
            return
        known, name = found.known, printable(file.name)
        grown = known if found.grown else None
        with self._session.undoable() as undo:
            number = grown.number if grown else self._sources.add(is_file=True)
            source, n_read = unread_rows(found, open_file(file, self._session.settings))
            reading = read(
                self._session, source, number if not grown or grown.sketched else UNRECORDED
            )
            confirm_unchanged(file)
            new, n_read = reading.sketch, n_read + reading.counts["n_read"]
            change = self._change(name, Verdict(), Neighbours([], []))
            if new and not grown:
                change = self._change(name, *self._judge(new, [found]))
                sketched = _Sketched(found, new, n_read, change.windows(new))
                may_wait = alone and not found.is_due_unsketched
                if may_wait and self._needs_others(change, new, change.has_conflicts(reading)):
                    raise _NeedsOthersError(sketched)
                if change.allow_for_store(new).redundant:
                    undo()
                    self._leave_out(sketched, done)
                    return
            change.make(reading, done, overwrites=bool(known and not grown))
        due = reading.ahead and reading.ahead[0] - MOST_AHEAD
        # A file from a store of schema 1 keeps that record too, for the rows that stay there.
        lingers = known and not known.sketched and change.verdict.omitted
        self._remember(None if lingers else known, found.record(number, n_read)._replace(due=due))
        verdict = change.verdict
        (done.skipped if verdict.unchanged else done.added).append(file.name)
        if known and not (verdict.unchanged or found.is_as_it_was):
            how = "replace the earlier ones" if verdict.replaced else "were added"
            done.changed[file.name] = f"{name} has changed. Its new rows {how}."

    def _needs_others(self, change: Change, new: Sketch, has_conflicts: bool) -> bool:
        verdict, gone = change.verdict, [old for old in change.neighbours.counted if old.gone]
        is_open = not verdict.unchanged and any(not old.parts() <= verdict.repeated for old in gone)
        # The pieces of a split may show what they are only together.
        larger = (old for old in change.neighbours.counted if old.sketch.n_rows > new.n_rows)
        may_be_piece = any(
            o.record.number < self._first and o.sketch.could_hold(new) for o in larger
        )
        return bool(
            verdict.doubt
            or verdict.redundant
            or has_conflicts
            or (may_be_piece and self._n_files > 1 and not verdict.unchanged)
            or (is_open and (self._n_files > 1 or self._companions(change.neighbours)))
            or change.needs_reading_again()
        )

    def _take_group(self, group: list[_Sketched], done: Update) -> None:
        """Judge files as one, take out what they replace, and then add each."""
        if not (group := [each for each in group if self._examine(each.found.file)]):
            return
        founds, sketches = [each.found for each in group], [each.sketch for each in group]
        files = [found.file for found in founds]
        name = printable(files[0].name) + f", with {len(files) - 1:,} more," * (len(files) > 1)
        change = self._change(name, *self._judge(new := Sketch.of(sketches), founds))
        if companions := self._companions(change.neighbours):
            new = Sketch.of([*sketches, *(old.sketch for old in companions)])
            change = self._change(name, *self._judge(new, founds))
        verdict, taken = change.allow_for_store(new), Update()
        if verdict.doubt:
            raise held(name, verdict.doubt, verdict.remedy)
        if verdict.redundant:
            for each in group:
                self._leave_out(each, done)
            return
        if verdict.replaced and not verdict.omitted and (len(files) > 1 or companions):
            change.make(None, taken)
            for old in companions:
                self._sources.delete(old.record.number)
                files.append(self._listing.files[old.name])
        for file in files:
            self._take_file(file, taken, alone=False)
        if verdict.unchanged:
            taken = Update(n_repeated=new.n_rows, skipped=[found.file.name for found in founds])
        add_to(done, vars(taken))

    def _companions(self, neighbours: Neighbours) -> list[Earlier]:
        """Files that only repeated rows, but may now be all that is left of them."""
        if not any(old.gone for old in neighbours.counted):
            return []
        return [old for old in neighbours.repeats if self._listing.as_it_was(old.record)]

    def _is_known_by_digest(self, found: Found) -> bool:
        """Whether it need not be read. If so, it is remembered as it is now."""
        known, record = found.known, found.record(0, None)
        if known and found.is_as_it_was:
            if known.is_due or (known.sketched and not found.digest_is_whole):
                return False
            self._sources.remember(known._replace(modified=record.modified))
            return True
        upgraded = self._session.fact("unsketched_until") is not None
        if twin := upgraded and self._earlier.unsketched_twin(found.name, found.digest):
            number = self._sources.add(is_file=True, sketched=False)
            self._sources.remember(record._replace(number=number, n_rows=twin.n_rows, due=twin.due))
            self._sources.stop_counting(twin.number)
        return bool(twin)

    def _judge(self, new: Sketch, founds: Sequence[Found]) -> tuple[Verdict, Neighbours]:
        names = [found.name for found in founds]
        known = list(filter(None, map(self._sources.named, names)))
        neighbours = self._earlier.around(new, names, known)
        if all(found.is_due_unsketched for found in founds):
            kept = list(self._sources.unrecorded_rows(new.parts))
            return Verdict(redundant=len(kept) == len(new.parts), omitted=kept), neighbours
        named = all(found.file.name in self._named for found in founds)
        verdict = self._case(new, neighbours, [f.digest for f in founds], named=named).verdict()
        older = self._earlier.beside_unrecorded(new, known, names, self._on_rewrite)
        verdict.replaced.update(older.replaced)
        doubt = verdict.doubt or older.doubt
        return replace(verdict, doubt=doubt, unsketched=older.unsketched), neighbours

    def _case(
        self, new: Sketch, neighbours: Neighbours, digests: Sequence[bytes], *, named: bool
    ) -> Case:
        has_ids, in_order = self._session.settings.id is not None, self._earlier.cleared_in_order
        return Case(new, *neighbours, self._on_rewrite, has_ids, named, digests, in_order)

    def _change(self, name: str, verdict: Verdict, neighbours: Neighbours) -> Change:
        how = self._on_rewrite, self._earlier, self._delivery
        return Change(self._session, name, verdict, neighbours, *how)

    def _leave_out(self, file: _Sketched, done: Update) -> None:
        """Remember a file whose rows are all counted already."""
        found, known = file.found, file.found.known
        if known and found.is_as_it_was and not (known.sketched and known.is_due):
            self._sources.remember(known._replace(modified=found.file.modified, due=None))
        else:
            record = found.record(self._sources.add(is_file=True), file.n_read)
            self._remember(known, record._replace(counted=False))
            self._sources.add_sketch(record.number, file.sketch)
        add_to(done, {"n_repeated": file.sketch.n_rows, "skipped": [found.file.name]})

    def _remember(self, known: Record | None, record: Record) -> None:
        """The source that had its name keeps its record only if it has rows that count."""
        if known and known.number != record.number:
            sketch = self._sources.sketch(known.number)
            if not (known.counted and sketch and sketch.parts):
                self._sources.delete(known.number)
        self._sources.remember(record)


def _is_a_version(new: Sketch, old: Sketch) -> bool:
    return new.could_hold(old) or new.has_the_times_of(old) or new.shares_rows_with(old)


def _sharing_windows(files: list[_Sketched]) -> list[list[_Sketched]]:
    """In groups that have no window in common, each in the order that its files came."""
    groups: list[list[_Sketched]] = []
    last = None
    for file in sorted(files, key=lambda file: file.windows):
        if last is None or file.windows[0] > last:
            groups.append([])
        groups[-1].append(file)
        last = max(file.windows[1], file.windows[1] if last is None else last)
    return [sorted(group, key=lambda file: file.found.file.modified or 0) for group in groups]
