"""What a monitor asks of its sources, and a batch of scores once it is checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.batch import Batch, RowLocation
from rocstream.columns.check import Checker
from rocstream.columns.classes import LabelReader
from rocstream.columns.rows import Rows
from rocstream.forks import cached_property
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import UNLABELLED
from rocstream.monitor.intake.times import Placed, Times, place, read_times
from rocstream.monitor.settings import Settings
from rocstream.monitor.window import EXCLUDED
from rocstream.sources import names as naming
from rocstream.sources.conditions import Condition
from rocstream.sources.request import NO_PARTITION, Partition, Request

T = TypeVar("T")
_EXCLUDING = "unlabelled_if:"


@dataclass(eq=False)
class ScoreRequest(Request):
    """A request that does without the label where a source has no such column."""

    # In JSON a field may be absent from the first records and present in later ones.
    sparse: bool = False

    @classmethod
    def of_monitor(cls, settings: Settings) -> "ScoreRequest":
        usual = Request.of(settings.options, settings.filter)
        extra: dict[str, Any] = {"time": settings.time}
        extra |= {"id": settings.id} if settings.id else {}
        for i, text in enumerate(settings.unlabelled_if):
            extra[f"{_EXCLUDING}{i}"] = Condition.parse(text)
        return cls(usual.columns | extra, usual.filters, usual.text)

    def select(
        self, names: Sequence[str], origin: str, partition: Partition = NO_PARTITION
    ) -> dict[str, set[str]]:
        if self._has_label([*names, *partition]):
            return super().select(names, origin, partition)
        if self.sparse:
            return super().select([*names, self.columns["label"]], origin, partition)
        return self._unlabelled.select(names, origin, partition)

    def pick(
        self,
        batch: pa.RecordBatch,
        location: RowLocation,
        partition: Partition = NO_PARTITION,
        **how: Any,
    ) -> Batch:
        if self._has_label([*batch.schema.names, *partition]):
            return super().pick(batch, location, partition, **how)
        return self._unlabelled.pick(batch, location, partition, **how)

    def _has_label(self, names: Sequence[str]) -> bool:
        label = self.columns["label"]
        if naming.split(label, names)[0]:
            return True
        # Without ids no label can come later, so a near miss is a slip, which selecting reports.
        others = set(names) - {name for name, _ in self.named()}
        return "id" not in self.columns and bool(get_close_matches(label, others, cutoff=0.8))

    @cached_property
    def _unlabelled(self) -> Request:
        return Request(without(self.columns, "label"), self.filters, self.text)


class Scored(NamedTuple):
    rows: Rows  # all negative, so that a row's score is checked whether or not it has a label
    labels: Array
    placed: Placed

    def where(self, kept: Array) -> "Scored":
        starts, codes = self.placed
        placed = Placed(starts, None if codes is None else codes[kept])
        return Scored(self.rows[kept], self.labels[kept], placed)


class ScoreChecker:
    """One thread's way from batches to rows in windows."""

    def __init__(self, settings: Settings, labels: LabelReader) -> None:
        self._settings, self._labels = settings, labels
        self._checker = Checker(settings.options, Request.of(settings.options).columns, labels)
        self._last: tuple[pa.Array, Times] | None = None

    def rows(self, batch: Batch) -> Rows:
        return self._checker.rows(replace(batch, columns=without(batch.columns, "label")))

    def times(self, batch: Batch) -> Times:
        settings = self._settings
        if self._last is None or self._last[0] is not batch.columns["time"]:  # a footer's repeat
            self._last = batch.columns["time"], times_in(batch, settings.time, settings)
        return self._last[1]

    def check(self, batch: Batch, times: Times) -> Scored:
        if "label" in batch.columns:
            labels = batch.read("label", self._settings.options.label, self._labels.classes)[0]
        else:
            labels = np.full(len(batch), UNLABELLED, np.uint8)
        for role, holds in batch.columns.items():
            if role.startswith(_EXCLUDING):
                labels = np.where(buffers.values(holds.fill_null(False)), EXCLUDED, labels)
        return Scored(self.rows(batch), labels, place(times, self._settings.calendar))


def times_in(batch: Batch, name: str, settings: Settings) -> Times:
    return batch.read("time", name, lambda c: read_times(c, settings.calendar, settings.time_unit))


def kept_columns(batch: Batch) -> dict[str, pa.Array]:
    """What a window needs of a row to be folded again, beside its label."""
    spent = [role for role in batch.columns if role.startswith(_EXCLUDING)]
    return without(batch.columns, "label", "time", *spent)


def without(columns: dict[str, T], *roles: str) -> dict[str, T]:
    return {role: column for role, column in columns.items() if role not in roles}
