"""The two feeds, of scores and of labels: what each asks of a source, and does with its rows."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from rocstream.columns.batch import Batch
from rocstream.columns.classes import LabelReader
from rocstream.errors import InputError
from rocstream.kernels.layout import POSITIVE
from rocstream.monitor.calendar import now
from rocstream.monitor.intake.folding import WindowAccumulator
from rocstream.monitor.intake.footers import parquet_source
from rocstream.monitor.intake.joining import Joiner
from rocstream.monitor.intake.scores import ScoreChecker, ScoreRequest
from rocstream.monitor.settings import Settings
from rocstream.monitor.store.session import ALL_TIME, Session
from rocstream.monitor.window import Window
from rocstream.options import canonical_label
from rocstream.run.runner import Runner
from rocstream.sources.files import File
from rocstream.sources.formats import JSON_LINES, PARQUET
from rocstream.sources.request import Request
from rocstream.sources.source import Source, file_source
from rocstream.state.labels import Labels
from rocstream.threads import at_most

# From this many bytes, a second look at a file's footer can pay.
_LARGE_FILE = 1 << 20


class Feed(Protocol):
    name: str
    rereads: bool  # whether reading rows a second time does no harm

    def request(self) -> Request: ...

    def open(self, file: File) -> Source: ...

    def add(self, session: Session, source: Source) -> Counter[str]:
        """Add all of a source in the session's transaction, and count what it held."""


class ScoreFeed:
    name, rereads = "scores", False

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def request(self) -> ScoreRequest:
        return ScoreRequest.of_monitor(self._settings)

    def open(self, file: File) -> Source:
        request = replace(self.request(), sparse=file.format == JSON_LINES)
        if file.format == PARQUET and (file.size or 0) > _LARGE_FILE:
            return parquet_source(file, request, self._settings)
        return file_source([file], request)

    def add(self, session: Session, source: Source) -> Counter[str]:
        settings = self._settings
        joiner = Joiner(session) if settings.id else None
        runner = Runner(source, settings.options, labels=session.labels)
        with at_most(1 if joiner else None):  # a connection belongs to its thread
            windows, counts, newest = runner.run(partial(_Windowing, settings, joiner))
        session.add_windows(windows)
        session.labels = runner.labels
        if windows:
            session.set_fact("newest", max(session.fact("newest", newest), newest))
            session.set_fact("scores_arrived", now())
        if joiner:
            joiner.finish()
            counts += joiner.counts
        return counts


class _Windowed(NamedTuple):
    windows: dict[int, Window]
    counts: Counter[str]
    newest: int

    def merged(self, other: "_Windowed") -> "_Windowed":
        both = self.windows.keys() & other.windows.keys()
        shared = {start: self.windows[start].merged(other.windows[start]) for start in both}
        windows = self.windows | other.windows | shared
        return _Windowed(windows, self.counts + other.counts, max(self.newest, other.newest))


class _Windowing:
    """One thread's share of a pass over scores."""

    def __init__(self, settings: Settings, joiner: Joiner | None, labels: LabelReader) -> None:
        self._counts, self._newest = Counter[str](), ALL_TIME[0]
        self._checker, self._joiner = ScoreChecker(settings, labels), joiner
        self._accumulator = WindowAccumulator(settings.options)

    def add(self, batch: Batch) -> None:
        if not len(batch):
            return
        scored = self._checker.check(batch)
        rows, labels, placed = self._joiner.admit(batch, scored) if self._joiner else scored
        self._accumulator.add(rows, labels, placed)
        self._newest = max(self._newest, placed.newest)
        n_labelled = 0 if labels is None else int(np.count_nonzero(labels <= POSITIVE))
        self._counts.update(n_read=len(batch), n_added=len(rows), n_labelled=n_labelled)

    def result(self) -> _Windowed:
        return _Windowed(self._accumulator.result(), self._counts, self._newest)


class LabelFeed:
    name, rereads = "labels", True

    def __init__(self, settings: Settings, value: Any) -> None:
        if settings.id is None:
            raise InputError(
                'Labels find their rows by an id. Start a store that has one, as in id="txn".'
            )
        self._settings, self._value = settings, value

    def request(self) -> Request:
        options = self._settings.options
        label = {"label": options.label} if self._value is None else {}
        text = options.text._replace(columns=None)  # those are the score files'
        return Request({"id": self._settings.id} | label, (), text)

    def open(self, file: File) -> Source:
        return file_source([file], self.request())

    def add(self, session: Session, source: Source) -> Counter[str]:
        options, joiner = self._settings.options, Joiner(session)
        seen, constant = self._constant(session.labels)
        reader = LabelReader(options, seen)
        for piece in source.pieces(1):
            for batch in piece:
                if constant is None:
                    labels = batch.read("label", options.label, reader.classes)[0]
                else:
                    labels = np.full(len(batch), constant, np.uint8)
                joiner.add_labels(batch, labels)
                joiner.counts["n_read"] += len(batch)
        joiner.finish()
        session.labels = reader.seen
        session.set_fact("labels_arrived", now())
        return joiner.counts

    def _constant(self, seen: Labels) -> tuple[Labels, int | None]:
        """The labels with `value` among them, and its class."""
        if self._value is None:
            return seen, None
        options, value = self._settings.options, canonical_label(self._value)
        in_words = any(isinstance(x, str) for x in (options.positive, seen.positive, seen.negative))
        if value in (0, 1) and in_words and value not in (seen.negative, seen.positive):
            return seen, int(value == 1)
        try:
            return seen.admit(value, options)
        except InputError as error:
            raise InputError(f"Cannot use this value: {error}", **error.suggested) from None
