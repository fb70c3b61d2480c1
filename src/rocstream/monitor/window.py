"""The rows of one span of time, as a state for each standing that their labels can have."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rocstream.forks import cached_property
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import DROPPED, N_CLASSES, STRATA, STRATUM_WIDTH, UNLABELLED
from rocstream.options import Options
from rocstream.state.buckets import FEW_BUCKETS
from rocstream.state.groups import Groups
from rocstream.state.slices import SliceKey, key_identity
from rocstream.state.state import State, merge_all

WINDOW_BINS = 4096
# Beside the classes of kernels.layout, the label of a row that can never get one.
EXCLUDED = UNLABELLED + 1
# A window's slices share this many bins, but none gets fewer than the second number.
_ALL_SLICES_BINS, _FEWEST_SLICE_BINS = 4 * WINDOW_BINS, 256
_SLICE_BUCKET_BINS = 32


@dataclass(frozen=True, eq=False)
class Window:
    """Rows without a label are folded as negatives, which maturity may declare the pending ones."""

    labelled: State
    pending: State
    excluded: State

    @classmethod
    def of(cls, labelled: State) -> "Window":
        return cls(labelled, empty := State.empty(labelled.options), empty)

    @classmethod
    def empty(cls, options: Options) -> "Window":
        return cls.of(State.empty(options))

    def __iter__(self) -> Iterator[State]:
        return iter((self.labelled, self.pending, self.excluded))

    @property
    def options(self) -> Options:
        return self.labelled.options

    @property
    def is_empty(self) -> bool:
        return all(state.is_empty for state in self)

    def merged(self, other: "Window") -> "Window":
        """It keeps exact counts at the thresholds that both have."""
        if self.is_empty or other.is_empty:
            return other if self.is_empty else self
        mine, theirs = self.options.thresholds, other.options.thresholds
        if mine != theirs:
            shared = tuple(threshold for threshold in mine if threshold in theirs)
            return self._narrowed(shared).merged(other._narrowed(shared))
        return Window(*map(_joined, self, other))

    @cached_property
    def scores(self) -> State:
        """All rows, for what needs no label."""
        return _joined(*self)

    @cached_property
    def known(self) -> State:
        """The labelled rows, with the others counted as unlabelled."""
        others = (unlabelled(s) for s in (self.pending, self.excluded) if not s.is_empty)
        return _joined(self.labelled, *others)

    @property
    def volume(self) -> int:
        return sum(int(_volumes(state.overall)[0]) for state in self if not state.is_empty)

    @cached_property
    def volumes(self) -> dict[SliceKey, int]:
        """By each slice's key as text, and under the empty key for all rows."""
        found: dict[SliceKey, int] = {(): self.volume}
        for slices in filter(None, (state.slices for state in self)):
            keys, volumes = map(key_identity, slices.keys), _volumes(slices.groups).tolist()
            for key, volume in zip(keys, volumes, strict=True):
                found[key] = found.get(key, 0) + int(volume)
        return found

    def matured(self) -> "Window":
        """This window with every pending row taken as negative."""
        empty = State.empty(self.options)
        return Window(_joined(self.labelled, self.pending), empty, self.excluded)

    def withheld(self) -> "Window":
        """This window without its labels."""
        return Window(
            State.empty(self.options), _joined(self.labelled, self.pending), self.excluded
        )

    def sliced(self, by: tuple[str, ...]) -> dict[SliceKey, "Window"]:
        """A window for each slice by some of the columns."""
        blank = merge_all(map(_blank, self))
        states = [state.merged(blank).sliced_by(by) for state in self]
        keys = states[0].slice_keys
        return {key: Window(*(state.slice(i) for state in states)) for i, key in enumerate(keys)}

    def compact(self) -> "Window":
        """This window in as few bins as the store keeps."""
        return Window(*map(_compact, self))

    def under(self, options: Options) -> "Window":
        """This window with a store's present options, apart from the thresholds that it has."""
        if options == self.options:
            return self
        options = replace(options, thresholds=self.options.thresholds)
        return Window(*(replace(state, options=options) for state in self))

    def _narrowed(self, thresholds: tuple[float, ...]) -> "Window":
        options = replace(self.options, thresholds=thresholds, declared_thresholds=True)
        rising = self.options.thresholds[:: int(options.sign)]
        firsts = [0, *(place + 1 for place, own in enumerate(rising) if own in thresholds)]

        def narrowed(groups: Groups) -> Groups:
            strata = np.add.reduceat(groups.strata, firsts, axis=1)
            flat = strata.reshape(len(groups), len(firsts) * STRATUM_WIDTH)
            return replace(groups, sums=np.hstack([groups.sums[:, :STRATA], flat]))

        return Window(*(replace(state.with_groups(narrowed), options=options) for state in self))


def together(windows: Iterable[tuple[Window, bool]], options: Options) -> tuple[Window, bool]:
    """Windows together, given whether each is mature, and whether their labels are complete.

    Beside mature windows, the others count as unlabelled: their early labels would bias the whole.
    """
    totals = dict.fromkeys((True, False), Window.empty(options))
    for window, mature in windows:
        totals[mature] = totals[mature].merged(window)
    if totals[False].volume and not totals[True].volume:
        return totals[False], False
    return totals[True].merged(totals[False].withheld()), True


def window_bins(options: Options) -> int:
    return options.bins or WINDOW_BINS


def slice_bins(options: Options, n_slices: int) -> int:
    share = _ALL_SLICES_BINS // max(n_slices, 1)
    return options.slice_bins or min(max(share, _FEWEST_SLICE_BINS), WINDOW_BINS)


def unlabelled(state: State) -> State:
    """Only the count of a state's rows, as rows without a label."""

    def counted(groups: Groups) -> Groups:
        blank = Groups.empty(len(groups), state.options)
        blank.sums[:, DROPPED] = groups.sums[:, DROPPED]
        blank.sums[:, UNLABELLED] = _volumes(groups) - groups.sums[:, DROPPED]
        return blank

    slices = state.slices and replace(state.slices, groups=counted(state.slices.groups))
    return State(state.options, counted(state.overall), slices, weighted=state.weighted)


def _blank(state: State) -> State:
    """A state with the same slices, but no rows."""
    assert state.slices is not None
    groups = Groups.empty(len(state.slices.keys), state.options)
    return replace(State.empty(state.options), slices=replace(state.slices, groups=groups))


def _volumes(groups: Groups) -> Array:
    volumes: Array = groups.sums[:, :N_CLASSES].sum(axis=1)
    return volumes


def _joined(*states: State) -> State:
    filled = [state for state in states if not state.is_empty]
    return merge_all(filled) if filled else states[0]


def _compact(state: State) -> State:
    options, slices = state.options, state.slices
    if state.is_empty:
        return state
    if slices is not None:
        most = slice_bins(options, len(slices.keys))
        groups = slices.groups.coarsened(most)
        buckets = groups.buckets and groups.buckets.within(FEW_BUCKETS, _SLICE_BUCKET_BINS)
        slices = replace(slices, groups=replace(groups, buckets=buckets))
    return replace(state, overall=state.overall.coarsened(window_bins(options)), slices=slices)
