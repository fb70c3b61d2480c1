import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
from data import sample, sigmoid
from playwright.sync_api import sync_playwright

import rocstream as rs

LIMIT = 2_000_000
MARKUP = '</script></title><img src=x onerror="document.title=1">{{ 7 * 7 }} $x$ _日本'
# Moves a slider through all its stops, and notes what the page shows at each.
SWEEP = """slider => Array.from({length: Number(slider.max) + 1}, (_, stop) => {
    slider.value = stop;
    slider.dispatchEvent(new Event("input"));
    const shown = [...document.querySelectorAll("[data-shows], #prices")];
    return Object.fromEntries(shown.map(e => [e.dataset.shows ?? e.id, e.textContent]));
})"""


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result's report. It must be small, fit a phone, ask for nothing and log nothing."""
    path, page, requests, complaints = tmp_path / "report.html", browser.new_page(), [], []
    page.set_viewport_size({"width": 360, "height": 740})
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", complaints.append)
    page.on("pageerror", complaints.append)

    def open_report(result, **options):
        result.report(path, **options)
        assert path.stat().st_size < LIMIT
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        return page

    yield open_report
    page.close()
    assert set(requests) == {path.as_uri()}
    assert not complaints


@pytest.fixture(scope="module")
def rows():
    """The new model is the better one, except in Brazil."""
    random, n = np.random.default_rng(0), 6000
    z, country = random.normal(-1, 2, n), random.choice(["BR", "DE", "US"], n, p=[0.1, 0.4, 0.5])
    return {
        "label": random.random(n) < sigmoid(z),
        "old": sigmoid(z + random.normal(0, 2, n)),
        "new": sigmoid(z + np.where(country == "BR", random.normal(0, 6, n), 0)),
        "country": country,
    }


def cells(page, section):
    return [row.split("\t") for row in page.locator(f"#{section} tbody tr").all_inner_texts()]


def counts(shown):
    return [float(shown[name].replace(",", "")) for name in ("tp", "fp", "fn", "tn")]


def test_the_first_screen_has_the_facts_the_measures_and_the_advice(visit, rows):
    e = rs.evaluate_stream(rows, score="new", by="country")
    page = visit(e, matters="top")
    page.set_viewport_size({"width": 1280, "height": 720})
    assert "6,000 evaluated" in page.inner_text(".facts")
    auc, interval = page.inner_text(".tiles .card"), e.interval("roc_auc")
    assert f"{e.roc_auc():.4f}\nno skill 0.5000" in auc
    assert f"95% confidence: {interval.low:.4f} to {interval.high:.4f}" in auc
    assert page.locator(".advice p").all_inner_texts() == e.advice("top").splitlines()
    assert page.eval_on_selector(".advice", "e => e.getBoundingClientRect().bottom") < 720
    assert page.locator("figure [role=img][aria-label] svg").count() == 7
    ids = page.eval_on_selector_all("[id]", "all => all.map(e => e.id)")
    assert len(ids) == len(set(ids))

    brazil = e.slices["BR"]
    assert cells(page, "slices")[0][:4] == [
        "country=BR",
        str(brazil.n_rows),
        str(brazil.n_positive),
        f"{brazil.roc_auc():.4f}",
    ]


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ("balanced", np.float64, {}),
        ("click-rate", np.float32, {"bins": 500, "thresholds": [0.001, 0.01]}),
        ("integer", np.float64, {"lower_is_positive": True}),
        ("margin", np.float32, {"logits": True, "sample_weight": np.arange(20_000) % 3 / 4}),
    ],
)
def test_sliders_stop_at_true_points_and_find_the_cheapest(shape, dtype, options, visit):
    labels, scores = sample(shape, 20_000, dtype=dtype)
    scores = -scores if "lower_is_positive" in options else scores
    weights, e = options.get("sample_weight"), rs.evaluate(labels, scores, **options)
    page = visit(e)

    nothing, *stops = page.eval_on_selector("#threshold", SWEEP)
    assert (nothing["threshold"], counts(nothing)[:2]) == ("Flag nothing", [0, 0])
    assert counts(stops[-1])[2:] == [0, 0]
    assert len(stops) > 100
    for shown in stops:
        *_, sign, threshold = shown["threshold"].split()
        flagged = {"≥": np.greater_equal, "≤": np.less_equal}[sign](scores, dtype(threshold))
        tp, fp, fn, tn = np.bincount(2 * ~flagged + (1 - labels), weights, 4)
        assert counts(shown) == [tp, fp, fn, tn]
        assert float(shown["precision"]) == pytest.approx(tp / (tp + fp), abs=1e-4)

    for shown in page.eval_on_selector("#cost", SWEEP):
        dearer, times = re.match(r"A (.+) costs ([\d,]+)", shown["prices"]).groups()
        price = {"cost_fn" if dearer == "miss" else "cost_fp": int(times.replace(",", ""))}
        best = e.best_threshold("cost", **price)
        assert counts(shown) == [best.tp, best.fp, best.fn, best.tn]


