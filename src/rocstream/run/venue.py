"""Where a job runs: on this machine, perhaps over a join, or on an engine."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from rocstream.errors import InputError
from rocstream.options import Options
from rocstream.run.joins import Join
from rocstream.run.runner import Runner
from rocstream.sources.frames import library
from rocstream.sources.request import Request
from rocstream.sources.source import open_source
from rocstream.state.spill_file import Folder
from rocstream.threads import at_most

T = TypeVar("T")


@dataclass(frozen=True)
class Venue:
    filesystem: Any
    threads: int | None
    progress: bool | None
    spill_dir: Folder
    executor: Any

    def run(
        self, job: Callable[[Runner, int], T], source: Any, request: Request, options: Options
    ) -> T:
        """`job` gets a runner over the source, and the memory that is left for it."""
        if self.spill_dir is not None and not os.path.isdir(self.spill_dir):
            name = os.fspath(self.spill_dir)
            raise InputError(f"spill_dir {name!r} is not a folder. Create it first.")
        with at_most(self.threads):
            if not isinstance(source, Join):
                return job(self._runner(source, request, options), options.memory_limit)
            _refuse("Sources are joined on this machine", executor=self.executor is not None)
            share = options.memory_limit // (2 if options.exact or options.group else 1)
            how = self.filesystem, self.progress, self.spill_dir
            return source.run(lambda runner: job(runner, share), request, options, share, *how)

    def _runner(self, source: Any, request: Request, options: Options) -> Runner:
        if library(source) == "pyspark":
            from rocstream.run.spark import SparkRunner

            _refuse(
                "Spark reads and shares out a DataFrame itself, and sends only binned states",
                exact=options.exact,
                executor=self.executor is not None,
                filesystem=self.filesystem is not None,
                threads=self.threads is not None,
                progress=bool(self.progress),
                spill_dir=self.spill_dir is not None,
            )
            return SparkRunner(source, request, options)
        local = Runner(open_source(source, request, self.filesystem), options, self.progress)
        if self.executor is None:
            return local
        from rocstream.run.executor import ExecutorRunner

        _refuse("An executor's workers send only binned states", exact=options.exact)
        _refuse("An executor does not bring a group's rows together", group=bool(options.group))
        return ExecutorRunner(local, request, self.executor, self.threads)


def _refuse(reason: str, **given: bool) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise InputError(
            f"{reason}, so {' and '.join(names)} cannot be honoured. Leave that out, or evaluate "
            "the rows from files on one machine."
        )
