"""The report on a monitor: freshness and open alerts, then the measures over time."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import matplotlib.dates
import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes

from rocstream.metrics import measures
from rocstream.metrics.estimate import assumption
from rocstream.metrics.measures import MEASURES
from rocstream.monitor import Status
from rocstream.monitor.alerts.alert import alert_of
from rocstream.monitor.alerts.judging import active_rules
from rocstream.monitor.calendar import DAY, spelt
from rocstream.monitor.history import at_threshold, window_table
from rocstream.monitor.reference import Reference, References
from rocstream.monitor.settings import Settings
from rocstream.monitor.status import status_of
from rocstream.monitor.store.alerts import faults
from rocstream.monitor.store.database import Store
from rocstream.monitor.store.session import ALL_TIME
from rocstream.present.plot.canvas import GREY
from rocstream.present.report.figures import COLORS, Chart, chart
from rocstream.present.report.page import write_page

dates: Any = matplotlib.dates  # it has no type annotations

MOST_ROWS = 20
# A longer history is drawn as this many spans of several windows each.
_MOST_POINTS = 400
_BANDED = ("mean_score", "flag_rate", "prevalence", "log_loss", "precision", "recall")
# By column: the title, and the caption.
_CAPTIONS = {name: (measure.title, measure.sentence) for name, measure in MEASURES.items()} | {
    "volume": ("Volume", "The rows scored."),
    "psi": ("Drift: PSI", "The population stability index, over the reference's deciles."),
    "drift_ks": ("Drift: KS", "The largest gap from the reference's cumulative scores."),
}
_OF_SCORES = ("volume", "flag_rate", "mean_score", "psi", "drift_ks")
_OF_LABELS = ("roc_auc", "average_precision", "log_loss", "precision", "recall", "prevalence")
_MOST_THRESHOLDS = 3


def write_monitor(store: Store, path: str | os.PathLike[str]) -> None:
    """What `Monitor.report` does."""
    settings = store.settings
    with store.reading() as session:
        status, starts = status_of(session), session.starts()
        alerts = [alert_of(fault, settings.calendar) for fault in reversed(faults(session))]
        n_rules, reference = len(active_rules(session)), References(session).at(ALL_TIME[1])
        step = -(-len(starts) // _MOST_POINTS) or 1
        span = step * settings.window
        drawn = starts[::-step][::-1]
        table = window_table(session, drawn, span if step > 1 else None, (), _BANDED)
        latest = window_table(session, starts[-MOST_ROWS:]).to_pylist()[::-1]
    plotter = _Plotter(table, settings, reference, span)
    opened = [alert for alert in alerts if alert.state == "open"]
    threshold = min(settings.options.thresholds, default=0.5)
    write_page(
        path,
        "monitor.html",
        name=settings.options.score,
        facts=_facts(status, settings, reference),
        freshness=_freshness(status, settings),
        n_rules=n_rules,
        n_open=len(opened),
        opened=opened,
        past=[alert for alert in alerts if alert.state == "ended"],
        problems=[
            (kind.replace("_", " "), why)
            for kind, found in status.problems.items()
            for why in found.values()
        ],
        span=spelt(span),
        score_charts=list(plotter.charts(_OF_SCORES)),
        label_charts=list(plotter.charts(_OF_LABELS)),
        colors=COLORS,
        latest=latest,
        threshold=threshold,
        flag_rate=at_threshold("flag_rate", threshold, settings.options),
        most=MOST_ROWS,
    )


def _facts(status: Status, settings: Settings, reference: Reference | None) -> dict[str, str]:
    facts = {
        "Windows": f"{status.n_windows:,} of {spelt(settings.window)}, in {settings.timezone}",
        "Rows": f"{status.volume:,}",
        "Reference": "none" if reference is None else f"{reference.volume:,} rows",
    }
    facts["Intervals"] = f"assume {assumption(settings.options)}"
    if settings.negative_after is not None:
        facts["Mature after"] = spelt(settings.negative_after)
    if settings.id is not None:
        waiting, expired = status.n_waiting_labels, status.n_expired_labels
        facts["Unmatched"] = f"{waiting:,} labels waiting, {expired:,} expired"
    return facts | {"Written": f"{datetime.now(settings.calendar.zone):%Y-%m-%d %H:%M %Z}"}


def _freshness(status: Status, settings: Settings) -> list[tuple[str, str, datetime | None]]:
    events = {"Newest score": status.newest_score, "Scores last added": status.scores_arrived}
    if settings.id is not None:
        events["Labels last added"] = status.labels_arrived
    return [(title, _age(when), when) for title, when in events.items()]


def _age(when: datetime | None) -> str:
    if when is None:
        return "never"
    minutes = (datetime.now(UTC) - when) / timedelta(minutes=1)
    units = [(size, unit) for size, unit in ((1440, "days"), (60, "h")) if abs(minutes) >= 2 * size]
    size, unit = units[0] if units else (1, "min")
    return f"{abs(minutes) / size:,.0f} {unit} {'ago' if minutes >= 0 else 'ahead'}"


class _Plotter:
    """Draws each point as a step over its own span, so that a gap in the data is a gap."""

    def __init__(
        self, table: pa.Table, settings: Settings, reference: Reference | None, span: int
    ) -> None:
        self._table, self._settings, self._reference = table, settings, reference
        starts, ends = (dates.date2num(table[name].to_numpy()) for name in ("start", "end"))
        starts = starts - (span - settings.window) / DAY
        self._gaps = np.flatnonzero(starts[1:] - ends[:-1] > span / DAY / 2) + 1
        self._x = np.insert(
            np.column_stack([starts, ends]).ravel(), 2 * self._gaps, ends[self._gaps - 1]
        )

    def charts(self, wanted: tuple[str, ...]) -> Iterator[Chart]:
        """Those that have something to show."""
        options = self._settings.options
        for name in wanted:
            title, caption = _CAPTIONS[name]
            takes_threshold = name in MEASURES and MEASURES[name].at_threshold
            for t in options.thresholds[:_MOST_THRESHOLDS] if takes_threshold else [None]:
                column = name if t is None else at_threshold(name, t, options)
                if np.isfinite([self._y(column), self._y(f"estimated_{column}")]).any():
                    heading = title if t is None else f"{title} at {t:g}"
                    yield chart(heading, caption, self._painter(name, column, t), (3.8, 2.5))

    def _y(self, column: str) -> Any:
        if column not in self._table.column_names:
            return np.full(len(self._x), np.nan)
        values = self._table[column].to_numpy().astype(float)
        return np.insert(values.repeat(2), 2 * self._gaps, np.nan)

    def _painter(self, name: str, column: str, threshold: float | None) -> Any:
        def paint(ax: Axes) -> None:
            x, zone = self._x, self._settings.calendar.zone
            band = (self._y(f"{column}_ci_{end}") for end in ("low", "high"))
            ax.fill_between(x, *band, color=COLORS[0], alpha=0.18, linewidth=0)
            ax.plot(x, self._y(f"estimated_{column}"), color=COLORS[1], linewidth=1)
            ax.plot(x, self._y(column), color=COLORS[0], linewidth=1.2)
            if name in _OF_LABELS:
                young = self._y("mature") == 0
                whole = ax.get_xaxis_transform()
                ax.fill_between(x, 0, 1, young, color=GREY, alpha=0.14, lw=0, transform=whole)
            if self._reference is not None and name in MEASURES:
                view = self._reference.view_for(name)
                parameters = {} if threshold is None else {"threshold": threshold}
                usual = measures.compute(view, name, **parameters)
                ax.axhline(usual, color=GREY, linestyle="--", linewidth=0.9)
            if name in ("volume", "psi", "drift_ks", "flag_rate"):
                ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
            locator = dates.AutoDateLocator(zone, minticks=3, maxticks=7)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
            ax.set_xlim(x[0], x[-1])

        return paint
