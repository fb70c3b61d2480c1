"""The settings of an evaluation: checked once, then plain data that can be compared and saved."""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from rocstream.errors import InputError, choose, quote
from rocstream.spelling import NUMBER_WITH_EITHER_MARK

DEFAULT_BINS = 65_536
TOLERANCE = 1e-4
MAX_BINS = 4_194_304
MAX_THRESHOLDS = 100_000
MAX_SLICE_THRESHOLDS = 10_000_000
MIN_MEMORY = 1_000_000
ROLES = ("label", "score", "weight", "count", "total", "cluster", "group")

Label: TypeAlias = int | float | str
_WORDS: dict[str, Label] = {"true": 1, "false": 0}
_NUMBER = re.compile(NUMBER_WITH_EITHER_MARK, re.ASCII)
_SIZE = re.compile(r"(\d{1,30}(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?")


class Keywords(TypedDict, total=False):
    """The options as callers write them. docs/options.md describes each."""

    label: Any
    score: Any
    weight: Any
    count: Any
    total: Any
    cluster: Any
    group: Any
    positive: Any
    ignore: Any
    thresholds: float | Iterable[float] | None
    bins: int | Iterable[float] | None
    logits: bool
    lower_is_positive: bool
    missing: Literal["error", "drop"]
    by: str | Sequence[str] | None
    slice_bins: int | None
    max_slices: int
    exact: bool
    memory_limit: int | str
    encoding: str | None
    decimal: str | None
    columns: Sequence[str] | None
    escape: str | None


class TextOptions(NamedTuple):
    """How to read text files."""

    encoding: str | None = None
    decimal: str | None = None
    columns: tuple[str, ...] | None = None
    escape: str | None = None


