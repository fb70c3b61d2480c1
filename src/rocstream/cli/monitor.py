"""`rocstream monitor`."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

import rocstream
from rocstream.cli.flags import Columns, check_writable, flag, flattened
from rocstream.cli.output import say, table_path
from rocstream.cli.rounds import Rounds, Stop, Watch
from rocstream.errors import InputError, RocstreamError, quote

if TYPE_CHECKING:
    from rocstream.monitor import Monitor

_LATEST_WINDOWS = 10


@dataclass
class Timing:
    """A store's own settings, under the library's names. Later runs may leave them out."""

    score: Annotated[str | None, flag("Columns", 'The score column, if not "score".')] = None
    time: Annotated[str | None, flag("Columns", 'The event time column, if not "time".')] = None
    id: Annotated[str | None, flag("Columns", "The column that joins labels to scores.")] = None
    window: Annotated[str | None, flag("Windows", "Their length, if not 1h: 15m, 1d, 1mo.")] = None
    timezone: Annotated[str | None, flag("Windows", "The zone that they follow, if not UTC.")] = (
        None
    )
    time_unit: Annotated[
        str | None, flag("Windows", "For times that are numbers since 1970: s, ms, us or ns.")
    ] = None
    delay: Annotated[str | None, flag("Windows", "How late scores may normally come.")] = None
    negative_after: Annotated[
        str | None, flag("Labels", "When a row without a label becomes negative, as in 90d.")
    ] = None
    join_for: Annotated[
        str | None, flag("Labels", "How long rows and labels wait for each other.")
    ] = None
    label_time: Annotated[
        str | None, flag("Labels", "The label files' column that tells which label is the latest.")
    ] = None
    unlabelled_if: Annotated[
        list[str] | None,
        flag("Labels", 'Rows that can never get a label: "decision == block". Repeatable.'),
    ] = None
    filter: Annotated[
        list[str] | None, flag("Reading", 'Keep rows such as "country == DE". Repeatable.')
    ] = None


@dataclass
class Outputs:
    report: Annotated[Path | None, flag("Output", "Write an HTML report.")] = None
    export: Annotated[Path | None, flag("Output", "Write the windows as CSV or Parquet.")] = None
    metrics_file: Annotated[Path | None, flag("Output", "Write Prometheus metrics.")] = None
    metrics_port: Annotated[
        int | None, flag("Output", "Serve Prometheus metrics while following.", min=0, max=65535)
    ] = None
    metrics_host: Annotated[
        str, flag("Output", "The address to serve them on, if not 127.0.0.1.")
    ] = "127.0.0.1"
    model: Annotated[
        str | None, flag("Output", "The model's name in metrics and posts, if not the store's.")
    ] = None

    def check(self, follow: bool) -> None:
        for path in (self.report, self.metrics_file, self.export and table_path(self.export)):
            check_writable(path)
        if self.metrics_port is not None and not follow:
            raise InputError("--metrics-port needs --follow. For one run, use --metrics-file.")

    def serve(self, store: "Monitor", out: TextIO) -> None:
        if self.metrics_port is None:
            return
        client, registry = _prometheus(store, self.model)
        try:
            server, _ = client.start_http_server(self.metrics_port, self.metrics_host, registry)
        except OSError as error:
            raise RocstreamError(
                f"Cannot serve metrics on {quote(self.metrics_host)}, port {self.metrics_port}: "
                f"{error.strerror}. Choose another."
            ) from error
        print(f"Serving metrics on {self.metrics_host}:{server.server_port}", file=out, flush=True)

    def write(self, store: "Monitor") -> None:
        from rocstream.cli.export import write_table
        from rocstream.state.replace import replacing

        if self.metrics_file is not None:
            client, registry = _prometheus(store, self.model)
            with replacing(self.metrics_file) as scratch:
                scratch.write_bytes(client.generate_latest(registry))
        if self.export is not None:
            write_table(store.windows(), table_path(self.export))
        if self.report is not None:
            store.report(self.report)


@flattened
def monitor(
    store: Annotated[Path, typer.Argument(help="The SQLite file, which the first run makes.")],
    columns: Columns,
    timing: Timing,
    watch: Watch,
    outputs: Outputs,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Files, folders or globs of scores."),
    ] = None,
    alter: Annotated[
        bool, flag("Running", "Change the store's settings to those given.", "--alter")
    ] = False,
    threads: Annotated[int | None, flag("Reading", "How many threads, if not all cores.")] = None,
) -> None:
    """Add new scores and labels to a store of time windows, and raise alerts.

    Exit status: 0 done, 1 an alert fired, 2 bad usage, a file not added or a failed webhook.
    """
    from rocstream.monitor.calendar import seconds

    outputs.check(watch.follow)
    pause = seconds("--every", watch.every)
    watch.check()
    if not (paths or watch.labels or store.exists()):
        raise InputError(f"There is no store {quote(str(store))}. To make it, name some scores.")
    unset = Columns().keywords() | asdict(Timing())
    given = columns.keywords() | asdict(timing)
    given = {k: v for k, v in given.items() if v != unset[k] and v != []}
    altering = alter and store.exists()
    opened = rocstream.Monitor(store, threads=threads, **{} if altering else given)
    for name, first in opened.alter(**given).items() if altering else ():
        holds = "for all windows" if first is None else f"from {first:%Y-%m-%d %H:%M %Z}"
        print(f"Altered {name}, which holds {holds}.", file=sys.stderr, flush=True)
    if watch.require or watch.default_rules is not None:
        rules = list(filter(None, watch.require)) if watch.require else None
        opened.set_rules(rules, defaults=watch.default_rules)

    stop = Stop()
    outputs.serve(opened, sys.stderr if watch.as_json else sys.stdout)
    rounds = Rounds(opened, outputs.model or store.stem, paths or [], watch, stop)
    status = rounds.run()
    outputs.write(opened)
    while watch.follow and not stop.wait(pause):
        try:
            rounds.run()
            if rounds.found_news:
                outputs.write(opened)
        except RocstreamError as error:  # a folder that is away, or a busy store, may come back
            print(f"Error: {error}", file=sys.stderr, flush=True)
    if not watch.follow:
        if not watch.as_json:
            _show_latest(opened)
        raise typer.Exit(status)


def _prometheus(store: "Monitor", model: str | None) -> tuple[Any, Any]:
    try:
        import prometheus_client
    except ImportError:
        raise RocstreamError(
            'Metrics need an extra: pip install "rocstream[prometheus]".'
        ) from None
    from rocstream.monitor.prometheus import registry

    return prometheus_client, registry(store, model)


def _show_latest(store: "Monitor") -> None:
    from rocstream.cli import screen
    from rocstream.monitor.history import at_threshold, window_table
    from rocstream.monitor.monitor import store_of
    from rocstream.present.wording import count, number

    with store_of(store).reading() as session:
        rows = window_table(session, session.starts()[-_LATEST_WINDOWS:]).to_pylist()
    options = session.settings.options
    names = ("mean_score", at_threshold("flag_rate", options.thresholds[0], options), "psi")
    cells = [
        [
            f"{row['start']:%Y-%m-%d %H:%M}",
            *map(count, (row["volume"], row["n_positive"])),
            *(number(row[name]) for name in (*names, "roc_auc", "log_loss")),
            "" if row["mature"] else "immature",
        ]
        for row in rows
    ]
    flag_rate = f"Flagged at {options.thresholds[0]:g}"
    headers = ["Window", "Rows", "Positives", "Mean score", flag_rate, "PSI", "ROC AUC", "Log-loss"]
    if cells:
        with (console := screen.console()).capture() as captured:
            console.print(screen.table([*headers, ""], cells, (0, len(headers))))
        say(captured.get().rstrip("\n"))
