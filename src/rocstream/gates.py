"""The grammar of release gates and alerts. A rule is parsed, never run as code."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rocstream.errors import InputError, printable, quote
from rocstream.inference.intervals import interval
from rocstream.inference.paired import Paired
from rocstream.metrics import measures
from rocstream.metrics.estimate import TOO_FEW_ROWS, Estimate, Interval, finite_values, undefined
from rocstream.metrics.grouped import ROW_COUNTS
from rocstream.metrics.view import View
from rocstream.options import one_or_many
from rocstream.spelling import NUMBER, as_written

LEVEL = 0.95
MIN_POSITIVES = 30
_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_OVER = r"(?: over (?P<{}>\d+ ?[a-z]+))?"
_RULE = re.compile(
    rf"(?P<difference>difference\.)?(?P<metric>[a-z]\w*)(?:\((?P<parameters>[^()]*)\))?"
    rf"(?:\.(?P<end>low|high))? ?(?P<comparison>[<>]=?) ?(?P<limit>{NUMBER})"
    rf"{_OVER.format('early')}"
    r"(?P<sliced> in every slice(?: with (?P<positives>\d{1,18}) positives?)?)?"
    rf"(?(early)|{_OVER.format('late')})",
    re.ASCII,
)


@dataclass(frozen=True)
class Outcome:
    """One rule on one subject."""

    rule: str
    passed: bool
    value: float  # what was compared with the limit
    subject: str | None = None  # the slice, and the model in a comparison
    reason: str | None = None  # why there is no value
    assumes: str | None = None  # for a rule on an interval's end

    def __str__(self) -> str:
        found = self.reason if math.isnan(self.value) else f"the value is {self.value:.6g}"
        return f"{self.rule}: {found}{f' for {self.subject}' if self.subject else ''}"


@dataclass(frozen=True)
class Verdict:
    """Whether all rules hold. It is true if they do, and prints what failed if not.

    >>> import rocstream as rs
    >>> verdict = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).check("roc_auc >= 0.8")
    >>> bool(verdict), verdict.failures[0].value
    (False, 0.75)
    >>> verdict
    FAILED roc_auc >= 0.8: the value is 0.75
    """

    outcomes: tuple[Outcome, ...]

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"PASSED {rule}" for rule in dict.fromkeys(o.rule for o in self.outcomes)]
        if failures := self.failures:
            lines = [f"FAILED {failure}" for failure in failures[:20]]
            lines += [f"and {len(failures) - 20:,} more"] if len(failures) > 20 else []
        assumptions = {outcome.assumes for outcome in self.outcomes} - {None}
        return "\n".join([*lines, *(f"Intervals assume {what}." for what in assumptions)])

    def to_dict(self) -> dict[str, Any]:
        """Data that `json.dumps` takes."""
        outcomes = [finite_values(vars(outcome)) for outcome in self.outcomes]
        return {"passed": self.passed, "outcomes": outcomes}


@dataclass(frozen=True)
class Rule:
    """`[difference.]metric[(name=value, ...)][.low|.high] >= limit [in every slice] [over 1d]`"""

    text: str
    metric: str
    comparison: str
    limit: float
    parameters: dict[str, Any] = field(default_factory=dict)
    end: str | None = None
    difference: bool = False
    min_positives: int | None = None  # set if the rule is for every slice
    over: str | None = None  # a duration, for a monitor to pool its windows over

    @classmethod
    def parse(cls, text: str) -> "Rule":
        text = " ".join(str(text).split())
        match = _RULE.fullmatch(text)
        parameters = measures.parameters_in(match["parameters"] or "") if match else None
        if not match or parameters is None:
            raise InputError(
                f'Cannot read the rule {quote(text)}. Write it as in "roc_auc >= 0.8", '
                '"recall(threshold=0.9).low > 0.5" or "roc_auc >= 0.7 in every slice".'
            )
        return cls(
            text,
            match["metric"],
            match["comparison"],
            float(match["limit"]),
            parameters,
            match["end"],
            bool(match["difference"]),
            int(match["positives"] or MIN_POSITIVES) if match["sliced"] else None,
            match["early"] or match["late"],
        )

    @property
    def needs_evidence(self) -> bool:
        """Whether it is on an interval's hopeful end, and so fails only on evidence of a fault."""
        return self.end == ("high" if self.comparison.startswith(">") else "low")

    def level(self, n_tests: int) -> float:
        """The confidence level for each of `n_tests` intervals.

        Every further test is another chance of false evidence, so Bonferroni's correction applies
        to a rule that fails on evidence. Further tests cannot make any other likelier to pass.
        """
        return 1 - (1 - LEVEL) / (n_tests if self.needs_evidence else 1)

    def judge(self, found: Estimate | Interval, subject: str | None = None) -> Outcome:
        """Compare with the limit at the unfavourable error bound. NaN fails."""
        estimate = found if isinstance(found, Estimate) else found.value
        value = estimate.error_bounds[self.comparison.startswith("<")]
        if math.isnan(estimate):
            value = math.nan
        elif self.end and self.needs_evidence:  # what binning might have cost is no evidence
            value = getattr(found, self.end)
        elif self.end:
            value += getattr(found, self.end) - estimate
        if math.isclose(value, self.limit, rel_tol=1e-14):  # rounding decides nothing
            value = self.limit
        reason = None
        if math.isnan(value):
            reason = estimate.reason or getattr(found, "reason", None) or TOO_FEW_ROWS
        passed = bool(_COMPARISONS[self.comparison](value, self.limit))
        assumes = getattr(found, "assumes", None) if self.end else None
        return Outcome(self.text, passed, value, subject, reason, assumes)


