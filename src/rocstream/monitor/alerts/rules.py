"""A monitor's rules: the grammar of release gates, with what only a monitor can measure."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rocstream import gates
from rocstream.errors import InputError, choose, quote
from rocstream.forks import cached_property
from rocstream.gates import Outcome, Rule
from rocstream.inference import drift
from rocstream.inference.intervals import interval
from rocstream.metrics import measures, thresholds
from rocstream.metrics.estimate import Estimate, Interval
from rocstream.metrics.grouped import ROW_COUNTS
from rocstream.metrics.view import View
from rocstream.monitor.reference import Reference
from rocstream.monitor.window import Window
from rocstream.options import Options
from rocstream.present.wording import number

# Every window is another chance of a false alarm, so intervals are far wider than a gate's.
LEVEL = 0.998
# With fewer rows of either class, an interval on a measure of performance cannot be trusted.
FEWEST_OF_A_CLASS = 10
MISSING = "missing_windows"
_OWN = (MISSING, "volume", "volume_ratio", "flag_rate_ratio", "psi", "drift_ks")


def default_rules(options: Options, reference: Reference) -> list[str]:
    shown = options.declared_thresholds or thresholds.shown_thresholds(reference.scores.view)
    flag_rates = [f"flag_rate_ratio(threshold={t})" for t in options.thresholds if shown]
    return [
        f"{MISSING} <= 0",
        "volume_ratio.high >= 0.5",
        "volume_ratio.low <= 2",
        *(f"{ratio}.{limit}" for ratio in flag_rates for limit in ("low <= 1.5", "high >= 0.667")),
        "psi.low <= 0.1",
        "difference.roc_auc.high >= 0",
        "difference.log_loss.low <= 0",
    ]


def parse_rules(texts: Iterable[str], options: Options) -> list[Rule]:
    """Rules on windows, refused at once if they name what no window has."""
    parsed = [Rule.parse(text) for text in texts]
    for rule in parsed:
        sliced, name = rule.min_positives is not None, quote(rule.text)
        choose("metric", rule.metric, [*_OWN, *measures.MEASURES, *ROW_COUNTS])
        if sliced and (not options.by or rule.difference or not _needs_labels(rule.metric)):
            raise InputError(
                f"The rule {name} cannot be judged in every slice. That takes a measure of "
                "labelled rows, without difference, and a store that was made with by."
            )
        if rule.difference:
            measures.look_up(rule.metric, rule.parameters)
        elif rule.metric not in _OWN:
            gates.parse_rules(rule.text)
        elif rule.parameters.keys() - (
            {"threshold"} if rule.metric == "flag_rate_ratio" else set()
        ):
            raise InputError(f"The rule {name} has a parameter that {rule.metric} does not take.")
        elif rule.end and rule.metric in (MISSING, "volume"):
            raise InputError(f"The rule {name} is on a count, which has no .{rule.end}. Drop that.")
    return parsed


@dataclass
class Case:
    """One window before the rules."""

    window: Window
    mature: bool
    closed: bool  # whether its rows should all have come
    earlier_volumes: Sequence[int]
    reference: Reference | None

    def judge(self, rule: Rule) -> list[Outcome]:
        """The outcomes that have a value. There are none while it is too early to tell."""
        # Only a rule that allows for sampling error can be trusted on part of a window.
        if not self.closed and (rule.metric == "volume_ratio" or not rule.needs_evidence):
            return []
        try:
            found = self._outcomes(rule)
        except InputError as error:  # a rule that cannot be measured must not pass in silence
            return [Outcome(rule.text, False, math.nan, reason=str(error))]
        return [outcome for outcome in found if not math.isnan(outcome.value)]

    def _outcomes(self, rule: Rule) -> list[Outcome]:
        if rule.metric in _OWN:
            found = self._own(rule)
            return [] if found is None else [self._explained(rule, found)]
        free = not _needs_labels(rule.metric)
        view = self._scores.view if free else self._known
        # Without one positive, a mature window is likelier to lack its labels than to have none.
        if not (free or (self.mature and (view.weights[1] or rule.metric.startswith("n_")))):
            return []
        if not rule.difference:

            def measure(place: int | None, level: float) -> Estimate | Interval:
                part = view if place is None else view.slice(place)
                stricter = 1 - (1 - level) * (1 - LEVEL) / (1 - gates.LEVEL)
                # A window cannot be read again, and a wide interval can still show a large fault.
                return gates.measured(part, rule, stricter, widen=True)

            return gates.outcomes(view, rule, measure)
        scarce = min(view.count("n_positive"), view.count("n_negative")) < FEWEST_OF_A_CLASS
        if self.reference is None or (scarce and not free):
            return []
        parameters = dict(rule.parameters)
        if measures.MEASURES[rule.metric].at_threshold and "threshold" not in parameters:
            parameters["threshold"] = thresholds.default_threshold(view)  # not the reference's
        now = interval(view, rule.metric, LEVEL, widen=True, **parameters)
        then = self.reference.interval(rule.metric, LEVEL, **parameters)
        outcome = rule.judge(drift.difference(now, then))
        return [replace(outcome, reason=_against(rule.metric, now.value, then.value))]

    def _own(self, rule: Rule) -> Estimate | Interval | None:
        if rule.metric == "volume":
            return Estimate(self.window.volume)
        if rule.metric == "volume_ratio":
            return drift.volume_ratio(self.window.volume, self.earlier_volumes, LEVEL)
        if self.reference is None:
            return None
        pair = (self._scores, self.reference.scores)
        if rule.metric == "flag_rate_ratio":
            return drift.flag_rate_ratio(*pair, LEVEL, **rule.parameters)
        return (drift.psi if rule.metric == "psi" else drift.ks_change)(*pair, LEVEL)

    def _explained(self, rule: Rule, found: Estimate | Interval) -> Outcome:
        """An outcome that tells what was measured, and not just the end of its interval."""
        outcome, value = rule.judge(found), found if isinstance(found, Estimate) else found.value
        if outcome.passed or math.isnan(value) or rule.metric == "volume":
            return outcome
        if rule.metric == "volume_ratio":
            reason = f"{self.window.volume:,} rows are {value:.2g} times the usual"
        elif rule.metric == "flag_rate_ratio":
            rate = measures.compute(self._scores.view, "flag_rate", **rule.parameters)
            reason = f"flag_rate is {number(rate)}, {value:.2g} times the reference's"
        else:
            reason = f"{rule.metric} is {number(value)}"
        return replace(outcome, reason=reason)

    @cached_property
    def _scores(self) -> drift.Distribution:
        return drift.Distribution(View(self.window.scores))

    @cached_property
    def _known(self) -> View:
        return View(self.window.known)


def _needs_labels(metric: str) -> bool:
    return metric in ROW_COUNTS or (metric not in _OWN and measures.MEASURES[metric].needs_labels)


def _against(metric: str, now: float, then: float) -> str:
    return f"{metric} is {number(now)}, against the reference's {number(then)}"
