"""The stops of the threshold and cost sliders. The page's script only shows them."""

import math
from typing import Any

import numpy as np

from rocstream.kernels.areas import upper_hull
from rocstream.kernels.jit import Array
from rocstream.metrics import measures, thresholds
from rocstream.metrics.confusion import FORMULAS, Matrix
from rocstream.metrics.view import View
from rocstream.present.wording import count, number
from rocstream.state.floats import round_to

MEASURES = {
    name: measures.MEASURES[name].title
    for name in ("precision", "recall", "fpr", "f1", "mcc", "flag_rate")
}
_STOPS = 300


def sliders(view: View) -> dict[str, Any] | None:
    """The text at each threshold stop; and for each price of errors, its cheapest stop."""
    if measures.compute(view, "cost_area").reason:  # or no stop might be near the cheapest
        return None
    cuts, matrix, _ = thresholds.points(view)
    odds = math.log10(view.weights[0]) - math.log10(view.weights[1])
    prices = _prices(decades=min(math.ceil(abs(odds)) + 2, 12))
    # Whatever the prices, the cheapest threshold is a corner of the hull.
    hull = upper_hull(matrix.fp / matrix.fp[-1], matrix.tp / matrix.tp[-1])
    cheapest = [hull[np.argmin(a * matrix.fp[hull] + b * matrix.fn[hull])] for a, b in prices]
    places = np.union1d(_spread(matrix), cheapest)
    kept, kind = Matrix(*(cell[places] for cell in matrix)), float if view.state.weighted else int
    texts = {
        "threshold": ["Flag nothing", *(_rule(view, cut) for cut in cuts[places[1:]].tolist())],
        **{name: [count(kind(n)) for n in cell] for name, cell in kept._asdict().items()},
        **{name: list(map(number, FORMULAS[name](kept.shares()))) for name in MEASURES},
    }
    return {
        "stops": [dict(zip(texts, row, strict=True)) for row in zip(*texts.values(), strict=True)],
        "costs": [
            {"text": _price_text(*price), "stop": int(places.searchsorted(place))}
            for price, place in zip(prices, cheapest, strict=True)
        ],
        # Where both classes weigh about the same: at equal prices, a rare class is hardly flagged.
        "start": int(np.argmin([abs(math.log10(b / a) - odds) for a, b in prices])),
    }


def _prices(decades: int) -> list[tuple[int, int]]:
    """The costs of a false positive and of a false negative, as misses grow dearer."""
    times = [digit * 10**power for power in range(decades) for digit in (2, 3, 5, 10)]
    return [*((n, 1) for n in reversed(times)), (1, 1), *((1, n) for n in times)]


def _price_text(cost_fp: int, cost_fn: int) -> str:
    if cost_fp > cost_fn:
        return f"A false alarm costs {cost_fp:,} misses"
    return f"A miss costs {cost_fn:,} false alarm{'s' * (cost_fn > 1)}"


def _spread(matrix: Matrix) -> Array:
    """Places evenly along the ROC curve, and closer together at the top of the ranking."""
    n_points = len(matrix.tp)
    if n_points <= _STOPS:
        return np.arange(n_points)
    along = matrix.tp / matrix.tp[-1] + matrix.fp / matrix.fp[-1]
    even = along.searchsorted(np.linspace(0, 2, _STOPS))
    return np.union1d(even, np.geomspace(1, n_points - 1, _STOPS // 10).round().astype(np.int64))


def _rule(view: View, threshold: float) -> str:
    """With the fewest digits that flag the same rows when they are typed back in."""
    exact = round_to(threshold, view.float_type)
    shorter = (float(f"{threshold:.{digits}g}") for digits in range(1, 18))
    with np.errstate(over="ignore"):
        value = next(each for each in shorter if round_to(each, view.float_type) == exact)
    sign = "≤" if view.options.lower_is_positive else "≥"
    return f"Flag scores {sign} {repr(value).removesuffix('.0')}"
