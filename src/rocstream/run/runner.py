"""A pass: each thread folds its share of a source into a consumer, and their results merge."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from threading import Event, Lock
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

from rocstream.columns.batch import Batch, Piece
from rocstream.columns.classes import LabelReader
from rocstream.options import Options
from rocstream.run.progress import progress_bar
from rocstream.sources.source import Source
from rocstream.state.labels import Labels
from rocstream.state.state import M, Matches, merge_all
from rocstream.threads import at_most, thread_count

T_co = TypeVar("T_co", covariant=True)
_SMALL_FILE = 1 << 19


class Consumer(Protocol[T_co]):
    def add(self, batch: Batch, /) -> None: ...

    def result(self) -> T_co: ...


# What a pass computes. It makes a consumer for each thread, and on an engine it must pickle.
Work: TypeAlias = Callable[[LabelReader], Consumer[M]]


@dataclass
class Runner:
    """Runs passes over a source on this machine's threads. An engine overrides only `run`."""

    source: Source
    options: Options
    progress: bool | None = False
    labels: Labels = field(default_factory=Labels)  # those seen so far, which rows must agree with
    matches: Matches = field(default_factory=Matches)  # in the last pass over a join

    shares_memory: ClassVar[bool] = True  # whether consumers can be handed one and the same object

    def run(self, work: Work[M], *, whole_groups: bool = False) -> M:
        """With `whole_groups`, an engine brings all rows of a user's group to one consumer."""
        reader = LabelReader(self.options, self.labels)
        result = merge_all(self._on_threads(lambda: work(reader)))
        self.labels = reader.seen
        return result

    def _on_threads(self, start: Callable[[], Consumer[M]]) -> list[M]:
        """The caller's thread works too, so Ctrl-C stops it within a batch."""
        # Finding the CPU quota takes longer than reading a small file.
        small = len(self.source.files) == 1 and (self.source.size or _SMALL_FILE) < _SMALL_FILE
        allowed = 1 if small else thread_count()
        threads = allowed if self.source.repeatable else 1
        pieces = iter(self.source.pieces(threads))
        if threads > 1:
            ahead = list(islice(pieces, threads))
            threads, pieces = max(len(ahead), 1), chain(_draining(ahead), pieces)
        lock, stop = Lock(), Event()
        failures: list[tuple[int, BaseException]] = []
        taken = 0

        @at_most(allowed // threads)
        def consume(advance: Callable[[Batch], None]) -> Any:
            nonlocal taken
            consumer, number = start(), 0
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

        bar = progress_bar(self.source.size, self.progress)
        with bar as advance, ThreadPoolExecutor(threads) as pool:
            try:
                others = [pool.submit(consume, advance) for _ in range(threads - 1)]
                results = [consume(advance), *(other.result() for other in others)]
            finally:
                stop.set()
        if failures:
            raise min(failures, key=lambda failure: failure[0])[1]
        return results


def _draining(pieces: list[Piece]) -> Iterator[Piece]:
    while pieces:
        yield pieces.pop(0)
