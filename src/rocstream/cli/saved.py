"""`rocstream merge` and `rocstream show`."""

from pathlib import Path
from typing import Annotated

import typer

import rocstream
from rocstream.cli.flags import flattened
from rocstream.cli.output import EvaluationOutput


@flattened
def merge(
    files: Annotated[list[Path], typer.Argument(help="Evaluations that --save wrote.")],
    output: EvaluationOutput,
) -> None:
    """Merge saved evaluations into one."""
    output.check()
    distinct = {file.resolve(): file for file in files}
    output.deliver(rocstream.merge(map(rocstream.load, distinct.values())))


@flattened
def show(
    file: Annotated[Path, typer.Argument(help="An evaluation or a comparison that --save wrote.")],
    output: EvaluationOutput,
) -> None:
    """Show a saved evaluation or comparison."""
    result = rocstream.load(file)
    output.check(differences=isinstance(result, rocstream.Comparison))
    output.deliver(result)
