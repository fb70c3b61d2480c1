"""What a pyarrow expression refers to. It tells only through its text, which is read here alone."""

import re
from collections.abc import Sequence
from typing import Any


def mentioned(expression: Any, names: Sequence[str]) -> list[str]:
    """The columns that an expression may refer to."""
    text = re.sub(r'"(?:[^"\\]|\\.)*"', "", str(expression))
    return [
        name
        for name in names
        if name and name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
    ]


def picks_by_position(expression: Any) -> bool:
    return "FieldPath(" in str(expression)


def ordered_pairs(expression: Any) -> list[tuple[str, str]]:
    """The two sides of each plain comparison by order, such as a < b."""
    return re.findall(r"\(([^()\"]+) [<>]=? ([^()\"]+)\)", str(expression))


def equal_pairs(expression: Any) -> list[tuple[str, str]]:
    return re.findall(r"\(([^()\"]+) [!=]= ([^()\"]+)\)", str(expression))


def wants_other_than_text(expression: Any, name: str) -> bool:
    """Whether the column is cast, or looked for among values that are not text."""
    column = re.escape(name)
    among = rf"is_in\({column}, \{{value_set=(?!(large_)?(string|binary)|null)"
    return re.search(rf"{among}|cast\({column}, ", str(expression)) is not None


def tests_for_null(expression: Any) -> bool:
    return re.search(r"\bis_(null|valid)\(|\bnull\b", str(expression)) is not None


def tests_for_nan(expression: Any) -> bool:
    return re.search(r"\bis_(nan|finite|inf)\(", str(expression)) is not None
