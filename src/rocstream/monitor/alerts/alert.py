"""An alert as users see it."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from rocstream.metrics.estimate import finite_values
from rocstream.monitor.calendar import Calendar
from rocstream.monitor.store.alerts import Fault


@dataclass(frozen=True)
class Alert:
    """One fault, from its `start` to its `end`.

    It is "open" until there is evidence that it is over, and then "ended". It is "withdrawn" if
    late rows or labels have shown that there was none.

    >>> import tempfile, rocstream as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     monitor = rs.Monitor(f"{folder}/m.db")
    ...     monitor.set_rules("mean_score <= 0.5")
    ...     _ = monitor.update({"time": ["2026-03-01 09:59"], "score": [0.7]})
    ...     print(monitor.alerts()[0])
    2026-03-01 09:00 UTC  mean_score <= 0.5: the value is 0.7
    """

    start: datetime
    rule: str
    value: float  # what the rule measured when it fired
    message: str
    fired: datetime
    state: Literal["open", "ended", "withdrawn"]
    end: datetime | None = None
    slice: Any = None  # its key in `Evaluation.slices`, as text; None for all rows

    def __str__(self) -> str:
        ended = f" (ended {self.end:%Y-%m-%d %H:%M})" if self.end and self.state == "ended" else ""
        return f"{self.start:%Y-%m-%d %H:%M %Z}  {self.message}{ended}"

    def to_dict(self) -> dict[str, Any]:
        """Data that `json.dumps` takes."""
        fields = finite_values(vars(self)).items()
        return {name: v.isoformat() if isinstance(v, datetime) else v for name, v in fields}


def alert_of(fault: Fault, calendar: Calendar) -> Alert:
    when, key = calendar.to_datetime, fault.slice
    return Alert(
        when(fault.start),
        fault.rule,
        math.nan if fault.value is None else fault.value,
        fault.message,
        when(fault.fired),
        "withdrawn" if fault.withdrawn else "open" if fault.end is None else "ended",
        None if fault.end is None else when(fault.end),
        key[0] if len(key) == 1 and key[0] is not None else key or None,
    )
