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
from rocstream.sources.joins.sides import Given, open_sides
from rocstream.sources.request import PASSES, Request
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
        cls, scored: Mapping[str, tuple[Any, list[str]]], labels: Any, id: Any, unmatched: Any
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
        given += [] if labels is None else [Given("the labels", labels, theirs, ["label"])]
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
        sides = open_sides(self.given, request, partial(_open, filesystem=filesystem))
        if "negative" in self.unmatched and any(r.startswith(PASSES) for r in sides[-1].columns):
            raise InputError(
                'With unmatched="negative", a filter on a column of the labels cannot judge the '
                "rows that have none. Filter the labels before you pass them."
            )
        if all(side.source.repeatable for side in sides):
            with suppress(OutOfStep), closing(InStep(sides, memory_limit, folder)) as in_step:
                return job(Runner(in_step.source, options, progress))
        join = ShuffledJoin(sides, self.unmatched, memory_limit, folder, has_labels=self.has_labels)
        with closing(join):
            for place, side in enumerate(sides):
                adding = Shared(partial(join.add, place))
                Runner(side.source, options, progress).run(lambda _: adding)  # noqa: B023
                side.source.confirm()
            return job(Runner(join.source, options, progress))


def _open(source: Any, request: Request, filesystem: Any) -> Source:
    if library(source) == "pyspark":
        from rocstream.run.spark import through_the_driver

        source = through_the_driver(source, request)
    return open_source(source, request, filesystem)
