"""The rows of one span of time, as two states: those that have a label, and those that lack one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from rocstream.forks import cached_property
from rocstream.kernels.layout import DROPPED, N_CLASSES, UNLABELLED
from rocstream.options import Options
from rocstream.state.groups import Groups
from rocstream.state.slices import SliceKey
from rocstream.state.state import State, merge_all

WINDOW_BINS = 4096
# A window's slices share this many bins, but none gets fewer than the second number.
_ALL_SLICES_BINS, _FEWEST_SLICE_BINS = 4 * WINDOW_BINS, 256


@dataclass(frozen=True, eq=False)
class Window:
    """Rows without a label are folded as negatives, which is what maturity may declare them."""

    labelled: State
    pending: State

    @classmethod
    def empty(cls, options: Options) -> "Window":
        return cls(State.empty(options), State.empty(options))

    def merged(self, other: "Window") -> "Window":
        return Window(_joined(self.labelled, other.labelled), _joined(self.pending, other.pending))

    @cached_property
    def scores(self) -> State:
        """All rows, for what needs no label."""
        return _joined(self.labelled, self.pending)

    @cached_property
    def known(self) -> State:
        """The labelled rows, with the others counted as unlabelled."""
        return _joined(self.labelled, unlabelled(self.pending))

    @property
    def volume(self) -> int:
        return sum(int(s.overall.sums[0, :N_CLASSES].sum()) for s in (self.labelled, self.pending))

    def matured(self) -> "Window":
        """This window with every row that lacks a label taken as negative."""
        return Window(self.scores, State.empty(self.labelled.options))

    def withheld(self) -> "Window":
        """This window without its labels."""
        return Window(State.empty(self.labelled.options), self.scores)

    def sliced(self, by: tuple[str, ...]) -> dict[SliceKey, "Window"]:
        """A window for each slice by some of the columns."""
        labelled, pending = (
            own.merged(_blank(other)).sliced_by(by)
            for own, other in ((self.labelled, self.pending), (self.pending, self.labelled))
        )
        assert labelled.slices is not None
        keys = labelled.slices.keys
        return {key: Window(labelled.slice(i), pending.slice(i)) for i, key in enumerate(keys)}

    def compact(self) -> "Window":
        """This window in as few bins as the store keeps."""
        return Window(_compact(self.labelled), _compact(self.pending))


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


def unlabelled(state: State) -> State:
    """Only the count of a state's rows, as rows without a label."""

    def counted(groups: Groups) -> Groups:
        blank = Groups.empty(len(groups), state.options)
        blank.sums[:, DROPPED] = groups.sums[:, DROPPED]
        blank.sums[:, UNLABELLED] = groups.sums[:, :N_CLASSES].sum(axis=1) - groups.sums[:, DROPPED]
        return blank

    slices = state.slices and replace(state.slices, groups=counted(state.slices.groups))
    return State(state.options, counted(state.overall), slices, weighted=state.weighted)


def _blank(state: State) -> State:
    """A state with the same slices, but no rows."""
    assert state.slices is not None
    groups = Groups.empty(len(state.slices.keys), state.options)
    return replace(State.empty(state.options), slices=replace(state.slices, groups=groups))


def _joined(first: State, second: State) -> State:
    filled = [state for state in (first, second) if not state.is_empty]
    return merge_all(filled) if filled else first


def _compact(state: State) -> State:
    options, slices = state.options, state.slices
    if slices is not None:
        share = _ALL_SLICES_BINS // max(len(slices.keys), 1)
        most = options.slice_bins or int(np.clip(share, _FEWEST_SLICE_BINS, WINDOW_BINS))
        slices = replace(slices, groups=slices.groups.coarsened(most))
    return replace(state, overall=state.overall.coarsened(window_bins(options)), slices=slices)