@dataclass(frozen=True)
class Options:
    """Checked settings. `bins` and `slice_bins` are None until the user chooses them."""

    label: str = "label"
    score: str = "score"
    weight: str | None = None
    count: str | None = None
    total: str | None = None
    cluster: str | None = None
    group: str | None = None
    positive: Label | None = None
    ignore: tuple[Label, ...] = ()
    thresholds: tuple[float, ...] = (0.5,)
    declared_thresholds: bool = False
    bins: int | None = None
    edges: tuple[float, ...] | None = None
    logits: bool = False
    lower_is_positive: bool = False
    missing: str = "error"
    by: tuple[str, ...] = ()
    slice_bins: int | None = None
    max_slices: int = 100_000
    exact: bool = False
    memory_limit: int = 10**9
    encoding: str | None = None
    decimal: str | None = None
    columns: tuple[str, ...] | None = None
    escape: str | None = None
    # A role given as an expression is named by the expression's text; only the name is saved.
    expressions: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "Options":
        """Check what a caller passed."""
        for name in keywords.keys() - Keywords.__optional_keys__:
            choose("option", name, sorted(Keywords.__optional_keys__))
        given = {name: value for name, value in keywords.items() if value is not None}
        expressions = {
            role: _expression(role, given[role])
            for role in ROLES
            if not isinstance(given.get(role, ""), str)
        }
        given |= {role: str(expression) for role, expression in expressions.items()}
        if isinstance(given.get("bins"), Iterable) and not _is_scalar(given["bins"]):
            given["edges"] = _edges(given.pop("bins"))
        if "thresholds" in given:
            given["declared_thresholds"] = True
        elif given.get("logits"):
            given["thresholds"] = 0.0
        checked = {name: _PARSERS.get(name, _same)(name, value) for name, value in given.items()}
        options = cls(**checked, expressions=expressions)
        if options.exact and options.edges:
            raise InputError("exact=True keeps every score, so it takes no fixed edges. Drop one.")
        if options.positive in options.ignore:
            raise InputError(f"positive and ignore are both {quote(options.positive)}. Change one.")
        if options.total and (options.count or options.ignore or options.positive is not None):
            raise InputError(
                "With total, the label column counts each row's positives, so count, positive and "
                "ignore do not apply. Leave them out."
            )
        return options

    @property
    def clustered_by(self) -> str | None:
        return self.cluster or self.group

    @property
    def has_counts(self) -> bool:
        return bool(self.count or self.total)

    @property
    def max_bins(self) -> int:
        return len(self.edges) + 1 if self.edges else self.bins or DEFAULT_BINS

    @property
    def max_slice_bins(self) -> int:
        return self.slice_bins or 4096

    @property
    def slice_limit(self) -> int:
        return min(self.max_slices, MAX_SLICE_THRESHOLDS // max(len(self.thresholds), 1))

    @property
    def text(self) -> TextOptions:
        return TextOptions(*(getattr(self, name) for name in TextOptions._fields))

    @property
    def default_bins(self) -> bool:
        """Whether accuracy is our responsibility, since the user has not chosen the bins."""
        return self.bins is None and self.edges is None

    @property
    def sign(self) -> float:
        """The factor between the user's scores and the state's, where higher is more positive."""
        return -1.0 if self.lower_is_positive else 1.0

    def keywords(self) -> dict[str, Any]:
        """What `parse` makes these settings from, with an expression as its text."""
        given = {name: getattr(self, name) for name in Keywords.__annotations__}
        thresholds = self.thresholds if self.declared_thresholds else None
        return given | {"bins": self.edges or self.bins, "thresholds": thresholds}

    def saved(self) -> dict[str, Any]:
        """The settings under their names in saved evaluations and pickles."""
        return {name: getattr(self, own) for name, own in _SAVED_AS.items()}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> "Options":
        """A setting that an earlier release did not have takes its default."""
        given: dict[str, Any] = {
            own: saved[name] for name, own in _SAVED_AS.items() if name in saved
        }
        lists: dict[str, Any] = {name: tuple(v) for name, v in given.items() if isinstance(v, list)}
        lists["ignore"] = _labels("ignore", given.get("ignore"))  # version 1 had just one
        options = cls(**given | lists, expressions=saved.get("expressions", {}))
        checked = replace(options, encoding=None)  # another Python may know other encodings
        if cls.parse(checked.keywords()) != checked:
            raise ValueError("the options are not valid")
        return options

    def __getstate__(self) -> dict[str, Any]:
        return self.saved() | {"expressions": self.expressions}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(vars(self.restored(saved)))

    def merged(self, other: "Options") -> "Options":
        """The settings of two states together, or an error that names how they differ."""
        if self == other:
            return self
        for name in _MUST_MATCH:
            mine, theirs = getattr(self, name), getattr(other, name)
            if mine != theirs and not (name == "positive" and {mine, theirs} == {None, 1}):
                raise mismatch("bins" if name == "edges" else name, mine, theirs)
        names = {role: _merged_name(role, self, other) for role in ("label", "score")}
        binned = [options for options in (self, other) if not options.exact] or [self, other]
        return replace(
            self,
            label=names["label"],
            score=names["score"],
            weight=_merged_name("weight", self, other),
            declared_thresholds=self.declared_thresholds or other.declared_thresholds,
            bins=min(binned, key=lambda o: (o.max_bins, o.bins is not None)).bins,
            slice_bins=min(
                binned, key=lambda o: (o.max_slice_bins, o.slice_bins is not None)
            ).slice_bins,
            max_slices=max(self.max_slices, other.max_slices),
            exact=self.exact and other.exact,
        )


# The attribute for each saved name. An attribute may be renamed, but a saved name never.
_SAVED_AS = {
    name: name
    for name in (
        *("label", "score", "weight", "count", "positive", "ignore", "missing", "by"),
        *("thresholds", "declared_thresholds", "bins", "edges", "slice_bins", "max_slices"),
        *("logits", "lower_is_positive", "exact", "memory_limit"),
        *("encoding", "decimal", "columns", "escape", "total", "cluster", "group"),
    )
}
_MUST_MATCH = (
    "logits",
    "lower_is_positive",
    "positive",
    "ignore",
    "count",
    "total",
    "cluster",
    "group",
    "thresholds",
    "edges",
    "missing",
    "by",
)


def mismatch(name: str, first: object, second: object) -> InputError:
    return InputError(
        f"Cannot merge evaluations with different {name}: {quote(first)} and {quote(second)}. "
        "Evaluate both with the same options."
    )


def _merged_name(role: str, first: Options, second: Options) -> Any:
    # Arrays have no column names, so a name left at its default agrees with any other.
    stated = {getattr(first, role), getattr(second, role)} - {getattr(Options, role)}
    if len(stated) > 1:
        raise mismatch(role, getattr(first, role), getattr(second, role))
    return stated.pop() if stated else getattr(Options, role)


def canonical_label(value: Any) -> Label | None:
    """One spelling for a label, whatever its type, letter case or padding. None is no label."""
    if value is None:
        return None
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    text = text.strip().casefold()
    if len(text) < 300 and _NUMBER.fullmatch(text):
        if text.lstrip("+-").isdigit():
            return int(text)
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else number
    return None if text in ("", "nan") else _WORDS.get(text, text)


def one_or_many(values: Any) -> Iterable[Any]:
    """What a caller passed where one value, several or None will do."""
    one = isinstance(values, str) or not isinstance(values, Iterable) or _is_scalar(values)
    return () if values is None else [values] if one else values


def is_expression(value: object) -> bool:
    """Whether it is a pyarrow.compute expression, without the cost of importing that."""
    compute = sys.modules.get("pyarrow.compute")
    return compute is not None and isinstance(value, compute.Expression)


def _is_scalar(value: Any) -> bool:
    return getattr(value, "ndim", None) == 0


def whole_number(name: str, value: Any, low: int = 1, high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"from {low} to {high:,}" if high < 2**62 else f"of at least {low} that fits 64 bits"
        raise InputError(f"{name} must be a whole number {span}, not {quote(value)}.")
    return int(value)


def real_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> float:
    """`value` as a float from `low` to `high`; `strict` leaves out `low` and the infinities."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not low <= number <= high or (strict and (number == low or math.isinf(number))):
        span = f" {'above' if strict else 'of at least'} {low:g}" if low > -math.inf else ""
        span += f" and at most {high:g}" if high < math.inf else ""
        raise InputError(f"{name} must be a number{span}, not {quote(value)}.")
    return number


def _same(name: str, value: Any) -> Any:
    return value


def _expression(role: str, value: Any) -> Any:
    if not is_expression(value):
        in_a_dict = "put them in a dict for evaluate_stream(), and pass the key"
        way = "call evaluate() or update_arrays()" if role in ROLES[:3] else in_a_dict
        raise InputError(
            f"{role} must be a column name or a pyarrow.compute expression, not {quote(value)}. "
            f"For arrays, {way}."
        )
    return value


def _numbers(name: str, values: Any, most: int) -> list[float]:
    numbers: list[float] = []
    for value in one_or_many(values):
        if len(numbers) == most:
            raise InputError(f"{name} takes at most {most:,} values. Pass fewer.")
        numbers.append(real_number(f"Each of {name}", value) + 0.0)
    return numbers


def _edges(values: Any) -> tuple[float, ...]:
    edges = _numbers("bins", values, MAX_BINS - 1)
    if isinstance(values, str) or not edges or any(a >= b for a, b in pairwise(edges)):
        raise InputError(f"bins must be a number or increasing edges, not {quote(values)}.")
    return tuple(edges)


def _size(name: str, value: Any) -> int:
    match = None if _is_huge(value) else _SIZE.fullmatch(str(value).strip().lower())
    size = 0
    if match:
        number, prefix, binary = match.groups()
        size = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    if size < MIN_MEMORY:
        raise InputError(f'{name} must be a size of 1MB or more, as in "2GB", not {quote(value)}.')
    return size


def _label(name: str, value: Any) -> Label | None:
    if isinstance(value, list | tuple | set):
        raise InputError(f"{name} must be one label, not {quote(value)}. Filter or recode others.")
    return canonical_label(real_number(name, value) if _is_huge(value) else value)


def _is_huge(value: Any) -> bool:
    return isinstance(value, int) and value.bit_length() > 1000


def _labels(name: str, values: Any) -> tuple[Label, ...]:
    labels = {
        _label(name, v) for v in ([values] if isinstance(values, bytes) else one_or_many(values))
    }
    return tuple(sorted((label for label in labels if label is not None), key=repr))


def _encoding(name: str, value: Any) -> Any:
    try:
        "a".encode(value)
    except (LookupError, TypeError, ValueError):
        raise InputError(f'Unknown encoding {quote(value)}. Try "cp1252".') from None
    return value


def _character(name: str, value: Any) -> str:
    if not (isinstance(value, str) and len(value) == 1 and "!" <= value <= "~"):
        raise InputError(f"{name} must be one character, such as a backslash, not {quote(value)}.")
    return value


def _columns(name: str, value: Any) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(column, str) for column in names) or len(set(names)) < len(names):
        raise InputError(f"{name} must be column names, each given once, not {quote(value)}.")
    return names


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, not {quote(value)}.")
    return bool(value)


def _one_of(*choices: str) -> Any:
    def parse(name: str, value: Any) -> Any:
        choose(f"value of {name}", value, choices)
        return value

    return parse


_PARSERS: dict[str, Any] = {
    "positive": _label,
    "ignore": _labels,
    "thresholds": lambda name, values: tuple(sorted(set(_numbers(name, values, MAX_THRESHOLDS)))),
    "bins": lambda name, value: whole_number(name, value, 2, MAX_BINS),
    "slice_bins": lambda name, value: whole_number(name, value, 2, MAX_BINS),
    "max_slices": whole_number,
    "logits": _flag,
    "lower_is_positive": _flag,
    "exact": _flag,
    "missing": _one_of("error", "drop"),
    "decimal": _one_of(".", ","),
    "by": _columns,
    "columns": _columns,
    "encoding": _encoding,
    "escape": _character,
    "memory_limit": _size,
}
