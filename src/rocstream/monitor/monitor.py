"""The object that users hold. It only names the operations."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any, Self, TypeAlias, Unpack

import pyarrow as pa

from rocstream.errors import InputError, choose, quote
from rocstream.evaluation import Evaluation, view_of
from rocstream.monitor.alerts.alert import Alert, alert_of
from rocstream.monitor.alerts.judging import judge
from rocstream.monitor.alerts.rules import parse_rules
from rocstream.monitor.calendar import now, seconds, spelt
from rocstream.monitor.history import window_table
from rocstream.monitor.intake.joining import Joiner
from rocstream.monitor.intake.label_feed import LabelFeed
from rocstream.monitor.intake.rewrites import OnRewrite
from rocstream.monitor.intake.score_feed import ScoreFeed
from rocstream.monitor.intake.update import Update
from rocstream.monitor.reference import set_evaluation, set_span
from rocstream.monitor.settings import MonitorKeywords, Settings
from rocstream.monitor.status import Status, status_of
from rocstream.monitor.store.alerts import faults, mark_told
from rocstream.monitor.store.database import BusyError, Store
from rocstream.monitor.store.session import ALL_TIME, Session
from rocstream.monitor.upgrade import upgrade
from rocstream.monitor.upkeep import alter, drop
from rocstream.monitor.window import together
from rocstream.options import one_or_many, real_number, whole_number
from rocstream.threads import at_most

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
    >>> monitor.alter(delay="2h")
    {'delay': None}
    >>> monitor.drop("2026-03-02"), monitor.status().n_windows
    (1, 1)
    >>> folder.cleanup()
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        timeout: float = 60,
        threads: int | None = None,
        **options: Unpack[MonitorKeywords],
    ) -> None:
        self._threads = None if threads is None else whole_number("threads", threads)
        self._store = Store(path, options, real_number("timeout", timeout, 0, 1e6))
        if not self._store.is_current:
            self._store.migrate(upgrade)

    def update(
        self,
        source: Any,
        *,
        batch_id: object = None,
        on_rewrite: OnRewrite = None,
        threads: int | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> Update:
        """Add the files that are new in a folder, or the rows of a table or a stream.

        Rows that were read before count once, and rewritten ones replace the old. Where that cannot
        be told, `on_rewrite` says whether to "replace" or to "add". A batch whose `batch_id` has
        been added before is skipped, unless it has changed. Once `stop` returns true, the files
        that are left wait for the next call.
        """
        if on_rewrite is not None:
            choose("value of on_rewrite", on_rewrite, ("replace", "add"))
        with self._store.session() as session, at_most(self._threads), at_most(threads):
            update = ScoreFeed(session, stop, on_rewrite).read(source, batch_id)
            # After an outage, the labels that piled up must find their rows still there.
            if session.fact("labels_arrived") is None:
                _expire(session, update, stop)
        return update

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

        `as_of` says that the labels are complete up to a time later than the newest score. It
        replaces any earlier one.
        """
        if (moment := self._moment(as_of)) is not None and moment > now() + 60:
            raise InputError(
                f"as_of is {quote(str(as_of))}, which is in the future. Pass the time up to which "
                "the labels are complete. Without a zone, it is UTC."
            )
        with self._store.session() as session, at_most(self._threads):
            update = LabelFeed(session, stop, value).read(source, batch_id)
            if moment is not None and not (update.waiting or (stop and stop())):
                session.set_fact("as_of", moment)
            _expire(session, update, stop)
        return update

    def set_reference(
        self,
        evaluation: Evaluation | None = None,
        *,
        start: When = None,
        end: When = None,
        effective_from: When = None,
    ) -> None:
        """Compare windows with an evaluation, or with this monitor's rows from `start` to `end`.

        It holds from `effective_from`. By default that is the start of those rows or, for an
        evaluation that follows another reference, the next window.
        """
        if (evaluation is None) == (start is None and end is None):
            raise InputError("Pass either an evaluation, or the start and end of some windows.")
        first, stop, effective = map(self._moment, (start, end, effective_from))
        with self._store.writing() as session, at_most(self._threads):
            if evaluation is None:
                set_span(session, ALL_TIME[0] if first is None else first, stop, effective)
            elif not isinstance(evaluation, Evaluation):
                raise InputError("The reference must be an Evaluation. If saved, load() it first.")
            elif evaluation.n_unlabelled and (reason := view_of(evaluation).undefined_reason()):
                raise InputError(
                    f"This evaluation cannot be a reference: {reason}, and it keeps no scores of "
                    "unlabelled rows. Pass the start and end of the windows instead."
                )
            else:
                set_evaluation(session, view_of(evaluation).state, effective)

    def set_rules(
        self, rules: str | Iterable[str] | None = None, *, defaults: bool | None = None
    ) -> None:
        """Replace your own rules, or turn the default ones on or off. What is left out stays."""
        texts = [rule.text for rule in parse_rules(one_or_many(rules), self._settings)]
        with self._store.writing() as session:
            if rules is not None:
                session.set_fact("rules", texts)
            if defaults is not None:
                session.set_fact("use_defaults", bool(defaults))

    def alter(self, **options: Unpack[MonitorKeywords]) -> dict[str, datetime | None]:
        """Change settings that need no old rows.

        For each that changed, it returns the first window that will be wholly under it, or None if
        it holds for all windows.
        """
        with self._store.writing() as session:
            found = alter(session, options)
        self._store.settings = session.settings
        return found

    def evaluation(self, start: When = None, end: When = None) -> Evaluation:
        """The windows that start in [start, end) as one evaluation. Naive times are UTC.

        Beside mature windows, all rows of immature ones count as unlabelled.
        """
        with self._store.reading() as session, at_most(self._threads):
            windows = map(session.window, self._starts(session, start, end))
            known = together(windows, session.settings.options)[0].known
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
        with self._store.reading() as session, at_most(self._threads):
            return window_table(session, self._starts(session, start, end), length, columns, names)

    def check(self, deliver: Callable[[list[Alert]], object] | None = None) -> list[Alert]:
        """Judge the windows that have changed, and return the alerts that no check has yet.

        If there are any, `deliver` gets them first. Should it raise, the next check has them again.
        """
        with self._store.writing() as session, at_most(self._threads):
            judge(session)
            untold = faults(session, untold=True)
            if deliver is None:
                mark_told(session, untold)
        alerts = [alert_of(fault, self._settings.calendar) for fault in untold]
        if alerts and deliver is not None:
            deliver(alerts)  # while the store is free for other writers
            with self._store.writing() as session:
                mark_told(session, untold)
        return alerts

    def alerts(self) -> list[Alert]:
        """Every alert, by its start. Changed windows are judged first, unless a writer is busy."""
        with (
            suppress(BusyError),
            self._store.writing(wait=False) as session,
            at_most(self._threads),
        ):
            judge(session)
        with self._store.reading() as session:
            return [alert_of(fault, self._settings.calendar) for fault in faults(session)]

    def status(self) -> Status:
        """How fresh the store is, and which files and labels need attention."""
        with self._store.reading() as session:
            return status_of(session)

    def drop(self, before: date | str | timedelta) -> int:
        """Delete the windows that start before a time, or a timedelta before the newest score.

        After a time, the next update reads their files in again. After a timedelta it does not,
        until a longer one has been given.
        """
        with self._store.writing() as session:
            if not isinstance(before, timedelta):
                return drop(session, self._settings.calendar.moment(before), for_good=False)
            age = seconds("before", before)
            if session.clock == ALL_TIME[0]:
                return 0
            return drop(
                session, self._settings.calendar.start_of(session.clock) - age, for_good=True
            )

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

    @property
    def _settings(self) -> Settings:
        return self._store.settings

    def _moment(self, when: When) -> int | None:
        return None if when is None else self._settings.calendar.moment(when)

    def _starts(self, session: Session, start: When, end: When) -> list[int]:
        first, stop = (
            default if when is None else self._settings.calendar.moment(when)
            for when, default in zip((start, end), ALL_TIME, strict=True)
        )
        return session.starts(first, stop)


def _expire(session: Session, update: Update, stop: Callable[[], bool] | None) -> None:
    """Only once all that there is has been read."""
    if session.settings.id is not None and not (update.waiting or (stop and stop())):
        with session.transaction():
            Joiner(session).expire()


def store_of(monitor: Monitor) -> Store:
    """How the rest of rocstream reads a monitor."""
    return monitor._store
