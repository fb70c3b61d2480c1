"""`rocstream evaluate`."""

from typing import Annotated

import rocstream
from rocstream.cli.flags import Columns, Logs, Paths, Running, flag, flattened, one_or_list
from rocstream.cli.output import EvaluationOutput


@flattened
def evaluate(
    paths: Paths,
    columns: Columns,
    logs: Logs,
    running: Running,
    output: EvaluationOutput,
    score: Annotated[str, flag("Columns", 'The score column, if not "score".')] = "score",
) -> None:
    """Evaluate the scores in files of any size."""
    output.check([*paths, *(logs.labels or ())], sliced=bool(columns.by))
    options = columns.keywords() | logs.keywords()
    with running.keywords() as how:
        output.deliver(rocstream.evaluate_stream(one_or_list(paths), score=score, **options, **how))
