"""The state of an evaluation, and how states merge."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from operator import add
from typing import Protocol, Self, TypeVar

import numpy as np

from rocstream.errors import InputError
from rocstream.forks import cached_property
from rocstream.kernels.layout import N_CLASSES, N_QUERIES
from rocstream.options import Options, mismatch
from rocstream.state.floats import widest
from rocstream.state.groups import Groups
from rocstream.state.histograms import UNLIMITED
from rocstream.state.labels import Labels
from rocstream.state.slices import SliceKey, Slices


@dataclass(frozen=True)
class Matches:
    """What became of the ids of sources that were joined."""

    n_matched: int = 0
    n_without_label: int = 0  # scored by every model, and then dropped or taken as negative
    n_without_score: int = 0  # dropped

    def __bool__(self) -> bool:
        return any(astuple(self))

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class State:
    """Everything that is known about the rows folded so far. It never changes."""

    options: Options
    overall: Groups
    slices: Slices | None = None
    labels: Labels = field(default_factory=Labels)
    float_type: str | None = None
    weighted: bool = False
    n_files: int = 0
    matches: Matches = field(default_factory=Matches)

    @classmethod
    def empty(cls, options: Options) -> "State":
        slices = Slices([], Groups.empty(0, options)) if options.by else None
        return cls(options, Groups.empty(1, options), slices)

    @cached_property
    def is_empty(self) -> bool:
        return not self.overall.sums[0, :N_CLASSES].any()

    @cached_property
    def n_bins(self) -> int:
        """With those of the slices."""
        sliced = self.slices.groups.histograms.sizes.sum() if self.slices else 0
        return int(self.overall.histograms.sizes.sum() + sliced)

    def slice(self, place: int) -> "State":
        """One slice as a state of its own."""
        assert self.slices is not None
        group = self.slices.groups.take(np.array([place]))
        options = replace(self.options, by=(), edges=None, bins=self.options.slice_bins)
        return replace(self, options=options, overall=group, slices=None)

    @property
    def slice_keys(self) -> Sequence[SliceKey]:
        return self.slices.keys if self.slices else ()

    def keys_by(self, columns: Sequence[str]) -> list[SliceKey]:
        """Each slice's values in some of the `by` columns."""
        kept = [self.options.by.index(column) for column in columns]
        return [tuple(key[i] for i in kept) for key in self.slice_keys]

    def sliced_by(self, columns: tuple[str, ...]) -> "State":
        """This state with its slices merged over the `by` columns that are not in `columns`."""
        assert self.slices is not None
        keys = self.keys_by(columns)
        limit = _bin_limit(self.options, self.options.max_slice_bins, self.slices.groups)
        groups = self.slices.groups
        if len(set(keys)) < len(keys) and _n_queries(groups) != _n_queries(self.overall):
            groups = groups.with_queries(None)  # some lie in several slices
        slices = Slices.arrange(keys, groups, limit)
        return replace(self, options=replace(self.options, by=columns), slices=slices)

    def ordinary(self) -> "State":
        """Without any sharper bins."""
        return self.with_groups(lambda groups: replace(groups, sharper=None))

    def with_groups(self, change: Callable[[Groups], Groups]) -> "State":
        """With one change made to all rows and to the slices."""
        slices = self.slices and replace(self.slices, groups=change(self.slices.groups))
        return replace(self, overall=change(self.overall), slices=slices)

    def merged(self, other: "State") -> "State":
        options = self.options.merged(other.options)
        for state in (self, other):
            if options.weight and not (state.options.weight or state.weighted):
                raise mismatch("weight", self.options.weight, other.options.weight)
        labels = self.labels.merged(other.labels, options)
        slices = None
        if self.slices is not None and other.slices is not None:
            groups = (self.slices.groups, other.slices.groups)
            limit = _bin_limit(options, options.max_slice_bins, *groups)
            slices = self.slices.merged(other.slices, options, limit)
        limit = _bin_limit(options, options.max_bins, self.overall, other.overall)
        overall = self.overall.merged(other.overall, limit)
        if self.is_empty or other.is_empty:  # what was known beyond the bins still holds
            only = other if self.is_empty else self
            overall = replace(only.overall, source=overall.histograms)
        merged = State(
            options,
            overall,
            slices,
            labels,
            widest(self.float_type, other.float_type),
            self.weighted or other.weighted,
            self.n_files + other.n_files,
            self.matches + other.matches,
        )
        if options.group and not (self.is_empty or other.is_empty):
            return merged.with_groups(lambda groups: groups.with_queries(None))
        return merged


class Mergeable(Protocol):
    def merged(self, other: Self, /) -> Self: ...


M = TypeVar("M", bound=Mergeable)


def merge_all(states: Iterable[M]) -> M:
    """Merge as a balanced tree, holding only a logarithmic number of states at a time."""
    stack: list[M] = []
    for seen, state in enumerate(states, 1):
        stack.append(state)
        for _ in range((seen & -seen).bit_length() - 1):
            stack[-2:] = [stack[-2].merged(stack[-1])]
    if not stack:
        raise InputError("There is nothing to merge. Pass at least one evaluation.")
    while len(stack) > 1:
        stack[-2:] = [stack[-2].merged(stack[-1])]
    return stack[0]


def _bin_limit(options: Options, max_bins: int, *groups: Groups) -> int:
    """Exact states stay exact, unless one of them has had to give up its distinct scores."""
    whole = options.exact and not any(group.histograms.grains.any() for group in groups)
    return UNLIMITED if whole else max_bins


def _n_queries(groups: Groups) -> float | None:
    queries = groups.bucket_queries
    return None if queries is None else queries[:, N_QUERIES].sum()
