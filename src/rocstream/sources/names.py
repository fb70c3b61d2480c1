"""Matches the column names that a user gives with those that the data has."""

import re
from collections.abc import Sequence

import pyarrow as pa

from rocstream.errors import InputError, quote, suggest

_OUTPUT = re.compile("score|prob|pred|logit|hat", re.IGNORECASE)


def _folded(name: str) -> str:
    return name.strip().casefold()


def matches(name: str, names: Sequence[str]) -> list[str]:
    """The names equal to `name` or, if there are none, those that differ by case or padding."""
    if count := names.count(name):
        return [name] * count
    return [other for other in names if _folded(other) == _folded(name)]


def split(name: str, names: Sequence[str]) -> tuple[list[str], str]:
    """The columns that `name` may mean, and what is left of it to name a field inside them."""
    dots = [len(name), *(dot.start() for dot in reversed(list(re.finditer(r"\.", name))))]
    for dot in dots:
        if found := matches(name[:dot], names):
            return found, name[dot + 1 :]
    return [], name


def find(
    name: str, names: Sequence[str], origin: str, use: str, taken: Sequence[str] = ()
) -> tuple[str, str]:
    """The one column that `name` means, and what is left of it to name a field inside."""
    found, rest = split(name, names)
    if not found:
        # A near name that has another use, or is a model's output, would make harmful advice.
        unlikely = [n for n in names if matches(n, taken) or (use == "label" and _OUTPUT.search(n))]
        offer = suggest(name, names, unlikely)
        raise InputError(f"{origin} has no column {quote(name)} for {use}. {offer}")
    if len(found) > 1:
        raise InputError(
            f"{origin} has {len(found)} columns that {quote(name)} may mean: "
            f"{', '.join(map(quote, found))}. Give the exact name, or rename one."
        )
    return found[0], rest


def find_path(
    name: str, fields: pa.Schema | pa.StructType, origin: str, use: str
) -> tuple[str, ...]:
    """The column, and the struct fields inside it, that `name` means."""
    column, rest = find(name, [field.name for field in fields], origin, use)
    if not rest:
        return (column,)
    kind = fields.field(column).type
    inside = kind if pa.types.is_struct(kind) else pa.struct([])
    return (column, *find_path(rest, inside, f"{origin}, column {quote(column)},", use))
