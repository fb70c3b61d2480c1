"""Decides what new files do to the rows of earlier ones. docs/feeding.md has the cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from rocstream.monitor.intake import likeness
from rocstream.monitor.intake.likeness import OVERLAP, Earlier, covers, meets, slides_from, together
from rocstream.monitor.sketch import BLUR, Part, Sketch
from rocstream.monitor.store.sources import Record

OnRewrite: TypeAlias = Literal["replace", "add"] | None
_Parts: TypeAlias = set[tuple[int, int]]  # each as its window's start and its source
# The first and last of some rows lie up to this many usual gaps from the ends of their time.
_SLACK = 10
_FOR_ROLLING = "No on_rewrite can part the two. Export whole windows, or use a store with an id"


@dataclass(frozen=True)
class Verdict:
    replaced: _Parts = field(default_factory=set)  # what the new rows take the place of
    repeated: _Parts = field(default_factory=set)  # those of them whose very rows they hold
    unchanged: bool = False  # whether they are just those rows, with the same labels
    redundant: bool = False  # whether they are all counted already, and are left out
    omitted: Sequence[int] = ()  # windows in which that is so
    doubt: str | None = None  # why it cannot be told
    remedy: str = (
        'Pass on_rewrite="replace" to have the new rows replace the old ones in their time, or '
        'on_rewrite="add" to keep both'
    )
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
            is_copy = old.sketch.parts == self.new.parts and self._are_the_same([old])
            if is_copy and together(self.earlier).could_hold(self.new):
                return Verdict(redundant=True)
            if old.overwritten and self.on_rewrite is None and self._succeeds(old):
                return Verdict(doubt="has changed, while its earlier rows count from another file")
        return verdict

    def _beside_counted(self) -> Verdict:
        new, same = self.new, likeness.same_windows(self.new, self.earlier)
        twins = list(dict.fromkeys(old for found in same.values() for old in found))
        whole = same.keys() == new.parts.keys()
        if whole and not (sure := self._are_the_same(twins)):
            if sure is None and self.on_rewrite is None:
                few = "too few distinct ones to be sure that the rows are the same"
                return Verdict(doubt=f"has the scores of {twins[0].name}, but {few}")
            if sure is False or self.on_rewrite == "add":
                same, twins, whole = {}, [], False
        repeated = {(start, old.record.number) for start, found in same.items() for old in found}
        # A file that is moved onto a name, as logs are, is no new version of what had the name.
        overwritten = [
            old
            for old in self.earlier
            if old.overwritten and (old in twins or (not whole and self._succeeds(old)))
        ]
        if whole and not (overwritten or self.has_ids) and self._has_fewer_labels(twins):
            return Verdict(redundant=True)
        latest = max(self.earlier, key=lambda old: old.sketch.newest)
        if not whole and self.on_rewrite != "add" and self._rolls_on(latest, twins):
            return self._rolling(latest, repeated)
        unmatched = new.parts.keys() - same.keys()
        others = [old for old in self.earlier if not old.overwritten and old.parts(unmatched)]
        verdict = self._beside(overwritten, others, repeated)
        same_labels = all(
            Part.sum(old.sketch.parts[start] for old in found) == new.parts[start]
            for start, found in same.items()
        )
        return replace(verdict, unchanged=whole and same_labels and verdict.replaced == repeated)

    def _are_the_same(self, twins: Sequence[Earlier]) -> bool | None:
        """Whether rows with the same hashes are the same rows, or None if that cannot be told."""
        new, before = self.new, together(twins)
        if self.has_ids or likeness.is_varied(new):
            return True
        if all(old.overwritten or old.record.digest in self.digests for old in twins):
            return True
        if new.oldest < before.oldest - BLUR or new.newest > before.newest + BLUR:
            return False
        if before.n_rows == new.n_rows and new.newest > new.oldest:
            is_telling = new.oldest % 1 or new.newest - new.oldest > new.n_rows
            if is_telling or not new.has_the_times_of(before):
                return new.has_the_times_of(before)
        if all(old.gone and old.beside for old in twins):
            got_labels = new.n_labelled and not before.n_labelled
            return bool(got_labels or not self.cleared_in_order(twins)) or None
        return None

    def _has_fewer_labels(self, twins: Sequence[Earlier]) -> bool:
        """As an earlier export of the same rows has."""
        before = together(twins)
        is_whole, stays = before.n_rows == self.new.n_rows, not all(old.gone for old in twins)
        return before.n_labelled > self.new.n_labelled and (
            not self.new.n_labelled or (is_whole and stays)
        )

    def _rolls_on(self, old: Earlier, twins: Sequence[Earlier]) -> bool:
        slides = old.gone and old.beside and slides_from(self.new, old.sketch)
        return slides and (old in twins or self.new.shares_rows_with(old.sketch))

    def _rolling(self, old: Earlier, repeated: _Parts) -> Verdict:
        """For an export of, say, the last day. What has left it stays, up to its first window."""
        first = min(self.new.parts)
        if self.has_ids or max(old.sketch.parts) <= first:
            return replace(_midway(old), remedy=_FOR_ROLLING)
        later = {part for part in old.parts() | repeated if part[0] > first}
        return Verdict(later, later & repeated, omitted=[first])

    def _beside(self, overwritten: list[Earlier], others: list[Earlier], same: _Parts) -> Verdict:
        """For what the windows that are exactly the `same` leave open."""
        new, sharing = self.new, likeness.sharing(self.new, others)
        inside = [
            old
            for old in (*overwritten, *sharing)
            if new.could_hold(old.sketch) and new.shares_rows_with(old.sketch)
        ]
        repeated = same.union(*(old.parts() for old in inside))
        # Of the files that are gone, kin have rows in common with the new ones.
        gone = [old for old in others if old.gone]
        kin = [old for old in gone if old in sharing or (sharing and new.could_hold(old.sketch))]
        strangers = [old for old in gone if old not in kin and meets(new, old.sketch)]
        neighbours = (old.sketch for old in others if old.beside and not old.gone)
        stayed = bool(strangers) and any(meets(new, old) for old in neighbours)
        if overwritten and (stayed or new.has_the_times_of(together(overwritten))):
            strangers = []  # one file is rewritten, whatever has become of its neighbours
        may_be_copy = sharing and not (overwritten or inside)
        is_ordered = self.named and self.on_rewrite == "replace"
        if may_be_copy and not is_ordered and together(self.earlier).could_hold(new):
            is_swap = kin == sharing and covers(new, together(kin))
            if not is_swap or self.cleared_in_order(kin):
                return Verdict(redundant=True)
        if self.on_rewrite == "add":
            return Verdict(set(repeated), repeated)
        if self.on_rewrite == "replace":
            suspects = [*overwritten, *sharing, *kin, *strangers] or [
                old
                for old in others
                if meets(new, old.sketch) and (self.named or new.has_the_times_of(old.sketch))
            ]
            return Verdict(repeated.union(*map(self._displaced, suspects)), repeated)
        if present := [old for old in sharing if not old.gone and old not in inside]:
            return Verdict(doubt=f"repeats some rows of {present[0].name}, but not all")

        n_known = sum(new.parts[start].n_rows for start in {start for start, _ in same})
        n_known += sum(old.sketch.n_rows for old in kin)
        if strangers and n_known <= 2 * together(strangers).n_rows:
            if self._follows(strangers):
                strangers = []
            elif not self._is_swap(strangers, overwritten, stayed=stayed):
                return _unclear(strangers[0])
        swapped = [*overwritten, *kin, *strangers]
        altered = [old for old in kin if not new.could_hold(old.sketch)]
        return self._doubt(swapped, altered, strangers) or Verdict(
            repeated.union(*(old.parts() for old in swapped)), repeated
        )

    def _doubt(
        self, swapped: list[Earlier], altered: list[Earlier], strangers: list[Earlier]
    ) -> Verdict | None:
        """Replacing these would lose rows, if the new ones stand for only some of them."""
        if not swapped:
            return None
        new, before = self.new, together(swapped)
        if altered and self.cleared_in_order(altered) and not new.has_the_times_of(before):
            return _unclear(altered[0])
        if (lacking := [*altered, *strangers]) and not covers(new, together(lacking)):
            return _unclear(lacking[0])
        stretch = (new.newest - new.oldest) - (before.newest - before.oldest)
        only_shifted = new.n_rows == before.n_rows and abs(stretch) < BLUR
        if slides_from(new, before, slack=_SLACK) and not only_shifted:
            return _midway(swapped[0])
        return None

    def _succeeds(self, old: Earlier) -> bool:
        """Whether it is a new version of this file, and not the next one under the same name."""
        new = self.new
        if self.on_rewrite == "replace" or new.shares_rows_with(old.sketch):
            return True
        in_its_time = meets(new, old.sketch) and not self._follows([old])
        return (old.sketch.oldest == new.oldest or in_its_time) and old.beside

    def _follows(self, gone: Sequence[Earlier]) -> bool:
        """Whether files are deleted once read, and only late rows reach back to these."""
        before = together(gone)
        most = max(before.n_rows, self.new.n_rows)
        return before.rows_beside(self.new) < OVERLAP * most and self.cleared_in_order(gone)

    def _is_swap(self, gone: list[Earlier], overwritten: list[Earlier], *, stayed: bool) -> bool:
        """Whether other rows have taken the place of these, in their folder."""
        if not all(old.beside for old in gone):
            return False
        if self.new.has_the_times_of(together([*overwritten, *gone])):
            return True
        return not stayed and bool(overwritten or not self.cleared_in_order(gone))

    def _displaced(self, old: Earlier) -> _Parts:
        """What a caller who asks to replace it means."""
        new = self.new
        if old.overwritten or covers(new, old.sketch):
            return old.parts()
        sizes = ((start, part.n_rows) for start, part in old.sketch.parts.items())
        return old.parts({start for start, n in sizes if new.stands_for(start, n)})


def _unclear(gone: Earlier) -> Verdict:
    return Verdict(doubt=f"has other rows in the time of {gone.name}, which is gone")


def _midway(gone: Earlier) -> Verdict:
    return Verdict(doubt=f"starts in the midst of {gone.name}, and goes on beyond it")
