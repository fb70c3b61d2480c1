"""Shares files and row groups among the workers of an executor or a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow.parquet as pq
from rich.console import Console
from rich.progress import track

from rocstream.columns.batch import file_errors
from rocstream.errors import InputError, printable, quote
from rocstream.options import Options
from rocstream.run.fold import fold_source
from rocstream.sources.files import File
from rocstream.sources.frames import library
from rocstream.sources.request import Request
from rocstream.sources.source import Source, file_source
from rocstream.state.file import from_bytes, to_bytes
from rocstream.state.labels import Labels
from rocstream.state.state import State, merge_states
from rocstream.threads import thread_count

# Sending and merging a state costs about as much as folding a few megabytes.
TASK_BYTES = 1 << 25
# Past about this many tasks they grow instead, so that merging does not hold up the workers.
_TASKS = 1024
# Dask keeps a result on its worker until it is asked for.
_DASK_IN_FLIGHT = 512


def fold_on(
    executor: Any,
    source: Source,
    request: Request,
    options: Options,
    threads: int,
    progress: bool | None,
) -> State:
    """The binned state of a source of files. Each task folds on `threads` threads."""
    submit, in_flight = _submitter(executor)
    if not source.repeatable or (not source.files and any(True for _ in source.pieces(1))):
        raise InputError(
            "An executor's workers read files, not tables, streams or pipes. Pass paths or a "
            "Parquet dataset that they can open, or leave out executor."
        )
    tasks = [partial(_fold, files, request, options, threads) for files in _shares(source.files)]
    console = Console(stderr=True)
    hidden = not (console.is_terminal if progress is None else progress)
    with closing(_states(submit, tasks, in_flight, options)) as states:
        shown = track(states, "", len(tasks), console=console, transient=True, disable=hidden)
        state = merge_states(shown) if tasks else State.empty(options)
    return replace(state, n_files=len(source.files))


def _submitter(executor: Any) -> tuple[Callable[..., Any], int]:
    """How to submit a task, and how many to have out at once."""
    if isinstance(executor, Executor):
        return executor.submit, 2 * getattr(executor, "_max_workers", thread_count(None))
    if library(executor) == "distributed" and hasattr(executor, "submit"):
        # Dask would otherwise answer from its cache, although the file may have changed.
        return partial(executor.submit, pure=False), _DASK_IN_FLIGHT
    raise InputError(
        f"executor must be a Dask Client or a concurrent.futures.Executor, not {quote(executor)}."
    )


def _states(
    submit: Callable[..., Any], tasks: list[Any], in_flight: int, options: Options
) -> Generator[State, None, None]:
    """Each task's state in the order of the rows, so that the first fault is the one reported."""
    futures, labels = (submit(task) for task in tasks), Labels()
    pending: deque[Any] = deque()
    try:
        for task in tasks:
            pending.extend(islice(futures, in_flight - len(pending)))
            try:
                state = _received(pending.popleft())
                labels = labels.merged(state.labels, options)
            except InputError:
                # Knowing the labels before its own, a worker finds the row where they conflict.
                _received(submit(partial(task, labels)))
                raise
            yield state
    finally:
        for future in pending:
            future.cancel()


def _received(future: Any) -> State:
    if isinstance(result := future.result(), InputError):
        raise result from None
    return from_bytes(result)


def _fold(
    files: list[File], request: Request, options: Options, threads: int, seen: Labels | None = None
) -> bytes | InputError:
    """Runs on a worker. Bad data is a result, so that no engine retries it or logs a crash."""
    try:
        for file in files:
            _check_unchanged(file)
        source = file_source(files, request)
        return to_bytes(fold_source(source, request, options, threads, labels=seen))
    except InputError as error:
        return InputError(str(error))


def _check_unchanged(file: File) -> None:
    """Row groups were numbered in the caller's copy of the file."""
    if file.row_groups is None or file.size is None:
        return
    with file_errors(file.name, "Parquet"):
        size = file.filesystem.get_file_info(file.path).size
    if size != file.size:
        raise InputError(
            f"{printable(file.name)} is missing on a worker, or has changed. Put it where all "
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
    if file.format != "Parquet" or (file.size is not None and file.size <= limit):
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