def test_sliders_work_from_the_keyboard(visit):
    page = visit(rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]))
    threshold, cost = page.get_by_label("Threshold", exact=True), page.get_by_label("Cost of")
    assert page.inner_text("#cheapest").startswith("This is the cheapest")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert page.locator(".matrix b").all_inner_texts() == ["1", "1", "1", "1"]
    assert threshold.get_attribute("aria-valuetext").startswith("Flag scores ≥ 0.5:")
    assert page.inner_text("#cheapest").startswith("Move")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert cost.get_attribute("aria-valuetext") == "A miss costs 2 false alarms"
    assert page.locator(".matrix b").all_inner_texts() == ["2", "0", "1", "1"]


def test_binning_error_and_confidence_are_named_apart(visit):
    e = rs.evaluate(*sample("balanced", 3000), bins=128)
    page, (low, high), interval = visit(e), e.roc_auc().error_bounds, e.interval("roc_auc")
    assert page.locator("#measures thead th").all_inner_texts()[3] == "95% confidence"
    assert cells(page, "measures")[0][3:] == [
        f"{interval.low:.4f} to {interval.high:.4f}",
        f"binning error: {low:.4f} to {high:.4f}",
    ]


@pytest.mark.parametrize(
    ("labels", "scores", "n_figures", "says"),
    [
        ([], [], 0, "there are no rows"),
        ([0, 0], [0.1, 0.4], 1, "there are no positives"),
        ([1, 1], [0.1, 0.4], 1, "there are no negatives"),
        ([0, 1, 0], [0.0, 0.0, 0.0], 7, "clipped in log-loss"),
        ([0, 1, 0, 1], [-np.inf, 1, 2, np.inf], 7, "Flag scores ≥ inf"),
        ([0, 1, 0, 1], [300, 500, 600, 1e308], 7, "not probabilities"),
    ],
)
def test_awkward_data_gets_a_sensible_page(labels, scores, n_figures, says, visit):
    page = visit(rs.evaluate(labels, scores))
    text = page.inner_text("body")
    assert says in text
    assert not re.search(r"\b(nan|None)\b", text)
    assert page.locator("figure").count() == n_figures
    assert page.locator("input").count() == (2 if n_figures == 7 else 0)


def test_scores_that_are_not_probabilities_get_ranking_measures_instead(visit):
    page = visit(rs.evaluate(*sample("integer", 500)))
    assert page.locator(".tiles h2").all_inner_texts()[2:] == ["KS", "Gini"]
    assert page.locator("figure h3").all_inner_texts()[5] == "Lift"
    assert page.locator("#thresholds").count() == 0


@pytest.mark.parametrize("compared", [False, True])
def test_names_stay_text(compared, visit):
    long = "x" * LIMIT
    source = {
        "label": [0, 1, 0, 1],
        MARKUP: [0.1, 0.4, 0.5, 0.8],
        long: [0.2, 0.6, 0.5, 0.9],
        "key\x1b\u202e": ["<script>document.title=1</script>"] * 2 + [long] * 2,
    }
    by = {"by": "key\x1b\u202e"}
    if compared:
        page = visit(rs.compare(source, scores=[MARKUP, long], **by))
    else:
        page = visit(rs.evaluate_stream(source, score=MARKUP, **by))
    assert page.title().endswith(MARKUP)
    assert page.inner_text("h1").endswith(MARKUP)
    assert r"key\x1b\u202e=<script>document.title=1</script>" in page.inner_text("#slices")
    assert page.locator("img").count() == 0


