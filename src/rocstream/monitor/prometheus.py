"""A store's state as Prometheus metrics. Each scrape reads the store afresh."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily

from rocstream.metrics.measures import HEADLINE, MEASURES
from rocstream.monitor.alerts.judging import active_rules, stored_alerts
from rocstream.monitor.history import at_threshold, window_table
from rocstream.monitor.monitor import Monitor, store_of
from rocstream.monitor.status import status_of
from rocstream.monitor.store.session import Session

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


def registry(monitor: Monitor) -> CollectorRegistry:
    """A registry for any of prometheus_client's ways to serve or write metrics.

    >>> import tempfile, rocstream as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     registry(rs.Monitor(f"{folder}/m.db")).get_sample_value("rocstream_windows")
    0
    """
    made = CollectorRegistry()
    made.register(_Collector(monitor))
    return made


class _Collector:
    def __init__(self, monitor: Monitor) -> None:
        self._store = store_of(monitor)

    def collect(self) -> list[GaugeMetricFamily]:
        with self._store.reading() as session:
            return [*_health(session), *_measures(session)]


def _gauge(name: str, text: str, label: str | None, values: dict[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"rocstream_{name}", f"{text}.", labels=[label] if label else [])
    for key, value in values.items():
        if not math.isnan(value):
            family.add_metric([key], value)
    return family


def _health(session: Session) -> Iterator[GaugeMetricFamily]:
    status = status_of(session)
    yield _gauge("windows", "Windows in the store", None, {"": status.n_windows})
    yield _gauge("rows", "Rows in the store", None, {"": status.volume})
    for name, text, when in (
        ("newest_score", "The event time of the newest score", status.newest_score),
        ("scores_arrived", "When scores were last added", status.scores_arrived),
        ("labels_arrived", "When labels were last added", status.labels_arrived),
    ):
        yield _gauge(
            f"{name}_timestamp_seconds", text, None, {"": when.timestamp()} if when else {}
        )
    labels: dict[str, float] = {
        "waiting": status.n_waiting_labels,
        "expired": status.n_expired_labels,
    }
    yield _gauge("unmatched_labels", "Labels that have found no row", "state", labels)
    files: dict[str, float] = {state: len(found) for state, found in status.problems.items()}
    yield _gauge("problem_files", "Files that need attention", "state", files)
    counts = Counter(alert.rule for alert in stored_alerts(session) if alert.state == "open")
    alerts: dict[str, float] = {rule.text: counts[rule.text] for rule in active_rules(session)}
    yield _gauge("open_alerts", "Windows with an open alert", "rule", alerts)


def _measures(session: Session) -> Iterator[GaugeMetricFamily]:
    options, end_of = session.settings.options, session.settings.calendar.end_of
    starts = session.starts(stop=session.clock + 1)
    # The newest window is still filling, so its volume would saw up and down.
    latest = starts[-2:][:1]
    until = session.mature_until
    mature = list(
        islice((start for start in session.labelled_starts() if end_of(start) <= until), 1)
    )
    for which, names, chosen in (("latest", _OF_SCORES, latest), ("mature", _OF_LABELS, mature)):
        for row in window_table(session, chosen).to_pylist():
            start = {"": row["start"].timestamp()}
            yield _gauge(
                f"{which}_window_timestamp_seconds", f"The {which} window's start", None, start
            )
            for name, text in names.items():
                measure = MEASURES.get(name.removeprefix("estimated_"))
                if measure and measure.at_threshold:
                    values = {
                        str(t): row[at_threshold(name, t, options)] for t in options.thresholds
                    }
                    yield _gauge(name, f"{text} in the {which} window", "threshold", values)
                else:
                    yield _gauge(name, f"{text} in the {which} window", None, {"": row[name]})
