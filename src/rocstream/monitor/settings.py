"""What a store is made with, and must be opened with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rocstream.errors import InputError, choose, quote
from rocstream.forks import cached_property
from rocstream.monitor.calendar import DAY, Calendar, seconds, spelt
from rocstream.monitor.intake.times import TICKS
from rocstream.options import Keywords, Options, one_or_many
from rocstream.sources.conditions import Condition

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
    "label_time": None,
    "filter": None,
    "unlabelled_if": None,
}
# Stored windows cannot be converted to other values of these.
_FIXED = ("window", "timezone", "by", "logits", "lower_is_positive", "positive")
# These columns can be renamed, but neither added nor taken away.
_RENAMED_ONLY = ("id", "weight", "count", "total", "cluster")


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
    label_time: str | None
    filter: str | Sequence[str] | None
    unlabelled_if: str | Sequence[str] | None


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
    label_time: str | None
    filter: tuple[str, ...]
    unlabelled_if: tuple[str, ...]

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "Settings":
        for name in keywords:
            choose("option", name, sorted(MonitorKeywords.__optional_keys__))
        own: dict[str, Any] = {
            name: default if keywords.get(name) is None else keywords[name]
            for name, default in _OWN.items()
        }
        options = Options.parse({k: v for k, v in keywords.items() if k not in _OWN})
        columns = (own[name] for name in ("time", "id", "label_time"))
        if options.expressions or not all(isinstance(column, str | None) for column in columns):
            raise InputError("A monitor stores its settings, so columns must be given by name.")
        if options.exact or options.edges:
            raise InputError(
                "A monitor keeps neither every score nor fixed edges. For more detail in each "
                "window, pass a number as bins, or name the thresholds that matter."
            )
        if options.group:
            raise InputError(
                "A monitor cannot know when it has all of a group's rows, so it takes no group. "
                "Use cluster, so that its intervals and alerts allow for them."
            )
        if options.total and own["id"]:
            raise InputError("A label that joins by id is for one row, not a total. Drop one.")
        if len(options.thresholds) > MAX_THRESHOLDS:
            raise InputError(f"A monitor follows at most {MAX_THRESHOLDS} thresholds. Pass fewer.")
        if own["time_unit"] is not None:
            choose("time_unit", own["time_unit"], TICKS)
        if own["label_time"] and not own["id"]:
            raise InputError('label_time is for labels that join by id. Pass one, as in id="txn".')
        for name in ("filter", "unlabelled_if"):
            own[name] = tuple(_condition(name, text) for text in one_or_many(own[name]))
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

    def differences(self, keywords: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """For each of the keywords that differs from these settings, both values."""
        mine = self.keywords()
        # Without the stored join_for, a longer negative_after is reported as the difference it is.
        asked = Settings.parse(mine | {"join_for": None} | dict(keywords))
        theirs = asked.keywords()
        if asked.options.thresholds == self.options.thresholds:
            theirs["thresholds"] = mine["thresholds"]
        return {name: (mine[name], theirs[name]) for name in keywords if mine[name] != theirs[name]}

    def confirm(self, keywords: Mapping[str, Any], store: str) -> None:
        """Refuse keywords that differ from these settings. Those left out agree."""
        if differences := self.differences(keywords):
            told = (f"{k} is {quote(a)} there, not {quote(b)}" for k, (a, b) in differences.items())
            alterable = not _fixed(differences)
            raise InputError(
                f"{store} was made with other settings: {'; '.join(told)}. Leave them out to use "
                f"the stored ones, or {'alter them' if alterable else 'start another store'}.",
                **({"alter": True} if alterable else {}),
            )

    def altered(self, keywords: Mapping[str, Any]) -> "Settings":
        if fixed := _fixed(self.differences(keywords)):
            raise InputError(
                f"{' and '.join(fixed)} cannot be changed without the old rows. Start another "
                "store, and read the scores into it."
            )
        wanted = self.keywords() | dict(keywords)
        if "join_for" not in keywords:
            least = Settings.parse(wanted | {"join_for": None}).negative_after or 0
            wanted["join_for"] = spelt(self.join_for if self.join_for >= least else 2 * least)
        return Settings.parse(wanted)


def _fixed(differences: Mapping[str, tuple[Any, Any]]) -> list[str]:
    return [
        name
        for name, values in differences.items()
        if name in _FIXED or (name in _RENAMED_ONLY and None in values)
    ]


def _condition(name: str, text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(
            f'A monitor stores its settings, so {name} must be text such as "country == DE".'
        )
    Condition.parse(text)
    return text
