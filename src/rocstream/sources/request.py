"""What a job asks of its source, and how that is picked out of each batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import Batch, RowLocation, by_role
from rocstream.columns.buffers import compute, filterable, wrap
from rocstream.errors import InputError, quote
from rocstream.options import ROLES, Options, TextOptions, is_expression
from rocstream.sources import names as naming
from rocstream.sources.conditions import Condition, TextCondition
from rocstream.sources.expression_text import mentioned, tests_for_nan
from rocstream.sources.expressions import Formula

# The values of a file's partition keys, each as an array of one.
Partition = Mapping[str, pa.Array]
NO_PARTITION: Partition = {}
# The uses of a column that no role or condition names.
EXPRESSION, ROW_COUNT = "an expression", "the row count"
# The start of a role that holds whether each row passes a filter, and leaves none out.
PASSES = "filter:"
NUMERIC_USES = {"score", "weight", "count", "total"}


@dataclass(eq=False)
class Request:
    """Column names, expressions or conditions by role, and the filters that rows must pass.

    A role may carry a suffix, as in "score:new". `NUMERIC_USES` are numbers, and labels and
    slice keys have few distinct values. Any other role comes as the source has it.
    """

    columns: dict[str, Any]
    filters: tuple[Any, ...] = ()
    text: TextOptions = TextOptions()  # noqa: RUF009
    _plans: list[tuple[pa.Schema, "_Plan"]] = field(default_factory=list, init=False)
    _last_uses: tuple[list[str], dict[str, set[str]]] | None = field(default=None, init=False)

    @classmethod
    def of(cls, options: Options, filter: Any = None) -> "Request":
        columns = {role: getattr(options, role) for role in ROLES} | dict(options.expressions)
        columns |= {by_role(i): name for i, name in enumerate(options.by)}
        wanted = {role: column for role, column in columns.items() if column is not None}
        return cls(wanted, _filters(filter), options.text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Request, (self.columns, self.filters, self.text)

    def named(self) -> list[tuple[str, str]]:
        """Each column that is asked for by name, with its use."""
        roles = [(c, role.partition(":")[0]) for role, c in self.columns.items() if type(c) is str]
        parts = (*self.columns.values(), *self.filters)
        return roles + [(part.column, "the filter") for part in parts if type(part) is Condition]

    def mentioned(self, names: Sequence[str]) -> list[str]:
        """The columns that expressions refer to."""
        parts = (*self.columns.values(), *self.filters)
        expressions = [part for part in parts if type(part) not in (str, Condition)]
        return [name for part in expressions for name in mentioned(part, names)]

    @property
    def asks_for_nan(self) -> bool:
        return any(map(tests_for_nan, (*self.columns.values(), *self.filters)))

    def select(
        self, names: Sequence[str], origin: str, partition: Partition = NO_PARTITION
    ) -> dict[str, set[str]]:
        """The columns to read among `names`, each with its uses."""
        uses = self._uses(names, origin, partition)
        own = {name: use for name, use in uses.items() if name in names} if partition else uses
        return own or {name: {ROW_COUNT} for name in names[:1]}

    def pick(
        self,
        batch: pa.RecordBatch,
        location: RowLocation,
        partition: Partition = NO_PARTITION,
        *,
        untyped: bool = False,
        decimal: str | None = None,
    ) -> Batch:
        """Filter a batch, and take from it the column for each role."""
        schema, constants = batch.schema, []
        if partition:
            own = schema.names
            constants = [
                key for key in self._uses(own, location.origin, partition) if key not in own
            ]
            for key in constants:
                batch = batch.append_column(key, _repeated(partition[key], len(batch)))
            schema = batch.schema
        for known, plan in self._plans:
            if known.equals(schema) and plan.untyped == untyped:
                break
        else:
            plan = _Plan(self, schema, location.origin, untyped, constants)
            self._plans = [(schema, plan), *self._plans[:7]]
        return plan.pick(batch, location, self.text.decimal or decimal)

    def rules_out(self, partition: Partition) -> bool:
        """Whether a filter on partition keys alone rejects all of a file's rows."""
        if not partition or not self.filters:
            return False
        keys = pa.record_batch(dict(partition))
        for part in self.filters:
            try:
                mask = _formula(part, keys.schema, "", list(partition))(keys, RowLocation(""), None)
            except InputError:
                continue  # it needs the file's own columns
            if pa.types.is_boolean(mask.type) and not mask.true_count:
                return True
        return False

    def _uses(self, names: Sequence[str], origin: str, partition: Partition) -> dict[str, set[str]]:
        """The wanted columns and partition keys. Most files repeat the last one's answer."""
        known, last = [*names, *(key for key in partition if key not in names)], self._last_uses
        if last is not None and last[0] == known:
            return last[1]
        uses: dict[str, set[str]] = {}
        taken = [name for name, use in self.named() if use != "the filter"]
        for name, use in (*self.named(), *((name, EXPRESSION) for name in self.mentioned(known))):
            uses.setdefault(naming.find(name, known, origin, use, taken)[0], set()).add(use)
        self._last_uses = known, uses
        return uses


