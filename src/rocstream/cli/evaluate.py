"""`rocstream evaluate`."""

from contextlib import nullcontext
from typing import Annotated, Any

import rocstream
from rocstream.cli.flags import Columns, Paths, Running, flag, flattened
from rocstream.cli.output import EvaluationOutput
from rocstream.errors import InputError, RocstreamError, printable, quote


@flattened
def evaluate(
    paths: Paths,
    columns: Columns,
    running: Running,
    output: EvaluationOutput,
    score: Annotated[str, flag("Columns", 'The score column, if not "score".')] = "score",
    scheduler: Annotated[
        str | None, flag("Reading", "Run on the Dask cluster at this address, tcp://HOST:PORT.")
    ] = None,
) -> None:
    """Evaluate the scores in files of any size."""
    output.check(paths, sliced=bool(columns.by))
    options = columns.keywords() | running.keywords()
    with nullcontext() if scheduler is None else _dask_client(scheduler) as executor:
        evaluation = rocstream.evaluate_stream(paths, score=score, executor=executor, **options)
    output.deliver(evaluation)


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise RocstreamError(
            '--scheduler needs the dask extra. In rocstream\'s folder, run: pip install ".[dask]"'
        ) from error
    # Given no host, Dask would start a cluster or look for an address of its own.
    if not address.rpartition("://")[2].rpartition(":")[0]:
        raise InputError(f"--scheduler must be written as tcp://HOST:PORT, not {quote(address)}.")
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {quote(address)}: {printable(error)}. "
            "Check the address, and that the scheduler is running."
        ) from error
