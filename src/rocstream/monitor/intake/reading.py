"""One pass over a source of scores, which leaves its windows staged."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rocstream.columns.batch import Batch
from rocstream.columns.classes import LabelReader
from rocstream.columns.ids import id_column, id_hashes
from rocstream.columns.totals import one_class_a_row
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import POSITIVE
from rocstream.monitor.calendar import now
from rocstream.monitor.clock import MOST_AHEAD
from rocstream.monitor.intake.folding import WindowAccumulator
from rocstream.monitor.intake.footers import parquet_source
from rocstream.monitor.intake.joining import Joiner
from rocstream.monitor.intake.scores import ScoreChecker, ScoreRequest
from rocstream.monitor.intake.sketching import Sketcher, SliceHasher
from rocstream.monitor.intake.times import Times
from rocstream.monitor.settings import Settings
from rocstream.monitor.sketch import Sketch
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.staging import Staging
from rocstream.monitor.window import Window
from rocstream.run.runner import Runner
from rocstream.sources.files import File
from rocstream.sources.formats import JSON_LINES, PARQUET
from rocstream.sources.source import Source, file_source
from rocstream.threads import at_most

# From this many bytes, a second look at a file's footer can pay.
_LARGE_FILE = 1 << 20
# A thread spills its windows when they may have this many bins, of 32 or 48 bytes each.
_MOST_BINS = 1 << 21


@dataclass
class _Tally:
    sketcher: Sketcher = field(default_factory=Sketcher)
    counts: Counter[str] = field(default_factory=Counter)
    ahead: list[tuple[int, str]] = field(default_factory=list)  # the nearest such row, and where

    def merged(self, other: "_Tally") -> "_Tally":
        ahead = sorted(self.ahead + other.ahead)[:1]
        return _Tally(self.sketcher.merged(other.sketcher), self.counts + other.counts, ahead)


@dataclass
class Reading:
    """What a source held. With ids, its rows are already kept, under the source's number."""

    source: int
    staging: Staging
    joiner: Joiner | None
    sketch: Sketch | None  # None if it has no rows
    reach: int
    counts: Counter[str]
    ahead: tuple[int, str] | None

    def omit(self, starts: Collection[int]) -> None:
        """Leave out windows whose rows are counted already. With ids, they are repeats anyway."""
        if self.sketch and not self.joiner:
            for start in starts:
                self.staging.take(start)
                n_rows = self.sketch.parts.pop(start).n_rows
                self.counts.update(n_added=-n_rows, n_repeated=n_rows)


def open_file(file: File, settings: Settings) -> Source:
    request = replace(ScoreRequest.of_monitor(settings), sparse=file.format == JSON_LINES)
    if file.format == PARQUET and (file.size or 0) > _LARGE_FILE and not settings.options.total:
        return parquet_source(file, request, settings)
    return file_source([file], request)


def read(session: Session, source: Source, number: int) -> Reading:
    joiner = Joiner(session, number) if session.settings.id else None
    staging = Staging(session, "new")
    tally = _run(session, source, staging, joiner, None)
    sketch, ahead = tally.sketcher.result(), min(tally.ahead, default=None)
    return Reading(number, staging, joiner, sketch, tally.sketcher.reach, tally.counts, ahead)


def read_again(
    session: Session, source: Source, starts: Collection[int], into: Staging
) -> Sketch | None:
    """Stage a source's rows in some of its windows. That is for a store without ids."""
    return _run(session, source, into, None, starts).sketcher.result()


def _run(
    session: Session,
    source: Source,
    staging: Staging,
    joiner: Joiner | None,
    only: Collection[int] | None,
) -> _Tally:
    runner = Runner(source, session.settings.options, labels=(labels := session.labels))
    with at_most(1 if joiner else None):  # the first row with an id counts
        tally = runner.run(partial(_Windowing, session.settings, staging, joiner, only))
    if runner.labels != labels:
        session.labels = runner.labels
    return tally


class _Windowing:
    """One thread's share of a pass."""

    def __init__(
        self,
        settings: Settings,
        staging: Staging,
        joiner: Joiner | None,
        only: Collection[int] | None,
        labels: LabelReader,
    ) -> None:
        self._settings, self._staging, self._joiner, self._only = settings, staging, joiner, only
        self._checker, self._slices = ScoreChecker(settings, labels), SliceHasher()
        self._tally, self._accumulator = _Tally(), WindowAccumulator(settings.options)
        self._horizon = now() + MOST_AHEAD

    def add(self, batch: Batch) -> None:
        if not len(batch := one_class_a_row(batch, self._settings.options)):
            return
        self._tally.counts["n_read"] += len(batch)
        times = self._checker.times(batch)
        if times.newest > self._horizon:
            due = times.ticks // times.per_second <= self._horizon
            self._set_aside(batch, times, np.flatnonzero(~due))
            if not due.any():
                return
            batch, times = batch.where(due), Times(times.ticks[due], times.per_second)
        scored = self._checker.check(batch, times)
        slices = self._slices.of(scored.rows)
        ids = batch.read("id", self._settings.id, id_column) if self._joiner else None
        self._tally.sketcher.add(scored, times, slices, None if ids is None else id_hashes(ids))
        if self._joiner:
            scored = self._joiner.admit(batch, scored, ids, slices)
            self._tally.counts["n_labelled"] += int(np.count_nonzero(scored.labels <= POSITIVE))
        self._accumulator.add(scored)
        self._tally.counts["n_added"] += len(scored.rows)
        if self._accumulator.most_bins > _MOST_BINS:
            self._staging.spill(self._take_windows())

    def result(self) -> _Tally:
        if not self._joiner:
            self._tally.counts["n_labelled"] = self._tally.sketcher.n_labelled
        (self._staging.hold if self._only is None else self._staging.spill)(self._take_windows())
        return self._tally

    def _take_windows(self) -> dict[int, Window]:
        windows = self._accumulator.result()
        self._accumulator = WindowAccumulator(self._settings.options)
        return {s: w for s, w in windows.items() if self._only is None or s in self._only}

    def _set_aside(self, batch: Batch, times: Times, rows: Array) -> None:
        nearest = int(rows[times.ticks[rows].argmin()])
        found = int(times.ticks[nearest]) // times.per_second, batch.location(nearest)
        self._tally.ahead = [min([*self._tally.ahead, found])]
        self._tally.counts["n_set_aside"] += len(rows)