def parse_rules(rules: str | Iterable[str], differences: bool = False) -> list[Rule]:
    """Rules on evaluations, refused at once if they name what no evaluation has."""
    parsed = [Rule.parse(text) for text in (one_or_many(rules))]
    if not parsed:
        raise InputError('There is no rule to check. Pass one, as in "roc_auc >= 0.8".')
    for rule in parsed:
        if rule.over:
            raise InputError(f"The rule {quote(rule.text)} is over time. Use it with a monitor.")
        if rule.difference and not differences:
            raise InputError(f"The rule {quote(rule.text)} needs two models. Use it with compare.")
        if rule.difference:
            measures.look_up(rule.metric, rule.parameters)
        else:
            check_measure(rule)
    return parsed


def check_measure(rule: Rule) -> None:
    if rule.metric not in ROW_COUNTS or rule.end or rule.parameters:
        measures.look_up(rule.metric, rule.parameters)


def measured(view: View, rule: Rule, level: float, *, widen: bool = False) -> Estimate | Interval:
    """What a rule asks of an evaluation."""
    if reason := view.undefined_reason(negatives=False, positives=False):
        return undefined(reason)
    if rule.metric in ROW_COUNTS:
        return Estimate(view.count(rule.metric))
    if rule.end:
        return interval(view, rule.metric, level, widen=widen, **rule.parameters)
    return measures.compute(view, rule.metric, **rule.parameters)


def outcomes(
    view: View,
    rule: Rule,
    measure: Callable[[int | None, float], Estimate | Interval],
    model: str | None = None,
) -> list[Outcome]:
    """Judge `measure` of all rows (None) or of each large enough slice (its place), at a level."""
    if rule.min_positives is None:
        return [rule.judge(measure(None, LEVEL), model)]
    if (slices := view.state.slices) is None:
        raise needs_slices(rule)
    positives = view.sliced.row_counts["n_positive"].tolist()
    places = [place for place, count in enumerate(positives) if count >= rule.min_positives]
    if not places:
        reason = f"no slice has {rule.min_positives} positives"
        return [Outcome(rule.text, False, math.nan, model, reason)]
    prefix = f"{model}, " if model else ""
    return [
        rule.judge(
            measure(place, rule.level(len(places))),
            prefix + slice_name(view.options.by, slices.keys[place]),
        )
        for place in places
    ]


def needs_slices(rule: Rule) -> InputError:
    return InputError(f"The rule {quote(rule.text)} needs slices. Name their columns with by.")


def own_outcomes(view: View, rule: Rule, model: str | None = None) -> list[Outcome]:
    def measure(place: int | None, level: float) -> Estimate | Interval:
        return measured(view if place is None else view.slice(place), rule, level)

    return outcomes(view, rule, measure, model)


def paired_outcomes(paired: Paired, rule: Rule, model: str) -> list[Outcome]:
    if not rule.difference:
        return own_outcomes(paired.views[model], rule, printable(model))

    def measure(place: int | None, level: float) -> Estimate | Interval:
        part = paired if place is None else paired.slice(place)
        if reason := part.first.undefined_reason(negatives=False, positives=False):
            return undefined(reason)
        return part.difference(model, paired.baseline, rule.metric, level, **rule.parameters)

    return outcomes(paired.first, rule, measure, printable(model))


def slice_name(by: Sequence[str], key: Sequence[Any]) -> str:
    pairs = zip(by, map(as_written, key), strict=True)
    return printable(", ".join(f"{c}={'(null)' if value is None else value}" for c, value in pairs))
