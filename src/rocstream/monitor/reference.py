"""What windows are compared with: an evaluation or a span of windows, from some moment on."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rocstream.errors import InputError
from rocstream.forks import cached_property
from rocstream.inference.drift import Distribution
from rocstream.inference.expected import Expectation
from rocstream.inference.intervals import interval
from rocstream.metrics.estimate import Interval
from rocstream.metrics.measures import MEASURES, compute
from rocstream.metrics.view import View
from rocstream.monitor.calendar import WEEK
from rocstream.monitor.clock import first_window
from rocstream.monitor.store.notes import discard_notes
from rocstream.monitor.store.session import ALL_TIME, Session
from rocstream.monitor.store.spans import Span, delete_spans, put_span, spans
from rocstream.monitor.window import Window, together
from rocstream.options import DEFAULT_BINS
from rocstream.state.slices import SliceKey, key_identity
from rocstream.state.state import State


class Reference:
    """What every comparison needs is worked out once. The slices are those of `sliceable`."""

    def __init__(self, window: Window, sliceable: Window | None = None) -> None:
        self.window, self.volume, self.sliceable = window, window.volume, sliceable
        self._intervals: dict[str, Interval] = {}
        self._slices: dict[tuple[str, ...], dict[SliceKey, Reference]] = {}

    @cached_property
    def labelled(self) -> View:
        return View(self.window.labelled)

    @cached_property
    def scores(self) -> Distribution:
        return Distribution(View(self.window.scores))

    @cached_property
    def expectation(self) -> Expectation | None:
        unknown = any(compute(self.labelled, n).reason for n in ("roc_auc", "average_precision"))
        return None if unknown else Expectation(self.labelled)

    def view_for(self, metric: str) -> View:
        return self.labelled if MEASURES[metric].needs_labels else self.scores.view

    def interval(self, metric: str, level: float, **parameters: Any) -> Interval:
        if (key := repr((metric, level, parameters))) not in self._intervals:
            view = self.view_for(metric)
            self._intervals[key] = interval(view, metric, level, widen=True, **parameters)
        return self._intervals[key]

    def sliced(self, by: tuple[str, ...]) -> dict[SliceKey, "Reference"]:
        """A reference for each slice, by its key as text."""
        if by not in self._slices:
            slices = self.sliceable.sliced(by) if self.sliceable and by else {}
            self._slices[by] = {key_identity(k): Reference(part) for k, part in slices.items()}
        return self._slices[by]


class Period:
    """The time in which one reference holds."""

    def __init__(self, session: Session, span: Span, stop: int) -> None:
        self._session, self._span = session, span
        self.start, self.stop = span.effective, stop

    @cached_property
    def is_given(self) -> bool:
        """Whether it has an evaluation. Then its windows serve only for the slices."""
        return self._session.has("reference", self.start)

    @cached_property
    def windows(self) -> tuple[int, int]:
        """The first of those that it goes by, and their end."""
        session, (_, first, stop, _) = self._session, self._span
        if first is not None and stop is None:  # the first week, whenever that turns out to be
            first = max(first, first_window(session) or first)
            stop = first + max(WEEK, session.settings.window)
        return (0, 0) if first is None or stop is None else (first, stop)

    @cached_property
    def stamp(self) -> str:
        """It changes with the reference. The part before the space changes only with its scores."""
        if self._span.first is None:
            return self._span.stamp or "0 0"
        records = self._session.records(*self.windows)
        scores = sum(record.scores_version for record in records) % 2**64
        n_mature = sum(self._session.is_mature(record.start) for record in records)
        return f"{scores:x} {(sum(record.version for record in records) + n_mature) % 2**64:x}"

    @cached_property
    def reference(self) -> Reference:
        given, by = self._session.load("reference", self.start), self._session.settings.options.by
        if given is not None and set(by) <= set(given.options.by):
            return Reference(given, given)
        return Reference(given or self._merged, self._merged)

    def save(self, *, final: bool = False) -> None:
        """Keep the merged windows, and judge again by them if they have changed."""
        session, span = self._session, self._span
        if span.first is not None and span.stamp != self.stamp:
            session.save("span", self.start, self._merged)
            labels_only = (span.stamp or "").partition(" ")[0] == self.stamp.partition(" ")[0]
            session.reopen(self.start, labels_only=labels_only)
            put_span(session, span._replace(stamp=self.stamp))
        if final:
            put_span(session, Span(self.start, None, None, self.stamp))

    @cached_property
    def _merged(self) -> Window:
        session = self._session
        if self._span.first is None or self._span.stamp == self.stamp:
            return session.load("span", self.start) or Window.empty(session.settings.options)
        windows = map(session.window, session.starts(*self.windows))
        window, complete = together(windows, session.settings.options)
        return window if complete else window.withheld()


class References:
    def __init__(self, session: Session) -> None:
        found = spans(session)
        stops = [*(span.effective for span in found[1:]), ALL_TIME[1]]
        self._periods = [Period(session, *pair) for pair in zip(found, stops, strict=False)]

    def __iter__(self) -> Iterator[Period]:
        return iter(self._periods)

    def period(self, start: int) -> Period | None:
        """The one that a window is judged in."""
        place = bisect_right(self._periods, start, key=lambda period: period.start)
        return self._periods[place - 1] if place else None

    def at(self, start: int) -> Reference | None:
        """What to show a window beside. Before any reference holds, that is the first."""
        period = self.period(start) or next(iter(self), None)
        return period.reference if period else None


def set_evaluation(session: Session, state: State, effective: int | None) -> None:
    mine = session.settings.options
    for name in ("logits", "lower_is_positive"):
        if getattr(mine, name) != getattr(state.options, name):
            raise InputError(
                f"The reference and the monitor differ in {name}. Evaluate it with "
                f"{name}={getattr(mine, name)}."
            )
    if not View(state).total:
        raise _no_scores()
    overall = state.overall if state.options.edges else state.overall.coarsened(DEFAULT_BINS)
    # Windows have no sharper bins, and scores are compared on the grid that they share.
    state = replace(state, options=replace(state.options, exact=False), overall=overall).ordinary()
    known = spans(session)
    if known and effective in (None, known[-1].effective):
        latest = session.load("reference", known[-1].effective)
        if latest and _fingerprint(latest.labelled) == _fingerprint(state):
            return
    if effective is None:
        judged = known and session.starts(stop=session.clock + 1)
        effective = session.settings.calendar.end_of(judged[-1]) if judged else ALL_TIME[0]
    has_slices = set(mine.by) <= set(state.options.by)
    stamp = f"{_fingerprint(state):x} 0" if has_slices else None
    _begin(session, Span(effective, None if has_slices else effective, None, stamp))
    session.save("reference", effective, Window.of(state))


def set_span(session: Session, first: int, stop: int | None, effective: int | None) -> None:
    starts, known = session.starts(first, ALL_TIME[1] if stop is None else stop), spans(session)
    asked = [first, stop, effective]
    if known and stop is not None and session.fact("span_asked") == asked:
        return  # as a command does in each run, perhaps long after those windows were dropped
    if not any(record.volume for record in session.records(first, stop or ALL_TIME[1])):
        raise _no_scores()
    stop = session.settings.calendar.end_of(starts[-1]) if stop is None else stop
    _begin(session, Span(starts[0] if effective is None else effective, first, stop))
    session.set_fact("span_asked", asked)
    list(References(session))[-1].save()


def _begin(session: Session, span: Span) -> None:
    delete_spans(session, span.effective)
    put_span(session, span)
    session.set_fact("span_asked", None)
    session.reopen(span.effective)
    discard_notes(session, span.effective)


def _fingerprint(state: State) -> int:
    groups = [state.overall, *([state.slices.groups] if state.slices else [])]
    return zlib.crc32(b"".join(each.sums.tobytes() for each in groups))


def _no_scores() -> InputError:
    return InputError(
        "The reference holds no scores. Pass an evaluation of labelled rows, or the start and "
        "end of windows that have rows."
    )
