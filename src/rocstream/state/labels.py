"""Which two values the labels take. A third is an error, wherever it turns up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocstream.errors import InputError, quote
from rocstream.kernels.layout import NEGATIVE, POSITIVE, UNLABELLED
from rocstream.options import Label, Options

# The positive label that each self-explaining negative one goes with. True is 1 and false is 0.
PARTNERS: dict[Label, Label] = {0: 1, -1: 1, "no": "yes"}
# Beside numbers or yes and no, these cannot be a class. Beside other words, "NA" may be a region.
_NULL_WORDS = ("na", "n/a", "#n/a", "<na>", "null", "none", "\\n")
_BINARY = (
    "If the labels are counts, such as clicks, or several classes, make them binary first, as in "
    'label=pyarrow.compute.field("clicks") > 0.'
)


@dataclass(frozen=True, slots=True)
class Labels:
    """The canonical label values seen so far."""

    negative: Label | None = None
    positive: Label | None = None

    def admit(self, value: Label | None, options: Options) -> tuple["Labels", int]:
        """These labels with `value` among them, and its class."""
        if value is None or value in options.ignore:
            return self, UNLABELLED
        if value in (self.negative, self.positive):
            return self, POSITIVE if value == self.positive else NEGATIVE
        if value in _NULL_WORDS and (
            options.positive == "yes" or not isinstance(options.positive, str)
        ):
            return self, UNLABELLED
        if options.positive is None:
            is_positive = value in PARTNERS.values()
        else:
            is_positive = value == options.positive
        if (self.positive if is_positive else self.negative) is None:
            wider = replace(self, positive=value) if is_positive else replace(self, negative=value)
            if options.positive is not None or wider._explain_themselves():
                return wider, POSITIVE if is_positive else NEGATIVE
        raise self._refusal(value, options)

    def merged(self, other: "Labels", options: Options) -> "Labels":
        labels = self
        for value in (other.positive, other.negative):
            try:
                labels, _ = labels.admit(value, options)
            except InputError as error:
                raise InputError(f"Cannot merge these evaluations: {error}") from None
        return labels

    def _explain_themselves(self) -> bool:
        if self.negative is None:
            return True
        return self.negative in PARTNERS and self.positive in (None, PARTNERS[self.negative])

    def _refusal(self, value: Label, options: Options) -> InputError:
        seen = [quote(label) for label in (self.negative, self.positive) if label is not None]
        unlabelled = f"If it marks unlabelled rows, pass ignore={quote(value)}"
        if isinstance(value, float) and value != 0.5 and options.positive is None:
            return InputError(not_classes([value]))
        if len(seen) == 2:
            counts = f"{_BINARY} " if isinstance(value, int) and 1 < value < 9 else ""
            return InputError(
                f"the label {quote(value)} is a third value beside {seen[0]} and {seen[1]}. "
                f"{counts}{unlabelled}; otherwise filter or recode the labels.",
                ignore=value,
            )
        if options.positive is not None:
            return InputError(
                f"the labels {seen[0]} and {quote(value)} both differ from "
                f"positive={quote(options.positive)}. Name one of the two labels as positive, or "
                "pass a value that marks unlabelled rows as ignore."
            )
        if value == 0.5:
            return InputError(f"{not_classes([value])} If it marks a draw, pass it as ignore.")
        beside = f" beside {seen[0]}" if seen else ""
        return InputError(
            f"the label {quote(value)}{beside} does not say which class is positive. Name the "
            f"positive label, as in positive={quote(value)}. {unlabelled}.",
            positive=value,
            ignore=value,
        )


def not_classes(values: Sequence[Label | None]) -> str:
    """What is likely wrong, where some of the labels are these numbers."""
    shown = f"labels such as {', '.join(map(quote, values[:4]))} are not two classes."
    if not any(isinstance(value, float) for value in values):
        return f"{shown} {_BINARY} If they are scores, labels and scores are swapped."
    return (
        f"{shown} If they are scores, labels and scores are swapped: labels come first. If they "
        "are soft labels or ratings, turn them into 0 and 1 first."
    )
