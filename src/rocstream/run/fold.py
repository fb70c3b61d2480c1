"""One pass over a source: check each batch, fold it, and merge the threads' states."""

from dataclasses import dataclass, replace

from rocstream.accumulate.accumulator import Accumulator
from rocstream.accumulate.exact import ScoreStore
from rocstream.accumulate.pending import ExactFolder
from rocstream.columns.batch import Batch
from rocstream.columns.check import Checker
from rocstream.columns.classes import LabelReader
from rocstream.options import Options
from rocstream.run.local import Checked, Consumer, run
from rocstream.sources.request import Request
from rocstream.sources.source import Source
from rocstream.state.labels import Labels
from rocstream.state.state import State, merge_states


@dataclass
class _Trusting:
    """Leaves the checks of a plain batch to the kernel, which saves passes over it.

    The kernel stops before anything odd. An error then ends the pass, and this state with it.
    """

    checker: Checker
    folder: Accumulator

    def add(self, batch: Batch) -> None:
        plain = self.checker.unchecked(batch)
        done = 0 if plain is None else self.folder.fold(plain)
        if plain is None or done < len(plain):
            rows = self.checker.rows(batch)
            self.folder.add(rows[done:] if done else rows)

    def result(self) -> State:
        return self.folder.result()


def fold_source(
    source: Source,
    request: Request,
    options: Options,
    threads: int,
    progress: bool | None = False,
    *,
    store: ScoreStore | None = None,
    labels: Labels | None = None,
) -> State:
    """The state of all rows of a source, whose labels must agree with `labels`.

    An exact state is held in memory, unless there is a `store` to take the scores.
    """
    reader, held = LabelReader(options, labels), options.exact and store is None

    def make_worker() -> Consumer[Batch, State]:
        checker = Checker(options, request, reader)
        if held:
            return Checked(checker.rows, ExactFolder(options))
        folder = Accumulator(options, store)
        return Checked(checker.rows, folder) if store else _Trusting(checker, folder)

    states = run(source, make_worker, 1 if held else threads, progress)
    return replace(merge_states(states), labels=reader.seen, n_files=len(source.files))
