"""The report's figures, one at a time.

Each function takes a fitted estimator, and returns a matplotlib `Figure`. Every score and
prediction shown is of rows that took no part in learning. These keywords are common to all:

target : str, optional
    With several responses, which one. By default the first.
ax : matplotlib Axes, optional
    Where to draw. By default a new figure, which pyplot does not track: a notebook shows it, and
    ``savefig`` writes it. For a window, pass the axes of ``pyplot.subplots()``.

>>> from nearwise import KNNRegressor, plots
>>> model = KNNRegressor().fit([[x] for x in range(40)], [x * x for x in range(40)])
>>> plots.error_by_k(model).axes[0].get_ylabel()
'Typical error (RASE)'
"""

from typing import Any

import narwhals as nw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearwise.errors import InputError
from nearwise.model import TableModel
from nearwise.params import Task, invalid, is_whole
from nearwise.report import drift_figure, figures
from nearwise.report.blocks import Values
from nearwise.report.canvas import draw, with_arrays
from nearwise.report.profile import draw_profile

MAX_DOTS = 5_000  # a larger table is sampled


def error_by_k(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """Each split's error against k. The best k is ringed, and those as good are shaded."""
    return draw(figures.error_by_k, _chart(model, "error_curves", target), ax=ax)


def actual_by_predicted(
    model: Any, split: str | None = None, *, target: str | None = None, ax: Axes | None = None
) -> Figure:
    """A dot for each row that `evaluate` scores, or of a `split` of ``model.scores_``."""
    dots = _chart(model, "dots", target, "regression", size=MAX_DOTS, split=split)
    return draw(figures.actual_by_predicted, dots, ax=ax)


def residual_by_predicted(
    model: Any, split: str | None = None, *, target: str | None = None, ax: Axes | None = None
) -> Figure:
    """Actual less predicted, for the rows of `actual_by_predicted`."""
    dots = _chart(model, "dots", target, "regression", size=MAX_DOTS, split=split)
    return draw(figures.residual_by_predicted, dots, ax=ax)


def pull_to_middle(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """Mean outcomes and predictions of each tenth of the rows, sorted by outcome."""
    return draw(figures.outcome_slices, _chart(model, "slices", target, "regression"), ax=ax)


def residuals_in_order(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """Residuals along the `time` column, or else along the rows, counted from 1."""
    residuals = _chart(model, "residuals", target, "regression", size=MAX_DOTS)
    return draw(figures.residuals_in_order, residuals, ax=ax)


def coverage(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """How often intervals, or sets of classes, held the truth at several levels."""
    return draw(figures.coverage, _chart(model, "coverage", target), ax=ax)


def lift(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """Actual and predicted means, or rates, by decile of the prediction."""
    bands = _chart(model, "totals", target, "regression")["lift"]
    return draw(figures.lift, bands, _exposure(model), ax=ax)


def double_lift(
    model: Any, current: Any = None, *, target: str | None = None, ax: Axes | None = None
) -> Figure:
    """Two models against the truth, by decile of their ratio.

    `current` is a column's name or (rows,) predictions, as for ``model.compare``. By default it
    is the offset, or for an automatic model the textbook one.
    Only test rows judge `current` fairly.
    """
    fitted = _fitted(model, "regression")
    if current is not None:
        bands = _columns(fitted.compare(current, None, None, None, target)[1])
        double = {"rival": "Current model", "bands": bands}
    elif not (double := with_arrays(fitted.chart("double_lift", target))):
        raise InputError("A double lift needs a second model. Pass its predictions as current.")
    return draw(figures.double_lift, double, _exposure(model), ax=ax)


def actual_over_expected(
    model: Any, by: Any = None, *, target: str | None = None, ax: Axes | None = None
) -> Figure:
    """``model.actual_over_expected(by=by)``, with two standard errors each way."""
    table = _fitted(model, "regression").actual_over_expected(None, None, None, by, target)
    return draw(figures.actual_over_expected, _columns(table), ax=ax)


def confusion_matrix(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """Rows by actual and predicted class. Past 30 classes, the rarest are shown as one."""
    return draw(figures.confusion, _chart(model, "confusion", target, "classification"), ax=ax)


def mosaic(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """A bar for each actual class, as thick as it is common, divided by what was predicted."""
    return draw(figures.mosaic, _chart(model, "confusion", target, "classification"), ax=ax)


def roc(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """The ROC curve of the positive class, or of each of three or more against the rest."""
    return draw(figures.roc, _chart(model, "rankings", target, "classification"), ax=ax)


def precision_recall(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """Precision against recall, for the classes of `roc`."""
    return draw(
        figures.precision_recall, _chart(model, "rankings", target, "classification"), ax=ax
    )


def calibration(model: Any, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """Stated probabilities against how often they came true, with 95% intervals."""
    return draw(figures.calibration, _chart(model, "calibration", target, "classification"), ax=ax)


def importance(
    model: Any, most: int = 15, *, target: str | None = None, ax: Axes | None = None
) -> Figure:
    """The rise in loss when each of the top `most` columns is shuffled."""
    if not (is_whole(most) and most >= 1):
        raise invalid("most", most, "a whole number from 1 up")
    return draw(figures.importance, _chart(model, "importance", target), most, ax=ax)


def effect(model: Any, column: str, *, target: str | None = None, ax: Axes | None = None) -> Figure:
    """The mean prediction when 100 training rows are all given one value of `column`."""
    return draw(figures.effect, _chart(model, "effect", target, column=column), ax=ax)


def profile(
    model: Any,
    case: Any = None,
    *,
    target: str | None = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Figure:
    """``model.profile(case)``: a panel for each column, on one scale. Grey has no data nearby.

    `case` may be a row of ``model.optimize()``. An `ax` is divided among the panels.
    """
    return draw_profile(_fitted(model).profile_view(case, target, level, nearest=0), ax)


def neighborhood(explanation: Any, position: int = 0, *, ax: Axes | None = None) -> Figure:
    """One prediction among its neighbours: outcome against distance, with weight as area.

    `explanation` comes from ``model.explain``, and `position` counts its rows from 0.
    """
    return draw(figures.neighborhood, TableModel.neighborhood_chart(explanation, position), ax=ax)


def drift(report: Any, *, ax: Axes | None = None) -> Figure:
    """Each changed column's effect on predictions. `report` comes from ``model.drift``."""
    if not hasattr(report, "drifted"):
        raise InputError(f"This plot takes model.drift(X), but got a {type(report).__name__}.")
    return draw(drift_figure.drift, report.to_dict(), ax=ax)


def _fitted(model: Any, task: Task | None = None) -> TableModel:
    if not hasattr(type(model), "_model"):
        raise InputError(f"The plots take a nearwise model, but got a {type(model).__name__}.")
    fitted = model._model
    if task not in (None, fitted.params.task):
        raise InputError(f"This plot is for {task}, but the model is for {fitted.params.task}.")
    return fitted


def _chart(
    model: Any, name: str, target: str | None, task: Task | None = None, **options: Any
) -> Any:
    if not (chart := _fitted(model, task).chart(name, target, **options)):
        raise InputError("There are too few rows to draw this plot from. Add more.")
    return with_arrays(chart)


def _exposure(model: Any) -> str:
    return _fitted(model).schema.roles.get("exposure", "")


def _columns(table: Any) -> Values:
    columns = nw.from_native(table, eager_only=True).iter_columns()
    return {column.name: np.asarray(column.to_numpy()) for column in columns}
