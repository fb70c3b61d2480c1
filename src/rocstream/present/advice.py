"""A few plain sentences on which measures to trust, from the data and from what matters."""

import math
from collections.abc import Iterable

from rocstream.errors import choose
from rocstream.metrics import means, measures
from rocstream.metrics.cost import cost_curve
from rocstream.metrics.curves import croc_baseline
from rocstream.metrics.view import View

CONCERNS = ("top", "costs", "probabilities")
_RARE, _FEW = 0.1, 30


def direction_hint(view: View) -> str | None:
    auc = measures.compute(view, "roc_auc")
    if not auc.error_bounds[1] < 0.4:
        return None
    change = (
        "drop lower_is_positive" if view.options.lower_is_positive else "pass lower_is_positive"
    )
    return (
        f"An AUC of {auc.error_bounds[1]:.3f} is well under 0.5, so the model is reversed: it "
        f"ranks negatives first. Check which label is positive, or {change}."
    )


def advice(view: View, matters: Iterable[str]) -> list[str]:
    concerns = list(matters)
    for concern in concerns:
        choose("concern", concern, CONCERNS)
    if reason := view.undefined_reason():
        return [f"No ranking measure is defined, because {reason}. Evaluate rows of both classes."]
    sentences = [direction_hint(view), _balance(view), _size(view)]
    sentences += [{"top": _top, "costs": _costs}[c](view) for c in concerns if c != "probabilities"]
    if "probabilities" in concerns:
        sentences.append(_probabilities(view))
    elif not concerns:
        last = "" if view.not_probabilities else "; if the probabilities get used, log-loss"
        sentences.append(
            "If only the top of the ranking is acted on, read the CROC curve; if prevalence or "
            f"costs are unknown, the cost curve{last}."
        )
    return [sentence for sentence in sentences if sentence]


def _balance(view: View) -> str:
    share = means.prevalence(view)
    if share < _RARE:
        return (
            f"Only {100 * share:.3g}% of rows are positive, so accuracy and the ROC curve flatter: "
            f"always answering negative has an accuracy of {_percent(1 - share)}. Look at the "
            "precision-recall curve, average precision and the F-score."
        )
    if share > 1 - _RARE:
        return (
            f"Only {100 * (1 - share):.3g}% of rows are negative, so accuracy, precision and the "
            f"F-score flatter: always answering positive has an accuracy of {_percent(share)}. "
            "Look at MCC and specificity, or make the rare class the positive one."
        )
    return (
        f"With {share:.0%} of rows positive, ROC AUC is a fair summary of the ranking. Accuracy "
        f"has to beat {_percent(max(share, 1 - share))}, from always answering the larger class."
    )


def _percent(share: float) -> str:
    """With enough digits that a share under 1 does not read as 100%."""
    return next((t for d in range(1, 10) if float((t := f"{share:.{d}%}")[:-1]) < 100), "100%")


def _size(view: View) -> str | None:
    scarcer = int(view.sums[:2].min())
    if scarcer >= _FEW:
        return None
    return (
        f"The smaller class has only {scarcer} rows, so check each measure's confidence interval."
    )


def _top(view: View) -> str:
    area = measures.compute(view, "croc_auc")
    found = f"Its area is {area:.3f}, against {croc_baseline():.3f} for a random model"
    return (
        "Since only the top of the ranking matters, trust the CROC curve over ROC AUC, which "
        f"counts all of it alike. {f'Of its area, {area.reason}' if area.reason else found}."
    )


def _costs(view: View) -> str:
    span = cost_curve(view).operating_range
    if span and math.isnan(span[0]):
        return "Since prevalence or costs are unknown, read the cost curve, but from finer bins."
    verdict = f"from {span[0]:.3g} to {span[1]:.3g}" if span else "nowhere"
    return (
        "Since prevalence or costs are unknown, read the cost curve. On its axis of probability "
        f"cost, the model beats flagging nothing and flagging everything {verdict}."
    )


def _probabilities(view: View) -> str:
    if reason := view.not_probabilities:
        return f"The probabilities cannot be judged: {reason}."
    loss, base = measures.compute(view, "log_loss"), measures.baseline(view, "log_loss")
    return (
        f"Since the probabilities themselves get used, judge by log-loss: {loss:.4g}, against "
        f"{base:.4g} for always predicting the prevalence. Where extreme misses should weigh "
        "less, use the Brier score."
    )
