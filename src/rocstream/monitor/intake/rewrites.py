"""Tells from their sketches what new files do to the rows that earlier ones brought."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal, TypeAlias

from rocstream.monitor.sketch import Part, Sketch
from rocstream.monitor.store.sources import Record

OnRewrite: TypeAlias = Literal["replace", "add"] | None

# Fewer distinct rows than the first, or rows than the second, may well be equal by chance.
_FEWEST_DISTINCT, _FEWEST_MATCHED = 4, 8
# Files that follow each other overlap by their late rows, but by less than this share.
_OVERLAP = 0.25


@dataclass(eq=False)
class Earlier:
    """A source that has rows in the new files' time, or that had one of their names."""

    record: Record
    sketch: Sketch
    overwritten: bool  # by one of the new files
    gone: bool  # deleted, or overwritten by any file
    beside: bool  # in the folder of one of the new files

    @property
    def name(self) -> str:
        return self.record.name or "a file that has since been overwritten"

    def parts(self, starts: Container[int] | None = None) -> set[tuple[int, int]]:
        chosen = (start for start in self.sketch.parts if starts is None or start in starts)
        return {(start, self.record.number) for start in chosen}


@dataclass(frozen=True)
class Verdict:
    # Parts, each as its window's start and its source, that the new rows take the place of.
    replaced: set[tuple[int, int]] = field(default_factory=set)
    repeated: set[tuple[int, int]] = field(default_factory=set)  # those whose very rows they hold
    unchanged: bool = False  # whether they are just those rows, with the same labels
    redundant: bool = False  # whether they are all counted already, and are left out
    doubt: str | None = None  # why it cannot be told
    unsketched: Sequence[Record] = ()  # the files from a store of schema 1 that they replace


