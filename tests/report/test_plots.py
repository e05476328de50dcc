import inspect
import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import nearwise as nw
from nearwise import plots
from nearwise.report.canvas import _font_with

pytestmark = pytest.mark.brief_learning
FEATURES = ["heat", "line", "noise"]
OF_CLASSES = {"confusion_matrix", "mosaic", "roc", "precision_recall", "calibration"}
ARGUMENTS = {"effect": ["line"], "double_lift": ["heat"]}
NAMES = [
    name
    for name, function in inspect.getmembers(plots, inspect.isfunction)
    if function.__module__ == plots.__name__ and not name.startswith("_")
]


@pytest.fixture(scope="module")
def regressor(lots):
    return nw.KNNRegressor(features=FEATURES, validation="part").fit(lots.to_pandas(), "strength")


@pytest.fixture(scope="module")
def classifier(lots):
    return nw.KNNClassifier(features=FEATURES).fit(lots, "grade")


def texts_of(figure):
    figure.savefig(io.BytesIO(), format="png")
    return [text for text in figure.findobj(Text) if text.get_text()]


@pytest.mark.parametrize("name", NAMES)
def test_every_plot_draws_on_the_given_axes(name, regressor, classifier, lots):
    model = classifier if name in OF_CLASSES else regressor
    subject = model.explain(lots[:1]) if name == "neighborhood" else model
    subject = model.drift(lots.with_columns(heat=0.0)[FEATURES]) if name == "drift" else subject
    figure = Figure(figsize=(7, 3))
    untouched, ax = figure.subplots(1, 2)
    assert getattr(plots, name)(subject, *ARGUMENTS.get(name, ()), ax=ax) is figure
    assert any(each.has_data() for each in (ax, *ax.child_axes))
    assert not untouched.has_data()
    assert texts_of(figure)
    assert figure.get_size_inches().tolist() == [7, 3]


def test_the_dots_are_the_test_rows(regressor, lots):
    tests = lots.filter(lots["part"] == "test")
    for split in (None, "test"):
        dots = plots.actual_by_predicted(regressor, split).axes[0].lines[-1].get_xydata()
        np.testing.assert_allclose(dots.T, [regressor.predict(tests), tests["strength"]])


def test_the_profile_has_a_panel_for_each_column_on_one_scale(regressor, classifier):
    for model in (classifier, regressor):
        axes = plots.profile(model, {"noise": 0}).axes
        assert [ax.get_xlabel() for ax in axes] == FEATURES
        assert len({ax.get_ylim() for ax in axes}) == 1
    curve = regressor.profile({"noise": 0}).query("column == 'heat'")
    drawn = axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, curve[["value", "prediction"]].astype(float))
    assert bool(axes[0].patches) != curve["supported"].all()


def test_the_neighbourhood_plot_shows_the_votes():
    model = nw.KNNClassifier(3, scale="none", weights="distance")
    model.fit([[0.2], [0.3], [0.4], [0.8], [1.0]], list("BABAB"))
    ax = plots.neighborhood(model.explain([[0.0]])).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["B, 69%", "A, 31%"]
    dots = np.vstack([dots.get_offsets() for dots in ax.collections])
    np.testing.assert_allclose(sorted(dots.tolist()), [[0.2, 0], [0.3, 1], [0.4, 0]])


def test_awkward_text_is_drawn_as_it_is(odd_table, odd_names):
    model = nw.KNNClassifier().fit(odd_table, "</title><i>")
    with warnings.catch_warnings():
        warnings.filterwarnings("error" if _font_with("温") else "ignore", "Glyph")
        texts = texts_of(plots.effect(model, "温度")) + texts_of(plots.confusion_matrix(model))
        texts += texts_of(plots.profile(model))
    assert set(odd_names) <= {text.get_text() for text in texts}
    assert not any(text.get_parse_math() for text in texts if "$" in text.get_text())


def test_a_heavy_tail_stretches_the_axes_and_a_light_one_does_not():
    x = np.random.default_rng(0).normal(size=(500, 1))
    for y, scale in ((np.exp(2 * x[:, 0]), "asinh"), (x[:, 0], "linear")):
        ax = plots.actual_by_predicted(nw.KNNRegressor(5).fit(x, y)).axes[0]
        assert ax.get_yscale() == scale
        assert ax.get_ylim()[0] < y.min() < y.max() < ax.get_ylim()[1]
        assert len(ax.get_yticks()) >= 3


def test_mistakes_get_clear_errors(regressor, classifier):
    for call, message in [
        (lambda: plots.roc(regressor), "is for classification"),
        (lambda: plots.lift(classifier), "is for regression"),
        (lambda: plots.effect(regressor, "haet"), "Did you mean 'heat'"),
        (lambda: plots.actual_by_predicted(regressor, "tests"), "'validation', 'test'"),
        (lambda: plots.double_lift(regressor), "second model"),
        (lambda: plots.neighborhood(regressor), "model.explain"),
        (lambda: plots.mosaic([1, 2]), "nearwise model"),
        (lambda: plots.mosaic(nw.KNNClassifier()), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_showing_a_model_does_not_load_matplotlib():
    code = (
        "import sys, nearwise\n"
        "model = nearwise.KNNRegressor(1).fit([[0], [1], [3]], [0, 1, 2])\n"
        "assert 'Typical error' in model._repr_html_()\n"
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
