import io
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from data import SHAPES, sample
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.ndimage import binary_dilation

import rocstream as rs
from rocstream.present.plot.literal import literal
from rocstream.present.plot.points import visible

LINES = {
    "roc": lambda e: e.roc_curve(),
    "hull": lambda e: e.roc_curve().hull(),
    "pr": lambda e: e.pr_curve(),
    "croc": lambda e: e.croc_curve(),
    "gains": lambda e: e.gains_curve(),
    "cost": lambda e: e.cost_curve(),
    "calibration": lambda e: e.calibration(),
    "scores": lambda e: e.score_distribution(),
    "band": lambda e: e.band("pr", draws=20),
}
RESULTS = {**LINES, "confusion": lambda e: e.confusion(0.5)}
AWKWARD = {
    "empty": ([], []),
    "no positives": ([0, 0], [0.1, 0.4]),
    "no negatives": ([1, 1], [0.1, 0.4]),
    "all zero": ([0, 1, 0], [0.0, 0.0, 0.0]),
    "all infinite": ([0, 1], [-np.inf, np.inf]),
    "huge": ([0, 1, 0, 1], [-1.7e308, 1.7e308, -1e299, 1e299]),
    "tiny": ([0, 1, 0], [0, 5e-324, 1e-310]),
    "adjacent": ([0, 1], [0.5, np.nextafter(0.5, 1)]),
}


@pytest.fixture
def ax():
    return Figure((4, 4), dpi=50).add_subplot()


@pytest.fixture(scope="module")
def e():
    return rs.evaluate(*sample("balanced", 500))


@pytest.fixture(scope="module")
def millions():
    return rs.evaluate(*sample("click-rate", 2_000_000))


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def shown(ax):
    """The text that reaches the picture."""
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    return svg.getvalue()


def ink(x, y, scale, **style):
    ax = Figure((4, 4), dpi=150).add_axes((0, 0, 1, 1))
    ax.plot(x, y, color="black", linewidth=1, snap=False, **style)
    ax.set(xscale=scale, xlim=(1e-7, 1), ylim=(0, 1))
    ax.set_axis_off()
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., 0] < 128


@pytest.mark.parametrize("name", LINES)
def test_line_keywords_pass_through(name, e, ax):
    assert LINES[name](e).plot(ax, label="new", c="red", lw=3, ls=":") is ax
    line = ax.lines[0]
    assert (line.get_color(), line.get_linewidth(), line.get_linestyle()) == ("red", 3, ":")
    assert legend(ax)[0].startswith("new")
    assert ax.get_xlabel()
    assert ax.get_ylabel()


@pytest.mark.parametrize("name", [name for name in LINES if name != "scores"])
def test_models_share_baselines_and_take_successive_colours(name, e, ax):
    def guides():
        return [line.get_label() for line in ax.lines if line.get_gid() == "guide"]

    LINES[name](e).plot(ax, label="a")
    once = guides()
    LINES[name](e).plot(ax, label="b")
    assert guides() == once != []
    assert legend(ax) == ["a", "b", *once]
    assert [line.get_color() for line in ax.get_legend().legend_handles[:2]] == [
        style["color"] for style in matplotlib.rcParams["axes.prop_cycle"][:2]
    ]


def test_each_prevalence_has_its_own_baseline(ax):
    for labels in ([0, 1, 0, 1], [0, 0, 0, 1]):
        rs.evaluate(labels, [1, 2, 3, 4]).pr_curve().plot(ax, label=None)
    assert [line.get_ydata()[0] for line in ax.lines if line.get_gid() == "guide"] == [0.5, 0.25]
    assert legend(ax) == ["No skill"]


def test_baseline_and_legend_can_be_left_out(e, ax):
    e.roc_curve().plot(ax, baseline=False, legend=False)
    assert len(ax.lines) == 1
    assert ax.get_legend() is None


def test_the_area_under_the_drawn_steps_is_the_average_precision(e, ax):
    x, y = e.pr_curve().plot(ax).lines[0].get_path().vertices.T
    assert ((np.diff(x) == 0) | (np.diff(y) == 0)).all()
    assert np.trapezoid(y, x) == pytest.approx(e.average_precision(), abs=1e-12)


