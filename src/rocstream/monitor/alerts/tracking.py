"""Turns what a rule finds in each window into faults, each with one start and one end."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.monitor.calendar import DAY, now
from rocstream.monitor.store.alerts import Fault, put_fault
from rocstream.monitor.store.session import Session
from rocstream.state.slices import SliceKey

# A fault in more slices than this is one fault of all rows.
_MOST_SLICES_APART = 10
# A fault has shown its size within this many windows. Grown by the factor, it is another.
_SETTLING, _GRAVER = 3, 2.5


class Finding(NamedTuple):
    start: int
    size: float
    value: float
    message: str


@dataclass
class Evidence:
    """A rule's findings on pools of windows, from the shortest pool to the longest.

    The arrays go by pool, by the window that ends the pool, and by group. The first group is all
    rows, and the others are slices.
    """

    starts: Sequence[int]
    ends: Sequence[int]
    pool_starts: Array  # by pool and window
    keys: Sequence[SliceKey]
    failed: Array  # enough to raise an alert
    # How far off the measure seems to be, or NaN; how far it surely is; and how far it may be.
    size: Array
    at_least: Array
    at_most: Array
    limit: float
    describe: Callable[[int, int, int], Finding]

    @classmethod
    def of_verdicts(
        cls,
        spans: Sequence[tuple[int, int, int]],
        verdicts: Sequence[dict[SliceKey, bool]],
        describe: Callable[[int, SliceKey], Finding],
    ) -> "Evidence":
        """For one pool. Each span is the pool's start, and its last window's start and end."""
        keys = list(dict.fromkeys([(), *(key for found in verdicts for key in found)]))
        places = {key: place for place, key in enumerate(keys)}
        failed, passed = np.zeros((2, 1, len(spans), len(keys)), bool)
        for window, found in enumerate(verdicts):
            for key, holds in found.items():
                (passed if holds else failed)[0, window, places[key]] = True
        sizes = np.where(failed | passed, failed, np.nan)
        pools, starts, ends = np.reshape(spans, (-1, 3)).T
        return cls(
            *(starts.tolist(), ends.tolist(), pools[None], keys, failed),
            *(sizes, sizes, sizes, 0.5, lambda _, window, group: describe(window, keys[group])),
        )


def in_most_slices(n_failed: Array | int, n_judged: Array | int) -> Array:
    most: Array = (np.asarray(n_failed) > _MOST_SLICES_APART) | (
        n_failed > np.maximum(n_judged, 2) / 2
    )
    return most


class Tracker:
    """One rule's faults, as found anew from the window at `first` on.

    While a fault of one of the `causes` is open, this rule's would be the same fault again. A cause
    may be found up to `lag` seconds later in event time, since labels come that much later. A pool
    across the start or end of one of the `seams` mixes two kinds of scores, and does not count.
    """

    def __init__(
        self,
        rule: str,
        stored: Sequence[Fault],
        first: int,
        causes: Sequence[Sequence[Fault]] = (),
        lag: int = 0,
        seams: Sequence[Fault] = (),
    ) -> None:
        self.rule, self._causes, self._lag, self._seams = rule, causes, lag, seams
        own = [fault for fault in stored if fault.rule == rule]
        self._before = {fault.number: replace(fault) for fault in own}
        self._in_doubt = [fault for fault in own if fault.withdrawn or fault.found >= first]
        self.faults = [fault for fault in own if not (fault.withdrawn or fault.found >= first)]
        for fault in self.faults:
            if fault.cleared is None or fault.cleared >= first:
                fault.end, fault.cleared, fault.last = None, None, min(fault.last, first - 1)
        self._open = [fault for fault in self.faults if fault.end is None]
        self._calm: dict[Fault, int] = {}  # since when an open fault has seemed to be over

    @property
    def resume_by(self) -> float:
        """The next check must go over this moment again, to see the calm for itself."""
        return min(self._calm.values(), default=math.inf)

    def scan(self, evidence: Evidence) -> None:
        places = {key: place for place, key in enumerate(evidence.keys)}
        for window, any_failed in enumerate(evidence.failed.sum(axis=(0, 2)).tolist()):
            for fault in [fault for fault in self._open if fault.slice in places]:
                self._follow(fault, evidence, window, places[fault.slice])
            if any_failed and len(self._open) == 1 and not self._open[0].slice:
                self._narrow(self._open[0], evidence, window)
            if any_failed:
                self._raise(evidence, window)

    def end_all(self, moment: int) -> None:
        """Those that were found before a moment from which another reference holds."""
        for fault in [fault for fault in self._open if fault.found < moment]:
            self._end(fault, moment, moment)

    def save(self, session: Session) -> None:
        """A fault that is found again is the same alert, and one that is not is withdrawn."""
        upgraded = session.fact("unsketched_until", -math.inf)
        for fault in [fault for fault in self.faults if fault.number is None]:
            same = [old for old in self._in_doubt if _overlap(fault, old)]
            self._in_doubt = [old for old in self._in_doubt if old not in same]
            if same:
                fault.number, fault.fired = same[0].number, same[0].fired
            # The rules of a store's earlier version have had their say on its past.
            told = any(old.told and (fault.slice or not old.slice) for old in same)
            fault.told = told or (fault.end or math.inf) <= upgraded
            self.faults += [
                replace(old, end=old.end or old.found, cleared=old.found) for old in same[1:]
            ]
        for fault in (*self.faults, *(replace(old, withdrawn=True) for old in self._in_doubt)):
            if fault.number is None or vars(fault) != vars(self._before[fault.number]):
                put_fault(session, fault)

    def _follow(self, fault: Fault, evidence: Evidence, window: int, group: int) -> None:
        """It is over once the calm has lasted as long as it did, or for a day."""
        starts, failed = evidence.pool_starts[:, window], evidence.failed[:, window, group]
        if (graver := self._graver(fault, evidence, window, group)).any():
            self._end(fault, int(starts[graver][0]), evidence.starts[window])
            return
        if failed.any() and starts[failed][0] < _settled(fault, evidence, window):
            fault.size = max(fault.size, float(evidence.size[:, window, group][failed][0]))
        fault.last = int(starts[failed].max(initial=fault.last))
        bad = evidence.at_least[:, window, group] > evidence.limit  # be that usual now or not
        if fault in self._calm and (bad & (starts >= self._calm[fault])).any():
            del self._calm[fault]
        normal = evidence.at_most[:, window, group] < max(evidence.limit, fault.size / 2)
        normal &= evidence.size[:, window, group] < evidence.limit * 2 / 3
        for start in starts[normal & (starts > fault.last)].tolist():
            calm = self._calm[fault] = min(start, self._calm.get(fault, start))
            if evidence.ends[window] - calm >= min(calm - fault.start, DAY):
                self._end(fault, calm, evidence.starts[window])
                return

    def _graver(self, fault: Fault, evidence: Evidence, window: int, group: int) -> Array:
        """The pools that show something far worse than an open fault, which must not hide it."""
        later = evidence.pool_starts[:, window] >= _settled(fault, evidence, window)
        worse = evidence.at_least[:, window, group] > _GRAVER * fault.size
        pools: Array = later & worse & evidence.failed[:, window, group]
        return pools

    def _narrow(self, fault: Fault, evidence: Evidence, window: int) -> None:
        """A fault of all rows may turn out to have been in one slice from its start."""
        starts, end = evidence.pool_starts[:, window], evidence.ends[window]
        from_its_start = (starts <= fault.found) & (starts >= fault.start - (end - starts) / 3)
        for pool in np.flatnonzero(from_its_start).tolist():
            failed = (1 + np.flatnonzero(evidence.failed[pool, window, 1:])).tolist()
            if len(failed) != 1:
                continue
            spared = (
                evidence.at_most[pool, window, 1:] < 0.6 * evidence.size[pool, window, failed[0]]
            )
            if spared.mean() >= 0.5:
                fault.slice = evidence.keys[failed[0]]
                finding = evidence.describe(pool, window, failed[0])
                fault.start, fault.size, fault.value, fault.message = finding
                return

    def _end(self, fault: Fault, end: int, cleared: int) -> None:
        fault.end, fault.cleared = end, cleared
        self._open.remove(fault)
        self._calm.pop(fault, None)

    def _raise(self, evidence: Evidence, window: int) -> None:
        """A pool counts only if it lies wholly after the faults that could explain it."""
        moment, starts = evidence.starts[window], evidence.pool_starts[:, window]
        causes = (f for faults in self._causes for f in faults if f.found <= moment + self._lag)
        explained: dict[SliceKey, float] = {}
        for fault in (*self.faults, *causes):
            end = math.inf if fault.end is None else fault.end
            if fault.rule != self.rule:  # which may see more of its tail than its own rule did
                end = max(end, fault.cleared or end)
            explained[fault.slice] = max(end, explained.get(fault.slice, end))
        seams = (m for f in self._seams for m in (f.start, f.end) if m is not None and m <= moment)
        everywhere, fresh = explained.get((), -math.inf), {}
        starts = np.where(starts > max(seams, default=-math.inf), starts, np.nan)
        overall = [fault for fault in self._open if not fault.slice]
        for group in (1 + np.flatnonzero(evidence.failed[:, window, 1:].any(axis=0))).tolist():
            pools = starts >= everywhere
            for fault in overall:
                pools |= self._graver(fault, evidence, window, group)
            pools &= starts >= explained.get(evidence.keys[group], -math.inf)
            if (pools := pools & evidence.failed[:, window, group]).any():
                fresh[group] = int(pools.argmax())
        after = starts >= (everywhere if fresh else max(explained.values(), default=-math.inf))
        if (pools := evidence.failed[:, window, 0] & after).any():
            fresh = {0: int(pools.argmax())}
        for group, pool in fresh.items():
            start, size, value, message = evidence.describe(pool, window, group)
            key = evidence.keys[group]
            fault = Fault(self.rule, key, start, moment, size, value, message, now(), moment)
            if key or not self._widen(fault):
                self.faults.append(fault)
                self._open.append(fault)

    def _widen(self, overall: Fault) -> bool:
        """A fault of all rows may have shown in some slices first. Then it is told again."""
        early = [fault for fault in self._open if fault.start >= overall.start - DAY]
        for fault in early[1:]:
            self._end(fault, overall.found, overall.found)
            if fault.number is None:
                self.faults.remove(fault)
        for fault in early[:1]:
            vars(fault).update(vars(replace(overall, found=fault.found, number=fault.number)))
        return bool(early)


def _settled(fault: Fault, evidence: Evidence, window: int) -> int:
    return fault.found + _SETTLING * (evidence.ends[window] - evidence.starts[window])


def _overlap(new: Fault, old: Fault) -> bool:
    old_end = old.found + 1 if old.withdrawn else old.end or math.inf
    same_rows = new.slice == old.slice or (new.found == old.found and not (new.slice and old.slice))
    return same_rows and old.start < (new.end or math.inf) and new.start < old_end
