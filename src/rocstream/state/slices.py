"""Groups of rows that are named by the values of the `by` columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, TypeAlias

import numpy as np

from rocstream.errors import InputError, changed_between_passes, quote
from rocstream.forks import cached_property
from rocstream.kernels.jit import Array
from rocstream.options import MAX_SLICE_THRESHOLDS, Options
from rocstream.spelling import as_written, identity
from rocstream.state.groups import Groups

# One value for each `by` column.
SliceKey: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class SliceFinder:
    """Keys in order, with null last."""

    keys: Sequence[SliceKey]

    @cached_property
    def places(self) -> dict[SliceKey, int]:
        return {key: place for place, key in enumerate(self.keys)}

    def place_of(self, key: Any) -> int:
        """Where a key is. A value may be given as text, or text as the value that it spells."""
        place = int(self.places_of([key if isinstance(key, tuple) else (key,)])[0])
        if place < 0:
            raise KeyError(key)
        return place

    def places_of(self, keys: Sequence[SliceKey]) -> Array:
        """Where each key is, or -1."""
        places = self.places
        found = (places[k] if k in places else self._by_text.get(key_identity(k), -1) for k in keys)
        return np.fromiter(found, np.int64, len(keys))

    @cached_property
    def _by_text(self) -> dict[SliceKey, int]:
        return {key_identity(key): place for key, place in self.places.items()}


class KnownSlices:
    """Places one thread's rows among the slices that an earlier pass found."""

    def __init__(self, finder: SliceFinder) -> None:
        self._finder, self._places = finder, np.empty(0, np.int64)
        self._keys: Sequence[SliceKey] = ()

    def places(self, codes: Array, keys: Sequence[SliceKey]) -> Array:
        if keys is not self._keys:
            self._keys, self._places = keys, self._finder.places_of(keys)
        places = self._places.take(codes)
        if places.min(initial=0) < 0:
            raise changed_between_passes()
        return places


@dataclass(frozen=True, eq=False)
class Slices(SliceFinder):
    """A group for each key."""

    groups: Groups

    @classmethod
    def arrange(cls, keys: Sequence[SliceKey], groups: Groups, max_bins: int) -> "Slices":
        """Put groups in order, and merge those that have the same key."""
        distinct, targets = in_order(keys)
        return cls(distinct, groups.merged_by(targets, max_bins))

    def merged(self, other: "Slices", options: Options, max_bins: int) -> "Slices":
        spellings = _respellings([*self.keys, *other.keys])
        if self.keys == other.keys and not spellings:
            return Slices(self.keys, self.groups.merged(other.groups, max_bins))
        mine, theirs = (
            self.arrange(_respelt(side.keys, spellings), side.groups, max_bins)
            if spellings
            else side
            for side in (self, other)
        )
        places = _places([*mine.keys, *theirs.keys])
        check_slice_count(len(places), options)
        first, second = (
            side.groups.placed([places[key] for key in side.keys], len(places))
            for side in (mine, theirs)
        )
        return Slices(list(places), first.merged(second, max_bins))


def in_order(keys: Sequence[SliceKey]) -> tuple[list[SliceKey], Array]:
    """The distinct keys in order, and each key's place among them."""
    keys = _respelt(keys, _respellings(keys))
    places = _places(keys)
    return list(places), np.array([places[key] for key in keys], np.int64)


def key_identity(key: SliceKey) -> SliceKey:
    return tuple(map(identity, key))


def check_slice_count(n_slices: int, options: Options) -> None:
    if options.slice_limit < n_slices <= options.max_slices:
        raise InputError(
            f"{n_slices:,} slices with {len(options.thresholds):,} thresholds each pass the limit "
            f"of {MAX_SLICE_THRESHOLDS:,} in all. Declare fewer thresholds, since threshold_table "
            "needs none, or slice by a coarser column."
        )
    if n_slices > options.max_slices:
        raise InputError(
            f"Slicing by {', '.join(map(quote, options.by))} gives more than "
            f"{options.max_slices:,} slices. Slice by a coarser column, or raise max_slices."
        )


def _places(keys: Sequence[SliceKey]) -> dict[SliceKey, int]:
    ordered = sorted(set(keys), key=lambda key: [(value is None, value) for value in key])
    return {key: place for place, key in enumerate(ordered)}


def _respellings(keys: Sequence[SliceKey]) -> list[dict[Any, Any]]:
    """For each column, new spellings that let its values be ordered, and make equal ones one.

    The number 7 from Parquet and the texts "7" and "7.0" from CSV files are the one slice "7".
    """
    found = []
    for column in zip(*keys, strict=True):
        values = set(zip(map(type, column), column, strict=True))
        kinds = {_kind(value) for _, value in values} - {type(None)}
        mixed = len(kinds) > 1 and kinds != {int, float}
        texts = {v: as_written(v[1]) for v in values} if mixed or kinds == {str} else {}
        identities = {text: identity(text) for text in texts.values()}
        shared = Counter(identities.values())
        new = {v: identities[t] if shared[identities[t]] > 1 else t for v, t in texts.items()}
        found.append({value: text for value, text in new.items() if text != value[1]})
    return found if any(found) else []


def _kind(value: Any) -> type:
    # Times with a zone and times without cannot be put in order together.
    return tzinfo if getattr(value, "tzinfo", None) else type(value)


def _respelt(keys: Sequence[SliceKey], spellings: list[dict[Any, Any]]) -> Sequence[SliceKey]:
    if not spellings:
        return keys
    return [
        tuple(new.get((type(v), v), v) for v, new in zip(key, spellings, strict=True))
        for key in keys
    ]
