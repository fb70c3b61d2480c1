"""The errors that rocstream raises, and the wording that they share."""

from collections.abc import Container, Iterable
from difflib import get_close_matches


class RocstreamError(Exception):
    """The base of every error that rocstream raises.

    >>> import rocstream as rs
    >>> issubclass(rs.InputError, rs.RocstreamError)
    True
    """

    def __init__(self, message: str, /) -> None:
        super().__init__(printable(message))  # it may hold names from a file, in any of its parts


class InputError(RocstreamError, ValueError):
    """Data or options that cannot be evaluated. The message names the place and the remedy.

    >>> import rocstream as rs
    >>> rs.evaluate([0, 1], [0.2, float("nan")])
    Traceback (most recent call last):
    rocstream.errors.InputError: the arrays, row 2 (counting from 1), column 'score': ...
    """

    def __init__(self, message: str, /, **suggested: object) -> None:
        super().__init__(message)
        self.suggested = suggested  # the options that the remedy names, with their values


class CellError(InputError):
    """A bad value whose file and column are known only further up the stack."""

    def __init__(self, problem: str, row: int | None = None, /, **suggested: object) -> None:
        super().__init__(problem, **suggested)
        self.row = row


class UnreadableError(InputError):
    """A file that is not whole. It may be damaged, or its writer may yet complete it."""


def changed_between_passes() -> InputError:
    return InputError(
        "The source changed between two passes over it. Evaluate it when nothing is writing to "
        "it. If it is computed anew each time, as a Spark sample is, save or cache it first."
    )


def quote(value: object, width: int = 80) -> str:
    """A user's value for a message: escaped, so that it stays text on a terminal, and short."""
    try:
        text = repr(value)
    except ValueError:  # Python declines to print an integer of thousands of digits
        text = "a huge number"
    return text if len(text) <= width else f"{text[: width - 3]}..."


def suggest(name: str, choices: Iterable[str], unlikely: Container[str] = ()) -> str:
    """A sentence that offers the nearest of `choices`, or else the first few."""
    folded = {choice.casefold(): choice for choice in choices}
    likely = [key for key, choice in folded.items() if choice not in unlikely]
    if near := get_close_matches(name.casefold()[:200], likely, n=3, cutoff=0.6):
        return f"Did you mean {' or '.join(quote(folded[match]) for match in near)}?"
    listed = ", ".join(quote(choice) for choice in list(folded.values())[:20])
    rest = f" and {len(folded) - 20} more" if len(folded) > 20 else ""
    return f"Choose from {listed}{rest}." if folded else "There are none."


def choose(what: str, name: str, choices: Iterable[str]) -> None:
    """Refuse a `name` that is not one of `choices`."""
    choices = list(choices)
    if name not in choices:
        raise InputError(f"Unknown {what} {quote(name)}. {suggest(str(name), choices)}")


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
