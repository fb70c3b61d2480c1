"""`rocstream evaluate`."""

from typing import Annotated

import rocstream
from rocstream.cli.flags import Columns, Paths, Running, flag, flattened
from rocstream.cli.output import EvaluationOutput


@flattened
def evaluate(
    paths: Paths,
    columns: Columns,
    running: Running,
    output: EvaluationOutput,
    score: Annotated[str, flag("Columns", 'The score column, if not "score".')] = "score",
) -> None:
    """Evaluate the scores in files of any size."""
    output.check(paths, sliced=bool(columns.by))
    with running.keywords() as how:
        output.deliver(rocstream.evaluate_stream(paths, score=score, **columns.keywords(), **how))
