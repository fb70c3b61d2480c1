"""What commands do with a result: print it, write it, and judge it."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocstream.cli.flags import check_writable, flag
from rocstream.errors import InputError, RocstreamError, choose

if TYPE_CHECKING:
    from rocstream import Comparison, Evaluation

CURVES = ("roc", "pr", "croc", "cost", "gains", "calibration", "thresholds", "slices")


@dataclass
class Output:
    """For any result."""

    as_json: Annotated[bool, flag("Output", "Print the summary as JSON.", "--json")] = False
    require: Annotated[
        list[str] | None, flag("Output", 'A rule such as "roc_auc >= 0.8". Repeatable.')
    ] = None
    metric: Annotated[
        list[str] | None, flag("Output", 'Also show a measure, such as "ndcg(k=5)". Repeatable.')
    ] = None
    report: Annotated[Path | None, flag("Output", "Write an HTML report.")] = None
    save: Annotated[Path | None, flag("Output", "Save the result, to show or merge later.")] = None

    def check(
        self, paths: Sequence[str] = (), *, sliced: bool = True, differences: bool = False
    ) -> None:
        """Refuse what cannot work, before any data in `paths` is read."""
        from rocstream.gates import needs_slices, parse_rules
        from rocstream.metrics.measures import named

        for text in self.metric or ():
            named(text)
        for rule in parse_rules(self.require, differences) if self.require else ():
            if rule.min_positives is not None and not sliced:
                raise needs_slices(rule)
        for path in self.targets():
            check_writable(path, paths)

    def targets(self) -> list[Path | None]:
        return [self.report, self.save]

    def keep(self, result: "Evaluation | Comparison") -> None:
        """First of all, so that no later failure costs the pass."""
        if self.save is not None:
            result.save(self.save)

    def finish(self, result: "Evaluation | Comparison", intervals: bool = False) -> None:
        from rocstream.cli import screen

        verdict = result.check(self.require) if self.require else None
        if self.report is not None:
            result.report(self.report)
        if self.as_json:
            extras = screen.extras(result, intervals, self.metric or ())
            extras |= {} if verdict is None else {"verdict": verdict.to_dict()}
            say(json.dumps(result.summary() | extras, indent=2, default=str))
        else:
            say(screen.rendered(result, verdict, intervals, self.metric or ()))
        if verdict is not None and not verdict:
            raise typer.Exit(1)


@dataclass
class EvaluationOutput(Output):
    """For one model's result."""

    export: Annotated[
        list[str] | None,
        flag(
            "Output",
            f"Write a table as CSV or Parquet, as in roc=roc.csv: {', '.join(CURVES)}. Repeatable.",
            metavar="NAME=FILE",
        ),
    ] = None
    intervals: Annotated[bool, flag("Output", "Add 95% confidence intervals.", "--intervals")] = (
        False
    )

    def targets(self) -> list[Path | None]:
        return [self.report, self.save, *(path for _, path in self._exports())]

    def deliver(self, result: "Evaluation | Comparison") -> None:
        from rocstream.cli.export import table_of, write_table

        self.keep(result)
        for name, path in self._exports():
            write_table(table_of(result, name, self.metric or ()), path)
        self.finish(result, self.intervals)

    def _exports(self) -> list[tuple[str, Path]]:
        exports = []
        for export in self.export or ():
            name, _, path = export.partition("=")
            choose("table to export", name, CURVES)
            exports.append((name, table_path(Path(path))))
        return exports


def say(text: str) -> None:
    """Print a result. A reader that has seen enough, as `head` has, changes no exit status."""
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        if not isinstance(error, BrokenPipeError):
            raise RocstreamError(f"Cannot print the result: {error.strerror}.") from error


def table_path(path: Path) -> Path:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(
            f"Cannot export to {str(path)!r}. Name a file that ends in .csv or .parquet."
        )
    return path.expanduser()
