"""How evaluations and comparisons offer their slices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from rocstream.errors import InputError, choose
from rocstream.metrics.view import View
from rocstream.state.state import State

T = TypeVar("T")


class SliceMap(Mapping[Any, T]):
    """A state's slices by key, each made from its place when it is asked for."""

    def __init__(self, state: State, make: Callable[[int], T]) -> None:
        self._state, self._make = state, make
        self._keys = state.slice_keys

    def __getitem__(self, key: Any) -> T:
        if self._state.slices is None:
            raise KeyError(key)
        return self._make(self._state.slices.place_of(key))

    def __iter__(self) -> Iterator[Any]:
        return (key[0] if len(key) == 1 else key for key in self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<{len(self):,} slices by {self._state.options.by}>"


def chosen_columns(view: View, columns: Sequence[str]) -> tuple[str, ...]:
    """What a caller passed to `by`, checked."""
    if not columns or not view.options.by:
        raise InputError("Name some of the columns that were passed as by when evaluating.")
    for column in columns:
        choose("by column", column, view.options.by)
    return tuple(dict.fromkeys(columns))
