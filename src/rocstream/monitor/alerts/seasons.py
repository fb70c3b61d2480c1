"""The default rules' evidence. A change counts only beyond what is usual at that hour and day."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from rocstream.gates import slice_name
from rocstream.kernels.jit import Array
from rocstream.monitor.alerts import tallies as t
from rocstream.monitor.alerts import volumes
from rocstream.monitor.alerts.changes import TO_CLEAR, TO_FAIL, Change, DefaultRule
from rocstream.monitor.alerts.pools import WEEKS, Pools, median
from rocstream.monitor.alerts.tracking import Evidence, Finding, in_most_slices
from rocstream.monitor.calendar import DAY, HOUR, WEEK, duration_in_words
from rocstream.options import Options
from rocstream.present.wording import number

# Limits are this much wider where nothing is known yet of the weekday, or of the hour either.
_WEEKDAY_UNKNOWN, _HOUR_UNKNOWN = 1.4, 2.3
# Earlier hours compare with a pool only if about as many of them have rows.
_ALIKE = 0.75
# A failure must pass what is ordinary by this many times the median change from day to day.
_SCATTERS, _FEWEST_POOLS = 6, 6
# A pool of hours must also pass an ordinary day's peak by these factors: in a slice, and overall.
_PEAKS = 2.5, 1.7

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

    @np.errstate(all="ignore")  # too few rows give NaN
    def evidence(self, rule: DefaultRule) -> Evidence:
        pools, then = self.pools, self.pools.baseline.tally

        def change(lasts: Array, lengths: Array | int) -> Change:
            return rule.measured(pools(lasts, lengths), then, pools.baseline)

        def words(last: int, length: int, group: int) -> str:
            tallies = then[group], pools(np.array(last), length)[group]
            old, new = (self.options.sign * x[t.SCORE_SUM] / x[t.WEIGHT] for x in tallies)
            return rule.words.replace("{means}", f"from {number(old)} to {number(new)}")

        judged = [self._against_reference(rule, change, length) for length in pools.lengths]
        for cause in rule.shadowed_by if any(each.failed.any() for each in judged) else ():
            # A cause that is likely to fail gets the time to, and so to name the fault.
            most = np.zeros(judged[0].failed.shape)
            for length, each in zip(pools.lengths, judged, strict=True):
                now = pools(pools.judged, length)
                moved = cause.measured(now, then, pools.baseline).size / cause.limit
                most = np.fmax(most, moved)
                each.failed[(most > 2) | ((moved > 1) & (length < pools.day))] = False
        return self._evidence(judged, rule.limit, change, words)

    @np.errstate(all="ignore")
    def volume_evidence(self) -> Evidence:
        pools, judged = self.pools, []
        measure = volumes.Volumes(pools, self.complete_until, self.clock)
        for length in (length for length in pools.lengths if length <= pools.week):
            change = measure(pools.judged, length)
            failed = self._stands_out(change.at_least > volumes.LIMIT, change, 0, measure, length)
            judged.append(_Judged(volumes.capped(change), failed, 0, change.then))

        def words(last: int, length: int, group: int) -> str:
            if not pools(np.array(last), length, t.VOLUME)[group]:
                return "No rows{where} have come since {since}. In {hours}, {then:,.0f} are usual."
            return (
                "The volume{where} has {moved} since {since}, to {now:,.0f} in {hours} where "
                "{then:,.0f} are usual."
            )

        return self._evidence(judged, volumes.LIMIT, measure, words)

    def _against_reference(self, rule: DefaultRule, measure: _Measure, length: int) -> _Judged:
        pools, lasts, limit = self.pools, self.pools.judged, rule.limit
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
        filling = pools.nearly_over(lasts) > self.clock
        lopsided = (filling & (pools.step > 3 * HOUR) & (length < 3))[:, None]
        alike = np.minimum(filled[1:], filled[0]) >= _ALIKE * np.maximum(filled[1:], filled[0])
        sizes = np.where(alike & whole[..., None] & ~lopsided, found.size[places[1:]], np.nan)
        usual, hours = median(sizes, high=True), length * pools.step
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
        usual = np.nan_to_num(usual).clip(0, rule.most_seasonal)
        inside = (lasts + 1 - length >= self.first)[:, None]
        own = (np.broadcast_to(values, found.size.shape)[places[0]] for values in found)
        change = Change(*(np.where(inside, values, np.nan) for values in own))
        beyond = change.at_least > factor * np.maximum(limit, 1.2 * usual + limit / 2)
        failed = self._stands_out(beyond & ~self.exempt, change, usual, measure, length)
        failed |= beyond & ~self.exempt & (change.at_least > 2 * rule.most_seasonal)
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
            scatter = median(np.abs(before[lag:] - before[:-lag]), high=True)
            own = np.broadcast_to(usual, failed.shape)[step]
            bar = np.fmax(own, median(before, high=True)) + _SCATTERS * scatter
            if length < pools.day:
                days = range(0, max(len(before) - pools.day, 0) + 1, pools.day)
                peaks = np.array(
                    [np.fmax.reduce(before[::-1][day : day + pools.day]) for day in days]
                )
                bar = np.fmax(bar, median(peaks, high=True) * np.where(pools.is_slice, *_PEAKS))
            failed[step] &= ~(change.size[step] < bar)
        return failed

    def _evidence(
        self,
        judged: list[_Judged],
        limit: float,
        change: _Measure,
        words: Callable[[int, int, int], str],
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
            sizes, _, most, nows, thens = (
                np.broadcast_to(x, found.size.shape)[:, group] for x in found
            )
            surely = sizes - (most - sizes) * TO_FAIL / TO_CLEAR
            best = int(np.nan_to_num(surely, nan=-np.inf).argmax())
            start = int(pools.starts[last - best])
            message = words(last, best + 1, group).format(
                where=f" in {slice_name(self.options.by, pools.baseline.keys[group])}"
                if group
                else "",
                since=pools.calendar.in_words(start),
                hours=duration_in_words(int(pools.starts[last + 1]) - start),
                moved="risen" if nows[best] > thens[best] else "fallen",
                now=nows[best],
                then=thens[best],
            )
            failing = 1 + np.flatnonzero(failed[:, window, 1:].sum(axis=0))
            if not group and len(failing) == 1 < failed.shape[-1] - 1:
                name = slice_name(self.options.by, pools.baseline.keys[failing[0]])
                message += f" So far it is clearest in {name}, but other slices may share it."
            return Finding(start, float(size[pool, window, group]), float(nows[best]), message)

        lengths = np.array(pools.lengths[: len(judged)])[:, None]
        return Evidence(
            pools.starts[lasts].tolist(),
            pools.starts[lasts + 1].tolist(),
            pools.starts[(lasts + 1 - lengths).clip(0)],
            pools.baseline.keys,
            failed,
            size,
            at_least,
            at_most,
            limit,
            describe,
        )


def _blame(failed: Array, excess: Array, weights: Array) -> None:
    """Have all rows fail for a fault that is everywhere, and not for one in a few slices."""
    judged, n_failed = np.isfinite(excess[..., 1:]), failed[..., 1:].sum(axis=-1)
    clean = excess[..., 1:] < excess[..., :1] / 2
    shares = [np.where(which, weights[..., 1:], 0).sum(axis=-1) for which in (clean, judged)]
    local = (n_failed > 0) & (shares[0] >= shares[1] / 5)
    failed[..., 0] = (failed[..., 0] & ~local) | in_most_slices(n_failed, judged.sum(axis=-1))
