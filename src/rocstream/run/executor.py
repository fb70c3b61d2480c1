"""Shares files and row groups among the workers of an executor or a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow.parquet as pq
from rich.console import Console
from rich.progress import track

from rocstream.columns.batch import file_errors
from rocstream.errors import InputError, quote
from rocstream.run.remote import outcome_of, packed, received, unpacked
from rocstream.run.runner import Runner, Work
from rocstream.sources.files import File
from rocstream.sources.formats import PARQUET
from rocstream.sources.frames import library
from rocstream.sources.request import Request
from rocstream.sources.source import file_source, format_of
from rocstream.state.labels import Labels
from rocstream.state.state import M, merge_all
from rocstream.threads import at_most

# Sending and merging a state costs about as much as folding a few megabytes.
TASK_BYTES = 1 << 25
# Past about this many tasks they grow instead, so that merging does not hold up the workers.
_TASKS = 1024
# Dask keeps a result on its worker until it is asked for.
_DASK_IN_FLIGHT = 512


class ExecutorRunner(Runner):
    """Each task reads some of the files, on `threads` threads. It cannot keep groups whole."""

    shares_memory = False

    def __init__(
        self, local: Runner, request: Request, executor: Any, threads: int | None = None
    ) -> None:
        super().__init__(source := local.source, local.options, local.progress)
        self._request, self._threads, self._submit = request, threads or 1, _submitter(executor)
        if not source.repeatable or (not source.files and any(True for _ in source.pieces(1))):
            raise InputError(
                "An executor's workers read files, not tables, streams or pipes. Pass paths or a "
                "Parquet dataset that they can open, or leave out executor."
            )
        self._shares = list(_shares(source.files)) or [[]]

    def run(self, work: Work[M], *, whole_groups: bool = False) -> M:
        job = packed((work, self._request, self.options, self._threads))
        tasks = [partial(_on_worker, job, files) for files in self._shares]
        console = Console(stderr=True)
        with_bar = console.is_terminal if self.progress is None else self.progress
        with closing(self._results(tasks)) as results:
            bar = partial(track, description="", total=len(tasks), console=console, transient=True)
            merged: M = merge_all(bar(results) if with_bar else results)
        return merged

    def _results(self, tasks: list[Any]) -> Generator[Any, None, None]:
        """Each task's result in the order of the rows, so that the first fault is reported."""
        futures, pending = map(self._submit, tasks), deque[Any]()
        try:
            for task in tasks:
                while len(pending) < _most_out(pending) and (future := next(futures, None)):
                    pending.append(future)
                try:
                    result, labels = received(pending.popleft().result())
                    self.labels = self.labels.merged(labels, self.options)
                except InputError:
                    # Knowing the labels before its own, a worker finds the row where they conflict.
                    received(self._submit(partial(task, self.labels)).result())
                    raise
                yield result
        finally:
            for future in pending:
                future.cancel()


def _submitter(executor: Any) -> Callable[..., Any]:
    if isinstance(executor, Executor):
        return executor.submit
    if library(executor) == "distributed" and hasattr(executor, "submit"):
        # Dask would otherwise answer from its cache, although the file may have changed.
        return partial(executor.submit, pure=False)
    raise InputError(
        f"executor must be a Dask Client or a concurrent.futures.Executor, not {quote(executor)}."
    )


def _most_out(pending: deque[Any]) -> int:
    """Twice the workers. An executor does not tell their number, but its running tasks show it."""
    if pending and not isinstance(pending[0], Future):
        return _DASK_IN_FLIGHT
    return 2 * max(os.cpu_count() or 1, sum(future.running() for future in pending))


def _on_worker(job: bytes, files: list[File], seen: Labels | None = None) -> bytes:
    work, request, options, threads = unpacked(job)

    @at_most(threads)
    def task() -> tuple[Any, Labels]:
        for file in files:
            _check_unchanged(file)
        runner = Runner(file_source(files, request), options, labels=seen or Labels())
        return runner.run(work), runner.labels

    return outcome_of(task)


def _check_unchanged(file: File) -> None:
    """Row groups were numbered in the caller's copy of the file."""
    if file.row_groups is None or file.size is None:
        return
    with file_errors(file.name, "Parquet"):
        size = file.filesystem.get_file_info(file.path).size
    if size != file.size:
        raise InputError(
            f"{file.name} is missing on a worker, or has changed. Put it where all "
            "workers see it, and evaluate it when nothing is writing to it."
        )


def _shares(files: Sequence[File]) -> Iterator[list[File]]:
    """Runs of small files, and parts of large Parquet files, of about one size."""
    limit = max(TASK_BYTES, sum(file.size or 0 for file in files) // _TASKS)
    share: list[File] = []
    held = 0
    for file in files:
        # A worker has a working folder of its own.
        file = replace(file, path=os.path.abspath(file.path)) if file.is_local else file
        for part, size in _parts(file, limit):
            share.append(part)
            held += size
            if held >= limit:
                yield share
                share, held = [], 0
    if share:
        yield share


def _parts(file: File, limit: int) -> Iterator[tuple[File, int]]:
    if (file.size is not None and file.size <= limit) or format_of(file) != PARQUET:
        yield file, file.size or 0
        return
    with file_errors(file.name, "Parquet"):
        footer = pq.read_metadata(file.path, filesystem=file.filesystem)
    groups = range(footer.num_row_groups) if file.row_groups is None else file.row_groups
    start = size = 0
    for stop, group in enumerate(groups, 1):
        size += footer.row_group(group).total_byte_size
        if size >= limit or stop == len(groups):
            yield replace(file, row_groups=groups[start:stop]), size
            start, size = stop, 0
