"""The progress bar of a pass on this machine."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

from rocstream.columns.batch import Batch

# A job that ends sooner shows no progress bar.
_QUIET_SECONDS = 0.3


@contextmanager
def progress_bar(total: int | None, shown: bool | None) -> Iterator[Callable[[Batch], None]]:
    if not (sys.stderr is not None and sys.stderr.isatty() if shown is None else shown):
        yield lambda batch: None
        return
    bar: Any = None
    lock, start, done, rows = Lock(), time.monotonic(), 0.0, 0

    def advance(batch: Batch) -> None:
        nonlocal bar, done, rows
        with lock:
            done += batch.progress
            rows += len(batch)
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
