"""What a pass over a join finds wrong with the ids, and how that is said."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from threading import Lock

import pyarrow as pa

from rocstream.columns.buffers import compute
from rocstream.columns.ids import Id, id_values
from rocstream.errors import InputError
from rocstream.sources.joins.sides import Side, shown_id
from rocstream.state.state import Matches

_SHOWN = 3


@dataclass
class _Ids:
    """How many ids have some fault, and the lowest of them."""

    count: int = 0
    lowest: list[Id] = field(default_factory=list)

    def add(self, ids: pa.Array) -> None:
        own = id_values(ids.take(compute().bottom_k_unstable(ids, _SHOWN)))
        self.lowest = sorted([*self.lowest, *own], key=lambda id: (type(id) is str, id))[:_SHOWN]
        self.count += len(ids)

    def told(self, fault: str) -> str:
        examples = ", ".join(map(shown_id, self.lowest)) + ", ..." * (self.count > _SHOWN)
        return f"{self.count:,} {'id is' if self.count == 1 else 'ids are'} {fault}: {examples}"


class Mismatches:
    """Threads share one. Sides go by their place."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._names, self._lock, self._matches = [side.name for side in sides], Lock(), Matches()
        self._repeated: dict[int, _Ids] = {}
        self._lonely: dict[tuple[int, int], _Ids] = {}

    def add(self, matches: Matches) -> None:
        with self._lock:
            self._matches += matches

    def add_repeats(self, side: int, ids: pa.Array) -> bool:
        """Take all of a side's ids, and say whether any repeats."""
        counted = ids.value_counts()
        repeated = counted.field(0).filter(compute().greater(counted.field(1), 1))
        if len(repeated):
            with self._lock:
                self._repeated.setdefault(side, _Ids()).add(repeated)
        return bool(len(repeated))

    def add_lonely(self, has: int, lacks: int, ids: pa.Array) -> None:
        with self._lock:
            self._lonely.setdefault((has, lacks), _Ids()).add(ids)

    def checked(self, unmatched: Collection[str], *, has_labels: bool) -> Matches:
        """The counts, unless something was found that `unmatched` does not allow."""
        names, matches = self._names, self._matches
        if self._repeated:
            told = (
                ids.told(f"repeated in {names[i]}") for i, ids in sorted(self._repeated.items())
            )
            raise InputError(
                f"{'. '.join(told)}. Remove or filter out the repeats or, if several columns "
                "make up the id, name them all."
            )
        found = ". ".join(
            ids.told(f"in {names[has]} but not in {names[lacks]}")
            for (has, lacks), ids in sorted(self._lonely.items())
        )
        if not matches.n_matched and matches.n_without_score and len(self._lonely) > 1:
            raise InputError(f"No id matches. {found}. Check that they are the same kind of id.")
        allowed = not matches.n_without_score and (not matches.n_without_label or unmatched)
        if allowed or "drop" in unmatched:
            return matches
        remedy = 'unmatched="drop" to leave them out'
        if "negative" in unmatched:
            remedy = 'unmatched=["negative", "drop"] to leave out those that lack a score'
        elif has_labels and matches.n_without_label:
            remedy += ', or unmatched="negative" if a score without a label is a negative'
        raise InputError(
            f"{found}. {matches.n_matched:,} matched. Complete the sources, or pass {remedy}.",
            unmatched="negative,drop" if "negative" in unmatched else "drop",
        )
