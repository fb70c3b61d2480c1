"""Running sums of tallies over steps of time, from which any pool is read."""

from itertools import groupby
from operator import itemgetter

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.monitor.alerts import tallies
from rocstream.monitor.alerts.tallies import Baseline
from rocstream.monitor.calendar import DAY, HOUR, WEEK, Calendar
from rocstream.monitor.reference import Period
from rocstream.monitor.store.notes import notes, put_note
from rocstream.monitor.store.session import Session, WindowRecord
from rocstream.state.file import pack, unpack

# The same hours of this many earlier weeks tell what is usual.
WEEKS = 4
_POOLS = (3 * HOUR, 8 * HOUR, DAY, 3 * DAY, WEEK, WEEKS * WEEK)
_SHORTEST_STEP = 900


def steps_of(calendar: Calendar) -> Calendar:
    """Windows, or runs of very short ones, so that five weeks of them stay few."""
    length = calendar.length
    multiples = range(-(-_SHORTEST_STEP // length) * length, 2 * max(HOUR, length), length)
    step = next(step for step in multiples if HOUR % length or HOUR % step == 0)
    return Calendar(step, calendar.timezone)


class Pools:
    """Those that end with the steps in [first, stop). Steps are numbered from some weeks before."""

    def __init__(
        self,
        session: Session,
        period: Period,
        baseline: Baseline,
        span: tuple[int, int],
        origin: int,
        *,
        labels: bool,
    ) -> None:
        self._session, self._name, self.baseline = session, f"tallies {period.start}", baseline
        self.calendar = steps = steps_of(session.settings.calendar)
        self.step, (first, stop) = steps.length, span
        self.day, self.week = (max(round(length / self.step), 1) for length in (DAY, WEEK))
        self.lengths = sorted({1, *(max(round(pool / self.step), 1) for pool in _POOLS)})
        history = (WEEKS + 1) * max(WEEK, self.step) + DAY
        starts = steps.starts(max(first - history, origin), stop)
        self.starts = np.array([*starts, steps.end_of(starts[-1])])
        self.judged = np.arange(self.starts.searchsorted(first), len(starts))
        self.is_slice = np.arange(len(baseline.keys)) > 0
        self._sums = np.zeros((len(self.starts), *baseline.tally.shape))
        self._fill(labels=labels)
        np.cumsum(self._sums, axis=0, out=self._sums)

    def __call__(
        self, lasts: Array, lengths: Array | int, columns: int | slice = slice(None)
    ) -> Array:
        """The pools of these lengths that end with these steps, cut off at the first step."""
        sums = self._sums[..., columns]
        pooled: Array = sums[(lasts + 1).clip(0)] - sums[(lasts + 1 - lengths).clip(0)]
        return pooled

    def nearly_over(self, steps: Array) -> Array:
        """When these steps are as good as over: a last row comes a little before the end."""
        moments: Array = self.starts[steps + 1] - self.step // 10
        return moments

    def _fill(self, *, labels: bool) -> None:
        session, (first, stop) = self._session, self.starts[[0, -1]].tolist()
        noted, records = notes(session, self._name, first, stop), session.records(first, stop)
        places = self.starts.searchsorted([record.start for record in records], "right").tolist()
        for place, run in groupby(zip(places, records, strict=True), key=lambda pair: pair[0]):
            own, start = [record for _, record in run], int(self.starts[place - 1])
            of_scores = f"{self.baseline.stamp} {sum(record.scores_version for record in own)} "
            whole = of_scores + str(sum(r.version + session.is_mature(r.start) for r in own))
            stamp, note = noted.get(start, ("", b""))
            if stamp == whole or (not labels and stamp.startswith(of_scores)):
                self._sums[place] = unpack(note, "A note in the store", itemgetter("tally"))
            else:
                self._sums[place] = tally = self._tally(own)
                put_note(session, self._name, start, whole, pack({"tally": tally}))

    def _tally(self, records: list[WindowRecord]) -> Array:
        windows = (self._session.window(record.start) for record in records)
        tally: Array = np.sum(
            [self.baseline.tally_of(w, mature=mature) for w, mature in windows], 0
        )
        tally[:, tallies.FILLED] = tally[:, tallies.VOLUME] > 0
        return tally


def median(values: Array, *, high: bool) -> Array:
    """Along the first axis, of those that are known. Of two in the middle, the high or the low."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    place = (np.isfinite(values).sum(axis=0) - (not high)).clip(0) // 2
    middle: Array = np.take_along_axis(np.sort(values, axis=0), place[None], axis=0)[0]
    return middle
