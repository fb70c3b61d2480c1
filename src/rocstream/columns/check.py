"""Checks a batch, and turns it into rows that are safe to fold."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import Batch, by_role
from rocstream.columns.buffers import without_nulls
from rocstream.columns.classes import LabelReader
from rocstream.columns.ids import hashes_and_gaps
from rocstream.columns.keys import KeyReader
from rocstream.columns.numbers import to_floats
from rocstream.columns.pairs import from_one_hot, holds_pairs, positive_place, to_scores
from rocstream.columns.rows import Rows
from rocstream.columns.totals import one_class_a_row
from rocstream.errors import CellError
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import DROPPED, IDLE_NEGATIVE, POSITIVE
from rocstream.kernels.rows import find_extent
from rocstream.options import Options
from rocstream.state.labels import Labels

T = TypeVar("T")
FLOAT_TYPES = {np.dtype(name): name for name in ("float32", "float64")}
_PLAIN = {"label", "score"}
# Sums of more would overflow, or stop being whole.
_LARGEST = {"weight": 1e280, "count": 2.0**53}


class Checker:
    """One thread's way from batches to rows."""

    def __init__(self, options: Options, names: Mapping[str, object], labels: LabelReader) -> None:
        self.labels = labels
        self._options, self._names = options, {"count": options.total, **names}
        self._keys = KeyReader()

    def rows(self, batch: Batch) -> Rows:
        return self.rows_for(batch, ("score",))[0]

    def unchecked(self, batch: Batch) -> Rows | None:
        """The batch as it lies, if the kernels can check it: two known numbers, and floats."""
        columns = batch.columns
        if columns.keys() != _PLAIN or self._options.lower_is_positive or batch.bfloat16:
            return None
        labels, scores = without_nulls(columns["label"]), without_nulls(columns["score"])
        if labels is None or scores is None:
            return None
        if self.labels.seen.negative is None or self.labels.seen.positive is None:
            self._read(batch, "label", self.labels.classes)
        pair, float_type = self.labels.pair(labels.dtype), FLOAT_TYPES.get(scores.dtype)
        if pair is None or float_type is None:
            return None
        return Rows(labels.view(pair.dtype), scores, float_type, pair=pair)

    def rows_for(self, batch: Batch, score_roles: Sequence[str]) -> list[Rows]:
        """Rows for each of several scores. A row that lacks one of them is dropped for all.

        A batch without labels gives negatives, for whoever wants only the scores' distribution.
        """
        batch = one_class_a_row(batch, self._options)
        options, columns = self._options, batch.columns
        paired = [role for role in score_roles if holds_pairs(columns[role])]
        labels = columns.get("label")
        if labels is None:
            classes, complete = np.zeros(len(columns[score_roles[0]]), np.uint8), True
        else:
            if paired and holds_pairs(labels):
                names = batch.pair_names.get("label", ())
                labels = self._read(
                    batch, "label", lambda c: from_one_hot(c, names, options.ignore)
                )
            classes, complete = self._read(batch, "label", lambda _: self.labels.classes(labels))
        scores = []
        for role in score_roles:
            place = self._positive_place(batch, role, labels, classes) if role in paired else 1
            reader = partial(to_scores, decimal=batch.decimal, logits=options.logits, place=place)
            scores.append(self._read(batch, role, reader))
        narrow = batch.bfloat16 - set(paired if options.logits else ())  # a difference is finer
        if options.lower_is_positive:
            scores = [(-score, float_type) for score, float_type in scores]
        for role, (score, _) in zip(score_roles, scores, strict=True):
            if any(map(math.isnan, find_extent(score))):
                self._drop_missing(batch, role, np.isnan(score), classes)
                complete = False
        hashes: dict[str, Array] = {}
        for role in ("cluster", "group"):
            if role in columns:
                hashes[role], gaps = self._read(batch, role, hashes_and_gaps)
                if gaps is not None:
                    self._drop_missing(batch, role, gaps, classes)
                    complete = False
        amounts: dict[str, Array] = {}
        for role in ("weight", "count"):
            if role in columns:
                amount = self._read(batch, role, partial(to_floats, decimal=batch.decimal))[0]
                low, high = find_extent(amount)
                amount = amount.astype(np.float64, copy=False)
                whole = role == "weight" or (amount == np.floor(amount)).all()
                if not (whole and low > 0 and high <= _LARGEST[role]):
                    amount, complete = self._checked(batch, role, amount, classes), False
                amounts[role] = amount
        if not complete:
            for amount in amounts.values():
                classes[(amount == 0) & (classes <= POSITIVE)] += IDLE_NEGATIVE

        codes, keys = None, ()
        if options.by:
            codes, keys = self._keys.combine(  # type: ignore[assignment]
                [
                    self._read(batch, by_role(i), lambda column: self._keys.column(i, column))  # noqa: B023
                    for i in range(len(options.by))
                ]
            )
        return [
            Rows(
                classes,
                score,
                "bfloat16" if role in narrow else float_type,
                amounts.get("weight"),
                amounts.get("count"),
                complete,
                codes,
                keys,
                clusters=hashes.get("cluster", hashes.get("group")),
                queries=hashes.get("group"),
            )
            for role, (score, float_type) in zip(score_roles, scores, strict=True)
        ]

    def _read(self, batch: Batch, role: str, reader: Callable[[pa.Array], T]) -> T:
        return batch.read(role, self._names.get(role, role), reader)

    def _error(self, batch: Batch, role: str, error: CellError) -> Exception:
        return batch.location.error(str(self._names.get(role, role)), error)

    def _positive_place(self, batch: Batch, role: str, labels: Any, classes: Array) -> int:
        seen, chosen = self.labels.seen, self._options.positive
        known = Labels(seen.negative, seen.positive if chosen is None else chosen)
        names = batch.pair_names.get(role, ())
        return self._read(batch, role, lambda _: positive_place(names, known, labels, classes))

    def _drop_missing(self, batch: Batch, role: str, gaps: Array, classes: Array) -> None:
        # An unlabelled row is left out whatever else it lacks.
        missing = gaps & (classes <= POSITIVE)
        if self._options.missing == "error" and missing.any():
            row = int(missing.argmax())
            cell = batch.columns[role][row].as_py()
            value = "null" if cell is None else "empty" if cell == "" else "NaN"
            what = "total" if role == "count" and self._options.total else role.partition(":")[0]
            problem = (
                f"the {what} is missing ({value}). "
                'Correct it, or pass missing="drop" to leave such rows out.'
            )
            raise self._error(batch, role, CellError(problem, row, missing="drop"))
        classes[missing] = DROPPED

    def _checked(self, batch: Batch, role: str, amount: Array, classes: Array) -> Array:
        """Weights or counts, of which some are missing, zero or wrong."""
        self._drop_missing(batch, role, np.isnan(amount), classes)
        amount = np.where(np.isnan(amount), 1.0, amount)
        wrong = (amount < 0) | (amount > _LARGEST[role])
        # A row that is left out needs no weight, but its count says how many such rows there are.
        wrong = (
            wrong | (amount != np.floor(amount))
            if role == "count"
            else wrong & (classes <= POSITIVE)
        )
        if wrong.any():
            row = int(wrong.argmax())
            rule = (
                "Weights must be finite and not negative, up to 1e280. Correct or filter it."
                if role == "weight"
                else "Counts must be whole and not negative, up to 2^53. For fractions, use weight."
            )
            problem = f"the {role} is {amount[row]:.15g}. {rule}"
            raise self._error(batch, role, CellError(problem, row))
        return amount