@pytest.mark.parametrize("alpha", [7, 1000])
def test_a_tie_bends_with_the_croc_axis(alpha, ax):
    curve = rs.evaluate([0, 1, 0, 1, 0], [1, 1, 1, 2, 1]).croc_curve(alpha)
    x, y = curve.plot(ax).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(curve.area, abs=1e-3)


def test_a_tie_bends_with_a_log_axis(ax):
    x, y = rs.evaluate([0, 1], [1, 1]).roc_curve().plot(ax, log_x=True).lines[0].get_data()
    assert ax.get_xscale() == "log"
    assert np.interp(-1, np.log10(x[1:]), y[1:]) == pytest.approx(0.1, abs=1e-3)


def test_a_log_axis_keeps_earlier_curves_in_view(e, millions, ax):
    millions.roc_curve().plot(ax, log_x=True)
    e.roc_curve().plot(ax)
    assert ax.get_xlim()[0] == pytest.approx(1e-7)


@pytest.mark.parametrize("scale", ["linear", "log"])
@pytest.mark.parametrize("name", ["roc", "pr"])
def test_thinning_moves_no_ink_by_more_than_a_pixel(name, scale, millions, ax):
    curve = LINES[name](millions)
    if name == "roc":
        x, y, steps = curve.fpr, curve.tpr, "default"
    else:
        x, y = np.append(0, curve.recall), np.append(curve.precision[0], curve.precision)
        steps = "steps-pre"
    kept = curve.plot(ax).lines[0].get_data()
    assert len(kept[0]) < 20_000 < len(x) / 50
    full, thin = ink(x, y, scale, drawstyle=steps), ink(*kept, scale, drawstyle=steps)
    assert full.sum() > 1000
    assert not (full & ~binary_dilation(thin)).any()
    assert not (thin & ~binary_dilation(full)).any()


def test_thinning_keeps_a_spike():
    x, y = np.linspace(0, 1, 1_000_000), np.zeros(1_000_000)
    y[[654_321, 765_432]] = 1, -1
    assert {654_321, 765_432} < set(visible(x, y))


def test_lift_is_drawn_on_request(e, ax):
    curve = e.gains_curve()
    x, y = curve.plot(ax, lift=True).lines[0].get_data()
    assert np.interp(curve.fraction[1:], x, y) == pytest.approx(curve.lift[1:])
    assert ax.get_ylabel() == "Lift"


def test_the_cost_curve_marks_its_operating_point_and_range(ax):
    curve = rs.evaluate([0, 0, 0, 1, 0, 1, 1], [1, 1, 1, 1, 2, 2, 2]).cost_curve(cost_fn=2)
    _, point, span = (line for line in curve.plot(ax).lines if line.get_gid() != "guide")
    assert point.get_xydata().tolist() == [pytest.approx([0.6, 0.3])]
    assert span.get_xdata() == pytest.approx([3 / 11, 9 / 13])
    assert legend(curve.plot(Figure().add_subplot(), marks=False))[1:] == ["Flag none, or all"]


def test_a_band_shades_the_curve_before_it(e, ax):
    band = e.band("roc", level=0.9, draws=50)
    band.plot(e.roc_curve().plot(ax, color="red", label="new"))
    assert legend(ax) == ["new", "No skill", "90% confidence, for\nindependent rows"]
    assert sum(line.get_gid() != "guide" for line in ax.lines) == 1
    (shade,) = ax.collections
    assert shade.get_facecolor()[0, :3].tolist() == [1, 0, 0]
    assert set(shade.get_paths()[0].vertices[:, 1]) == {*band.low, *band.high}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_histogram_agrees_with_the_rows(shape, ax):
    labels, scores = sample(shape, 20_000)
    rs.evaluate(labels, scores).score_distribution().plot(ax)
    for label, line in enumerate(ax.lines):
        edges, own = line.get_xdata()[::2], scores[labels == label]
        expected = np.histogram(own.clip(edges[0], edges[-1]), edges)[0] / len(own)
        assert line.get_ydata()[1:-1:2] == pytest.approx(expected, abs=1e-9)