def test_the_page_stays_small_with_many_scores_slices_and_thresholds(visit):
    labels, scores = sample("balanced", 300_000)
    source = {"label": labels, "score": scores, "shop": np.arange(len(labels)) % 20_000}
    page = visit(rs.evaluate_stream(source, by="shop", thresholds=np.linspace(0, 1, 41)))
    assert "20 of 20,000" in page.inner_text("#slices")
    assert "14 of 41 thresholds" in page.inner_text("#thresholds")
    # Every one of these scores is a corner of the hull and of the cost curve.
    scores = np.linspace(0.001, 0.999, 50_000)
    labels, weights = np.repeat([0, 1], len(scores)), np.append(1 - scores, scores)
    page = visit(rs.evaluate(labels, np.tile(scores, 2), weights, thresholds=scores[::10]))
    assert "20 of 5,000 thresholds" in page.inner_text("#thresholds")


def test_a_comparison_shows_paired_differences_and_overlays_the_models(visit, rows):
    c = rs.compare(rows, scores=["old", "new"], by="country")
    page, d = visit(c), c.difference("new", "old", "roc_auc")
    auc = page.inner_text(".differences .card")
    assert f"{d.value:+.4f}" in auc
    assert f"95% CI {d.low:.4f} to {d.high:.4f}" in auc
    assert page.locator(".differences .badge").all_inner_texts() == ["better"] * 4
    assert page.locator("figure h3").last.inner_text() == "Difference in cost"
    for figure in page.locator("figure").all()[:-1]:
        assert figure.locator(".key li").all_inner_texts() == ["old", "new"]
        for swatch in figure.locator(".swatch").all():
            color = swatch.get_attribute("style").split()[-1]
            assert f"stroke: {color}" in figure.locator("svg").inner_html()
    worst = cells(page, "slices")[0]
    assert (worst[0], worst[3]) == ("country=BR", str(c["new"].slices["BR"].n_positive))
    assert worst[-1].endswith("worse")

    page = visit(c.slices["BR"])
    assert page.locator(".differences .badge").all_inner_texts() == ["worse"] * 4


def test_a_difference_that_binning_could_explain_gets_no_verdict(visit, rows):
    c = rs.compare(rows, scores=["old", "new"], bins=[0.5])
    assert "too coarse" in c.difference("new", "old").reason
    auc = visit(c).inner_text(".differences .card")
    assert "not clear" in auc
    assert "binning error" in auc


def test_a_comparison_of_many_models_draws_as_many_as_it_has_colours(visit):
    models = {f"m{seed}": sample("balanced", 20_000, seed)[1] for seed in range(10)}
    page = visit(rs.compare({"label": np.arange(20_000) % 2, **models}, scores=list(models)))
    assert page.locator(".differences").count() == 9
    assert "The first 8 of 10 models" in page.inner_text("body")


@pytest.mark.parametrize(("labels", "n_figures"), [([], 0), ([0, 0], 0), ([0, 1, 1, 0], 7)])
def test_awkward_comparisons_get_a_sensible_page(labels, n_figures, visit):
    a, b = np.array([[0.1, 0.4, 0.7, 0.5], [-3, np.inf, 0, 0]])[:, : len(labels)]
    page = visit(rs.compare({"label": np.array(labels, int), "a": a, "b": b}, scores=["a", "b"]))
    assert page.locator("figure").count() == n_figures
    assert not re.search(r"\b(nan|None)\b", page.inner_text("body"))


def test_the_page_is_the_same_under_any_style_and_in_any_thread(tmp_path):
    e, paths = rs.evaluate([0, 0], [0.1, 0.4]), [tmp_path / f"{i}.html" for i in range(4)]
    e.report(paths[0])
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        before = matplotlib.rcParams.copy()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(e.report, paths[1:]))
        assert matplotlib.rcParams.copy() == before
    assert len({path.read_bytes() for path in paths}) == 1


def test_a_report_does_not_load_pyplot(tmp_path):
    code = (
        "import sys, rocstream as rs; rs.evaluate([0, 1], [0.1, 0.4]).report('r.html');"
        "sys.exit('matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_a_failed_report_leaves_the_old_file(tmp_path):
    e, path = rs.evaluate([0, 0], [0.1, 0.4]), tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(rs.InputError, match="Unknown concern"):
        e.report(path, matters="speed")
    with pytest.raises(rs.RocstreamError, match="Cannot write"):
        e.report(tmp_path / "missing" / "report.html")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
