"""Which two values the labels take. A third is an error, wherever it turns up."""

from dataclasses import dataclass, replace

from rocstream.errors import InputError, quote
from rocstream.kernels.layout import NEGATIVE, POSITIVE, UNLABELLED
from rocstream.options import Label, Options

# The positive label that each self-explaining negative one goes with. True is 1 and false is 0.
_PARTNERS: dict[Label, Label] = {0: 1, -1: 1, "no": "yes"}
# Beside self-explaining labels these cannot be a class. Beside others, "NA" may be a region.
_NULL_WORDS = ("na", "n/a", "#n/a", "<na>", "null", "none", "\\n")


@dataclass(frozen=True, slots=True)
class Labels:
    """The canonical label values seen so far."""

    negative: Label | None = None
    positive: Label | None = None

    def admit(self, value: Label | None, options: Options) -> tuple["Labels", int]:
        """These labels with `value` among them, and its class."""
        if value is None or value == options.ignore:
            return self, UNLABELLED
        if value in (self.negative, self.positive):
            return self, POSITIVE if value == self.positive else NEGATIVE
        if value in _NULL_WORDS and options.positive in (None, -1, 0, 1):
            return self, UNLABELLED
        if options.positive is None:
            is_positive = value in _PARTNERS.values()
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
        return self.negative in _PARTNERS and self.positive in (None, _PARTNERS[self.negative])

    def _refusal(self, value: Label, options: Options) -> InputError:
        seen = [quote(label) for label in (self.negative, self.positive) if label is not None]
        unlabelled = f"If it marks unlabelled rows, pass ignore={quote(value)}"
        if len(seen) == 2:
            return InputError(
                f"the label {quote(value)} is a third value beside {seen[0]} and {seen[1]}. "
                f"{unlabelled}; otherwise filter or recode the labels.",
                ignore=value,
            )
        if options.positive is not None:
            return InputError(
                f"the labels {seen[0]} and {quote(value)} both differ from "
                f"positive={quote(options.positive)}. Name one of the two labels as positive, or "
                "pass a value that marks unlabelled rows as ignore."
            )
        beside = f" beside {seen[0]}" if seen else ""
        return InputError(
            f"the label {quote(value)}{beside} does not say which class is positive. Name the "
            f"positive label, as in positive={quote(value)}. {unlabelled}.",
            positive=value,
            ignore=value,
        )
