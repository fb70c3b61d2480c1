"""Measures within users' groups, here called queries. Each is an exact, weighted mean over them."""

from typing import Any, NamedTuple

from rocstream.errors import choose
from rocstream.kernels import layout
from rocstream.kernels.jit import Array
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import Estimate, undefined
from rocstream.metrics.view import View
from rocstream.options import whole_number

_WEIGHTS = {"rows": layout.BY_ROWS, "equal": layout.EQUALLY, "positives": layout.BY_POSITIVES}


class GroupEstimate(Estimate):
    """A mean over `n_groups` groups. It is undefined for `n_left_out` others."""

    __slots__ = ("n_groups", "n_left_out")
    n_groups: int
    n_left_out: int

    def __reduce__(self) -> tuple[Any, ...]:
        counts = {"n_groups": self.n_groups, "n_left_out": self.n_left_out}
        return GroupEstimate, super().__reduce__()[1], (None, counts)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"n_groups": self.n_groups, "n_left_out": self.n_left_out}


class QueryMean(NamedTuple):
    """Columns of the query sums."""

    total: int
    weight: int = layout.RANKED_WEIGHT
    used: int = layout.N_RANKED

    def of_sums(self, sums: Array) -> Array:
        return ratio(sums[..., self.total], sums[..., self.weight]).clip(0, 1)


def group_auc(weight: str = "rows") -> QueryMean:
    choose("weight", weight, _WEIGHTS)
    return QueryMean(_WEIGHTS[weight] + 1, _WEIGHTS[weight], layout.N_TWO_CLASS)


def ndcg(k: int | None = None) -> QueryMean:
    return QueryMean(layout.NDCG + (0 if k is None else whole_number("k", k, 1, layout.MAX_K)))


def mrr() -> QueryMean:
    return QueryMean(layout.RECIPROCAL_RANK)


def n_groups(view: View) -> int | None:
    sums = view.state.overall.bucket_queries
    return None if sums is None else int(sums[:, layout.N_QUERIES].sum())


def measure(view: View, mean: QueryMean) -> GroupEstimate:
    sums, n_used, n_all = view.state.overall.bucket_queries, 0, n_groups(view) or 0
    if not view.options.group:
        value = undefined('no groups were named; pass group, as in group="user"')
    elif reason := view.undefined_reason(negatives=False, positives=False):
        value = undefined(reason)
    elif sums is None:
        value = undefined(
            "a merge cannot know that groups are disjoint; evaluate all their rows at one go"
        )
    else:
        n_used = int(sums[:, mean.used].sum())
        value = _of_sums(sums.sum(axis=0), mean)
    found = GroupEstimate(value, reason=value.reason)
    found.n_groups, found.n_left_out = n_used, n_all - n_used
    return found


def _of_sums(sums: Array, mean: QueryMean) -> Estimate:
    by_rank = mean.used == layout.N_RANKED
    if not sums[mean.used]:
        return undefined(f"no group has {'a positive' if by_rank else 'both classes'}")
    if by_rank and sums[layout.N_UNEVEN]:
        return undefined(
            "rows of one group differ in weight, so their ranks are not those of the whole list"
        )
    return Estimate(float(mean.of_sums(sums)))
