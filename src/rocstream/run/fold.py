"""The work of most passes: check each batch once, and hand its rows to any accumulators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rocstream.accumulate.accumulator import Accumulator
from rocstream.columns.batch import Batch
from rocstream.columns.check import Checker
from rocstream.columns.classes import LabelReader
from rocstream.options import Options


class Feed(NamedTuple):
    """An accumulator has `add`, which takes rows for each model, and a `result` that merges."""

    accumulator: Callable[[], Any]
    models: Sequence[int]  # places among the score columns


class Shared(NamedTuple):
    """Hands each thread's rows to one accumulator, whose owner takes its result."""

    add: Callable[..., None]

    def result(self) -> "Results":
        return Results()


class Results(tuple[Any, ...]):
    """One for each feed."""

    def merged(self, other: "Results") -> "Results":
        return Results(mine.merged(theirs) for mine, theirs in zip(self, other, strict=True))


class Fold:
    """One thread's accumulators. With all arguments but `labels` given, it is a pass's work."""

    def __init__(
        self,
        options: Options,
        columns: Mapping[str, object],
        feeds: Sequence[Feed],
        labels: LabelReader,
    ) -> None:
        self._checker = Checker(options, columns, labels)
        self._roles = [role for role in columns if role.startswith("score")]
        self._feeds = [(feed.accumulator(), feed.models) for feed in feeds]
        lone = self._feeds[0][0] if len(feeds) == 1 and not options.exact else None
        self._lone = lone if isinstance(lone, Accumulator) else None

    def add(self, batch: Batch) -> None:
        # Leaving the checks of a plain batch to the kernel saves passes over it. The kernel stops
        # before anything odd. An error then ends the pass, and this state with it.
        done = 0
        if self._lone is not None and (plain := self._checker.unchecked(batch)) is not None:
            done = self._lone.fold(plain)
            if done == len(plain):
                return
        scored = self._checker.rows_for(batch, self._roles)
        for accumulator, models in self._feeds:
            accumulator.add(*(scored[i][done:] if done else scored[i] for i in models))

    def result(self) -> Results:
        return Results(accumulator.result() for accumulator, _ in self._feeds)
