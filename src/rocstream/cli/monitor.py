"""`rocstream monitor`."""

import signal
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rocstream
from rocstream.cli.flags import Columns, check_writable, flag, flattened
from rocstream.cli.output import say, table_path
from rocstream.errors import InputError, RocstreamError, printable, quote

if TYPE_CHECKING:
    from rocstream.monitor import Monitor, Update

_LATEST_WINDOWS = 10


@dataclass
class Timing:
    """A store's own settings, under the library's names. Later runs may leave them out."""

    score: Annotated[str | None, flag("Columns", 'The score column, if not "score".')] = None
    time: Annotated[str | None, flag("Columns", 'The event time column, if not "time".')] = None
    id: Annotated[str | None, flag("Columns", "The column that joins labels to scores.")] = None
    window: Annotated[str | None, flag("Windows", "Their length, if not 1h: 15m, 1d.")] = None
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


@dataclass
class Watch:
    """What to read, and what to hold it against."""

    labels: Annotated[
        list[str] | None, flag("Labels", "A file, folder or glob of labels. Repeatable.")
    ] = None
    value: Annotated[
        str | None, flag("Labels", "The label of every id in those files, as in 1.")
    ] = None
    as_of: Annotated[
        str | None, flag("Labels", "The time up to which the labels are complete.")
    ] = None
    reference: Annotated[
        str | None, flag("Alerts", "A saved evaluation, or a span of the store as START..END.")
    ] = None
    require: Annotated[
        list[str] | None, flag("Alerts", 'A rule such as "recall >= 0.5". Repeatable, and stored.')
    ] = None
    default_rules: Annotated[bool | None, flag("Alerts", "Use the default rules.")] = None
    keep: Annotated[str | None, flag("Windows", "Drop those older than this, as in 400d.")] = None
    follow: Annotated[bool, flag("Running", "Keep reading until stopped.", "--follow")] = False
    every: Annotated[str, flag("Running", "The pause between rounds, if not 30s.")] = "30s"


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

    def check(self, follow: bool) -> None:
        for path in (self.report, self.metrics_file, self.export and table_path(self.export)):
            check_writable(path)
        if self.metrics_port is not None and not follow:
            raise InputError("--metrics-port needs --follow. For one run, use --metrics-file.")

    def serve(self, store: "Monitor") -> None:
        if self.metrics_port is None:
            return
        client, registry = _prometheus(store)
        try:
            server, _ = client.start_http_server(self.metrics_port, self.metrics_host, registry)
        except OSError as error:
            raise RocstreamError(
                f"Cannot serve metrics on {quote(self.metrics_host)}, port {self.metrics_port}: "
                f"{error.strerror}. Choose another."
            ) from error
        print(f"Serving metrics on {self.metrics_host}:{server.server_port}", flush=True)

    def write(self, store: "Monitor") -> None:
        from rocstream.cli.export import write_table
        from rocstream.state.replace import replacing

        if self.metrics_file is not None:
            client, registry = _prometheus(store)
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
) -> None:
    """Add new scores and labels to a store of time windows, and raise alerts.

    Exit status: 0 done, 1 an alert fired, 2 bad usage or a file that cannot be read.
    """
    from rocstream.monitor.calendar import seconds

    outputs.check(watch.follow)
    pause = seconds("--every", watch.every)
    keep = None if watch.keep is None else timedelta(seconds=seconds("--keep", watch.keep))
    if not (paths or watch.labels or store.exists()):
        raise InputError(f"There is no store {quote(str(store))}. To make it, name some scores.")
    unset = Columns().keywords() | asdict(Timing())
    given = {k: v for k, v in (columns.keywords() | asdict(timing)).items() if v != unset[k]}
    opened = rocstream.Monitor(store, **given)
    if watch.require or watch.default_rules is not None:
        opened.set_rules(watch.require or (), defaults=watch.default_rules is not False)

    stop = _Stop()
    outputs.serve(opened)
    rounds = _Rounds(opened, paths or [], watch, keep, stop)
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
        _show_latest(opened)
        raise typer.Exit(status)


class _Stop:
    """Whether SIGTERM or Ctrl-C has come. An Event could deadlock in a signal handler."""

    def __init__(self) -> None:
        self._signals = SimpleQueue[int]()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: self._signals.put(number))

    def is_set(self) -> bool:
        return not self._signals.empty()

    def wait(self, seconds: int) -> bool:
        with suppress(Empty):
            self._signals.put(self._signals.get(timeout=seconds))
        return self.is_set()


class _Rounds:
    """Each round reads what is new and judges it. A problem is told once."""

    def __init__(
        self, store: "Monitor", paths: list[str], watch: Watch, keep: timedelta | None, stop: _Stop
    ) -> None:
        self.found_news = False
        self._store, self._paths, self._watch = store, paths, watch
        self._keep, self._stop = keep, stop.is_set
        self._reference = watch.reference
        self._told: set[str] = set()

    def run(self) -> int:
        """Do a round, and return its exit status."""
        store, watch, updates = self._store, self._watch, {}
        if self._paths:
            updates["Scores"] = store.update(self._paths, stop=self._stop)
        if watch.labels:
            updates["Labels"] = store.add_labels(
                watch.labels, watch.value, as_of=watch.as_of, stop=self._stop
            )
        self.found_news = False
        self._tell(updates)
        if self._stop():  # windows that are half read would raise false alerts
            return 0
        self._set_reference()
        if self._keep is not None:
            store.drop(self._keep)
        fired = store.check()
        for alert in fired:
            say(f"ALERT {printable(alert)}")
        self.found_news |= bool(fired)
        return 1 if fired else 2 if any(update.failed for update in updates.values()) else 0

    def _tell(self, updates: "dict[str, Update]") -> None:
        problems = set()
        for feed, update in updates.items():
            if update.added or not self._watch.follow:
                say(f"{feed}: {update}")
            self.found_news |= bool(update.added)
            for kind in ("waiting", "changed", "failed"):
                problems |= {f"{kind.title()}: {why}" for why in getattr(update, kind).values()}
        for problem in sorted(problems - self._told):
            print(problem, file=sys.stderr, flush=True)
        self.found_news |= problems != self._told
        self._told = problems

    def _set_reference(self) -> None:
        if (given := self._reference) is None:
            return
        start, dots, end = given.partition("..")
        if dots and given[0].isdigit() and not Path(given).exists():
            self._store.set_reference(start=start, end=end or None)
        else:
            self._store.set_reference(rocstream.load(given))
        self._reference = None


def _prometheus(store: "Monitor") -> tuple[Any, Any]:
    try:
        import prometheus_client
    except ImportError:
        raise RocstreamError(
            'Metrics need an extra: pip install "rocstream[prometheus]".'
        ) from None
    from rocstream.monitor.prometheus import registry

    return prometheus_client, registry(store)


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
