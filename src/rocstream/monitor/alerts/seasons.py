"""The default rules' evidence. A change counts only beyond what is usual at that hour and day."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rocstream.gates import slice_name
from rocstream.kernels.jit import Array
from rocstream.monitor.alerts import tallies as t
from rocstream.monitor.alerts.changes import Change, DefaultRule, count_change
from rocstream.monitor.alerts.pools import WEEKS, Pools
from rocstream.monitor.alerts.tracking import Evidence, Finding, in_most_slices
from rocstream.monitor.calendar import DAY, HOUR, WEEK, duration_in_words
from rocstream.options import Options
from rocstream.present.wording import number

VOLUME_RULE, _VOLUME_LIMIT = "volume", float(np.log(2))
# Limits are this much wider where nothing is known yet of the weekday, or of the hour either.
_WEEKDAY_UNKNOWN, _HOUR_UNKNOWN = 1.4, 2.3
# Earlier hours compare with a pool only if about as many of them have rows.
_ALIKE = 0.75
# A failure must pass what is ordinary by this many times the median change from day to day.
_SCATTERS, _FEWEST_POOLS = 6, 6
# A pool of hours must also pass an ordinary day's peak by these factors: in a slice, and overall.
_PEAKS = 2.5, 1.7
_MOST_NAMED = 3

_Measure: TypeAlias = Callable[[Array, Array | int], Change]  # from pools' last steps and lengths


class _Judged(NamedTuple):
    """The pools of one length, by step and group."""

    change: Change
    failed: Array
    usual: Array | float  # the change that these hours have anyway
    weight: Array


@dataclass
class Seasons:
    pools: Pools
    options: Options
    first: int  # the step from which the reference holds
    exempt: Array  # by judged step and group, whether it is part of the reference
    complete_until: int
    clock: int
    # By rule and pool, the change over its limit.
    _moved: dict[str, list[Array]] = field(default_factory=dict)

    @np.errstate(all="ignore")  # too few rows give NaN
    def evidence(self, rule: DefaultRule) -> Evidence:
        pools, then = self.pools, self.pools.baseline.tally

        def change(lasts: Array, lengths: Array | int) -> Change:
            return rule.change(pools(lasts, lengths), then)

        def words(last: int, length: int, group: int) -> dict[str, str]:
            tallies = then[group], pools(np.array(last), length)[group]
            old, new = (self.options.sign * x[t.SCORE_SUM] / x[t.WEIGHT] for x in tallies)
            return {"means": f"has gone from {number(old)} to {number(new)}"}

        judged = [self._against_reference(rule.limit, change, length) for length in pools.lengths]
        self._moved[rule.name] = [each.change.size / rule.limit for each in judged]
        for moved in filter(None, map(self._moved.get, rule.causes)):
            # A cause that is likely to fail gets the time to, and so to name the fault.
            for length, each, cause in zip(pools.lengths, judged, moved, strict=True):
                each.failed[cause > (1 if length < pools.day else 2)] = False
        return self._evidence(judged, rule.limit, change, rule.words, words)

    @np.errstate(all="ignore")
    def volume_evidence(self) -> Evidence:
        pools = self.pools

        def words(last: int, length: int, group: int) -> dict[str, str]:
            return {
                "hours": duration_in_words(
                    int(pools.starts[last + 1] - pools.starts[last + 1 - length])
                )
            }

        judged = []
        for length in (length for length in pools.lengths if length <= pools.week):
            change = self._volume(pools.judged, length)
            failed = self._stands_out(
                change.at_least > _VOLUME_LIMIT, change, 0, self._volume, length
            )
            judged.append(_Judged(change, failed, 0, change.then))
        text = (
            "The volume{where} has {moved} since {since}: {now:,.0f} rows in {hours}, where "
            "{then:,.0f} are usual."
        )
        return self._evidence(judged, _VOLUME_LIMIT, self._volume, text, words)

    def _against_reference(self, limit: float, measure: _Measure, length: int) -> _Judged:
        pools, lasts = self.pools, self.pools.judged
        weekly = [pools.week * n for n in range(1, WEEKS + 1) if length < pools.week]
        daily = [pools.day * n for n in range(1, 7) if length <= pools.day < pools.week]
        earlier = lasts - np.array(weekly + daily, int)[:, None]
        whole = earlier + 1 - length >= self.first
        whole[len(weekly) :] &= ~whole[:1]  # days stand in only until there is a week
        wanted = np.vstack([lasts, np.where(whole, earlier, lasts)])
        needed, places = np.unique(wanted, return_inverse=True)
        found, places = measure(needed, length), places.reshape(wanted.shape)
        filled = pools(needed, length, t.FILLED)[places]

        # A long step that is still filling has only some hours of its day.
        filling = pools.starts[lasts + 1] - pools.step // 10 > self.clock
        lopsided = (filling & (pools.step > 3 * HOUR) & (length < 3))[:, None]
        alike = np.minimum(filled[1:], filled[0]) >= _ALIKE * np.maximum(filled[1:], filled[0])
        sizes = np.where(alike & whole[..., None] & ~lopsided, found.size[places[1:]], np.nan)
        usual, hours = _median(sizes, high=True), length * pools.step
        has_all_hours = (filled[0] >= _ALIKE * min(length, pools.day)) & (hours >= DAY) & ~lopsided
        factor = np.select(
            [
                np.isfinite(sizes[: len(weekly)]).any(axis=0) | ((hours >= WEEK) & ~lopsided),
                np.isfinite(usual) | has_all_hours,
                ~pools.is_slice,  # slices, with their time zones, swing much more
            ],
            [1, _WEEKDAY_UNKNOWN, _HOUR_UNKNOWN],
            np.inf,
        )
        usual = np.nan_to_num(usual).clip(0)
        inside = (lasts + 1 - length >= self.first)[:, None]
        own = (np.broadcast_to(values, found.size.shape)[places[0]] for values in found)
        change = Change(*(np.where(inside, values, np.nan) for values in own))
        beyond = change.at_least > factor * np.maximum(limit, 1.2 * usual + limit / 2)
        failed = self._stands_out(beyond & ~self.exempt, change, usual, measure, length)
        return _Judged(change, failed, usual, pools(lasts, length, t.WEIGHT))

    def _stands_out(
        self, failed: Array, change: Change, usual: Array | float, measure: _Measure, length: int
    ) -> Array:
        """Those failures that go well beyond how pools have differed from day to day.

        Rows come in bursts, so they may scatter far more than sampling alone would make them.
        """
        pools, steps = self.pools, np.flatnonzero(failed.any(axis=1))
        if not len(steps) or length >= pools.week:
            return failed
        lasts, history = pools.judged[steps], max(2 * pools.week, 2 * _FEWEST_POOLS)
        first = max(lasts[0] - length - history, self.first + length - 1)
        sizes = measure(np.arange(first, max(lasts[-1] - length + 1, first)), length).size
        for step, last in zip(steps.tolist(), lasts.tolist(), strict=True):
            before = sizes[: max(last - length + 1 - first, 0)][-history:]
            lag = max(pools.day, length) if len(before) > 2 * pools.day else length
            if len(before) < lag + _FEWEST_POOLS:
                continue
            scatter = _median(np.abs(before[lag:] - before[:-lag]), high=True)
            own = np.broadcast_to(usual, failed.shape)[step]
            bar = np.fmax(own, _median(before, high=True)) + _SCATTERS * scatter
            if length < pools.day:
                days = range(0, max(len(before) - pools.day, 0) + 1, pools.day)
                peaks = np.array(
                    [np.fmax.reduce(before[::-1][day : day + pools.day]) for day in days]
                )
                bar = np.fmax(bar, _median(peaks, high=True) * np.where(pools.is_slice, *_PEAKS))
            failed[step] &= ~(change.size[step] < bar)
        return failed

    def _volume(self, lasts: Array, lengths: Array | int) -> Change:
        pools = self.pools
        count = pools(lasts, lengths, t.VOLUME)

        def earlier(lag: int) -> Array:
            """The least and the most, as clocks change and busy hours come early or late."""
            slack = HOUR // pools.step
            shifted = np.array([lasts - lag + shift for shift in {-slack, 0, slack}])
            # The first step may be only partly there.
            known = (shifted + 1 - lengths > 0) & (lag >= np.asarray(lengths))
            found = np.where(known[..., None], pools(shifted, lengths, t.VOLUME), np.nan)
            return np.array([found.min(axis=0), found.max(axis=0)])

        weeks = np.array([earlier(pools.week * n) for n in range(1, WEEKS + 1)])
        least, most = _median(weeks[:, 0], high=False), _median(weeks[:, 1], high=True)
        usual = np.where(count < least, least, most)
        if (young := np.isnan(least)).any():
            # Before a week has passed, only a deep fall on a working day can be told from a lull.
            days = np.fmin.reduce([earlier(pools.day * n)[0] for n in range(1, 7)])
            last_step = np.where(count[:, :1] == 0, pools(lasts - lengths, 1, t.VOLUME), 0)
            days = np.where(np.isnan(days), last_step, days)
            weekdays = [
                pools.calendar.to_datetime(s).weekday() for s in pools.starts[lasts].tolist()
            ]
            working = (np.array(weekdays) < 5) & (
                np.array(weekdays) * DAY >= (np.asarray(lengths) - 1) * pools.step
            )
            stopped = pools.starts[lasts] > self.clock
            days = np.where((working | stopped)[:, None], days, np.nan)
            least, usual = np.where(young, days / 2, least), np.where(young, days, usual)
            most = np.where(young, np.inf, most)
        due = pools.starts[lasts + 1] - pools.step // 10 <= self.complete_until
        known = (due & (lasts + 1 >= lengths))[:, None] & (count + most > 0) & (count + least > 0)
        return count_change(count, np.where(known, least, np.nan), most)._replace(then=usual)

    def _evidence(
        self,
        judged: list[_Judged],
        limit: float,
        change: _Measure,
        text: str,
        words: Callable[[int, int, int], dict[str, str]],
    ) -> Evidence:
        pools, lasts = self.pools, self.pools.judged
        size, at_least, at_most = (np.array([each.change[i] for each in judged]) for i in range(3))
        failed = np.array([each.failed for each in judged])
        excess = np.array([each.change.size - each.usual for each in judged])
        _blame(failed, excess, np.array([each.weight for each in judged]))

        @np.errstate(all="ignore")
        def describe(pool: int, window: int, group: int) -> Finding:
            """It began with the pool that shows it best."""
            last, lengths = int(lasts[window]), np.arange(1, pools.lengths[pool] + 1)
            found = change(np.full(len(lengths), last), lengths)
            sizes, surely, _, nows, thens = (
                np.broadcast_to(x, found.size.shape)[:, group] for x in found
            )
            best = int(np.nan_to_num(surely, nan=-np.inf).argmax())
            start = int(pools.starts[last - best])
            message = text.format(
                where=f" in {slice_name(self.options.by, pools.baseline.keys[group])}"
                if group
                else "",
                since=pools.calendar.in_words(start),
                moved="risen" if nows[best] > thens[best] else "fallen",
                now=nows[best],
                then=thens[best],
                **words(last, best + 1, group),
            )
            if not group:
                message += self._clearest(failed[:, window, 1:].any(axis=0))
            return Finding(start, float(sizes[best]), float(nows[best]), message)

        lengths = np.array(pools.lengths[: len(judged)])[:, None]
        return Evidence(
            pools.starts[lasts].tolist(),
            pools.starts[lasts + 1].tolist(),
            pools.starts[(lasts + 1 - lengths).clip(0)],
            pools.baseline.keys,
            failed,
            at_least > limit,
            size,
            at_most,
            limit,
            describe,
        )

    def _clearest(self, failed: Any) -> str:
        keys = [
            key for key, fails in zip(self.pools.baseline.keys[1:], failed, strict=True) if fails
        ]
        if len(keys) > _MOST_NAMED:
            return f" It shows in {len(keys)} of {len(failed)} slices."
        names = " and ".join(slice_name(self.options.by, key) for key in keys)
        return f" It shows in {names}." if keys and len(failed) > 1 else ""


def _blame(failed: Array, excess: Array, weights: Array) -> None:
    """Have all rows fail for a fault that is everywhere, and not for one in a few slices."""
    judged, n_failed = np.isfinite(excess[..., 1:]), failed[..., 1:].sum(axis=-1)
    clean = excess[..., 1:] < excess[..., :1] / 2
    shares = [np.where(which, weights[..., 1:], 0).sum(axis=-1) for which in (clean, judged)]
    local = (n_failed > 0) & (shares[0] >= shares[1] / 5)
    failed[..., 0] = (failed[..., 0] & ~local) | in_most_slices(n_failed, judged.sum(axis=-1))


def _median(values: Array, *, high: bool) -> Array:
    """Along the first axis, of those that are known. Of two in the middle, the high or the low."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    place = (np.isfinite(values).sum(axis=0) - (not high)).clip(0) // 2
    median: Array = np.take_along_axis(np.sort(values, axis=0), place[None], axis=0)[0]
    return median
