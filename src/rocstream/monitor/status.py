"""How fresh a store is, and what in it needs attention."""

from dataclasses import dataclass
from datetime import datetime

from rocstream.monitor.intake.update import PROBLEMS
from rocstream.monitor.store.kept import KeptRows
from rocstream.monitor.store.session import Session


@dataclass(frozen=True)
class Status:
    """A store at a glance. A time is None until there has been such an event.

    >>> import tempfile, rocstream as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     monitor = rs.Monitor(f"{folder}/m.db", id="txn")
    ...     _ = monitor.add_labels({"txn": [7, 8]}, value=1)
    ...     monitor.status().n_waiting_labels
    2
    """

    n_windows: int
    volume: int
    newest_score: datetime | None  # its event time
    scores_arrived: datetime | None
    labels_arrived: datetime | None
    n_waiting_labels: int  # that have not found their row yet
    n_expired_labels: int  # that never found it
    # By their field in an `Update`, the files of the latest updates, each with its reason.
    problems: dict[str, dict[str, str]]


def status_of(session: Session) -> Status:
    def when(name: str) -> datetime | None:
        moment = session.fact(name)
        return None if moment is None else session.settings.calendar.to_datetime(moment)

    volumes = [record.volume for record in session.records()]
    scores, labels = (session.fact(f"{feed}_problems", {}) for feed in ("scores", "labels"))
    return Status(
        len(volumes),
        sum(volumes),
        when("newest"),
        when("scores_arrived"),
        when("labels_arrived"),
        KeptRows(session).count_waiting_labels(),
        session.fact("n_expired_labels", 0),
        {k: scores.get(k, {}) | labels.get(k, {}) for k in PROBLEMS},
    )
