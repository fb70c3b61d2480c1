"""Runs a job over sources that are joined by an id."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from rocstream.errors import InputError, choose, quote
from rocstream.options import Options, one_or_many
from rocstream.run.fold import Shared
from rocstream.run.runner import Runner
from rocstream.sources.frames import library
from rocstream.sources.joins.in_step import InStep, OutOfStep
from rocstream.sources.joins.shuffled import ShuffledJoin
from rocstream.sources.joins.sides import Given, Side, open_sides
from rocstream.sources.request import Request
from rocstream.sources.source import Source, open_source
from rocstream.state.spill_file import Folder

T = TypeVar("T")


@dataclass(frozen=True)
class Join:
    """Checked settings. With `has_labels`, the last source gives the label and no score."""

    given: Sequence[Given]
    unmatched: frozenset[str]  # empty where any is an error
    has_labels: bool

    @classmethod
    def parse(
        cls,
        scored: Mapping[str, tuple[Any, list[str]]],
        labels: Any,
        id: Any,
        unmatched: Any,
        options: Options,
    ) -> "Join":
        """`scored` has each source of scores with its roles, by a title for it."""
        own = list(one_or_many(id))
        theirs = list(id.values()) if isinstance(id, Mapping) else own
        if not own or not all(isinstance(name, str) for name in (*own, *theirs)):
            raise InputError(
                f'Name the column that joins the sources, as in id="txn", not {quote(id)}.'
            )
        ways = list(one_or_many(unmatched))
        for way in ways:
            choose("value of unmatched", way, ("error", "drop", "negative"))
        if "negative" in ways and labels is None:
            raise InputError('unmatched="negative" needs a source of labels. Pass it as labels.')
        given = [Given(title, source, own, roles) for title, (source, roles) in scored.items()]
        if labels is not None:
            positive = 1 if options.positive is None else options.positive
            listed_as = positive if "negative" in ways and not options.total else None
            given.append(Given("the labels", labels, theirs, ["label"], listed_as))
        return cls(given, frozenset(ways) - {"error"}, labels is not None)

    def run(
        self,
        job: Callable[[Runner], T],
        request: Request,
        options: Options,
        memory_limit: int,
        filesystem: Any,
        progress: bool | None,
        folder: Folder,
    ) -> T:
        def deal(side: Side) -> None:
            adding = Shared(join.take(side))
            Runner(side.source, options, progress).run(lambda _: adding)
            side.source.confirm()

        share, opened, waiting = memory_limit // len(self.given), list[Side](), list[Side]()
        with closing(
            ShuffledJoin(self.unmatched, share, folder, has_labels=self.has_labels)
        ) as join:
            for side in open_sides(self.given, request, partial(_open, filesystem=filesystem)):
                self._check_negatives(side, opened, options)
                opened.append(side)
                waiting.append(side)
                # Opening the next side may end a stream, as on one connection to a database.
                while waiting and not side.source.repeatable:
                    deal(waiting.pop(0))
            if len(waiting) == len(self.given):
                with suppress(OutOfStep), closing(InStep(waiting, memory_limit, folder)) as in_step:
                    return job(Runner(in_step.source, options, progress))
            for side in waiting:
                deal(side)
            return job(Runner(join.source, options, progress))

    def _check_negatives(self, side: Side, earlier: Sequence[Side], options: Options) -> None:
        """Rows that the labels lack have none of their columns."""
        if "negative" not in self.unmatched or "label" not in side.columns:
            return
        if any(each.has_pairs for each in earlier) and options.positive not in (None, 1, "yes"):
            raise InputError(
                "There is a score for each class, and without a negative label their order is "
                "unknown. Pass only the positive class's score."
            )
        if set(side.filters).difference(*(each.filters for each in earlier)):
            raise InputError(
                'With unmatched="negative", a filter on a column of the labels cannot judge the '
                "rows that have none. Filter the labels before you pass them."
            )
        if lacking := [
            role for role in side.roles if role.partition(":")[0] not in ("label", "by")
        ]:
            raise InputError(
                f'With unmatched="negative", {lacking[0]} cannot come from the labels, since most '
                "rows have none. Put its column beside the scores."
            )


def _open(source: Any, request: Request, filesystem: Any) -> Source:
    if library(source) == "pyspark":
        from rocstream.run.spark import through_the_driver

        source = through_the_driver(source, request)
    elif library(source) == "pandas" and hasattr(source, "to_frame"):  # its index holds the ids
        source = source.to_frame(
            next(iter(request.columns.values())) if source.name is None else source.name
        )
    return open_source(source, request, filesystem)
