"""Judges each rule from the first window that has changed, closed or matured since."""

from collections.abc import Iterator, Sequence
from functools import cache

from rocstream.gates import Rule
from rocstream.monitor import clock
from rocstream.monitor.alerts import label_arrivals, volumes
from rocstream.monitor.alerts.changes import RULES_ON_LABELS, DefaultRule, rules_on_scores
from rocstream.monitor.alerts.own_rules import OwnRule
from rocstream.monitor.alerts.pools import Pools, steps_of
from rocstream.monitor.alerts.rules import MISSING, needs_labels, needs_reference
from rocstream.monitor.alerts.seasons import Seasons
from rocstream.monitor.alerts.tallies import Baseline
from rocstream.monitor.alerts.tracking import Tracker
from rocstream.monitor.calendar import HOUR, now
from rocstream.monitor.reference import Period, References
from rocstream.monitor.store.alerts import faults, put_fault
from rocstream.monitor.store.notes import forget_rules, judged_until, mark_judged
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.spans import spans

# The default rules are judged in three groups, under these names.
_DEFAULTS = _SCORES, _LABELS, _ARRIVALS = "scores", "labels", "arrivals"
# So many steps, times slices, are judged at one go.
_AT_ONCE = 20_000


def active_rules(session: Session) -> list[str]:
    own: list[str] = session.fact("rules", [])
    if not _uses_defaults(session):
        return own
    rules = [*rules_on_scores(session.settings.options.thresholds), *RULES_ON_LABELS]
    return [volumes.RULE, label_arrivals.RULE, *(rule.name for rule in rules), *own]


def judge(session: Session) -> None:
    """Open, end and withdraw alerts as is due."""
    if (origin := clock.first_window(session)) is not None and session.fact("newest") is not None:
        _Judge(session, origin).run()
    active = active_rules(session)
    for fault in faults(session):
        if fault.end is None and fault.rule not in active:
            fault.end = fault.cleared = max(session.clock, fault.found)
            put_fault(session, fault)
    judged = {*active, *(_DEFAULTS if _uses_defaults(session) else ())}
    forget_rules(session, judged_until(session).keys() - judged)


def _uses_defaults(session: Session) -> bool:
    return bool(session.fact("use_defaults", True) and spans(session))


class _Judge:
    def __init__(self, session: Session, origin: int) -> None:
        self._session, self._origin, self._references = session, origin, References(session)
        for period in self._references:
            period.save()
        self._until, self._stored = judged_until(session), faults(session)
        self._trackers: dict[str, Tracker] = {}
        self._steps, self._clock = steps_of(session.settings.calendar), session.clock
        self._complete_until = clock.complete_until(session)
        self._immature = session.first_immature()
        self._baseline = cache(lambda period: Baseline(period.reference, session.settings.options))

    def run(self) -> None:
        session = self._session
        if _uses_defaults(session):
            self._judge_defaults(rules_on_scores(session.settings.options.thresholds), labels=False)
            self._judge_arrivals()
            self._judge_defaults(RULES_ON_LABELS, labels=True)
        for text in dict.fromkeys(session.fact("rules", [])):
            self._judge_own(Rule.parse(text))
        for tracker in self._trackers.values():
            tracker.save(session)

    def _tracker(
        self, name: str, first: int, rule: DefaultRule | None = None, lag: int = 0
    ) -> Tracker:
        causes = [self._trackers[cause].faults for cause in rule.causes] if rule else []
        seams = self._trackers[rule.upset_by].faults if rule and rule.upset_by else []
        self._trackers[name] = Tracker(name, self._stored, first, causes, lag, seams)
        return self._trackers[name]

    def _mark(self, name: str, until: int, trackers: Sequence[Tracker], *, labels: bool) -> None:
        until = int(min(until, *(tracker.resume_by for tracker in trackers)))
        mark_judged(self._session, name, until, needs_labels=labels)

    def _judge_arrivals(self) -> None:
        first = min(self._until.get(_ARRIVALS, self._origin), until := self._clock - HOUR)
        tracker = self._tracker(label_arrivals.RULE, first)
        lulls = [fault for fault in self._trackers[volumes.RULE].faults if not fault.slice]
        tracker.scan(label_arrivals.evidence(self._session, first, lulls))
        self._mark(_ARRIVALS, until, [tracker], labels=False)

    def _judge_defaults(self, rules: list[DefaultRule], *, labels: bool) -> None:
        steps, name = self._steps, _LABELS if labels else _SCORES
        stop = steps.end_of(steps.start_of(self._clock))
        if labels:
            stop = steps.start_of(min(stop, self._immature))
            until = steps.start_of(min(stop, self._clock))
        else:
            until = steps.start_of(self._complete_until)
            stop = max(stop, steps.end_of(until))
        first = steps.start_of(max(min(self._until.get(name, self._origin), until), self._origin))
        lag = self._session.settings.negative_after or 0 if labels else 0
        trackers = [self._tracker(rule.name, first, rule, lag) for rule in rules]
        volume = [] if labels else [self._tracker(volumes.RULE, first)]
        for period in self._references:
            for tracker in trackers:
                tracker.end_all(period.start)
            for seasons in self._seasons(
                period, max(first, period.start), min(stop, period.stop), labels
            ):
                baseline = seasons.pools.baseline
                for tracker in volume:
                    tracker.scan(seasons.volume_evidence())
                for rule, tracker in zip(rules, trackers, strict=True):
                    if rule.applies(baseline):
                        tracker.scan(seasons.evidence(rule))
        self._mark(name, until, trackers + volume, labels=labels)

    def _seasons(self, period: Period, first: int, stop: int, labels: bool) -> Iterator[Seasons]:
        starts = [start for start in self._steps.starts(first, stop) if start >= first]
        if not starts:
            return
        session, baseline = self._session, self._baseline(period)
        size = min(_AT_ONCE // len(baseline.keys), 2000)
        for place in range(0, len(starts), size):
            span = starts[place], starts[place : place + size][-1] + 1
            pools = Pools(session, period, baseline, span, self._origin, labels=labels)
            moments, (low, high) = pools.starts[pools.judged, None], period.windows
            exempt = (moments >= low) & (moments < high) & (pools.is_slice | (not period.is_given))
            holds_from = int(pools.starts.searchsorted(period.start))
            how = holds_from, exempt, self._complete_until, self._clock
            yield Seasons(pools, session.settings.options, *how)

    def _judge_own(self, rule: Rule) -> None:
        session, calendar = self._session, self._session.settings.calendar
        # While no scores come, event time is taken to run on with the clock on the wall.
        due = min(self._clock + clock.silence(session), now()) - session.settings.delay
        own = OwnRule(session, rule, self._references, self._origin, due)
        stop = calendar.end_of(calendar.start_of(self._clock))
        stop = min(stop, self._immature) if needs_labels(rule) else stop
        until = calendar.start_of(min(stop, due, self._clock))
        first = max(min(self._until.get(rule.text, self._origin), until), self._origin)
        if rule.metric == MISSING:  # a gap is judged from the window before it
            first = max([self._origin, *(r.start for r in session.records(stop=first, most=-1))])
        tracker = self._tracker(rule.text, first)
        changes = [period.start for period in self._references] if needs_reference(rule) else []
        starts = session.starts(first, stop)
        cuts = sorted({first, stop, *starts[::1000], *changes})
        for low, high in zip(cuts, [*cuts[1:], stop], strict=True):
            if low in changes:
                tracker.end_all(low)
            if first <= low < stop:
                tracker.scan(own.evidence(low, high))
        self._mark(rule.text, until, [tracker], labels=needs_labels(rule))
