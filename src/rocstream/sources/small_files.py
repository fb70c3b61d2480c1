"""Joins the batches of many small files, so that they are checked and folded at one go."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import pyarrow as pa

from rocstream.columns.batch import Batch, RowLocation, gathered


@dataclass(slots=True)
class _JoinedLocation(RowLocation):
    parts: Sequence[Batch] = ()

    def __call__(self, row: int | None) -> str:
        if row is None:
            return self.parts[0].location(None)
        row = row if self.positions is None else self.positions(row)
        starts = list(accumulate((len(part) for part in self.parts), initial=0))
        index = bisect_right(starts, row) - 1
        return self.parts[index].location(row - starts[index])


def joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows in the same order, with small neighbours of the same types as one batch."""
    for run in gathered(batches, lambda b: (b.decimal, [c.type for c in b.columns.values()])):
        yield from _join(run)


def _join(parts: list[Batch]) -> list[Batch]:
    if len(parts) < 2:
        return parts
    first = parts[0]
    try:
        columns = {r: pa.concat_arrays([part.columns[r] for part in parts]) for r in first.columns}
    except pa.ArrowException:  # dictionaries that hold a null, or outgrow their codes
        return parts
    location = _JoinedLocation(first.location.origin, parts=parts)
    return [
        replace(first, columns=columns, location=location, progress=sum(p.progress for p in parts))
    ]
