"""`rocstream compare`."""

from pathlib import Path
from typing import Annotated, Any

import rocstream
from rocstream.cli.flags import (
    Columns,
    Logs,
    Paths,
    Running,
    check_writable,
    flag,
    flattened,
    one_or_list,
)
from rocstream.cli.output import Output, table_path
from rocstream.errors import InputError


@flattened
def compare(
    paths: Paths,
    columns: Columns,
    logs: Logs,
    running: Running,
    output: Output,
    scores: Annotated[
        list[str] | None,
        flag("Columns", "Score columns, the baseline first, as in old,new.", "--scores", "--score"),
    ] = None,
    export: Annotated[
        Path | None, flag("Output", "Write the table of differences as CSV or Parquet.")
    ] = None,
) -> None:
    """Compare models that scored the same rows.

    With --id and at most one score column, each PATH, or NAME=PATH, holds one model.
    """
    from rocstream.cli.export import write_table

    names = scores if scores and len(scores) > 1 else (scores or ["score"])[0].split(",")
    source: Any = one_or_list(paths)
    options: dict[str, Any] = columns.keywords() | logs.keywords() | {"scores": names}
    if logs.id and len(names) == 1:
        source, options = _by_model(paths), options | {"scores": None, "score": names[0]}
        paths = list(source.values())
    elif not scores:
        raise InputError(
            "Name the models' columns, as in --scores old,new. If each has its own file, name the "
            "column that joins them with --id."
        )
    inputs = [*paths, *(logs.labels or ())]
    output.check(inputs, sliced=bool(columns.by), differences=True)
    check_writable(export := export and table_path(export), inputs)
    with running.keywords() as how:
        result = rocstream.compare(source, **options, **how)
        output.keep(result)
        if export is not None:
            write_table(result.to_table(metrics=output.metric or ()), export)
        output.finish(result)


def _by_model(paths: list[str]) -> dict[str, str]:
    """Each path under the name that it was given, or else its file's, or else itself."""
    named = []
    for path in paths:
        name, _, rest = path.partition("=")
        is_partition = "/" in name or Path(path.partition("/")[0]).exists()
        named.append((Path(path).stem, path) if is_partition or not rest else (name, rest))
    if len(dict(named)) < len(named):
        named = [(given, path) for given, (_, path) in zip(paths, named, strict=True)]
    if len(dict(named)) < max(len(named), 2):
        raise InputError("Name a different path for each of two or more models.")
    return dict(named)
