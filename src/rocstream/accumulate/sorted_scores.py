"""Every score, sorted within its class: the exact AUC and AP, and the exact histogram."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rocstream.columns.rows import Rows
from rocstream.kernels.areas import sorted_areas
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import NEGATIVE, POSITIVE
from rocstream.state.groups import NO_SCORES
from rocstream.state.histograms import UNLIMITED, Histograms, SortedRun
from rocstream.threads import map_threads

# Rows of each class in a part: it stays in the cache, and running weights lose no digits.
_PART = 1 << 16
_WORTH_A_THREAD = 1 << 18


@dataclass(frozen=True, eq=False)
class SortedScores:
    """The negative and the positive rows in some range of scores, each by rising score."""

    negatives: Rows
    positives: Rows
    threads: int = 1

    @classmethod
    def of(cls, rows: Rows, threads: int) -> "SortedScores":
        """Split rows by class, and sort them."""
        threads = threads if len(rows) > _WORTH_A_THREAD else 1
        sides = map_threads(rows.of_class, (NEGATIVE, POSITIVE), threads)
        return cls.sort(sides[0], sides[1], threads)

    @classmethod
    def sort(cls, negatives: Rows, positives: Rows, threads: int) -> "SortedScores":
        """Sort each class in place."""
        spans = [(rows, 0, len(rows)) for rows in (negatives, positives)]
        total = spans[0][2] + spans[1][2]
        threads = threads if total > _WORTH_A_THREAD else 1
        # Split the larger class at a rank until no span holds up the other threads.
        share = math.ceil(total / threads)
        while threads > 1 and any(stop - start > 1.2 * share for _, start, stop in spans):
            halves = map_threads(lambda span: _split(span, share), spans, threads)
            spans = [span for pair in halves for span in pair]
        spans.sort(key=lambda span: span[1] - span[2])
        map_threads(lambda span: Rows.sort(*span), spans, threads)
        return cls(negatives, positives, threads)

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
        return np.concatenate(map_threads(SortedScores._own_bins, self.parts()[::-1], self.threads))

    def n_distinct(self) -> int:
        """The distinct scores of the negatives plus those of the positives."""
        sides = (self.negatives.scores, self.positives.scores)
        return sum(int(np.count_nonzero(s[1:] != s[:-1])) + (len(s) > 0) for s in sides)

    def _own_bins(self) -> Array:
        rows = Rows.concatenate([self.negatives, self.positives])
        offsets = np.array([0, len(self.negatives), len(rows)])
        run = SortedRun(slice(0, 1), rows, offsets, np.zeros(1, np.int64))
        return Histograms.of_sorted([run], offsets[2:], UNLIMITED).bins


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
            above[:] += (unit * _weight(part.negatives), unit * _weight(part.positives))

    for ranked in ranges:
        terms += map_threads(lambda job: walk(*job), list(jobs(ranked.parts())), ranked.threads)
    fp, tp = above.tolist()
    losing, precisions = (math.fsum(column) for column in zip(*terms, strict=True))
    auc = min(max(1 - losing / (fp * tp), 0.0), 1.0) if fp and tp else math.nan
    return auc, min(precisions / tp, 1.0) if tp else math.nan


def _weight(rows: Rows) -> float:
    mass = rows.mass
    return float(len(rows) if mass is None else mass.sum())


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
