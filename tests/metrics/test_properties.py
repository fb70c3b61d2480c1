"""What holds for any data: the bounds, true curve points, and the laws of merging."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from naive import Naive
from pytest import approx
from sklearn.metrics import average_precision_score, roc_auc_score

import rocstream as rs
from rocstream.evaluation import view_of
from rocstream.inference.drift import Distribution, psi
from rocstream.metrics.measures import compute
from rocstream.options import Options
from rocstream.run.job import second_pass
from rocstream.run.runner import Runner
from rocstream.sources.request import Request
from rocstream.sources.source import open_source

SPECIAL = [0.0, -0.0, 0.5, 1.0, 0.25, 0.75, 1 - 2**-53, 1 - 2**-24, 5e-324, -1.0, 2.0]
PROBABILITIES = st.floats(0, 1) | st.sampled_from([0, 0.1, 0.5, 0.7, 1]) | st.floats(0.99, 1)
SCORES = PROBABILITIES | st.floats(allow_nan=False) | st.floats(-3, 3) | st.sampled_from(SPECIAL)
BINS = st.integers(2, 12) | st.lists(st.floats(-2, 2), min_size=1, max_size=5, unique=True).map(
    sorted
)
WEIGHTS = st.sampled_from([0, 1, 1, 0.3, 2.5, 40])


@st.composite
def tables(draw, scores=SCORES, weighted=None):
    rows = draw(st.lists(st.tuples(st.booleans(), scores, WEIGHTS), min_size=6, max_size=40))
    labels, values, weights = map(np.array, zip(*rows, strict=True))
    with np.errstate(over="ignore"):
        values = values.astype(draw(st.sampled_from([np.float16, np.float32, np.float64])))
    table = {"label": labels, "score": values}
    if draw(st.booleans()) if weighted is None else weighted:
        table["w"] = weights.astype(float)
    return table


def evaluated(table, **options):
    return rs.evaluate_stream(table, weight="w" if "w" in table else None, **options)


def oracle(table, sign=1):
    naive = Naive(table["label"], sign * table["score"], table.get("w"))
    assume(naive.positives and naive.negatives)
    return naive


def assert_within(estimate, exact, slack=1e-12):
    low, high = estimate.error_bounds
    assert low - slack <= exact <= high + slack
    assert not np.isnan(estimate)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("roc_auc", {}),
        ("roc_auc", {"max_fpr": 0.3}),
        ("average_precision", {}),
        ("gini", {}),
        ("ks", {}),
        ("croc_auc", {}),
        ("croc_auc", {"alpha": 80, "transform": "logarithmic"}),
        ("croc_auc", {"alpha": 2, "transform": "power"}),
        ("bedroc", {"alpha": 8}),
        ("enrichment", {"fraction": 0.3}),
        ("cost_area", {}),
    ],
)
@given(table=tables(), bins=BINS | st.none(), lower=st.booleans())
def test_bounds_hold_the_exact_value(name, parameters, table, bins, lower):
    exact = getattr(oracle(table, -1 if lower else 1), name)(**parameters)
    estimate = getattr(evaluated(table, bins=bins, lower_is_positive=lower), name)(**parameters)
    assert_within(estimate, exact, 1e-9 if name == "croc_auc" else 1e-12)
    assert estimate.exact or bins is not None


@given(tables(PROBABILITIES), BINS | st.none(), st.sampled_from(["quantile", "uniform"]))
def test_calibration_bounds_hold(table, bins, strategy):
    assert_within(evaluated(table, bins=bins).ece(4, strategy), oracle(table).ece(4, strategy))


@given(tables(), BINS, st.floats(0, 1))
def test_cost_curve_bounds_hold_at_every_point(table, bins, x):
    exact = oracle(table).cost(x)
    assert_within(evaluated(table, bins=bins).cost_curve().at(x), exact)


@given(tables(PROBABILITIES), BINS)
def test_losses_are_exact_whatever_the_bins(table, bins):
    naive, e = oracle(table), evaluated(table, bins=bins)
    assert e.log_loss() == approx(naive.log_loss(), rel=1e-12, abs=1e-15)
    assert e.brier() == approx(naive.brier(), rel=1e-12, abs=1e-15)


@given(tables(), BINS | st.none(), st.booleans())
def test_curve_points_are_true_points(table, bins, lower):
    sign = -1 if lower else 1
    naive, e = oracle(table, sign), evaluated(table, bins=bins, lower_is_positive=lower)
    curve = e.roc_curve()
    for threshold, fpr, tpr in zip(curve.thresholds, curve.fpr, curve.tpr, strict=True):
        tp, fp, _, _ = naive.counts(sign * threshold)
        assert (fpr, tpr) == approx((fp / naive.negatives, tp / naive.positives), abs=1e-12)
    for row in e.threshold_table().to_pylist():
        counts = naive.counts(sign * row["threshold"])
        assert (row["tp"], row["fp"], row["fn"], row["tn"]) == approx(counts, abs=1e-12)
    assert e.score_range == tuple(sorted([sign * naive.s.min(), sign * naive.s.max()]))


@given(tables(), BINS | st.none(), st.booleans(), st.lists(SCORES, max_size=9), SCORES)
def test_confusion_is_exact_at_the_threshold_that_it_names(table, bins, lower, declared, other):
    sign = -1 if lower else 1
    naive = oracle(table, sign)
    e = evaluated(table, bins=bins, thresholds=declared, lower_is_positive=lower)
    for threshold in [*declared, other]:
        c = e.confusion(threshold)
        assert (c.tp, c.fp, c.fn, c.tn) == approx(naive.counts(sign * c.threshold), abs=1e-12)
        assert c.threshold == threshold or (bins is not None and threshold not in declared)


def assert_same(first, second):
    for a, b in [(first, second), *((first.slices[k], second.slices[k]) for k in first.slices)]:
        np.testing.assert_array_equal(
            a._state.overall.histograms[0], b._state.overall.histograms[0]
        )
        assert a.confusion(0.5) == b.confusion(0.5)
        assert a.brier() == approx(b.brier(), nan_ok=True)
        assert a.score_range == b.score_range
    assert list(first.slices) == list(second.slices)


@given(tables(weighted=False), BINS, st.randoms())
def test_order_batches_and_merge_tree_do_not_matter(table, bins, random):
    n = len(table["label"])
    table = pa.table(table | {"g": [random.choice(["a", "b", None]) for _ in range(n)]})
    options = {"bins": bins, "by": "g", "slice_bins": 3}
    whole = rs.evaluate_stream(table, **options)
    shuffled = table.take(random.sample(range(n), n))
    assert_same(whole, rs.evaluate_stream(shuffled.to_batches(3), threads=3, **options))
    i, j = sorted(random.choices(range(n + 1), k=2))
    a, b, c = (
        rs.evaluate_stream(p, **options) for p in (shuffled[:i], shuffled[i:j], shuffled[j:])
    )
    assert_same(whole, rs.merge([rs.merge([a, b]), c]))
    assert_same(whole, rs.merge([c, rs.merge([b, a])]))
    assert_same(whole, rs.merge([whole, rs.Evaluator(**options)]))


@given(tables(weighted=False), st.integers(2, 12), st.integers(2, 12))
def test_a_merge_takes_the_smaller_bins(table, few, more):
    table = pa.table(table)
    parts = [rs.evaluate_stream(table[:3], bins=few), rs.evaluate_stream(table[3:], bins=more)]
    assert_same(rs.merge(parts), rs.evaluate_stream(table, bins=min(few, more)))


@given(tables(weighted=False), st.integers(2, 12))
def test_sorting_and_hashing_give_the_same_bins(table, bins):
    sliced = rs.evaluate_stream(
        table | {"g": np.zeros(len(table["label"]))}, by="g", slice_bins=bins
    )
    assert_same(sliced.slices[0], rs.evaluate_stream(table, bins=bins))


@given(tables(weighted=False), BINS, st.data())
def test_count_is_the_same_as_repeating_rows(table, bins, data):
    n = len(table["label"])
    copies = np.array(data.draw(st.lists(st.integers(0, 3), min_size=n, max_size=n)))
    assume(copies.any())
    counted = rs.evaluate_stream(table | {"n": copies}, count="n", bins=bins)
    repeated = rs.evaluate_stream({k: v.repeat(copies) for k, v in table.items()}, bins=bins)
    assert_same(counted, repeated)
    assert counted.n_rows == repeated.n_rows


@given(tables())
def test_the_exact_sort_agrees_with_the_oracle(table):
    naive, e = oracle(table), rs.evaluate(table["label"], table["score"], table.get("w"))
    assert e.roc_auc() == approx(naive.roc_auc(), abs=1e-12)
    assert e.average_precision() == approx(naive.average_precision(), abs=1e-12)
    assert e.ks() == approx(naive.ks(), abs=1e-12)


@pytest.mark.parametrize("name", ["precision", "recall", "fpr", "f1", "mcc", "kappa", "lift"])
@given(table=tables(), bins=BINS, threshold=SCORES | st.just(np.inf))
def test_bounds_hold_at_any_threshold(name, table, bins, threshold):
    exact = getattr(rs.Confusion(threshold, *oracle(table).counts(threshold)), name)
    assume(not np.isnan(exact))
    assert_within(compute(evaluated(table, bins=bins)._view, name, threshold=threshold), exact)


def every_confusion(naive):
    thresholds = [np.nan, *np.unique(naive.s)[::-1]]
    return [rs.Confusion(t, *naive.counts(t)) for t in thresholds]


@pytest.mark.parametrize("goal", ["f1", "youden", "mcc", "recall", "precision", "cost"])
@given(
    table=tables(),
    bins=BINS | st.none(),
    declared=st.lists(SCORES, max_size=3),
    limits=st.dictionaries(
        st.sampled_from(["min_precision", "min_recall", "max_fpr"]),
        st.sampled_from([0.13, 0.57, 0.83]),
    ),
)
def test_no_threshold_beats_a_search_by_more_than_its_shortfall(
    goal, table, bins, declared, limits
):
    def merit(c):
        return -(c.fp + c.fn) / (c.tp + c.fp + c.fn + c.tn) if goal == "cost" else getattr(c, goal)

    def allowed(c):
        gaps = [(getattr(c, n[4:]) - v) * (1 if n[:3] == "min" else -1) for n, v in limits.items()]
        return not np.isnan(merit(c)) and all(gap >= -1e-12 for gap in gaps)

    merits = [merit(c) for c in every_confusion(oracle(table)) if allowed(c)]
    try:
        found = evaluated(table, bins=bins, thresholds=declared).best_threshold(goal, **limits)
    except rs.InputError as error:
        is_certain = str(error).startswith("No threshold")
        assert not merits if is_certain else bins is not None
        return
    assert allowed(found)
    assert merit(found) - 1e-12 <= max(merits) <= merit(found) + found.shortfall + 1e-11
    assert bins is not None or found.shortfall == 0


@given(tables(), BINS | st.none(), st.sampled_from([0, 0.13, 0.57, 1]))
def test_no_threshold_flags_more_than_top_by_more_than_its_shortfall(table, bins, fraction):
    naive, found = oracle(table), evaluated(table, bins=bins).top(fraction=fraction)
    shares = np.array([c.n_flagged for c in every_confusion(naive)]) / naive.w.sum()
    gap = shares[shares <= fraction + 1e-12].max() - found.n_flagged / naive.w.sum()
    assert -1e-12 <= gap <= found.shortfall + 1e-12
    assert bins is not None or found.shortfall == 0


@given(tables(), st.integers(2, 12))
def test_sharper_bins_hold_the_same_rows(table, bins):
    naive, options = oracle(table), Options.parse({"weight": "w" if "w" in table else None})
    request = Request.of(options)
    runner, coarse = Runner(open_source(table, request), options), evaluated(table, bins=bins)
    e = rs.Evaluation(second_pass(runner, request, [view_of(coarse)], tolerance=0)[0])
    assert_within(e.roc_auc(), naive.roc_auc())
    assert_within(e.average_precision(), naive.average_precision())
    assert np.ptp(e.roc_auc().error_bounds) <= np.ptp(coarse.roc_auc().error_bounds) + 1e-12
    for row in e.threshold_table().to_pylist():
        counts = naive.counts(row["threshold"])
        assert (row["tp"], row["fp"], row["fn"], row["tn"]) == approx(counts, abs=1e-12)


@given(tables(), BINS | st.just(700), st.integers(1_000, 70_000), st.integers(0, 2**32))
def test_many_blocks_of_rows(table, bins, n, seed):
    """Drawn rows, repeated and mostly moved a little, fill counters and outgrow tables."""
    random = np.random.default_rng(seed)
    picked = random.integers(len(table["label"]), size=n)
    table = {name: column[picked] for name, column in table.items()}
    table["score"] *= np.where(random.random(n) < 0.3, 1, random.uniform(0.9, 1, n))
    naive, e = oracle(table), evaluated(table, bins=bins, threads=2)
    ranks = np.unique(naive.s, return_inverse=True)[1]
    assert_within(e.roc_auc(), roc_auc_score(naive.y, ranks, sample_weight=naive.w), 1e-10)
    exact = average_precision_score(naive.y, ranks, sample_weight=naive.w)
    assert_within(e.average_precision(), exact, 1e-10)
    rows = e.threshold_table().to_pylist()
    for row in rows[:: len(rows) // 5 + 1]:
        assert (row["tp"], row["fp"]) == approx(naive.counts(row["threshold"])[:2])


@given(tables(PROBABILITIES, weighted=False), st.integers(2, 12))
def test_psi_bounds_hold_where_bins_straddle_the_deciles(table, bins):
    reference = Distribution(view_of(rs.evaluate(np.arange(50) % 2, np.arange(50) / 64)))
    binned, exact = (Distribution(view_of(evaluated(table, bins=b))) for b in (bins, None))
    assert_within(psi(binned, reference).value, psi(exact, reference).value)
