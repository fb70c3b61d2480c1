"""Users' own rules: the grammar of release gates, with what only a monitor can measure."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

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
from rocstream.monitor.calendar import seconds, spelt
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import Settings
from rocstream.monitor.window import Window
from rocstream.present.wording import number

# Every window is another chance of a false alarm, so intervals are far wider than a gate's.
LEVEL = 0.998
# With fewer rows of either class, an interval on a measure of performance cannot be trusted.
FEWEST_OF_A_CLASS = 10
MISSING = "missing_windows"
_OWN = (MISSING, "volume", "volume_ratio", "flag_rate_ratio", "psi", "drift_ks")


def parse_rules(texts: Iterable[str], settings: Settings) -> list[Rule]:
    """Rules on windows, refused at once if they name what no window has."""
    parsed = [Rule.parse(text) for text in texts]
    for rule in parsed:
        name = quote(rule.text)
        choose("metric", rule.metric, [*_OWN, *measures.MEASURES, *ROW_COUNTS])
        if rule.metric in measures.WITHIN_GROUPS:
            raise InputError(f"The rule {name} needs groups, which a monitor does not have.")
        if rule.min_positives is not None and not settings.options.by:
            raise gates.needs_slices(rule)
        if rule.over and (rule.metric == MISSING or pooled_over(rule) % settings.window):
            raise InputError(
                f"The rule {name} cannot pool windows. After over comes a multiple of the window, "
                f"{spelt(settings.window)}, and {MISSING} takes none."
            )
        if rule.difference:
            measures.look_up(rule.metric, rule.parameters)
        elif rule.metric not in _OWN:
            gates.check_measure(rule)
        elif rule.parameters.keys() - (
            {"threshold"} if rule.metric == "flag_rate_ratio" else set()
        ):
            raise InputError(f"The rule {name} has a parameter that {rule.metric} does not take.")
        elif rule.end and rule.metric in (MISSING, "volume"):
            raise InputError(f"The rule {name} is on a count, which has no .{rule.end}. Drop that.")
    return parsed


def pooled_over(rule: Rule) -> int:
    """In seconds, or 0 for a rule on single windows."""
    return seconds("What follows over", rule.over) if rule.over else 0


def needs_labels(rule: Rule) -> bool:
    name = rule.metric
    return name in ROW_COUNTS or (name not in _OWN and measures.MEASURES[name].needs_labels)


def needs_reference(rule: Rule) -> bool:
    return rule.difference or rule.metric in ("flag_rate_ratio", "psi", "drift_ks")


@dataclass
class Case:
    """The rows of a window or a pool, or of a slice of them, before a rule."""

    window: Window
    earlier_volumes: Sequence[int]
    reference: Reference | None
    level: float = LEVEL

    def judge(self, rule: Rule) -> tuple[Outcome, bool] | None:
        """The outcome, and whether the value itself is within the limit. None if there is none."""
        try:
            found = self._own(rule) if rule.metric in _OWN else self._measured(rule)
        except InputError as error:  # a rule that cannot be measured must not pass in silence
            return Outcome(rule.text, False, math.nan, reason=str(error)), False
        if found is None or math.isnan((outcome := rule.judge(found)).value):
            return None
        value = found if isinstance(found, Estimate) else found.value
        if not outcome.passed:
            outcome = replace(outcome, reason=self._explained(rule, value))
        return outcome, outcome.passed and replace(rule, end=None).judge(Estimate(value)).passed

    def _measured(self, rule: Rule) -> Estimate | Interval | None:
        free = not needs_labels(rule)
        view = self._scores.view if free else self._known
        # Without one positive, a mature window is likelier to lack its labels than to have none.
        if not (free or view.weights[1] or rule.metric in ROW_COUNTS):
            return None
        if not rule.difference:
            # A window cannot be read again, and a wide interval can still show a large fault.
            return gates.measured(view, rule, self.level, widen=True)
        scarce = min(view.count("n_positive"), view.count("n_negative")) < FEWEST_OF_A_CLASS
        if self.reference is None or (scarce and not free):
            return None
        parameters = self._parameters(rule)
        now = interval(view, rule.metric, self.level, widen=True, **parameters)
        return drift.difference(now, self.reference.interval(rule.metric, self.level, **parameters))

    def _parameters(self, rule: Rule) -> dict[str, Any]:
        if not measures.MEASURES[rule.metric].at_threshold or "threshold" in rule.parameters:
            return rule.parameters
        own = thresholds.default_threshold(self._scores.view)  # not the reference's
        return rule.parameters | {"threshold": own}

    def _own(self, rule: Rule) -> Estimate | Interval | None:
        if rule.metric == "volume":
            return Estimate(self.window.volume)
        if rule.metric == "volume_ratio":
            return drift.volume_ratio(self.window.volume, self.earlier_volumes, self.level)
        if self.reference is None:
            return None
        pair = (self._scores, self.reference.scores)
        if rule.metric == "flag_rate_ratio":
            return drift.flag_rate_ratio(*pair, self.level, **rule.parameters)
        return (drift.psi if rule.metric == "psi" else drift.ks_change)(*pair, self.level)

    def _explained(self, rule: Rule, value: float) -> str | None:
        """What was measured, where the rule's own value does not tell."""
        if rule.metric == "volume_ratio":
            return f"{self.window.volume:,} rows are {value:.2g} times the usual"
        if rule.metric == "flag_rate_ratio":
            rate = measures.compute(self._scores.view, "flag_rate", **rule.parameters)
            return f"flag_rate is {number(rate)}, {value:.2g} times the reference's"
        if rule.difference and self.reference is not None:
            view = self.reference.view_for(rule.metric)
            then = measures.compute(view, rule.metric, **self._parameters(rule))
            return (
                f"{rule.metric} is {number(then + value)}, against the reference's {number(then)}"
            )
        return f"{rule.metric} is {number(value)}" if needs_reference(rule) else None

    @cached_property
    def _scores(self) -> drift.Distribution:
        return drift.Distribution(View(self.window.scores))

    @cached_property
    def _known(self) -> View:
        return View(self.window.known)
