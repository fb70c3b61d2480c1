"""How far a pool's volume is from that of the same hours in earlier weeks."""

from dataclasses import dataclass

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.monitor.alerts.changes import Change, count_change
from rocstream.monitor.alerts.design_effects import volume_stderr
from rocstream.monitor.alerts.pools import WEEKS, Pools, median
from rocstream.monitor.alerts.tallies import BY_WEIGHT, FILLED, VOLUME, by_bucket
from rocstream.monitor.calendar import DAY, HOUR

RULE, LIMIT = "volume", float(np.log(2))
# Past the first size, only a fall to the second is any graver: a stop.
_LARGE, _STOPPED = float(np.log(4)), float(np.log(50))


@dataclass
class Volumes:
    pools: Pools
    complete_until: int
    clock: int

    def __call__(self, lasts: Array, lengths: Array | int) -> Change:
        pools = self.pools
        count = pools(lasts, lengths, VOLUME)
        weeks = np.array(
            [self._earlier(lasts, lengths, pools.week * n) for n in range(1, WEEKS + 1)]
        )
        least, most = median(weeks[:, 0], high=False), median(weeks[:, 1], high=True)
        n_weeks = np.isfinite(weeks[:, 0]).sum(axis=0)
        if (n_weeks < 3).any():
            days = np.array([self._earlier(lasts, lengths, pools.day * n) for n in range(1, 7)])
            # One or two weeks may have had a burst or an outage at just this hour.
            quiet, busy = -np.sort(-days[:, 0], axis=0)[1], np.sort(days[:, 1], axis=0)[1]
            least = np.where((n_weeks < 3) & (quiet < least), quiet, least)
            most = np.where((n_weeks < 3) & (busy > most), busy, most)
            young = self._in_the_first_week(lasts, lengths, np.fmin.reduce(days[:, 0]))
            least, most = np.where(n_weeks, least, young / 2), np.where(n_weeks, most, np.inf)
        usual = np.where(n_weeks == 0, 2 * least, np.where(count < least, least, most))
        due = pools.nearly_over(lasts) <= self.complete_until
        known = (due & (lasts + 1 >= lengths))[:, None] & (count + least > 0)
        stderr: Array | float = 0.0
        if pools.baseline.is_clustered:
            weights = pools(lasts, lengths, by_bucket(BY_WEIGHT))
            stderr = volume_stderr(weights, count, pools(lasts, lengths, FILLED))
        return count_change(count, np.where(known, least, np.nan), most, stderr)._replace(
            then=usual
        )

    def _earlier(self, lasts: Array, lengths: Array | int, lag: int) -> Array:
        """The least and the most, as clocks change and busy hours come early or late."""
        slack = HOUR // self.pools.step
        shifted = np.array([lasts - lag + shift for shift in {-slack, 0, slack}])
        # The first step may be only partly there.
        known = (shifted + 1 - lengths > 0) & (lag >= np.asarray(lengths))
        found = np.where(known[..., None], self.pools(shifted, lengths, VOLUME), np.nan)
        return np.array([found.min(axis=0), found.max(axis=0)])

    def _in_the_first_week(self, lasts: Array, lengths: Array | int, quietest: Array) -> Array:
        """What to expect. Only a working day, or a stopped feed, can be told from a lull."""
        pools = self.pools
        stopped = (pools.starts[lasts] > self.clock)[:, None]
        is_empty = pools(lasts, lengths, VOLUME)[:, :1] == 0
        just_before = np.where(stopped & is_empty, pools(lasts - lengths, 1, VOLUME), 0)
        starts = map(pools.calendar.to_datetime, pools.starts[lasts].tolist())
        weekdays = np.array([start.weekday() for start in starts])
        working = (weekdays < 5) & (weekdays * DAY >= (np.asarray(lengths) - 1) * pools.step)
        expected = np.where(np.isnan(quietest), just_before, quietest)
        return np.where(working[:, None] | stopped, expected, np.nan)


def capped(change: Change) -> Change:
    """With sizes that do not grow as a stop goes on."""
    most = np.where((change.size > _STOPPED) & (change.now < change.then), _STOPPED, _LARGE)
    at_least = np.where(change.at_least > _LARGE, most, change.at_least)
    return change._replace(size=np.minimum(change.size, most), at_least=at_least)
