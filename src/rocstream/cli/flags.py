"""The flags that several commands share, each declared once."""

import inspect
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from rocstream.errors import InputError, RocstreamError, printable, quote


def flag(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


Paths = Annotated[
    list[str],
    typer.Argument(
        metavar="PATH...", help="Files, folders, globs or URIs; - for CSV on standard input."
    ),
]


@dataclass
class Columns:
    """What the columns mean. These are the library's options, under the same names."""

    label: Annotated[str, flag("Columns", 'The label column, if not "label".')] = "label"
    positive: Annotated[str | None, flag("Columns", "The positive label.")] = None
    ignore: Annotated[
        list[str] | None, flag("Columns", "A label that means unlabelled. Repeatable.")
    ] = None
    weight: Annotated[str | None, flag("Columns", "The column of sampling weights.")] = None
    count: Annotated[str | None, flag("Columns", "How many rows each row stands for.")] = None
    total: Annotated[
        str | None, flag("Columns", "The rows that a row stands for; the label counts positives.")
    ] = None
    cluster: Annotated[
        str | None, flag("Columns", "Rows that belong together, such as a user's, for intervals.")
    ] = None
    by: Annotated[list[str] | None, flag("Columns", "Columns to slice by, as in country,os.")] = (
        None
    )
    logits: Annotated[bool, flag("Columns", "Scores are log-odds.", "--logits")] = False
    lower_is_positive: Annotated[
        bool, flag("Columns", "Small scores mean positive.", "--lower-is-positive")
    ] = False
    missing: Annotated[
        str, flag("Columns", 'What a missing score or weight does: "error" (default) or "drop".')
    ] = "error"
    encoding: Annotated[str | None, flag("Columns", "Text files' encoding, if not UTF-8.")] = None
    decimal: Annotated[str | None, flag("Columns", 'The decimal mark, "." or ",".')] = None
    columns: Annotated[
        list[str] | None, flag("Columns", "All columns of text files without a header: id,y,p.")
    ] = None
    escape: Annotated[str | None, flag("Columns", "What escapes a quote in CSV, as in '\\'.")] = (
        None
    )
    thresholds: Annotated[
        list[str] | None,
        flag(
            "Accuracy",
            "Where to keep exact counts, as in 0.5,0.9. Repeatable.",
            "--thresholds",
            "--threshold",
        ),
    ] = None
    bins: Annotated[
        str | None, flag("Accuracy", "The most bins to keep, or fixed edges as in 0.1,0.5,0.9.")
    ] = None
    slice_bins: Annotated[int | None, flag("Accuracy", "The most bins for each slice.")] = None
    max_slices: Annotated[int | None, flag("Accuracy", "The most slices to allow.")] = None

    def keywords(self) -> dict[str, Any]:
        bins: Any = self.bins
        if bins is not None:
            bins = (
                bins.split(",")
                if "," in bins
                else int(bins)
                if bins[:20] == bins and bins.isdecimal()
                else bins
            )
        listed = {name: _listed(getattr(self, name)) for name in ("thresholds", "by", "columns")}
        return asdict(self) | listed | {"bins": bins, "ignore": self.ignore or None}


def _listed(flags: list[str] | None) -> list[str] | None:
    return [value for values in flags or () for value in values.split(",")] or None


@dataclass
class Logs:
    """What takes all rows at one go, and so is not for a monitor."""

    group: Annotated[
        str | None, flag("Columns", "Rows that are ranked together, for group AUC, NDCG and MRR.")
    ] = None
    labels: Annotated[
        list[str] | None, flag("Joining", "A file, folder or glob with the labels. Repeatable.")
    ] = None
    id: Annotated[
        list[str] | None,
        flag("Joining", "The columns to join by. If the labels' name differs: txn=txn_id."),
    ] = None
    unmatched: Annotated[
        list[str] | None,
        flag("Joining", 'What an id on one side only does: "error" (default), "drop", "negative".'),
    ] = None

    def keywords(self) -> dict[str, Any]:
        ids = {
            own: theirs or own
            for own, _, theirs in (n.partition("=") for n in _listed(self.id) or ())
        }
        joining = {"labels": one_or_list(self.labels), "id": ids or None}
        return {"group": self.group, **joining, "unmatched": _listed(self.unmatched) or "error"}


def one_or_list(paths: Sequence[str] | None) -> str | Sequence[str] | None:
    """Messages name a source that is one path."""
    return paths[0] if paths and len(paths) == 1 else paths or None


@dataclass
class Running:
    """How to go through the data."""

    filter: Annotated[
        list[str] | None, flag("Reading", 'Keep rows such as "country == DE". Repeatable.')
    ] = None
    threads: Annotated[int | None, flag("Reading", "How many threads, if not all cores.")] = None
    progress: Annotated[
        bool | None, flag("Reading", "Show a progress bar. By default, on a terminal.")
    ] = None
    exact: Annotated[bool, flag("Accuracy", "Keep every distinct score.", "--exact")] = False
    memory_limit: Annotated[
        str | None, flag("Accuracy", "Memory for exact scores, groups and joins, if not 1GB.")
    ] = None
    spill_dir: Annotated[Path | None, flag("Accuracy", "The folder to spill to.")] = None
    tolerance: Annotated[
        str | None,
        flag("Accuracy", 'The error in AUC or AP that calls for sharper bins (1e-4), or "none".'),
    ] = None
    scheduler: Annotated[
        str | None, flag("Reading", "Run on the Dask cluster at this address, tcp://HOST:PORT.")
    ] = None

    @contextmanager
    def keywords(self) -> Iterator[dict[str, Any]]:
        """The limit on threads also holds for whatever is done with the result."""
        from rocstream.threads import at_most

        keywords = asdict(self)
        if (tolerance := keywords.pop("tolerance")) is not None:
            keywords["tolerance"] = None if tolerance.lower() == "none" else tolerance
        address = keywords.pop("scheduler")
        cluster = nullcontext() if address is None else _dask_client(address)
        with cluster as executor, at_most(self.threads):
            yield keywords | {"executor": executor}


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


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of a command's dataclass parameters as flags of its own."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
    }

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in fields(group)})
        command(**values)

    flat = [p for p in parameters if p.name not in groups]
    flat += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run


def check_writable(path: Path | None, inputs: Sequence[str] = ()) -> None:
    """Refuse before the work, not after it, and never write over the data."""
    if path is None:
        return
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise InputError(f"Cannot write {quote(str(path))}. Name a file in a folder that exists.")
    if path.is_file() and (local := [p for p in inputs if p != "-" and "://" not in p]):
        from rocstream.sources.files import list_files

        if any(path.samefile(file.path) for file in list_files(local, required=False)):
            raise InputError(f"{quote(str(path))} is among the input files. Write to another.")


def as_flags(suggested: Mapping[str, object]) -> str:
    """The options that an error suggests, as they are written on the command line."""
    return ", ".join(
        f"--{name.replace('_', '-')}"
        + ("" if value is True else f" {_for_a_shell(printable(value))}")
        for name, value in suggested.items()
    )


def _for_a_shell(text: str) -> str:
    return f"'{text}'" if shlex.quote(text) == text else shlex.quote(text)
