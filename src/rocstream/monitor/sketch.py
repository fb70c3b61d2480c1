"""What is kept about a source's rows, by which they are known again in other files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rocstream.forks import cached_property
from rocstream.kernels.jit import Array

SAMPLE_SIZE = 256
NO_LIMIT = 2**32 - 1
_N_SLICES = 8
_QUANTILES = np.linspace(0, 1, 17)
# Sources that have no rows in common are taken to share some this often.
_BY_CHANCE = 1e-7
# Times closer than this are the same, since a rewrite may keep only milliseconds.
BLUR = 2e-3


class Part(NamedTuple):
    """A source's rows in one window. Parts add up, however the rows are dealt to them."""

    n_rows: int
    total: int  # of the rows' hashes
    label_total: int  # the same, weighted by their labels

    @classmethod
    def sum(cls, parts: Iterable["Part"]) -> "Part":
        n_rows, *totals = map(sum, zip((0, 0, 0), *parts, strict=True))
        return cls(n_rows, *(total % 2**32 for total in totals))


@dataclass(frozen=True, eq=False)
class Sketch:
    """A row's hash covers its window, id, score, slice, weight and count, but not its label."""

    parts: dict[int, Part]
    sample: Array  # in order, every row's hash that is below `limit`
    limit: int
    # For each source that it covers: its rows, and then evenly spaced quantiles of their times.
    spans: Array
    n_labelled: int
    variety: int  # a lower bound on its distinct hashes
    slices: frozenset[int]  # the hashes of some of its slices

    @classmethod
    def of(cls, sketches: Sequence["Sketch"]) -> "Sketch":
        """Several sources taken together."""
        if len(sketches) == 1:
            return sketches[0]
        parts: dict[int, list[Part]] = {}
        for sketch in sketches:
            for start, part in sketch.parts.items():
                parts.setdefault(start, []).append(part)
        limit = min(sketch.limit for sketch in sketches)
        sample = np.concatenate([sketch.sample for sketch in sketches])
        return cls(
            {start: Part.sum(found) for start, found in parts.items()},
            np.sort(sample[sample < limit]),
            limit,
            np.concatenate([sketch.spans for sketch in sketches]),
            sum(sketch.n_labelled for sketch in sketches),
            max(sketch.variety for sketch in sketches),
            frozenset().union(*(sketch.slices for sketch in sketches)),
        )

    def to_bytes(self) -> bytes:
        """All but the parts, as for one source."""
        sample, limit = lowest(self.sample, self.limit)
        span = (
            self.spans[0] if len(self.spans) == 1 else span_of([(s[1:], s[0]) for s in self.spans])
        )
        slices = (sorted(self.slices) * _N_SLICES)[:_N_SLICES]
        head = np.array([limit, self.n_labelled, self.variety, *slices, *span], "<f8")
        return head.tobytes() + sample.astype("<u4").tobytes()

    @classmethod
    def from_bytes(cls, data: bytes, parts: dict[int, Part]) -> "Sketch":
        head = np.frombuffer(data, "<f8", 4 + _N_SLICES + len(_QUANTILES))
        limit, n_labelled, variety, *slices = map(int, head[: 3 + _N_SLICES])
        sample = np.frombuffer(data, "<u4", offset=head.nbytes)
        return cls(
            parts,
            sample,
            limit,
            head[None, 3 + _N_SLICES :],
            n_labelled,
            variety,
            frozenset(slices),
        )

    @cached_property
    def n_rows(self) -> int:
        return int(self.spans[:, 0].sum())

    @cached_property
    def oldest(self) -> float:
        return float(self.spans[:, 1].min())

    @cached_property
    def newest(self) -> float:
        return float(self.spans[:, -1].max())

    @property
    def middle(self) -> float:
        """A time that about half of its rows come before."""
        return float(np.median(self.spans[:, 1:]))

    def has_the_times_of(self, other: "Sketch") -> bool:
        """Whether both seem to be of the very same events."""
        ends = (self.oldest - other.oldest, self.newest - other.newest)
        spread = self.newest - self.oldest > BLUR
        return self.n_rows == other.n_rows and spread and max(map(abs, ends)) < BLUR

    def stands_for(self, start: int, n_rows: int) -> bool:
        """Whether it has more than a few late rows in a window where another has this many."""
        return start in self.parts and 10 * self.parts[start].n_rows >= n_rows

    def rows_before(self, moment: float) -> float:
        return sum(span[0] * float(np.interp(moment, span[1:], _QUANTILES)) for span in self.spans)

    def rows_beside(self, other: "Sketch", factor: float = 1) -> float:
        """How many of its rows have one of the other's at their time, if each of those is
        `factor` rows."""
        origin = self.oldest
        # Blurred, so that rows of one instant still take up some time.
        mine, theirs = (s.spans[:, 1:] - origin + BLUR * _QUANTILES for s in (self, other))
        cuts = np.unique(np.concatenate([mine, theirs]))

        def between_cuts(times: Array, spans: Array) -> Array:
            each = zip(times, spans[:, 0], strict=True)
            rows: Array = np.diff(sum(n * np.interp(cuts, t, _QUANTILES) for t, n in each))
            return rows

        own, others = between_cuts(mine, self.spans), between_cuts(theirs, other.spans)
        return float(np.minimum(own, factor * others).sum())

    def could_hold(self, other: "Sketch") -> bool:
        """Whether nothing shows that it lacks any of the other's rows."""
        if other.oldest < self.oldest - BLUR or other.newest > self.newest + BLUR:
            return False
        if self.count_common(other) < other.sample.searchsorted(self.limit):
            return False
        mine, theirs = self._counts_beside(other)
        return bool((mine >= theirs).all()) and all(
            start in self.parts and self.parts[start].n_rows >= part.n_rows
            for start, part in other.parts.items()
        )

    def count_common(self, other: "Sketch") -> int:
        """The hashes in the other's sample that this one has too."""
        if not len(self.sample):
            return 0
        found = self.sample.take(self.sample.searchsorted(other.sample), mode="clip")
        return int(np.count_nonzero(found == other.sample))

    def shares_rows_with(self, other: "Sketch") -> bool:
        """Whether they have more hashes in common than equal scores can explain.

        Of a hash that occurs twice by chance, each row lies in either source by the sources' sizes.
        """
        common = self.parts.keys() & other.parts.keys()
        own, others = (sum(s.parts[start].n_rows for start in common) for s in (self, other))
        if (
            not common
            or (chance := 2 * own * others / (own + others) ** 2) ** self.count_common(other)
            >= _BY_CHANCE
        ):
            return False
        from scipy.special import bdtrc

        mine, theirs = self._counts_beside(other)
        twice = mine + theirs == 2
        n_split = int((mine[twice] == 1).sum())
        return bool(n_split and bdtrc(n_split - 1, int(twice.sum()), chance) < _BY_CHANCE)

    def _counts_beside(self, other: "Sketch") -> tuple[Array, Array]:
        """For each hash that both samples would show, how often each has it."""
        limit = min(self.limit, other.limit)
        mine, theirs = (s.sample[s.sample < limit] for s in (self, other))
        hashes = np.union1d(mine, theirs)
        own, others = (
            s.searchsorted(hashes, "right") - s.searchsorted(hashes) for s in (mine, theirs)
        )
        return own, others


