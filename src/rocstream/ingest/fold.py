"""One pass over a source: check each batch, fold it, and merge the threads' states."""

from dataclasses import replace

from rocstream.ingest.check import Checker
from rocstream.ingest.labels import LabelReader
from rocstream.ingest.request import Request
from rocstream.ingest.runner import Checked, Consumer, run
from rocstream.ingest.sources import Source
from rocstream.options import Options
from rocstream.state.folder import Folder
from rocstream.state.labels import Labels
from rocstream.state.ledger import ExactFolder
from rocstream.state.rows import Rows
from rocstream.state.spill import ScoreStore
from rocstream.state.state import State, merge_states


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

    def make_worker() -> Checked[Rows, State]:
        folder: Consumer[Rows, State] = ExactFolder(options) if held else Folder(options, store)
        return Checked(Checker(options, request, reader).rows, folder)

    states = run(source, make_worker, 1 if held else threads, progress)
    return replace(merge_states(states), labels=reader.seen, n_files=len(source.files))
