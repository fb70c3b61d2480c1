"""Groups of rows that are named by the values of the `by` columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from rocstream.errors import InputError, changed_between_passes, quote
from rocstream.kernels.jit import Array
from rocstream.options import Options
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
        places, by_text = self.places, self._by_text
        found = (
            places[k] if k in places else by_text.get(tuple(map(key_text, k)), -1) for k in keys
        )
        return np.fromiter(found, np.int64, len(keys))

    @cached_property
    def _by_text(self) -> dict[SliceKey, int]:
        return {tuple(map(key_text, key)): place for key, place in self.places.items()}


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
        mixed = _mixed_columns([*self.keys, *other.keys])
        if self.keys == other.keys and not mixed:
            return Slices(self.keys, self.groups.merged(other.groups, max_bins))
        mine, theirs = _respelt(self.keys, mixed), _respelt(other.keys, mixed)
        places = _places([*mine, *theirs])
        check_slice_count(len(places), options)

        def aligned(keys: Sequence[SliceKey], groups: Groups) -> Groups:
            sources = np.full(len(places), -1)
            sources[[places[key] for key in keys]] = np.arange(len(keys))
            return groups.take(sources)

        merged = aligned(mine, self.groups).merged(aligned(theirs, other.groups), max_bins)
        return Slices(list(places), merged)


def in_order(keys: Sequence[SliceKey]) -> tuple[list[SliceKey], Array]:
    """The distinct keys in order, and each key's place among them."""
    keys = _respelt(keys, _mixed_columns(keys))
    places = _places(keys)
    return list(places), np.array([places[key] for key in keys], np.int64)


def check_slice_count(n_slices: int, options: Options) -> None:
    if n_slices > options.max_slices:
        raise InputError(
            f"Slicing by {', '.join(map(quote, options.by))} gives more than "
            f"{options.max_slices:,} slices. Slice by a coarser column, or raise max_slices."
        )


def key_text(value: Any) -> str | None:
    """A slice's value as a CSV file or a folder name would spell it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else str(value).lower() if type(value) is bool else str(value)


def _places(keys: Sequence[SliceKey]) -> dict[SliceKey, int]:
    ordered = sorted(set(keys), key=lambda key: [(value is None, value) for value in key])
    return {key: place for place, key in enumerate(ordered)}


def _mixed_columns(keys: Sequence[SliceKey]) -> set[int]:
    kinds = [set(map(_kind, values)) - {type(None)} for values in zip(*keys, strict=True)]
    return {
        column for column, types in enumerate(kinds) if len(types) > 1 and types != {int, float}
    }


def _kind(value: Any) -> type:
    # Times with a zone and times without cannot be put in order together.
    return tzinfo if getattr(value, "tzinfo", None) else type(value)


def _respelt(keys: Sequence[SliceKey], mixed: set[int]) -> Sequence[SliceKey]:
    # The number 7 from Parquet and the text "7" from a CSV file are one slice.
    if not mixed:
        return keys
    return [tuple(key_text(v) if i in mixed else v for i, v in enumerate(key)) for key in keys]