class _Plan:
    """A request resolved against one schema."""

    def __init__(
        self, request: Request, schema: pa.Schema, origin: str, untyped: bool, keys: list[str]
    ) -> None:
        self.untyped = untyped
        loose = schema.names if untyped else keys
        self._filters = [_formula(part, schema, origin, loose) for part in request.filters]
        self._columns: dict[str, Formula | TextCondition | tuple[str, ...]] = {}
        for role, column in request.columns.items():
            if isinstance(column, Condition) or role.startswith(PASSES):
                self._columns[role] = _formula(column, schema, origin, loose)
                continue
            if isinstance(column, str):
                path = naming.find_path(column, schema, origin, role.partition(":")[0])
                if not pa.types.is_run_end_encoded(schema.field(path[0]).type):
                    self._columns[role] = path
                    continue
                column = compute().field(*path)  # which decodes it
            self._columns[role] = Formula(column, schema, loose)

    def pick(self, batch: pa.RecordBatch, location: RowLocation, decimal: str | None) -> Batch:
        for formula in self._filters:
            batch, location = _filtered(batch, formula(batch, location, decimal), location)
        columns = {}
        for role, column in self._columns.items():
            if not isinstance(column, tuple):
                columns[role] = column(batch, location, decimal)
            elif len(column) == 1:
                columns[role] = batch.column(column[0])
            else:
                columns[role] = compute().struct_field(batch.column(column[0]), list(column[1:]))
        return Batch(columns, location, decimal)


def _formula(part: Any, schema: pa.Schema, origin: str, untyped: Sequence[str]) -> Any:
    if isinstance(part, Condition):
        return part.bound(schema, origin)
    return Formula(part, schema, untyped, is_filter=True)


def _repeated(value: pa.Array, n_rows: int) -> pa.Array:
    if value.null_count:
        return pa.nulls(n_rows, value.type)
    return pa.DictionaryArray.from_arrays(wrap(np.zeros(n_rows, np.int32)), value, safe=False)


def checked_mask(mask: pa.Array) -> pa.Array:
    if not pa.types.is_boolean(mask.type):
        raise InputError(f"filter must be true or false for each row, but it gives {mask.type}.")
    return mask


def _filtered(
    batch: pa.RecordBatch, mask: pa.Array, location: RowLocation
) -> tuple[pa.RecordBatch, RowLocation]:
    if checked_mask(mask).true_count == len(mask):
        return batch, location
    columns = [filterable(column) for column in batch.columns]
    kept = pa.RecordBatch.from_arrays(columns, batch.schema.names).filter(mask)
    return kept, location.where(mask)


def _filters(given: Any) -> tuple[Any, ...]:
    parts = [] if given is None else given if isinstance(given, list | tuple) else [given]
    for part in parts:
        if not isinstance(part, str) and not is_expression(part):
            raise InputError(
                'filter must be a pyarrow.compute expression or text such as "country == DE", '
                f"not {quote(part)}."
            )
    return tuple(Condition.parse(part) if isinstance(part, str) else part for part in parts)
