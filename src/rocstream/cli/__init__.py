"""The command line. Commands import the library when they run, so that `--help` is quick."""

import atexit
import gc
import os
import sys
import traceback
from contextlib import suppress
from io import FileIO, TextIOWrapper
from typing import Any

import typer

from rocstream import __version__
from rocstream.cli import compare, demo, evaluate, monitor, saved
from rocstream.cli.flags import as_flags
from rocstream.errors import InputError, RocstreamError

app = typer.Typer(
    help="Evaluate binary classifiers on data larger than memory.\n\n"
    "Exit status: 0 done, 1 a rule failed, 2 bad usage or input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    evaluate.evaluate,
    compare.compare,
    saved.merge,
    saved.show,
    monitor.monitor,
    demo.demo,
):
    app.command()(command)


def _version(asked: bool) -> None:
    if asked:
        print(f"rocstream {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


class _Forgiving(FileIO):
    """Standard error may be closed or full, which must not change the exit status."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


def main() -> None:
    """Run the command line, and exit with its status."""
    # Nothing here multiplies matrices, and idle BLAS threads spin on the cores that we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing Numba makes many objects and no garbage, so collect seldom, and not at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it is closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, TextIOWrapper):  # a name that the terminal cannot spell is no error
        sys.stdout.reconfigure(errors="backslashreplace")
    if (stderr := sys.__stderr__) is not None and stderr == sys.stderr:
        raw = _Forgiving(stderr.fileno(), "w", closefd=False)
        sys.stderr = TextIOWrapper(raw, stderr.encoding, "backslashreplace", write_through=True)
    try:
        app(prog_name="rocstream")
    except RocstreamError as error:
        print(f"Error: {error}", file=sys.stderr)
        if isinstance(error, InputError) and error.suggested:
            print(f"On the command line: {as_flags(error.suggested)}", file=sys.stderr)
        sys.exit(2)
    except Exception:  # Python's own status, 1, would say that a rule failed
        traceback.print_exc()
        sys.exit(70)
