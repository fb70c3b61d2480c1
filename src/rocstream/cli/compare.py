"""`rocstream compare`."""

from pathlib import Path
from typing import Annotated

import rocstream
from rocstream.cli.flags import Columns, Paths, Running, check_writable, flag, flattened
from rocstream.cli.output import Output, table_path


@flattened
def compare(
    paths: Paths,
    scores: Annotated[
        list[str],
        flag("Columns", "Score columns, the baseline first, as in old,new.", "--scores", "--score"),
    ],
    columns: Columns,
    running: Running,
    output: Output,
    export: Annotated[
        Path | None, flag("Output", "Write the table of differences as CSV or Parquet.")
    ] = None,
) -> None:
    """Compare models that scored the same rows."""
    from rocstream.cli.export import write_table
    from rocstream.inference.pairing import PAIRED

    output.check(paths, sliced=bool(columns.by), differences=PAIRED)
    check_writable(export := export and table_path(export), paths)
    names = scores if len(scores) > 1 else scores[0].split(",")
    with running.keywords() as how:
        result = rocstream.compare(paths, scores=names, **columns.keywords(), **how)
        output.keep(result)
        if export is not None:
            write_table(result.to_table(), export)
        output.finish(result)
