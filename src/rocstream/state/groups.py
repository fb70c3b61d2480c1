"""All that is kept about groups of rows: their sums, their score range and their histograms."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rocstream.forks import cached_property
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import KEY, STRATA, STRATUM_WIDTH
from rocstream.options import Options
from rocstream.state.buckets import Buckets
from rocstream.state.histograms import Histograms, take_rows

NO_SCORES = (np.inf, -np.inf)


def zero_sums(n_groups: int, options: Options) -> Array:
    return np.zeros((n_groups, STRATA + STRATUM_WIDTH * (len(options.thresholds) + 1)))


@dataclass(frozen=True, eq=False)
class Groups:
    """A row of each array for each group: for each slice, or just one for all rows."""

    sums: Array  # as in kernels.layout
    extents: Array  # the lowest and the highest score
    source: Histograms | Callable[[], Histograms]  # a callable defers work that AUC can do without
    exact_areas: tuple[float, float] | None = None  # a lone group's AUC and AP, found by a sort
    # For the groups that needed them, finer bins of the same rows. A merge drops them.
    sharper: Histograms | None = None
    buckets: Buckets | None = None  # with clusters, the same rows again
    # A bucket's sums over users' groups, as in kernels.layout. They add up only where no such
    # group has rows on both sides, so whoever cannot know that drops them first.
    queries: Array | None = None

    @classmethod
    def empty(cls, n: int, options: Options) -> "Groups":
        return cls(zero_sums(n, options), np.full((n, 2), NO_SCORES), Histograms.empty(n))

    @cached_property
    def histograms(self) -> Histograms:
        return self.source() if callable(self.source) else self.source

    def sharpest(self, group: int) -> Histograms:
        """The histogram that every reader of a group goes by."""
        sharper = self.sharper and self.sharper.only(group)
        return sharper if sharper and len(sharper.bins) else self.histograms.only(group)

    def by_sharpest(self, read: Callable[[Histograms], Array]) -> Array:
        """What `read` finds for all groups, along its last axis, from their sharpest bins."""
        if self.sharper is None:
            return read(self.histograms)
        return np.where(self.sharper.sizes > 0, read(self.sharper), read(self.histograms))

    @property
    def strata(self) -> Array:
        """By group and span between thresholds: each class's weight, then its sum of squares."""
        n_strata = (self.sums.shape[1] - STRATA) // STRATUM_WIDTH
        return self.sums[:, STRATA:].reshape(len(self), n_strata, STRATUM_WIDTH)

    @property
    def positive_weight(self) -> float:
        return float(self.strata[..., 1].sum())

    def __len__(self) -> int:
        return len(self.sums)

    def take(self, groups: Array) -> "Groups":
        """The groups at these places, with an empty one for each -1."""
        return Groups(
            take_rows(self.sums, groups, 0),
            take_rows(self.extents, groups, NO_SCORES),
            self.histograms.take(groups),
            sharper=self.sharper and self.sharper.take(groups),
            buckets=self.buckets and self.buckets.take(groups),
            queries=None if self.queries is None else take_rows(self.queries, groups, 0),
        )

    def placed(self, places: Array | list[int], n: int) -> "Groups":
        """`n` groups: these at their `places`, and empty ones between."""
        sources = np.full(n, -1)
        sources[places] = np.arange(len(self))
        return self.take(sources)

    def merged(self, other: "Groups", max_bins: int) -> "Groups":
        """Each group merged with its counterpart."""
        lows = np.minimum(self.extents[:, 0], other.extents[:, 0])
        highs = np.maximum(self.extents[:, 1], other.extents[:, 1])
        with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
            sums = self.sums + other.sums
        histograms = self.histograms.merged(other.histograms, max_bins)
        buckets = self.buckets or other.buckets
        if self.buckets and other.buckets:
            buckets = self.buckets.merged(other.buckets, len(self))
        known = self.queries is not None and other.queries is not None
        queries = np.add(self.queries, other.queries) if known else None  # type: ignore[arg-type]
        extents = np.column_stack([lows, highs])
        return Groups(sums, extents, histograms, buckets=buckets, queries=queries)

    @property
    def bucket_queries(self) -> Array | None:
        return None if self.buckets is None else self.buckets.groups.queries

    def with_queries(self, queries: Array | None) -> "Groups":
        """With these sums for its buckets, in place of any that they have."""
        if self.buckets is None:
            return self
        groups = replace(self.buckets.groups, queries=queries)
        return replace(self, buckets=replace(self.buckets, groups=groups))

    def with_sharper(self, found: dict[int, tuple[Array, Array]]) -> "Groups":
        """With these groups' bins and edges off the grid, and the other groups' as they were."""
        if (old := self.sharper) is not None and old.edges is not None:
            held = enumerate(old.spans.tolist())
            found = {i: (old.bins[a:b], old.edges[a:b]) for i, (a, b, _) in held if a < b} | found
        bins, edges = map(np.concatenate, zip(*found.values(), strict=True))
        bins[:, KEY] = 0
        sizes, spans = [len(own) for own, _ in found.values()], np.zeros((len(self), 3), np.int64)
        spans[list(found), 1] = np.cumsum(sizes)
        spans[list(found), 0] = np.cumsum(sizes) - sizes
        return replace(self, sharper=Histograms(bins, spans, edges))

    def coarsened(self, max_bins: int) -> "Groups":
        return replace(self, source=self.histograms.coarsened(max_bins))

    def merged_by(self, targets: Array, max_bins: int) -> "Groups":
        """The groups merged by their target, which counts from 0 without gaps."""
        order = np.argsort(targets, kind="stable")
        groups, targets = self.take(order), targets[order]
        while len(targets) and targets[-1] + 1 < len(targets):
            places = np.arange(len(targets))
            firsts = places[(places - np.searchsorted(targets, targets)) % 2 == 0]
            paired = np.append(targets, -1)[firsts + 1] == targets[firsts]
            seconds = np.where(paired, firsts + 1, -1)
            groups = groups.take(firsts).merged(groups.take(seconds), max_bins)
            targets = targets[firsts]
        return groups