def test_evenly_spaced_scores_give_a_flat_histogram(ax):
    scores = np.arange(70).repeat(2) / 100
    rs.evaluate([0, 1] * 70, scores).score_distribution().plot(ax)
    assert np.ptp(ax.lines[0].get_ydata()[1:-1]) < 1e-12


def test_outliers_do_not_squeeze_the_histogram(ax):
    labels, scores = sample("margin", 5000)
    scores[:2] = 1e9, -np.inf
    rs.evaluate(labels, scores).score_distribution().plot(ax)
    assert -10 < ax.get_xlim()[0] < ax.get_xlim()[1] < 10
    assert "end bars" in ax.get_xlabel()


def test_the_matrix_puts_each_count_in_its_cell(ax):
    rs.Confusion(0.5, tp=1, fp=2000, fn=3, tn=8000).plot(ax, label="new", cmap="Greens")
    counts = {tuple(map(int, text.get_position())): text.get_text() for text in ax.texts[::2]}
    assert counts == {(0, 0): "1", (1, 0): "3", (0, 1): "2,000", (1, 1): "8,000"}
    assert [text.get_text() for text in ax.get_xticklabels()] == ["Flagged", "Not flagged"]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["Positive", "Negative"]
    assert ax.collections[0].get_array().tolist() == [[0.25, 0.75], [0.2, 0.8]]
    assert ax.get_title() == "new"


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("log_x", [False, True])
def test_awkward_data_draws_or_says_why_not(case, log_x):
    e = rs.evaluate(*AWKWARD[case])
    for result in RESULTS.values():
        ax = result(e).plot(Figure().add_subplot(), log_x=log_x)
        for axis in (ax.xaxis, ax.yaxis):
            assert np.isfinite(axis.get_majorticklocs()).all()
        assert ax.texts or np.isfinite(ax.lines[0].get_xydata()).all()


def test_an_undefined_curve_gives_the_reason(ax):
    rs.evaluate([0, 0], [0.1, 0.4]).roc_curve().plot(ax)
    assert ax.texts[0].get_text().replace("\n", " ") == "Not defined: there are no positives."


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (r"$\oops$ for $5", r"$\oops$ for $5"),
        (r"a\$b$", r"a\$b$"),
        ("_private", "_private"),
        ("<b>&", "&lt;b&gt;&amp;"),
        ("a\x1b[0m\n", r"a\x1b[0m\n"),
        ("été 日", r"été \u65e5"),
        ("a" * 10_000 + "_v2", "a" * 22 + "..." + "a" * 19 + "_v2"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("name", ["roc", "confusion"])
def test_labels_stay_text(name, label, expected, e, ax):
    assert f"{expected}</text>" in shown(RESULTS[name](e).plot(ax, label=label))


def test_a_fallback_font_supplies_its_glyphs():
    assert literal("⌖") == r"\u2316"
    with matplotlib.rc_context({"font.family": ["DejaVu Sans", "STIXGeneral"]}):
        assert literal("⌖") == "⌖"


def test_without_axes_it_makes_a_figure(e):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    ax = e.roc_curve().plot()
    assert pyplot.gca() is ax
    pyplot.close(ax.figure)
    assert legend(ax) == [f"AUC {e.roc_auc():.4f}", "No skill"]


@pytest.mark.parametrize(
    ("module", "call"), [("matplotlib", "roc_curve().plot()"), ("jinja2", "report('r.html')")]
)
def test_a_missing_library_names_the_extra(module, call, tmp_path):
    code = (
        f"import sys; sys.modules[{module!r}] = None\n"
        f"import rocstream as rs; rs.evaluate([0, 1], [0.1, 0.4]).{call}"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    last = run.stderr.splitlines()[-1]
    assert f"RocstreamError: Plots and reports need {module}" in last
    assert 'pip install ".[plot]"' in last
