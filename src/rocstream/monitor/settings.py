"""What a store is made with, and must be opened with."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rocstream.errors import InputError, choose, quote
from rocstream.forks import cached_property
from rocstream.monitor.calendar import DAY, Calendar, seconds, spelt
from rocstream.monitor.intake.times import TICKS
from rocstream.options import Keywords, Options

MAX_THRESHOLDS = 100
_JOIN_FOR = 180 * DAY
_OWN = {
    "time": "time",
    "window": "1h",
    "timezone": "UTC",
    "time_unit": None,
    "id": None,
    "negative_after": None,
    "join_for": None,
    "delay": None,
}


class MonitorKeywords(Keywords, total=False):
    """The options as callers write them. docs/monitoring.md describes each."""

    time: str
    window: str | timedelta
    timezone: str
    time_unit: str | None
    id: str | None
    negative_after: str | timedelta | None
    join_for: str | timedelta | None
    delay: str | timedelta | None


@dataclass(frozen=True)
class Settings:
    """Checked settings. Durations are in seconds."""

    options: Options
    time: str
    window: int
    timezone: str
    time_unit: str | None
    id: str | None
    negative_after: int | None
    join_for: int
    delay: int

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "Settings":
        for name in keywords:
            choose("option", name, sorted(MonitorKeywords.__optional_keys__))
        own: dict[str, Any] = {
            name: default if keywords.get(name) is None else keywords[name]
            for name, default in _OWN.items()
        }
        options = Options.parse({k: v for k, v in keywords.items() if k not in _OWN})
        if options.expressions or not all(isinstance(own[c] or "", str) for c in ("time", "id")):
            raise InputError("A monitor stores its settings, so columns must be given by name.")
        if options.exact or options.edges:
            raise InputError(
                "A monitor keeps neither every score nor fixed edges. For more detail in each "
                "window, pass a number as bins, or name the thresholds that matter."
            )
        if len(options.thresholds) > MAX_THRESHOLDS:
            raise InputError(f"A monitor follows at most {MAX_THRESHOLDS} thresholds. Pass fewer.")
        if own["time_unit"] is not None:
            choose("time_unit", own["time_unit"], TICKS)
        for name in ("window", "negative_after", "join_for", "delay"):
            if own[name] is not None:
                own[name] = seconds(name, own[name], int(name == "window"))
        wait = own["negative_after"] or 0
        if own["join_for"] is None:
            own["join_for"] = max(_JOIN_FOR, 2 * wait)
        if own["join_for"] < wait:
            raise InputError(
                "join_for is shorter than negative_after, so late positives would be lost. "
                "Make it at least as long."
            )
        Calendar(own["window"], own["timezone"])
        own["delay"] = own["delay"] or 0
        return cls(options, **own)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.window, self.timezone)

    def keywords(self) -> dict[str, Any]:
        """What `parse` makes these settings from, as data that `json.dumps` takes."""
        options = self.options.keywords()
        own = {name: getattr(self, name) for name in _OWN}
        return options | {k: spelt(v) if isinstance(v, int) else v for k, v in own.items()}

    def confirm(self, keywords: Mapping[str, Any], store: str) -> None:
        """Refuse keywords that differ from these settings. Those left out agree."""
        mine = self.keywords()
        # Without the stored join_for, a longer negative_after is reported as the difference it is.
        asked = Settings.parse(mine | {"join_for": None} | dict(keywords))
        theirs = asked.keywords()
        if asked.options.thresholds == self.options.thresholds:
            theirs["thresholds"] = mine["thresholds"]
        differences = [
            f"{name} is {quote(mine[name])} there, not {quote(theirs[name])}"
            for name in keywords
            if mine[name] != theirs[name]
        ]
        if differences:
            raise InputError(
                f"{store} was made with other settings: {'; '.join(differences)}. "
                "Leave them out to use the stored ones, or start another store."
            )
