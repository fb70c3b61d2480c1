"""The evidence for a user's own rule, window by window."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from rocstream.gates import Outcome, Rule, slice_name
from rocstream.metrics.estimate import Estimate
from rocstream.metrics.view import View
from rocstream.monitor.alerts.rules import (
    LEVEL,
    MISSING,
    Case,
    needs_labels,
    needs_reference,
    pooled_over,
)
from rocstream.monitor.alerts.tracking import Evidence, Finding, in_most_slices
from rocstream.monitor.history import Spans
from rocstream.monitor.reference import References
from rocstream.monitor.store.notes import notes, put_note
from rocstream.monitor.store.session import Session
from rocstream.monitor.window import Window
from rocstream.state.slices import SliceKey, key_identity

# The windows whose volumes say what is usual: a week of hourly ones.
_EARLIER_WINDOWS = 168
_OF_VOLUME = (MISSING, "volume", "volume_ratio")


class _Result(NamedTuple):
    key: SliceKey
    holds: bool  # only where the value itself is within the limit, and then nothing else is kept
    value: float = 0
    message: str = ""


class OwnRule:
    """`due` is how far the scores should have come, and `origin` the first window."""

    def __init__(
        self, session: Session, rule: Rule, references: References, origin: int, due: int
    ) -> None:
        self._session, self._rule, self._references, self._due = session, rule, references, due
        self._calendar, self._by = session.settings.calendar, session.settings.options.by
        self._records = session.records(origin)
        self._starts = [record.start for record in self._records]
        self._over, self._origin = pooled_over(rule), origin
        self._spans = Spans(session, self._over or None)
        self._sliced = rule.min_positives is not None
        self._volumes = lru_cache(4 * _EARLIER_WINDOWS)(self._volumes_at)

    def is_closed(self, start: int) -> bool:
        """Whether a window's rows should all have come. The last comes a little before its end."""
        end = self._calendar.end_of(start)
        return self._due >= end - (end - start) // 10

    def evidence(self, first: int, stop: int) -> Evidence:
        places = range(bisect_left(self._starts, first), bisect_left(self._starts, stop))
        found = list(self._gaps(places) if self._rule.metric == MISSING else self._results(places))
        spans = [
            (self._pool_start(start), start, self._calendar.end_of(start)) for start, _ in found
        ]
        results = [{result.key: result for result in _with_all_rows(own)} for _, own in found]
        verdicts = [{key: result.holds for key, result in own.items()} for own in results]

        def describe(place: int, key: SliceKey) -> Finding:
            return Finding(spans[place][0], 1, *results[place][key][2:])

        return Evidence.of_verdicts(spans, verdicts, describe)

    def _pool_start(self, start: int) -> int:
        length = self._calendar.length
        return (
            self._calendar.start_of(start - self._over + length * 3 // 2) if self._over else start
        )

    def _results(self, places: range) -> Iterator[tuple[int, list[_Result]]]:
        session, rule = self._session, self._rule
        # Only a rule that allows for sampling error can be trusted on part of a window.
        early = rule.needs_evidence and rule.metric != "volume_ratio"
        noted = (
            notes(session, rule.text, self._starts[places[0]], self._starts[places[-1]] + 1)
            if places
            else {}
        )
        for place in places:
            start = self._starts[place]
            period, first = self._references.period(start), self._pool_start(start)
            floor = period.start if period and needs_reference(rule) else self._origin
            if not (early or self.is_closed(start)) or first < max(floor, self._origin):
                continue
            back = bisect_left(self._starts, first) - _EARLIER_WINDOWS * (rule.metric in _OF_VOLUME)
            pool = self._records[max(back, 0) : place + 1]
            stamp = str(sum(r.version if needs_labels(rule) else r.scores_version for r in pool))
            if period and needs_reference(rule):
                stamp += period.stamp if needs_labels(rule) else period.stamp.partition(" ")[0]
            if (known := noted.get(start)) and known[0] == stamp:
                yield start, [_Result(tuple(key), *rest) for key, *rest in json.loads(known[1])]
            else:
                results = list(self._judged(place))
                put_note(session, rule.text, start, stamp, json.dumps(results))
                yield start, results

    def _judged(self, place: int) -> Iterator[_Result]:
        rule, start = self._rule, self._starts[place]
        window, period = self._spans.ending_with(start)[0], self._references.period(start)
        reference = period.reference if period and needs_reference(rule) else None
        parts, references = {(): window}, {(): reference}
        if self._sliced:
            parts = {key_identity(key): part for key, part in window.sliced(self._by).items()}
            references = dict(reference.sliced(self._by)) if reference else {}
            if rule.metric in _OF_VOLUME:  # a slice that has gone silent has a volume too
                empty = Window.empty(replace(window.options, by=()))
                parts = {key: empty for own in self._earlier(place) for key in own if key} | parts
            elif needs_labels(rule):
                positives = {key: View(p.labelled).count("n_positive") for key, p in parts.items()}
                parts = {
                    k: p for k, p in parts.items() if positives[k] >= (rule.min_positives or 0)
                }
        # Every further slice is another chance of false evidence.
        level = 1 - (1 - LEVEL) / (max(len(parts), 1) if rule.needs_evidence else 1)
        earlier = self._earlier(place) if rule.metric == "volume_ratio" else []
        n_pooled = self._over // self._calendar.length or 1
        for key, part in parts.items():
            volumes = [own.get(key, 0) for own in earlier]
            pools = [sum(volumes[i : i + n_pooled]) for i in range(len(volumes) - 2 * n_pooled + 2)]
            found = Case(part, pools, references.get(key), level).judge(rule)
            if found and (found[1] or not found[0].passed):
                yield self._result(key, found[0])

    def _gaps(self, places: range) -> Iterator[tuple[int, list[_Result]]]:
        """A run of windows without rows is judged as one, at its first."""
        calendar, rule = self._calendar, self._rule
        for place in places:
            start, counts = self._starts[place], dict[SliceKey, int]({(): 0})
            if self._sliced:
                seen = enumerate(self._earlier(place + 1), max(place + 1 - _EARLIER_WINDOWS, 0))
                latest = {key: self._starts[i] for i, own in seen for key in own if key}
                counts = {key: round((start - s) / calendar.length) for key, s in latest.items()}
                counts = (
                    counts if self.is_closed(start) else {k: 0 for k in counts if not counts[k]}
                )
            yield start, [self._result(key, rule.judge(Estimate(n))) for key, n in counts.items()]
            following = min([*self._starts[place + 1 : place + 2], calendar.start_of(self._due)])
            if (first := calendar.end_of(start)) < following:
                outcome = rule.judge(Estimate(round((following - first) / calendar.length)))
                yield first, [] if outcome.passed else [self._result((), outcome)]

    def _result(self, key: SliceKey, outcome: Outcome) -> _Result:
        if outcome.passed:
            return _Result(key, True)
        message = f"{outcome.rule}: {outcome.reason}" if outcome.reason else str(outcome)
        where = f" for {slice_name(self._by, key)}" if key else ""
        assuming = (
            f", assuming {outcome.assumes}"
            if self._session.settings.options.cluster and outcome.assumes
            else ""
        )
        return _Result(key, False, outcome.value, message + where + assuming)

    def _earlier(self, place: int) -> list[dict[SliceKey, int]]:
        return [self._volumes(i) for i in range(max(place - _EARLIER_WINDOWS, 0), place)]

    def _volumes_at(self, place: int) -> dict[SliceKey, int]:
        record = self._records[place]
        return (
            self._session.window(record.start)[0].volumes if self._sliced else {(): record.volume}
        )


def _with_all_rows(results: list[_Result]) -> list[_Result]:
    """A fault in most slices is one fault."""
    failures = [result for result in results if not result.holds]
    if not (results and results[0].key):
        return results
    if not in_most_slices(len(failures), len(results)):
        return results if failures else [_Result((), True), *results]
    message = f"{failures[0].message}, and {len(failures) - 1} more"
    return [failures[0]._replace(key=(), message=message), *results]
