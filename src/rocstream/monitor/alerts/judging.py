"""Judges the windows that have changed, and keeps each alert so that it fires only once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from rocstream.gates import Outcome, Rule
from rocstream.metrics.estimate import Estimate
from rocstream.monitor.alerts.rules import MISSING, Case, default_rules
from rocstream.monitor.calendar import now
from rocstream.monitor.reference import Reference
from rocstream.monitor.store import alerts
from rocstream.monitor.store.session import ALL_TIME, Session

# The windows whose volumes say what is usual: a week of hourly ones.
_EARLIER_WINDOWS = 168


@dataclass(frozen=True)
class Alert:
    """A rule that failed on a window.

    It is "open" until the rule holds on a later window, and then "ended". It is "withdrawn" if
    late rows or labels have cleared its own window.

    >>> import tempfile, rocstream as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     monitor = rs.Monitor(f"{folder}/m.db")
    ...     monitor.set_rules("mean_score <= 0.5")
    ...     _ = monitor.update({"time": ["2026-03-01 09:59"], "score": [0.7]})
    ...     print(monitor.alerts()[0])
    2026-03-01 09:00 UTC  mean_score <= 0.5: the value is 0.7
    """

    start: datetime  # of the window
    rule: str
    value: float  # what was compared with the rule's limit
    message: str
    fired: datetime
    state: Literal["open", "ended", "withdrawn"]

    def __str__(self) -> str:
        return f"{self.start:%Y-%m-%d %H:%M %Z}  {self.message}"


def stored_alerts(session: Session, *, untold: bool = False) -> list[Alert]:
    rules, passed = {rule.text for rule in active_rules(session)}, session.fact("passed", {})
    when = session.settings.calendar.to_datetime
    return [
        Alert(
            when(start),
            rule,
            math.nan if value is None else value,
            message,
            when(fired),
            "withdrawn"
            if withdrawn
            else "open"
            if rule in rules and passed.get(rule, start) <= start
            else "ended",
        )
        for start, rule, value, message, fired, withdrawn in alerts.records(session, untold=untold)
    ]


def take_untold(session: Session) -> list[Alert]:
    """The alerts that no check has returned. Looking at alerts must not rob a job of its own."""
    untold = stored_alerts(session, untold=True)
    alerts.mark_told(session)
    return untold


def judge(session: Session) -> None:
    """Fire what is due."""
    rules = active_rules(session)
    passed: dict[str, int] = session.fact("passed", {})
    known = {(start, rule) for start, rule, *_ in alerts.records(session)}
    for start, rule, outcomes in _verdicts(session, rules):
        failures = [outcome for outcome in outcomes if not outcome.passed]
        if not failures:
            passed[rule.text] = max(start, passed.get(rule.text, start))
        if (start, rule.text) in known:
            alerts.set_withdrawn(session, start, rule.text, not failures)
        elif failures:
            first, more = failures[0], len(failures) - 1
            message = f"{rule.text}: {first.reason}" if first.reason else str(first)
            message += f", and {more} more" * (more > 0)
            alerts.add(session, start, rule.text, first.value, message, now())
    if passed != session.fact("passed", {}):
        session.set_fact("passed", passed)


def active_rules(session: Session) -> list[Rule]:
    texts = session.fact("rules", [])
    if session.fact("use_defaults", True):
        texts = [*session.fact("default_rules", []), *texts]
    return [Rule.parse(text) for text in dict.fromkeys(texts)]


def note_default_rules(session: Session) -> None:
    reference = Reference.load(session)
    assert reference is not None
    session.set_fact("default_rules", default_rules(session.settings.options, reference))


def _verdicts(session: Session, rules: list[Rule]) -> Iterator[tuple[int, Rule, list[Outcome]]]:
    """The outcomes of each rule on each window that has changed, closed or matured."""
    settings, windows = session.settings, session.volumes()
    if not (rules and windows):
        return
    # While no scores come, event time is taken to run on with the clock on the wall.
    silence = max(now() - session.fact("scores_arrived"), 0)
    due = min(session.fact("newest") + silence, now()) - settings.delay
    for rule in rules:
        if rule.metric == MISSING:
            yield from _gaps(session, [start for start, _, _ in windows], due, rule)
    reference, mature_until = None, session.mature_until
    for i, (start, _, judged) in enumerate(windows):
        end = settings.calendar.end_of(start)
        # The last row of a window comes a little before its end.
        closed = due >= end - (end - start) // 10
        if judged == (stage := closed + 2 * (end <= mature_until)):
            continue
        reference = reference or Reference.load(session)
        earlier = [volume for _, volume, _ in windows[max(i - _EARLIER_WINDOWS, 0) : i]]
        case = Case(*session.window(start), closed, earlier, reference)
        for rule in rules:
            if rule.metric != MISSING and (outcomes := case.judge(rule)):
                yield start, rule, outcomes
        session.mark_judged(start, stage)


def _gaps(
    session: Session, starts: list[int], due: int, rule: Rule
) -> Iterator[tuple[int, Rule, list[Outcome]]]:
    """A run of windows without rows is judged as one, at its first."""
    calendar, present = session.settings.calendar, set(starts)
    standing = (
        start for start, text, *_, gone in alerts.records(session) if text == rule.text and not gone
    )
    filled = present.intersection(standing)
    for start in (*filled, *[start for start in starts if start <= due][-1:]):
        yield start, rule, [rule.judge(Estimate(0))]
    over = calendar.start_of(due)
    for start, following in zip(starts, [*starts[1:], ALL_TIME[1]], strict=True):
        if (first := calendar.end_of(start)) < (stop := min(following, over)):
            yield first, rule, [rule.judge(Estimate(round((stop - first) / calendar.length)))]
