"""The rounds of `rocstream monitor`: read what is new, judge it, and tell."""

import json
import signal
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Annotated, Any, cast

import rocstream
from rocstream.cli.flags import flag
from rocstream.cli.output import say
from rocstream.errors import InputError, choose, printable

if TYPE_CHECKING:
    from rocstream.monitor import Alert, Monitor, Update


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
    effective_from: Annotated[
        str | None, flag("Alerts", "The time from which that reference holds.")
    ] = None
    require: Annotated[
        list[str] | None,
        flag("Alerts", 'A rule such as "recall >= 0.5". Repeatable, and stored. "" clears them.'),
    ] = None
    default_rules: Annotated[bool | None, flag("Alerts", "Use the default rules.")] = None
    webhook: Annotated[
        str | None, flag("Alerts", "Post alerts to this URL.", envvar="ROCSTREAM_WEBHOOK")
    ] = None
    as_json: Annotated[bool, flag("Output", "Print each round as a line of JSON.", "--json")] = (
        False
    )
    on_rewrite: Annotated[
        str | None, flag("Reading", 'For files that may rewrite others: "replace" or "add".')
    ] = None
    keep: Annotated[str | None, flag("Windows", "Drop those older than this, as in 400d.")] = None
    follow: Annotated[bool, flag("Running", "Keep reading until stopped.", "--follow")] = False
    every: Annotated[str, flag("Running", "The pause between rounds, if not 30s.")] = "30s"

    @property
    def age(self) -> timedelta | None:
        """How old a window may get."""
        from rocstream.monitor.calendar import seconds

        return None if self.keep is None else timedelta(seconds=seconds("--keep", self.keep))

    def check(self) -> None:
        from rocstream.cli.webhook import check_url
        from rocstream.monitor.calendar import seconds

        if self.keep is not None:
            seconds("--keep", self.keep)
        if self.webhook:
            check_url(self.webhook)
        if self.on_rewrite is not None:
            choose("value of --on-rewrite", self.on_rewrite, ("replace", "add"))
        if self.effective_from and not self.reference:
            raise InputError("--effective-from needs --reference.")


class Stop:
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


class Rounds:
    """A problem is told once."""

    def __init__(self, store: "Monitor", model: str, paths: list[str], watch: Watch, stop: Stop):
        self.found_news = False
        self._store, self._model, self._paths, self._watch = store, model, paths, watch
        self._stop, self._reference = stop.is_set, watch.reference
        self._told: set[str] = set()

    def run(self) -> int:
        """Do a round, and return its exit status."""
        store, watch, updates = self._store, self._watch, {}
        if self._paths:
            self._set_retention()
            updates["scores"] = store.update(
                self._paths, on_rewrite=cast(Any, watch.on_rewrite), stop=self._stop
            )
        if watch.labels or watch.as_of:
            updates["labels"] = store.add_labels(
                watch.labels or [], watch.value, as_of=watch.as_of, stop=self._stop
            )
        self.found_news = False
        self._tell(updates)
        if self._stop():  # windows that are half read would raise false alerts
            return 0
        self._set_reference()
        if watch.age is not None:
            store.drop(watch.age)
        fired, delivered = self._check()
        self.found_news |= bool(fired)
        failed = any(update.failed for update in updates.values())
        status = 2 if not delivered else 1 if fired else 2 if failed else 0
        if watch.as_json and (self.found_news or not watch.follow):
            self._say_json(updates, fired, status)
        return status

    def _set_retention(self) -> None:
        """Before an update, so that it reads again what a shorter --keep has dropped."""
        from rocstream.monitor.monitor import store_of
        from rocstream.monitor.upkeep import keep_all

        if self._watch.age is not None:
            self._store.drop(self._watch.age)
            return
        with store_of(self._store).writing() as session:
            keep_all(session)

    def _check(self) -> "tuple[list[Alert], bool]":
        from rocstream.cli.webhook import UndeliveredError, post

        fired: list[Alert] = []

        def deliver(alerts: "list[Alert]") -> None:
            fired.extend(alerts)
            for alert in () if self._watch.as_json else alerts:
                say(f"ALERT {printable(alert)}")
            if self._watch.webhook:
                post(self._watch.webhook, self._model, alerts)

        try:
            self._store.check(deliver)
        except UndeliveredError as error:
            print(f"Error: {error}", file=sys.stderr, flush=True)
            return fired, False
        return fired, True

    def _say_json(self, updates: "dict[str, Update]", fired: "list[Alert]", status: int) -> None:
        found: dict[str, Any] = {"model": self._model, "status": status}
        for feed, update in updates.items():
            found[feed] = asdict(update) | {"skipped": len(update.skipped)}
        found["alerts"] = [alert.to_dict() for alert in fired]
        found["open"] = [alert.to_dict() for alert in self._store.alerts() if alert.state == "open"]
        say(json.dumps(found))

    def _tell(self, updates: "dict[str, Update]") -> None:
        from rocstream.monitor.intake.update import PROBLEMS

        problems = set()
        for feed, update in updates.items():
            news = bool(update.added or update.n_replaced)
            if (news or not self._watch.follow) and not self._watch.as_json:
                say(f"{feed.title()}: {update}")
            self.found_news |= news
            for kind in PROBLEMS:
                title = kind.replace("_", " ").capitalize()
                problems |= {f"{title}: {why}" for why in getattr(update, kind).values()}
        for problem in sorted(problems - self._told):
            hint = " On the command line, that is --on-rewrite." * ("on_rewrite=" in problem)
            print(printable(problem) + hint, file=sys.stderr, flush=True)
        self.found_news |= problems != self._told
        self._told = problems

    def _set_reference(self) -> None:
        if (given := self._reference) is None:
            return
        start, dots, end = given.partition("..")
        effective = self._watch.effective_from
        if dots and given[0].isdigit() and not Path(given).exists():
            self._store.set_reference(start=start, end=end or None, effective_from=effective)
        else:
            self._store.set_reference(rocstream.load(given), effective_from=effective)
        self._reference = None
