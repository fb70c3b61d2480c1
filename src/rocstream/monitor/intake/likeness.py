"""What sketches say of how new rows stand to earlier ones: the same, shared, or of their time."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from rocstream.monitor.sketch import BLUR, Part, Sketch
from rocstream.monitor.store.sources import Record

# Files that follow each other overlap by their late rows, but by less than this share.
OVERLAP = 0.25
_FEWEST_MATCHED = 8


@dataclass(eq=False)
class Earlier:
    """A source that has rows in the new files' time, or that had one of their names."""

    record: Record
    sketch: Sketch
    overwritten: bool  # by one of the new files
    gone: bool  # deleted, or overwritten by any file
    beside: bool  # in the folder of one of the new files, and with a slice in common

    @property
    def name(self) -> str:
        return self.record.name or "a file that has since been overwritten"

    def parts(self, starts: Container[int] | None = None) -> set[tuple[int, int]]:
        chosen = (start for start in self.sketch.parts if starts is None or start in starts)
        return {(start, self.record.number) for start in chosen}


def together(olds: Sequence[Earlier]) -> Sketch:
    return Sketch.of([old.sketch for old in olds])


def same_windows(new: Sketch, olds: Sequence[Earlier]) -> dict[int, list[Earlier]]:
    """The windows in which the new rows have exactly the hashes of some earlier sources."""
    by_window, same = dict[int, list[Earlier]](), {}
    for old in olds:
        for start in old.sketch.parts.keys() & new.parts.keys():
            by_window.setdefault(start, []).append(old)
    may_be_inside = cache(lambda old: old.sketch.n_rows < new.n_rows and new.could_hold(old.sketch))

    def choices(found: list[Earlier], start: int) -> Iterator[list[Earlier]]:
        yield from ([o] for o in found if o.sketch.parts[start].total == new.parts[start].total)
        if len(found) > 1:
            yield found
            yield [old for old in found if old.gone]
            yield [old for old in found if may_be_inside(old)]

    for start, found in by_window.items():
        wanted = new.parts[start][:2]
        for chosen in choices(found, start):
            if Part.sum(old.sketch.parts[start] for old in chosen)[:2] == wanted:
                same[start] = chosen
                break
    if same.keys() == new.parts.keys():
        return same
    # Among many small windows, some are equal by chance. A true run has only ragged ends.
    twins = {old for found in same.values() for old in found}
    inner = sorted(start for start, found in by_window.items() if twins.intersection(found))[1:-1]
    n_rows = sum(new.parts[start].n_rows for start in same)
    return same if n_rows >= _FEWEST_MATCHED and is_varied(new) and same.keys() >= {*inner} else {}


def is_varied(new: Sketch) -> bool:
    """Whether other rows could hardly have all the same hashes, as they can with few scores."""
    n, k = new.n_rows, new.variety
    if k == n:
        return n >= 5
    # Two draws of n rows from k even values are alike with about this probability.
    return k > 1 and math.log(k) - (k - 1) * math.log(4 * math.pi * n / k) < 2 * math.log(1e-9)


def sharing(new: Sketch, olds: Sequence[Earlier]) -> list[Earlier]:
    """Those that have rows in common with the new ones. Small ones show it only together."""
    touched = [old for old in olds if new.count_common(old.sketch)]
    surely = [old for old in touched if new.shares_rows_with(old.sketch)]
    if len(surely) == len(touched) or not new.shares_rows_with(together(olds)):
        return surely
    return [old for old in touched if old in surely or new.could_hold(old.sketch)] or touched


def meets(new: Sketch, old: Sketch) -> bool:
    """Whether the smaller of the two has a good share of its rows in the other's time."""
    return old.rows_beside(new) > OVERLAP * min(old.n_rows, new.n_rows)


def covers(new: Sketch, old: Sketch) -> bool:
    """Whether the new rows, however few, are spread over nearly all the time of the old."""
    return old.rows_beside(new, max(1 / OVERLAP, 2 * old.n_rows / new.n_rows)) >= 0.8 * old.n_rows


def slides_from(new: Sketch, old: Sketch, *, slack: float = 0) -> bool:
    """Whether it has lost rows at the start and gained some at the end.

    Its ends must be later by more than `slack` times the usual gap between two rows.
    """
    gap = max((each.newest - each.oldest) / each.n_rows for each in (old, new))
    if min(new.oldest - old.oldest, new.newest - old.newest) > slack * gap + BLUR:
        return True
    if slack or len(new.parts) < 2 or not new.parts.keys() & old.parts.keys():
        return False
    # Where times are mere dates, only the numbers tell.
    first, last = (
        new.parts[start].n_rows - old.parts.get(start, Part(0, 0, 0)).n_rows
        for start in (min(new.parts), max(new.parts))
    )
    was_cut = min(new.parts) not in old.parts and new.oldest >= old.oldest
    return (first < 0 or was_cut or new.oldest > old.oldest + BLUR) and last > 0
