"""Shares a source's pieces among threads, each with a consumer of its own."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from threading import Event, Lock
from typing import Any, Generic, Protocol, TypeVar

from rocstream.columns.batch import Batch, Piece
from rocstream.sources.source import Source

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)
# A job that ends sooner shows no progress bar.
_QUIET_SECONDS = 0.3


class Consumer(Protocol[T_contra, T_co]):
    def add(self, item: T_contra, /) -> None: ...

    def result(self) -> T_co: ...


@dataclass
class Checked(Generic[T, T_co]):
    """A consumer of batches, from a consumer of what `check` makes of them."""

    check: Callable[[Batch], T]
    folder: Consumer[T, T_co]

    def add(self, batch: Batch) -> None:
        self.folder.add(self.check(batch))

    def result(self) -> T_co:
        return self.folder.result()


def run(
    source: Source,
    make_consumer: Callable[[], Consumer[Batch, T_co]],
    threads: int,
    progress: bool | None = False,
) -> list[T_co]:
    """Each consumer's result. The caller's thread works too, so Ctrl-C stops it within a batch."""
    threads = threads if source.repeatable else 1
    pieces = iter(source.pieces(threads))
    if threads > 1:
        ahead = list(islice(pieces, threads))
        threads, pieces = max(len(ahead), 1), chain(_draining(ahead), pieces)
    lock, stop = Lock(), Event()
    failures: list[tuple[int, BaseException]] = []
    taken = 0

    def work(advance: Callable[[Batch], None]) -> Any:
        nonlocal taken
        consumer, number = make_consumer(), 0
        try:
            # After a failure, pieces in hand are finished, so that the first error is reported.
            while not failures and not stop.is_set():
                with lock:
                    number = taken = taken + 1
                    piece = next(pieces, None)
                if piece is None:
                    return consumer.result()
                for batch in piece:
                    consumer.add(batch)
                    advance(batch)
                    if stop.is_set() or (failures and failures[0][0] < number):
                        return None
        except Exception as error:
            failures.append((number, error))
        return None

    with _progress_bar(source.size, progress) as advance, ThreadPoolExecutor(threads) as pool:
        try:
            others = [pool.submit(work, advance) for _ in range(threads - 1)]
            results = [work(advance), *(other.result() for other in others)]
        finally:
            stop.set()
    if failures:
        raise min(failures, key=lambda failure: failure[0])[1]
    return results


def _draining(pieces: list[Piece]) -> Iterator[Piece]:
    while pieces:
        yield pieces.pop(0)


@contextmanager
def _progress_bar(total: int | None, shown: bool | None) -> Iterator[Callable[[Batch], None]]:
    if not (sys.stderr is not None and sys.stderr.isatty() if shown is None else shown):
        yield lambda batch: None
        return
    bar: Any = None
    lock, start, done, rows = Lock(), time.monotonic(), 0.0, 0

    def advance(batch: Batch) -> None:
        nonlocal bar, done, rows
        with lock:
            done += batch.progress
            rows += batch.n_rows
            if bar is None and (shown or time.monotonic() - start > _QUIET_SECONDS):
                bar = _started_bar(total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, description=f"{rows:,} rows")

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()


def _started_bar(total: int | None) -> Any:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("", total=total)
    bar.start()
    return bar
