"""Every score, sorted within its class: the exact AUC and AP, and the exact histogram."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.areas import sorted_areas
from rocstream.kernels.bins import bin_sorted
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import PLAIN_WIDTH
from rocstream.state.groups import NO_SCORES
from rocstream.state.histograms import UNLIMITED, Histograms, room_for
from rocstream.threads import map_threads, thread_count

# Rows of each class in a part: it stays in the cache, and running weights lose no digits.
_PART = 1 << 16
WORTH_A_THREAD = 1 << 18


class SortedRun(NamedTuple):
    """Neighbouring groups' rows by group, then class, then score."""

    groups: slice
    rows: Rows
    offsets: Array  # where each group's negatives and positives start, and where the last end
    grains: Array  # no group comes out finer


def binned(runs: Iterable[SortedRun], sizes: Array, max_bins: int) -> Histograms:
    """Bin runs of groups, which have these numbers of rows."""
    out, spans, filled = np.empty((0, PLAIN_WIDTH)), np.zeros((len(sizes), 3), np.int64), 0
    for groups, rows, offsets, grains in runs:
        if not len(out):
            out = room_for(np.minimum(sizes, max_bins).sum(), rows.bin_width)
        spans[groups] = bin_sorted(
            rows.scores, *rows.amounts, offsets, grains, max_bins, out[filled:]
        )
        spans[groups, :2] += filled
        filled = spans[groups][:, 1].max(initial=filled)
    return Histograms.filled(out, spans)


@dataclass(frozen=True, eq=False)
class SortedScores:
    """The negative and the positive rows in some range of scores, each by rising score."""

    negatives: Rows
    positives: Rows

    @classmethod
    def of_batches(cls, negatives: list[Rows], positives: list[Rows]) -> "SortedScores":
        """Sort batches of each class, which are used up."""
        sides = []
        for batches in (negatives, positives):
            sides.append(Rows.concatenate(batches))
            batches.clear()
        spans = [(rows, 0, len(rows)) for rows in sides]
        total = spans[0][2] + spans[1][2]
        # Split the larger class at a rank until no span holds up the other threads.
        share = math.ceil(total / thread_count()) if total > WORTH_A_THREAD else total
        while any(stop - start > 1.2 * share for _, start, stop in spans):
            spans = [s for pair in map_threads(lambda s: _split(s, share), spans) for s in pair]
        spans.sort(key=lambda span: span[1] - span[2])
        map_threads(lambda span: Rows.sort(*span), spans, worth_it=total > WORTH_A_THREAD)
        return cls(*sides)

    def __len__(self) -> int:
        return len(self.negatives) + len(self.positives)

    @property
    def extent(self) -> tuple[float, float]:
        sides = [rows.scores for rows in (self.negatives, self.positives) if len(rows)]
        ends = [float(scores[end]) + 0.0 for scores in sides for end in (0, -1)]
        return (min(ends), max(ends)) if ends else NO_SCORES

    def parts(self) -> list["SortedScores"]:
        """Short ranges from the highest scores down. No tie is split."""
        sides = (self.negatives, self.positives)
        if all(len(rows) <= _PART for rows in sides):
            return [self]
        pivots = np.unique(np.concatenate([rows.scores[_PART::_PART] for rows in sides]))
        spans = [pairwise([0, *rows.scores.searchsorted(pivots).tolist(), None]) for rows in sides]
        pairs = zip(*spans, strict=True)
        return [SortedScores(sides[0][a:b], sides[1][c:d]) for (a, b), (c, d) in pairs][::-1]

    def bins(self) -> Array:
        """A bin for each distinct score."""
        return np.concatenate(map_threads(SortedScores._own_bins, self.parts()[::-1]))

    def n_distinct(self) -> int:
        """The distinct scores of the negatives plus those of the positives."""
        sides = (self.negatives.scores, self.positives.scores)
        return sum(int(np.count_nonzero(s[1:] != s[:-1])) + (len(s) > 0) for s in sides)

    def _own_bins(self) -> Array:
        rows = Rows.concatenate([self.negatives, self.positives])
        offsets = np.array([0, len(self.negatives), len(rows)])
        run = SortedRun(slice(0, 1), rows, offsets, np.zeros(1, np.int64))
        return binned([run], offsets[2:], UNLIMITED).bins


def exact_areas(ranges: Iterable[SortedScores], positive_weight: float) -> tuple[float, float]:
    """AUC and AP over ranges from the highest scores down."""
    above = np.zeros(2)
    terms: list[tuple[float, float]] = []
    # A power of two changes no digit, and keeps products of extreme weights in range.
    unit = math.ldexp(1.0, -math.frexp(positive_weight)[1])

    def walk(part: SortedScores, fp: float, tp: float) -> tuple[float, float]:
        sides = (part.negatives, part.positives)
        tails = [_tails(rows, unit) for rows in sides]
        scale = unit if tails[0] is None else 1.0
        losing, precisions = sorted_areas(
            sides[0].scores, tails[0], sides[1].scores, tails[1], fp / scale, tp / scale
        )
        return losing * scale * scale, precisions * scale

    def jobs(parts: list[SortedScores]) -> Iterator[tuple[SortedScores, float, float]]:
        for part in parts:
            yield part, float(above[0]), float(above[1])
            above[:] += (unit * part.negatives.weight, unit * part.positives.weight)

    for ranked in ranges:
        parts = list(jobs(ranked.parts()))
        terms += map_threads(lambda job: walk(*job), parts, worth_it=len(ranked) > WORTH_A_THREAD)
    fp, tp = above.tolist()
    losing, precisions = (math.fsum(column) for column in zip(*terms, strict=True))
    auc = min(max(1 - losing / (fp * tp), 0.0), 1.0) if fp and tp else math.nan
    return auc, min(precisions / tp, 1.0) if tp else math.nan


def _tails(rows: Rows, unit: float) -> Array | None:
    if (mass := rows.mass) is None:
        return None
    tails = np.zeros(len(mass) + 1)
    np.cumsum(mass[::-1] * unit, out=tails[-2::-1])
    return tails


def _split(span: tuple[Rows, int, int], share: int) -> list[tuple[Rows, int, int]]:
    rows, start, stop = span
    if stop - start <= 1.2 * share:
        return [(rows, start, stop)]
    rank = max((stop - start) // share // 2, 1) * share
    rows.sort(start, stop, rank)
    return [(rows, start, start + rank), (rows, start + rank, stop)]
