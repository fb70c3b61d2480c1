"""The object that users hold. It only names the operations."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from typing import Any, Self, TypeAlias, Unpack

import pyarrow as pa

from rocstream.errors import InputError, choose
from rocstream.evaluation import Evaluation, view_of
from rocstream.monitor.alerts.judging import (
    Alert,
    judge,
    note_default_rules,
    stored_alerts,
    take_untold,
)
from rocstream.monitor.alerts.rules import parse_rules
from rocstream.monitor.calendar import seconds, spelt
from rocstream.monitor.history import window_table
from rocstream.monitor.intake.feeds import Feed, LabelFeed, ScoreFeed
from rocstream.monitor.intake.joining import Joiner
from rocstream.monitor.intake.once import Intake, Update
from rocstream.monitor.reference import save_reference
from rocstream.monitor.settings import MonitorKeywords
from rocstream.monitor.status import Status, status_of
from rocstream.monitor.store.database import BusyError, Store
from rocstream.monitor.store.session import ALL_TIME, Session
from rocstream.monitor.window import Window, together
from rocstream.options import one_or_many, real_number
from rocstream.state.state import State

When: TypeAlias = date | str | None


class Monitor:
    """Follows scores over time in one SQLite file. docs/monitoring.md describes the options.

    Options that are left out are taken from the file. A writer waits `timeout` seconds for another.
    Each call commits before it returns, and threads and processes may share the file.

    >>> import tempfile, rocstream as rs
    >>> folder = tempfile.TemporaryDirectory()
    >>> monitor = rs.Monitor(f"{folder.name}/m.db", window="1d", id="txn")
    >>> times = ["2026-03-01 09:00", "2026-03-01 17:00", "2026-03-02 08:00"]
    >>> monitor.update({"txn": [1, 2, 3], "time": times, "score": [0.2, 0.9, 0.4]})
    <Update: 3 added>
    >>> monitor.add_labels({"txn": [2, 1], "label": [1, 0]})
    <Update: 2 labelled>
    >>> monitor.windows().select(["volume", "roc_auc"]).to_pylist()
    [{'volume': 2, 'roc_auc': 1.0}, {'volume': 1, 'roc_auc': nan}]
    >>> monitor.evaluation("2026-03-02").n_unlabelled
    1
    >>> monitor.set_reference(start="2026-03-01", end="2026-03-02")
    >>> monitor.set_rules("volume >= 3")
    >>> [alert.value for alert in monitor.check()], monitor.check(), len(monitor.alerts())
    ([2.0], [], 1)
    >>> monitor.drop("2026-03-02"), monitor.status().n_windows
    (1, 1)
    >>> folder.cleanup()
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        timeout: float = 60,
        **options: Unpack[MonitorKeywords],
    ) -> None:
        self._store = Store(path, options, real_number("timeout", timeout, 0, 1e6))
        self._settings = self._store.settings

    def update(
        self, source: Any, *, batch_id: object = None, stop: Callable[[], bool] | None = None
    ) -> Update:
        """Add the files that are new in a folder, or the rows of a table or a stream.

        A batch whose `batch_id` has been added before is skipped. Once `stop` returns true, the
        files that are left wait for the next call.
        """
        return self._read(ScoreFeed(self._settings), source, batch_id, stop, None)

    def add_labels(
        self,
        source: Any,
        value: Any = None,
        *,
        as_of: When = None,
        batch_id: object = None,
        stop: Callable[[], bool] | None = None,
    ) -> Update:
        """Give rows their labels by id. With `value`, the source needs only the ids that have it.

        `as_of` says that the labels are complete up to a time later than the newest score.
        """
        moment = None if as_of is None else self._settings.calendar.moment(as_of)
        return self._read(LabelFeed(self._settings, value), source, batch_id, stop, moment)

    def set_reference(
        self, evaluation: Evaluation | None = None, *, start: When = None, end: When = None
    ) -> None:
        """Compare windows with an evaluation, or with this monitor's rows from `start` to `end`."""
        if (evaluation is None) == (start is None and end is None):
            raise InputError("Pass either an evaluation, or the start and end of some windows.")
        with self._store.writing() as session:
            if evaluation is None:
                window, complete = self._together(session, start, end)
                window = window if complete else window.withheld()
            elif not isinstance(evaluation, Evaluation):
                raise InputError("The reference must be an Evaluation. If saved, load() it first.")
            elif evaluation.n_unlabelled and (reason := view_of(evaluation).undefined_reason()):
                raise InputError(
                    f"This evaluation cannot be a reference: {reason}, and it keeps no scores of "
                    "unlabelled rows. Pass the start and end of the windows instead."
                )
            else:
                window = Window(state := view_of(evaluation).state, State.empty(state.options))
            save_reference(session, window)
            note_default_rules(session)

    def set_rules(self, rules: str | Iterable[str] = (), *, defaults: bool = True) -> None:
        """Store the rules that every window must pass, beside the default ones or without them."""
        parsed = parse_rules(one_or_many(rules), self._settings.options)
        chosen = [rule.text for rule in parsed], bool(defaults)
        with self._store.writing() as session:
            if chosen != (session.fact("rules", []), session.fact("use_defaults", True)):
                session.set_fact("rules", chosen[0])
                session.set_fact("use_defaults", chosen[1])
                session.reopen_windows()

    def evaluation(self, start: When = None, end: When = None) -> Evaluation:
        """The windows that start in [start, end) as one evaluation. Naive times are UTC.

        Beside mature windows, all rows of immature ones count as unlabelled.
        """
        with self._store.reading() as session:
            known = self._together(session, start, end)[0].known
            return Evaluation(replace(known, labels=session.labels))

    def windows(
        self,
        start: When = None,
        end: When = None,
        *,
        rolling: str | timedelta | None = None,
        by: str | Sequence[str] = (),
        metrics: str | Sequence[str] = (),
    ) -> pa.Table:
        """A row for each window that has rows or, with `by`, for each of its slices.

        With `rolling`, a row covers that much time up to its window's end. Each of `metrics` adds
        that measure with its confidence interval.
        """
        settings = self._settings
        columns, names = (tuple(one_or_many(x)) for x in (by, metrics))
        for column in columns:
            choose("by column", column, settings.options.by)
        length = None if rolling is None else seconds("rolling", rolling)
        if length is not None and length % settings.window:
            raise InputError(f"rolling must be a multiple of the window, {spelt(settings.window)}.")
        with self._store.reading() as session:
            return window_table(session, self._starts(session, start, end), length, columns, names)

    def check(self) -> list[Alert]:
        """Judge the windows that have changed, and return the alerts that no check has yet."""
        with self._store.writing() as session:
            judge(session)
            return take_untold(session)

    def alerts(self) -> list[Alert]:
        """Every alert, by window. Changed windows are judged first, unless a writer is busy."""
        with suppress(BusyError), self._store.writing(wait=False) as session:
            judge(session)
        with self._store.reading() as session:
            return stored_alerts(session)

    def status(self) -> Status:
        """How fresh the store is, and which files and labels need attention."""
        with self._store.reading() as session:
            return status_of(session)

    def drop(self, before: date | str | timedelta) -> int:
        """Delete the windows that start before a time, or a timedelta before the newest score."""
        with self._store.writing() as session:
            if isinstance(before, timedelta):
                stop = self._settings.calendar.start_of(session.clock) if session.starts() else 0
                stop -= seconds("before", before)
            else:
                stop = self._settings.calendar.moment(before)
            starts, joiner = session.starts(stop=stop), Joiner(session)
            for start in starts:
                joiner.forget(start)
            session.drop_windows(stop)
        return len(starts)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline: freshness, alerts, and measures over time."""
        from rocstream.monitor.report import write_monitor

        self.alerts()
        write_monitor(self._store, path)

    def close(self) -> None:
        """There is nothing to release, since the file is open only during a call."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Monitor {self._store.name}, in windows of {spelt(self._settings.window)}>"

    def _read(
        self,
        feed: Feed,
        source: Any,
        batch_id: object,
        stop: Callable[[], bool] | None,
        as_of: int | None,
    ) -> Update:
        with self._store.session() as session:
            update = Intake(session, feed, stop).read(source, batch_id)
            if self._settings.id is None or update.waiting or (stop and stop()):
                return update
            with session.transaction():
                if as_of is not None:
                    session.set_fact("as_of", max(as_of, session.fact("as_of", as_of)))
                # After an outage, the labels that piled up must find their rows still there.
                if isinstance(feed, LabelFeed) or session.fact("labels_arrived") is None:
                    Joiner(session).expire()
        return update

    def _starts(self, session: Session, start: When, end: When) -> list[int]:
        first, stop = (
            default if when is None else self._settings.calendar.moment(when)
            for when, default in zip((start, end), ALL_TIME, strict=True)
        )
        return session.starts(first, stop)

    def _together(self, session: Session, start: When, end: When) -> tuple[Window, bool]:
        windows = map(session.window, self._starts(session, start, end))
        return together(windows, self._settings.options)


def store_of(monitor: Monitor) -> Store:
    """How the rest of rocstream reads a monitor."""
    return monitor._store