@dataclass
class Case:
    new: Sketch
    earlier: Sequence[Earlier]  # those that count
    repeats: Sequence[Earlier]  # those whose rows are counted from others
    on_rewrite: OnRewrite
    has_ids: bool
    named: bool  # whether the caller chose the new source itself, and not just its folder
    digests: Sequence[bytes | None]
    # Whether files seem to be deleted from the oldest on, up to these.
    cleared_in_order: Callable[[Sequence[Earlier]], bool]

    def verdict(self) -> Verdict:
        if not self.earlier:
            return Verdict()
        verdict = self._beside_counted()
        if verdict.replaced or verdict.redundant:
            return verdict
        for old in self.repeats:
            # A file that was compacted may be too small a share of the result for samples to tell.
            if old.sketch.parts == self.new.parts and together(self.earlier).could_hold(self.new):
                return Verdict(redundant=True)
            if old.overwritten and self.on_rewrite is None and self._succeeds(old):
                return Verdict(doubt="has changed, while its earlier rows count from another file")
        return verdict

    def _beside_counted(self) -> Verdict:
        new, same = self.new, self._same_windows()
        twins = list(dict.fromkeys(old for found in same.values() for old in found))
        whole = same.keys() == new.parts.keys()
        if whole and self._could_be_chance(twins):
            if self.on_rewrite is None:
                return Verdict(doubt=f"has the scores and times of {twins[0].name}, but too few "
                               "distinct ones to be sure that the rows are the same")  # fmt: skip
            if self.on_rewrite == "add":
                same, twins, whole = {}, [], False
        repeated = {(start, old.record.number) for start, found in same.items() for old in found}
        overwritten = [
            old for old in self.earlier if old.overwritten and (old in twins or self._succeeds(old))
        ]
        loses_labels = not new.n_labelled and any(old.sketch.n_labelled for old in twins)
        if whole and loses_labels and not (overwritten or self.has_ids):
            return Verdict(redundant=True)
        unmatched = new.parts.keys() - same.keys()
        others = [old for old in self.earlier if not old.overwritten and old.parts(unmatched)]
        verdict = self._beside(overwritten, others, repeated)
        unchanged = whole and verdict.replaced == repeated and self._same_labels(same)
        return replace(verdict, unchanged=unchanged)

    def _same_windows(self) -> dict[int, list[Earlier]]:
        """The windows in which the new rows are exactly those of some earlier sources."""
        new, by_window, same = self.new, dict[int, list[Earlier]](), {}
        for old in self.earlier:
            for start in old.sketch.parts.keys() & new.parts.keys():
                by_window.setdefault(start, []).append(old)
        possible = cache(lambda old: new.could_hold(old.sketch))

        def choices(olds: list[Earlier], most: int) -> Iterator[list[Earlier]]:
            yield from ([old] for old in olds)
            if len(olds) > 1:
                yield olds
                yield [old for old in olds if old.gone]
                yield [old for old in olds if old.sketch.n_rows < most and possible(old)]

        for start, olds in by_window.items():
            for chosen in choices(olds, new.n_rows):
                if Part.sum(old.sketch.parts[start] for old in chosen)[:2] == new.parts[start][:2]:
                    same[start] = chosen
                    break
        if same.keys() == new.parts.keys():
            return same
        # Among many small windows, some are equal by chance. A true run has only ragged ends.
        twins = {old for found in same.values() for old in found}
        inner = sorted(start for start, olds in by_window.items() if twins.intersection(olds))[1:-1]
        n_rows = sum(new.parts[start].n_rows for start in same)
        sure = n_rows >= _FEWEST_MATCHED and new.variety >= _FEWEST_DISTINCT
        return same if sure and same.keys() >= set(inner) else {}

    def _could_be_chance(self, twins: Sequence[Earlier]) -> bool:
        return not (
            self.has_ids
            or self.new.variety >= _FEWEST_DISTINCT
            or all(old.overwritten or old.record.digest in self.digests for old in twins)
            or self.new.has_the_times_of(together(twins))
        )

    def _same_labels(self, same: dict[int, list[Earlier]]) -> bool:
        return all(
            Part.sum(old.sketch.parts[start] for old in found) == self.new.parts[start]
            for start, found in same.items()
        )

    def _beside(
        self, overwritten: list[Earlier], others: list[Earlier], repeated: set[tuple[int, int]]
    ) -> Verdict:
        """For what the windows that are exactly equal leave open."""
        new, sharing = self.new, self._sharing(others)
        held = [
            old
            for old in (*overwritten, *sharing)
            if new.could_hold(old.sketch) and new.shares_rows_with(old.sketch)
        ]
        n_repeated = sum(new.parts[start].n_rows for start in {start for start, _ in repeated})
        repeated = repeated.union(*(old.parts() for old in held))
        verdict = Verdict(set(repeated), repeated)
        kin = [
            o for o in others if o.gone and (o in sharing or (sharing and new.could_hold(o.sketch)))
        ]
        if sharing and not (overwritten or held) and together(self.earlier).could_hold(new):
            is_swap = kin == sharing and self._covers(kin) and not self.cleared_in_order(kin)
            if not is_swap:
                return Verdict(redundant=True)
        if self.on_rewrite == "add":
            return verdict
        strangers = [old for old in others if old.gone and old not in kin and self._meets(old)]
        if self.on_rewrite == "replace":
            suspects = [*overwritten, *sharing, *kin, *strangers] or [
                old
                for old in others
                if self._meets(old) and (self.named or new.has_the_times_of(old.sketch))
            ]
            verdict.replaced.update(*map(self._displaced, suspects))
            return verdict
        if present := [old for old in sharing if not old.gone and old not in held]:
            return Verdict(doubt=f"repeats some rows of {present[0].name}, but not all")
        n_known = n_repeated + sum(old.sketch.n_rows for old in kin)
        if strangers and n_known <= 2 * together(strangers).n_rows:
            if self._follows(strangers):
                strangers = []
            elif not self._is_swap(strangers, overwritten, others):
                return _unclear(strangers[0])
        altered = [old for old in kin if not new.could_hold(old.sketch)]
        swapped = [*overwritten, *kin, *strangers]
        if (
            altered
            and self.cleared_in_order(altered)
            and not new.has_the_times_of(together(swapped))
        ):
            return _unclear(altered[0])
        if (altered or strangers) and not self._covers([*altered, *strangers]):
            return _unclear([*altered, *strangers][0])
        if not swapped:
            return verdict
        first, starts = min(new.parts), None
        if self._slides(together(swapped)):  # such as an export of the last 24 hours
            if new.oldest - first > self._slack(new) and not any(s == first for s, _ in repeated):
                return Verdict(doubt=f"starts in the midst of {swapped[0].name}, and goes on")
            starts = {start for old in swapped for start in old.sketch.parts if start >= first}
        verdict.replaced.update(*(old.parts(starts) for old in swapped))
        return verdict

    def _sharing(self, olds: list[Earlier]) -> list[Earlier]:
        """Those that have rows in common with the new ones. Small ones show it only together."""
        new = self.new
        touched = [old for old in olds if new.touches(old.sketch)]
        surely = [old for old in touched if new.shares_rows_with(old.sketch)]
        if len(surely) == len(touched) or not new.shares_rows_with(together(olds)):
            return surely
        return [o for o in touched if o in surely or new.could_hold(o.sketch)] or touched

    def _meets(self, old: Earlier) -> bool:
        fewest = min(old.sketch.n_rows, self.new.n_rows)
        return old.sketch.rows_beside(self.new) > _OVERLAP * fewest

    def _covers(self, olds: Sequence[Earlier]) -> bool:
        before = together(olds)
        factor = max(1 / _OVERLAP, 2 * before.n_rows / self.new.n_rows)  # however few they are
        return before.rows_beside(self.new, factor) >= 0.8 * before.n_rows

    def _succeeds(self, old: Earlier) -> bool:
        """Whether it is a new version of this file, and not the next one under the same name."""
        return (
            self.on_rewrite == "replace"
            or old.sketch.oldest == self.new.oldest
            or (self._meets(old) and not self._follows([old]))
            or self.new.shares_rows_with(old.sketch)
        )

    def _follows(self, gone: Sequence[Earlier]) -> bool:
        """Whether files are deleted once read, and only late rows reach back to these."""
        before = together(gone)
        most = max(before.n_rows, self.new.n_rows)
        return before.rows_beside(self.new) < _OVERLAP * most and self.cleared_in_order(gone)

    def _is_swap(
        self, gone: list[Earlier], overwritten: list[Earlier], others: list[Earlier]
    ) -> bool:
        """Whether other rows have taken the place of these, in their folder."""
        if not all(old.beside for old in gone):
            return False
        if self.new.has_the_times_of(together([*overwritten, *gone])):
            return True
        stayed = any(old.beside and not old.gone and self._meets(old) for old in others)
        return not stayed and bool(overwritten or not self.cleared_in_order(gone))

    def _slides(self, before: Sketch) -> bool:
        later = min(self.new.oldest - before.oldest, self.new.newest - before.newest)
        return later > max(self._slack(before), self._slack(self.new))

    @staticmethod
    def _slack(sketch: Sketch) -> float:
        """How far the first or the last of some rows may lie from the end of their time."""
        return 10 * (sketch.newest - sketch.oldest) / sketch.n_rows

    def _displaced(self, old: Earlier) -> set[tuple[int, int]]:
        """What a caller who asks to replace it means."""
        new = self.new
        rolls_on = self._slides(old.sketch) and self._meets(old)
        if (old.overwritten or self._covers([old])) and not rolls_on:
            return old.parts()
        # A few late rows do not stand for their window.
        sizes = ((start, part.n_rows) for start, part in old.sketch.parts.items())
        return old.parts({s for s, n in sizes if s in new.parts and 10 * new.parts[s].n_rows >= n})


def together(olds: Sequence[Earlier]) -> Sketch:
    return Sketch.of([old.sketch for old in olds])


def _unclear(gone: Earlier) -> Verdict:
    return Verdict(doubt=f"has other rows in the time of {gone.name}, which is gone")