def lowest(hashes: Array, limit: int) -> tuple[Array, int]:
    """A sample's worth of these hashes, which has all those below `limit`, and its own limit."""
    hashes = np.sort(hashes)
    if len(hashes) > SAMPLE_SIZE:
        limit = min(limit, int(hashes[SAMPLE_SIZE]))
    return hashes[: hashes.searchsorted(limit)], limit


def span_of(pieces: Sequence[tuple[Array, int]]) -> Array:
    """A row of `Sketch.spans`. Each piece is evenly spaced quantiles of times, and its rows."""

    def spread(times: Array, shares: Array) -> Array:
        found: Array = np.interp(shares * (len(times) - 1), np.arange(len(times)), times)
        return found

    if len(pieces) == 1:
        return np.concatenate([[pieces[0][1]], spread(pieces[0][0], _QUANTILES)])
    shares = np.linspace(0, 1, 64)
    times = np.concatenate([spread(times, shares) for times, _ in pieces])
    order, sizes = times.argsort(), [n_rows for _, n_rows in pieces]
    reached = np.repeat(sizes, len(shares))[order].cumsum()
    ranks = reached[0] + _QUANTILES * (reached[-1] - reached[0])
    return np.concatenate([[sum(sizes)], np.interp(ranks, reached, times[order])])
