"""A store's state as Prometheus metrics. Each scrape reads the store afresh."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily

from rocstream.errors import printable
from rocstream.gates import slice_name
from rocstream.metrics.measures import HEADLINE, MEASURES
from rocstream.monitor.alerts.judging import active_rules
from rocstream.monitor.alerts.tallies import MOST_SLICES
from rocstream.monitor.history import at_threshold, window_table
from rocstream.monitor.monitor import Monitor, store_of
from rocstream.monitor.status import status_of
from rocstream.monitor.store.alerts import faults
from rocstream.monitor.store.database import Store
from rocstream.monitor.store.session import Session
from rocstream.state.slices import SliceKey, key_identity

_OF_SCORES = {
    "volume": "Rows",
    "mean_score": "The mean score",
    "flag_rate": "The share of rows flagged",
    "psi": "The population stability index against the reference",
    "drift_ks": "The Kolmogorov-Smirnov distance from the reference",
    "estimated_roc_auc": "An estimate, without labels, of ROC AUC",
    "estimated_precision": "An estimate, without labels, of precision",
    "estimated_recall": "An estimate, without labels, of recall",
}
_OF_LABELS = {
    name: MEASURES[name].title for name in ("prevalence", *HEADLINE, "precision", "recall")
}


def registry(monitor: Monitor, model: str | None = None) -> CollectorRegistry:
    """A registry for any of prometheus_client's ways to serve or write metrics.

    Each has the label `model`, which by default is the store's name without its ending.

    >>> import tempfile, rocstream as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     metrics = registry(rs.Monitor(f"{folder}/fraud.db"))
    ...     metrics.get_sample_value("rocstream_windows", {"model": "fraud"})
    0
    """
    made, store = CollectorRegistry(), store_of(monitor)
    made.register(_Collector(store, printable(model or store.path.stem)))
    return made


class _Sample(NamedTuple):
    name: str
    text: str
    value: float
    labels: Mapping[str, str] = {}


class _Collector:
    def __init__(self, store: Store, model: str) -> None:
        self._store, self._model = store, model

    def collect(self) -> list[GaugeMetricFamily]:
        families: dict[str, GaugeMetricFamily] = {}
        with self._store.reading() as session:
            for name, text, value, labels in (*_health(session), *_measures(session)):
                name = f"rocstream_{name}"
                family = families.setdefault(name, GaugeMetricFamily(name, f"{text}."))
                if not math.isnan(value):
                    family.add_sample(name, {"model": self._model, **labels}, value)
        return list(families.values())


def _health(session: Session) -> Iterator[_Sample]:
    status = status_of(session)
    yield _Sample("windows", "Windows in the store", status.n_windows)
    yield _Sample("rows", "Rows in the store", status.volume)
    for name, text, when in (
        ("newest_score", "The event time of the newest score", status.newest_score),
        ("scores_arrived", "When scores were last added", status.scores_arrived),
        ("labels_arrived", "When labels were last added", status.labels_arrived),
    ):
        yield _Sample(f"{name}_timestamp_seconds", text, when.timestamp() if when else math.nan)
    for state, n in ("waiting", status.n_waiting_labels), ("expired", status.n_expired_labels):
        yield _Sample("unmatched_labels", "Labels that have found no row", n, {"state": state})
    for state, found in status.problems.items():
        yield _Sample("problem_files", "Files that need attention", len(found), {"state": state})
    opened = Counter({(rule, ()): 0 for rule in active_rules(session)})
    opened.update((f.rule, f.slice) for f in faults(session) if f.end is None and not f.withdrawn)
    for (rule, key), n in opened.items():
        yield _Sample("open_alerts", "Open alerts", n, {"rule": rule, **_slice(session, key)})


def _measures(session: Session) -> Iterator[_Sample]:
    options = session.settings.options
    # The newest window is still filling, so its volume would saw up and down.
    latest = [record.start for record in session.records(stop=session.clock + 1, most=-2)][:1]
    clock, starts = session.clock, session.labelled_starts()
    mature = islice((start for start in starts if start <= clock and session.is_mature(start)), 1)
    for which, names, chosen in ("latest", _OF_SCORES, latest), ("mature", _OF_LABELS, [*mature]):
        for start in chosen:
            yield _Sample(f"{which}_window_timestamp_seconds", f"The {which} window's start", start)
        for key, row in _rows(session, chosen):
            for name, text in names.items():
                measure = MEASURES.get(name.removeprefix("estimated_"))
                for t in options.thresholds if measure and measure.at_threshold else [None]:
                    column = name if t is None else at_threshold(name, t, options)
                    labels = _slice(session, key) | ({} if t is None else {"threshold": str(t)})
                    yield _Sample(name, f"{text} in the {which} window", row[column], labels)


def _rows(session: Session, starts: list[int]) -> Iterator[tuple[SliceKey, dict[str, Any]]]:
    """For all rows, and for the largest slices."""
    yield from (((), row) for row in window_table(session, starts).to_pylist())
    if by := session.settings.options.by:
        table = window_table(session, starts, by=by)
        keys = zip(*(column.to_pylist() for column in table.columns[3 : 3 + len(by)]), strict=True)
        rows = sorted(zip(keys, table.to_pylist(), strict=True), key=lambda r: -r[1]["volume"])
        yield from ((key_identity(key), row) for key, row in rows[:MOST_SLICES])


def _slice(session: Session, key: SliceKey) -> dict[str, str]:
    return {"slice": slice_name(session.settings.options.by, key)} if key else {}
