"""The sources of a join: which columns each gives, and its batches in a form that can be joined."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.batch import Batch, RowLocation
from rocstream.columns.ids import hashes_and_gaps, id_column
from rocstream.columns.numbers import to_floats
from rocstream.errors import CellError, InputError, printable, quote
from rocstream.kernels.jit import Array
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

_ID, _BETWEEN_IDS = "id:", "\x1f"


@dataclass(frozen=True)
class Given:
    """A source as a user named it."""

    title: str  # such as "the labels"
    source: Any
    ids: Sequence[str]
    roles: Sequence[str]  # which it alone may give


@dataclass(eq=False)
class _Offer(Request):
    """A request that also takes whichever `offered` columns its source turns out to have."""

    offered: dict[str, Any] = field(default_factory=dict)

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
        while self.offered:
            role, column = self.offered.popitem()
            name = column.column if isinstance(column, Condition) else column
            if naming.split(name, names)[0] if isinstance(name, str) else mentioned(name, names):
                self.columns[role] = column


@dataclass
class Side:
    """An open source, and the columns that it gives by role."""

    name: str
    source: Source
    columns: dict[str, Any]
    numeric: set[str]
    first: Batch | None

    @property
    def roles(self) -> list[str]:
        return [role for role in self.columns if not role.startswith((_ID, PASSES))]

    def ids(self, batch: Batch) -> pa.Array:
        """In one spelling. Several columns make one text."""
        roles = [role for role in self.columns if role.startswith(_ID)]
        ids = [batch.read(role, self.columns[role], id_column) for role in roles]
        if len(ids) == 1:
            return ids[0]
        texts = [column.cast(pa.large_string()) for column in ids]
        between = pa.scalar(_BETWEEN_IDS, pa.large_string())
        return buffers.compute().binary_join_element_wise(*texts, between)

    def has_id(self, batch: Batch) -> Array:
        present = np.ones(len(batch), bool)
        for role in (role for role in self.columns if role.startswith(_ID)):
            gaps = batch.read(role, self.columns[role], hashes_and_gaps)[1]
            present &= True if gaps is None else ~gaps
        return present

    def values(self, batch: Batch) -> dict[str, pa.Array]:
        """Numbers in text are read here, since each side has its own decimal mark."""
        columns = {role: batch.columns[role] for role in self.roles}
        for role, column in columns.items():
            is_text = buffers.is_text(column.type) or pa.types.is_dictionary(column.type)
            if role in self.numeric and is_text:
                reader = partial(to_floats, decimal=batch.decimal)
                floats = batch.read(role, self.columns[role], reader)[0]
                columns[role] = buffers.wrap(floats, floats == floats)
        return columns


def passing(batch: Batch) -> Array | None:
    """Which rows pass a side's filters, if it has any."""
    masks = [checked_mask(c) for role, c in batch.columns.items() if role.startswith(PASSES)]
    kept = [buffers.values(mask.fill_null(False)).view(bool) for mask in masks]
    return reduce(np.logical_and, kept) if kept else None


def open_sides(
    given: Sequence[Given], request: Request, opener: Callable[[Any, Request], Source]
) -> list[Side]:
    """A column that may lie anywhere comes from the first source that has it."""
    wanted = request.columns | {f"{PASSES}{i}": part for i, part in enumerate(request.filters)}
    unclaimed = {r: c for r, c in wanted.items() if not any(r in each.roles for each in given)}
    uses = NUMERIC_USES | ({"label"} if "total" in wanted else set())
    numeric, sides = {role for role in wanted if role.partition(":")[0] in uses}, []
    for each in given:
        own = {role: wanted[role] for role in each.roles}
        text, columns = request.text, request.text.columns or ()
        if not all(naming.matches(str(name), columns) for name in own.values()):
            text = text._replace(columns=None)  # those of another side's files
        own |= {f"{_ID}{i}": name for i, name in enumerate(each.ids)}
        is_last = each is given[-1]
        offer = (
            _Offer(own | unclaimed, (), text) if is_last else _Offer(own, (), text, {**unclaimed})
        )
        is_path = isinstance(each.source, str | os.PathLike)
        try:
            source, first = _peeked(opener(each.source, offer))
        except InputError as error:
            raise InputError(f"In {each.title}, {error}", **error.suggested) from error
        name = f"{each.title} ({os.fspath(each.source)})" if is_path else each.title
        sides.append(Side(name, source, offer.columns, numeric, first))
        offer.offered.clear()
        unclaimed = {r: c for r, c in unclaimed.items() if r not in offer.columns}
    return sides


def _peeked(source: Source) -> tuple[Source, Batch | None]:
    batches = source.batches()
    head = list(islice(batches, 1))
    if not source.repeatable:
        source = replace(source, pieces=lambda _: [chain(head, batches)])
    return source, next(iter(head), None)


@dataclass(slots=True)
class _IdLocation(RowLocation):
    """A joined row is known by its id, and a cell also by the side that gave its column."""

    ids: pa.Array = None
    sides: Sequence[Side] = ()

    def __call__(self, row: int | None) -> str:
        if row is None:
            return printable(self.origin)
        row = row if self.positions is None else self.positions(row)
        return f"{printable(self.origin)}, id {shown_id(self.ids[row].as_py())}"

    def error(self, column: str, cell: CellError) -> InputError:
        owners = (s for s in self.sides if column in (str(s.columns[role]) for role in s.roles))
        origin = next(owners, self.sides[0]).name
        return RowLocation.error(replace(self, origin=origin), column, cell)


def joined_batch(sides: Sequence[Side], ids: pa.Array, columns: Mapping[str, pa.Array]) -> Batch:
    narrow = [side.first.bfloat16 for side in sides if side.first is not None]
    location = _IdLocation("the joined rows", ids=ids, sides=sides)
    return Batch(dict(columns), location, bfloat16=frozenset().union(*narrow))


def shown_id(value: int | str) -> str:
    parts = value.split(_BETWEEN_IDS) if isinstance(value, str) else [value]
    return quote(parts[0] if len(parts) == 1 else tuple(parts))
