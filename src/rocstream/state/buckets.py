"""Clusters, hashed into a fixed number of buckets so that their number costs no memory.

Buckets are as independent as the clusters in them are, so intervals may resample those instead.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.options import Options

if TYPE_CHECKING:
    from rocstream.state.groups import Groups

N_BUCKETS = 128
# Past this many slices, each has fewer buckets.
_MANY_OWNERS, FEW_BUCKETS = 256, 32
_ALL_BINS, _MOST_BINS, _FEWEST_BINS = 1 << 21, 1024, 64


def bucket_width(n_owners: int) -> int:
    """How many buckets each of so many slices has."""
    return N_BUCKETS if n_owners <= _MANY_OWNERS else FEW_BUCKETS


def bucket_bins(n_owners: int, most: int) -> int:
    share = _ALL_BINS // bucket_width(n_owners) >> (n_owners - 1).bit_length()
    return min(max(share, _FEWEST_BINS), most, _MOST_BINS)


def bucket_options(options: Options) -> Options:
    """A bucket serves only for variances, which need no exact counts at thresholds."""
    return replace(options, thresholds=(), edges=None, by=())


@dataclass(frozen=True, eq=False)
class Buckets:
    """A group for each bucket that holds rows. Its owner is a slice, or all rows."""

    ids: Array  # rising: the owner's place times N_BUCKETS, plus the low bits of the hashes
    groups: "Groups"
    width: int  # a power of two, which those bits stay below
    max_bins: int

    @classmethod
    def arrange(cls, ids: Array, groups: "Groups", width: int, max_bins: int) -> "Buckets":
        """Put groups in order, and merge those that share a bucket at this width."""
        distinct, targets = np.unique(narrowed(ids, width), return_inverse=True)
        return cls(
            distinct, groups.merged_by(targets, max_bins).coarsened(max_bins), width, max_bins
        )

    def within(self, width: int, max_bins: int) -> "Buckets":
        width, max_bins = min(width, self.width), min(max_bins, self.max_bins)
        return self.arrange(self.ids, self.groups, width, max_bins)

    def take(self, owners: Array) -> "Buckets":
        """Those of the owners at these places, and none for each -1."""
        starts, stops = (self.ids.searchsorted((owners + end) * N_BUCKETS) for end in (0, 1))
        sizes = stops - starts
        places = ranges(starts, sizes)
        ids = np.arange(len(owners)).repeat(sizes) * N_BUCKETS + self.ids[places] % N_BUCKETS
        return replace(self, ids=ids, groups=self.groups.take(places))

    def merged(self, other: "Buckets", n_owners: int) -> "Buckets":
        width = min(bucket_width(n_owners), self.width, other.width)
        max_bins = bucket_bins(n_owners, min(self.max_bins, other.max_bins))
        sides = [s if s.width == width else s.within(width, max_bins) for s in (self, other)]
        ids = np.union1d(sides[0].ids, sides[1].ids)
        first, second = (side.groups.placed(ids.searchsorted(side.ids), len(ids)) for side in sides)
        return Buckets(ids, first.merged(second, max_bins), width, max_bins)


def ranges(starts: Array, sizes: Array) -> Array:
    """The places in several runs, end to end."""
    places: Array = np.arange(sizes.sum()) + (starts + sizes - sizes.cumsum()).repeat(sizes)
    return places


def narrowed(ids: Array, width: int) -> Array:
    kept: Array = ids & ~(N_BUCKETS - width)
    return kept
