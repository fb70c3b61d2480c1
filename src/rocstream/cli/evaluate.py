"""`rocstream evaluate`."""

from typing import Annotated

import rocstream
from rocstream.cli.flags import Columns, Paths, Reading, flag, flattened
from rocstream.cli.output import EvaluationOutput


@flattened
def evaluate(
    paths: Paths,
    columns: Columns,
    reading: Reading,
    output: EvaluationOutput,
    score: Annotated[str, flag("Columns", 'The score column, if not "score".')] = "score",
) -> None:
    """Evaluate the scores in files of any size."""
    output.check()
    options = columns.keywords() | reading.keywords()
    output.deliver(rocstream.evaluate_stream(paths, score=score, **options))
