"""The sources of a join: which columns each gives, and its batches in a form that can be joined."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.batch import Batch, Piece, RowLocation
from rocstream.columns.ids import hashes_and_gaps, id_column, id_values
from rocstream.columns.numbers import to_floats
from rocstream.columns.pairs import holds_pairs
from rocstream.errors import CellError, InputError, printable, quote, suggest
from rocstream.kernels.jit import Array
from rocstream.options import Label
from rocstream.sources import names as naming
from rocstream.sources.conditions import Condition
from rocstream.sources.expression_text import mentioned
from rocstream.sources.request import (
    NO_PARTITION,
    NUMERIC_USES,
    PASSES,
    Partition,
    Request,
    checked_mask,
)
from rocstream.sources.source import Source
from rocstream.state.state import Matches

T = TypeVar("T")
_ID, _BETWEEN_IDS = "id:", "\x1f"


@dataclass(frozen=True)
class Given:
    """A source as a user named it."""

    title: str  # such as "the labels"
    source: Any
    ids: Sequence[str]
    roles: Sequence[str]  # which it alone may give
    listed_as: Label | None = None  # the label of all its rows, if it has nothing but ids


@dataclass(eq=False)
class _Offer(Request):
    """A request that also takes whichever `offered` columns its source turns out to have."""

    offered: dict[str, Any] = field(default_factory=dict)
    listed_as: Label | None = None
    names: Sequence[str] | None = None  # once they are known

    def select(
        self, names: Sequence[str], origin: str, partition: Partition = NO_PARTITION
    ) -> dict[str, set[str]]:
        self._settle([*names, *partition])
        return super().select(names, origin, partition)

    def pick(
        self,
        batch: pa.RecordBatch,
        location: RowLocation,
        partition: Partition = NO_PARTITION,
        **how: Any,
    ) -> Batch:
        self._settle([*batch.schema.names, *partition])
        return super().pick(batch, location, partition, **how)

    def _settle(self, names: Sequence[str]) -> None:
        if self.names is None:
            self.names = names
            self.columns |= {r: c for r, c in self.offered.items() if _refers_to(c, names)}
            if self.listed_as is not None and len(names) == len(_id_roles(self.columns)):
                self.columns["label"] = buffers.compute().scalar(self.listed_as)


@dataclass
class Side:
    """An open source, and the columns that it gives by role."""

    name: str
    source: Source
    columns: dict[str, Any]
    numeric: set[str]
    bfloat16: frozenset[str]
    has_pairs: bool  # of scores, one for each class

    @property
    def roles(self) -> list[str]:
        return [role for role in self.columns if not role.startswith((_ID, PASSES))]

    @property
    def filters(self) -> list[str]:
        return [role for role in self.columns if role.startswith(PASSES)]

    def ids(self, batch: Batch) -> pa.Array:
        """In one spelling. Several columns make one text."""
        ids = [self._read(batch, role, id_column) for role in _id_roles(self.columns)]
        if len(ids) == 1:
            return ids[0]
        texts = [column.cast(pa.large_string()) for column in ids]
        between = pa.scalar(_BETWEEN_IDS, pa.large_string())
        return buffers.compute().binary_join_element_wise(*texts, between)

    def has_id(self, batch: Batch) -> Array:
        present = np.ones(len(batch), bool)
        for role in _id_roles(self.columns):
            gaps = self._read(batch, role, hashes_and_gaps)[1]
            present &= True if gaps is None else ~gaps
        return present

    def passes(self, batch: Batch) -> dict[str, Array]:
        """For each of its filters, which rows pass."""
        masks = {role: checked_mask(batch.columns[role]) for role in self.filters}
        return {role: buffers.values(m.fill_null(False)).view(bool) for role, m in masks.items()}

    def values(self, batch: Batch) -> dict[str, pa.Array]:
        """Numbers in text are read here, since each side has its own decimal mark."""
        columns = {role: batch.columns[role] for role in self.roles}
        for role, column in columns.items():
            is_text = buffers.is_text(column.type) or pa.types.is_dictionary(column.type)
            if role in self.numeric and is_text:
                floats = self._read(batch, role, partial(to_floats, decimal=batch.decimal))[0]
                columns[role] = buffers.wrap(floats, floats == floats)
        return columns

    def _read(self, batch: Batch, role: str, reader: Callable[[pa.Array], T]) -> T:
        if not self.source.files:  # every side would be "the table"
            batch = replace(batch, location=replace(batch.location, origin=self.name))
        return batch.read(role, self.columns[role], reader)


def open_sides(
    given: Sequence[Given], request: Request, opener: Callable[[Any, Request], Source]
) -> Iterator[Side]:
    """One at a time. A filter holds for each that has its column, and the first gives any other.

    Scores often come with a predicted label, so what refers to the label is left to the labels.
    """
    wanted = request.columns | {f"{PASSES}{i}": part for i, part in enumerate(request.filters)}
    uses = NUMERIC_USES | ({"label"} if "total" in wanted else set())
    numeric = {role for role in wanted if role.partition(":")[0] in uses}
    unclaimed = {r: c for r, c in wanted.items() if not any(r in each.roles for each in given)}
    label = [wanted["label"]] if "label" not in unclaimed and type(wanted["label"]) is str else []
    shared = {role: column for role, column in unclaimed.items() if not _refers_to(column, label)}
    earlier: list[str] = []
    for each in given:
        own = {role: wanted[role] for role in each.roles}
        text, columns = request.text, request.text.columns or ()
        if not all(naming.matches(str(name), columns) for name in own.values()):
            text = text._replace(columns=None)  # those of another side's files
        own |= {f"{_ID}{i}": name for i, name in enumerate(each.ids)}
        offered = {r: c for r, c in shared.items() if r in unclaimed or r.startswith(PASSES)}
        required = own | unclaimed if each is given[-1] else own
        offer = _Offer(required, (), text, offered, each.listed_as)
        try:
            source, head = _peeked(opener(each.source, offer))
        except InputError as error:
            absent = [c for c in unclaimed.values() if not _refers_to(c, offer.names or ())]
            hint = _lacking(absent, earlier) if offer.names and each is given[-1] else ""
            raise InputError(f"In {each.title}, {error}{hint}", **error.suggested) from error
        earlier += offer.names or ()
        offer.names = offer.names or ()
        is_path = isinstance(each.source, str | os.PathLike)
        name = f"{each.title} ({os.fspath(each.source)})" if is_path else each.title
        bfloat16 = frozenset(role for batch in head for role in batch.bfloat16)
        has_pairs = any(holds_pairs(batch.columns[role]) for batch in head for role in each.roles)
        yield Side(name, source, offer.columns, numeric, bfloat16, has_pairs)
        unclaimed = {r: c for r, c in unclaimed.items() if r not in offer.columns}


def _id_roles(columns: Mapping[str, Any]) -> list[str]:
    return [role for role in columns if role.startswith(_ID)]


def _refers_to(column: Any, names: Sequence[str]) -> bool:
    name = column.column if isinstance(column, Condition) else column
    return bool(naming.split(name, names)[0] if isinstance(name, str) else mentioned(name, names))


def _lacking(absent: Sequence[Any], names: Sequence[str]) -> str:
    name = getattr(absent[0], "column", absent[0]) if absent else None
    return (
        f" Nor do the scores have {quote(name)}. {suggest(name, names)}"
        if type(name) is str
        else ""
    )


def _peeked(source: Source) -> tuple[Source, list[Batch]]:
    """The source, still whole, and its first batch, which settles which columns it has."""
    batches = source.batches()
    head = list(islice(batches, 1))
    if not source.repeatable:
        source = replace(source, pieces=lambda _: [chain(head, batches)])
    return source, head


@dataclass(slots=True)
class _IdLocation(RowLocation):
    """A joined row is known by its id, and a cell also by the side that gave its column."""

    ids: pa.Array = None
    sides: Sequence[Side] = ()

    def __call__(self, row: int | None) -> str:
        if row is None:
            return printable(self.origin)
        row = row if self.positions is None else self.positions(row)
        return f"{printable(self.origin)}, id {shown_id(id_values(self.ids[row : row + 1])[0])}"

    def error(self, column: str, cell: CellError) -> InputError:
        owners = (s for s in self.sides if column in (str(s.columns[role]) for role in s.roles))
        origin = next(owners, self.sides[0]).name
        return RowLocation.error(replace(self, origin=origin), column, cell)


def joined_source(
    sides: Sequence[Side], pieces: Callable[[int], Iterable[Piece]], matched: Callable[[], Matches]
) -> Source:
    files = [file for side in sides for file in side.source.files]
    return Source(pieces, True, files, matched=matched)


def joined_batch(sides: Sequence[Side], ids: pa.Array, columns: Mapping[str, pa.Array]) -> Batch:
    narrow = frozenset[str]().union(*(side.bfloat16 for side in sides))
    location = _IdLocation("the joined rows", ids=ids, sides=sides)
    return Batch(dict(columns), location, bfloat16=narrow)


def shown_id(value: int | str) -> str:
    parts = value.split(_BETWEEN_IDS) if isinstance(value, str) else [value]
    return quote(parts[0] if len(parts) == 1 else tuple(parts))
