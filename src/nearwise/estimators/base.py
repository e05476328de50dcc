"""The estimators' methods, each of which documents one of `TableModel`'s and calls it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state

from nearwise.errors import InputError
from nearwise.estimators.documenting import DEFAULT, methods_documented
from nearwise.model import TableModel
from nearwise.params import Params, Task, invalid, is_whole, one_of
from nearwise.sparse_model import SparseModel

if TYPE_CHECKING:
    from nearwise.model import Audit, DriftReport, Explanation

_COMPUTED_ON_USE = ("scores_", "training_predictions_", "feature_importances_", "_model")
_ONLY_IN_SCIKIT_LEARN = {
    "metric_params": "use p for a power and feature_weights for columns' weights; "
    "metric='mahalanobis' estimates its own covariance",
}


@methods_documented
@dataclass(repr=False, eq=False)
class BaseKNN(BaseEstimator):
    """What the four estimators share."""

    _task: ClassVar[Task]
    _automatic: ClassVar[bool] = False

    n_neighbors: int | str = DEFAULT
    _: KW_ONLY
    max_neighbors: int | str = DEFAULT
    weights: Any = DEFAULT
    loss: str = DEFAULT
    scale: str = DEFAULT
    metric: str = DEFAULT
    p: float = DEFAULT
    feature_weights: Any = DEFAULT
    features: Any = DEFAULT
    exclude: Any = DEFAULT
    categorical: Any = DEFAULT
    free_text: Any = DEFAULT
    as_number: Any = DEFAULT
    location: Any = DEFAULT
    missing: Any = DEFAULT
    not_missing: Any = DEFAULT
    id: Any = DEFAULT
    by: str | int | None = DEFAULT
    time: Any = DEFAULT
    within: dict[str, float] | None = DEFAULT
    ties: str = DEFAULT
    validation: Any = DEFAULT
    refit: bool = DEFAULT
    copies: str = DEFAULT
    random_state: Any = DEFAULT
    n_jobs: int | None = DEFAULT
    device: str = DEFAULT
    algorithm: str = "auto"
    leaf_size: int = 30

    def __new__(cls, *_: Any, **params: Any) -> Self:
        _refuse_absent(params)
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        """Change settings, as scikit-learn's searches do. They take effect at the next `fit`.

        Parameters
        ----------
        params : values by name
            Any of the constructor's.

        Returns
        -------
        self
        """
        _refuse_absent(params)
        return super().set_params(**params)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
            An array, or a pandas, polars or Arrow table, of numbers, text, booleans and dates, any
            of which may be missing. A Dask dataframe stays on its cluster: see docs/scale.md.
        y : array of shape (n_samples,) or (n_samples, n_targets), or names of columns of X
            Each target gets its own model. Rows where it is missing are left out.
        sample_weight : array of shape (n_samples,), or the name of a column of X, optional
            Weights each row's vote and its part in every score. A row of weight 0 is absent.
        groups : array of shape (n_samples,), or the name of a column of X, optional
            In validation, a row's neighbours never come from its own group.

        Returns
        -------
        self
        """
        given = self.get_params(deep=False) | {"weight": sample_weight, "group": groups}
        one_of("algorithm", given.pop("algorithm"), ("auto", "ball_tree", "kd_tree", "brute"))
        if not is_whole(given.pop("leaf_size")) or self.leaf_size < 1:
            raise invalid("leaf_size", self.leaf_size, "a whole number from 1 up")
        if self.weights is None:  # as scikit-learn reads it
            given["weights"] = "uniform"
        if not is_whole(self.random_state):
            given["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        params = Params.given(self._task, self._automatic, given)
        self._fitted = SparseModel.fit(X, y, params) or TableModel.fit(X, y, params)
        return self

    def add_rows(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        repeats: bool = False,
    ) -> Self:
        """Make more rows neighbours, without learning again. A notice says when a refit is due.

        k, a learned distance and the calibration stay as they are: see docs/in-use.md. After an
        error, the model is as it was.

        Parameters
        ----------
        sample_weight : array of shape (n_rows,), or the name of a column of X, optional
            On the scale of the training weights. By default the column that held those.
        groups : array of shape (n_rows,), or the name of a column of X, optional
            If training had groups. By default the column that held those.
        repeats : bool, default False
            Whether to add even those rows that the model already holds.

        Returns
        -------
        self

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> model = KNNRegressor(1).fit([[1], [2], [6]], [10, 20, 60])
        >>> model.add_rows([[4]], [40]).predict([[3.9]]).tolist()
        [40.0]
        """
        self._fitted = self._model.add_rows(X, y, sample_weight, groups, repeats)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict every row of X.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_targets)
            Amounts or labels. A Dask dataframe gives a lazy Dask series.
        """
        return self._predictor.predict(X)

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        target: str | None = None,
    ) -> Any:
        """Find exactly k neighbours of each row, ordered by (distance, row).

        Parameters
        ----------
        X : array or table of shape (n_rows, n_features), optional
            By default the training table, where no row is its own neighbour.
        n_neighbors : int, default `n_neighbors_`
            How many to find.
        return_distance : bool, default True
            Whether to return the distances too.

        Returns
        -------
        distances : array of shape (n_rows, k)
            Only with `return_distance`.
        rows : array of shape (n_rows, k)
            Positions in the training table.
        """
        distances, rows = self._predictor.kneighbors(X, n_neighbors, target)
        return (distances, rows) if return_distance else rows

    def evaluate(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> dict[str, Any]:
        """Score the model as new rows would.

        Parameters
        ----------
        X : array or table of shape (n_rows, n_features), optional
            The rows to score. Any training rows among them are predicted out of fold. By default
            the test rows if any were marked, and otherwise the training rows, by nested
            cross-validation.

        Returns
        -------
        dict
            The scores by name; with several targets, one such dict by target. New rows also get
            their `bias`, the `coverage` of 90% intervals or sets, and the scores that validation
            led one to expect, such as `expected_rase`. The first such call may refit five times.
        """
        scores = self._model.evaluate(X, y, sample_weight)
        return scores if len(scores) > 1 else scores.popitem()[1]

    def describe(self) -> dict[str, Any]:
        """Sum up the fit, as ``nearwise fit --json`` prints it and the report shows it.

        Returns
        -------
        dict
            Plain values: what was done with each of the `columns`, the `scores` beside the
            `baseline`'s, the scores `by_k`, and the `remarks` on them. With several targets, their
            results are a list under `targets`.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> summary = KNNRegressor(2).fit([[x] for x in range(40)], range(40)).describe()
        >>> summary["columns"], summary["beats_baseline"]
        ({'x0': 'number, standardised', 'y': 'target'}, True)
        """
        return self._model.describe()

    def leaks(self) -> Any:
        """Look for what would flatter the scores: time order, repeated IDs and giveaway columns.

        Returns
        -------
        table
            A row per finding: its `kind`, `column`, the `remedy` to pass, and a `message`. With
            several targets, `target` comes first.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> KNNRegressor(5).fit(X, 2 * X[:, 1]).leaks().select("kind", "column", "remedy").rows()
        [('giveaway', 'x1', "exclude=['x1']")]
        """
        return self._model.leaks()

    def explain(
        self,
        X: Any = None,
        *,
        rows: Any = None,
        target: str | None = None,
        max_listed: int | None = None,
        without: Any = None,
        changes: Any = None,
    ) -> "Explanation":
        """Show the neighbours behind each prediction, and whether to trust it.

        Parameters
        ----------
        X : array or table of shape (n_rows, n_features), optional
            By default the training table, with each row left out of its own prediction.
        rows : int, list of int, or boolean array of shape (n_rows,), optional
            Which rows to explain, by position from 0. By default all.
        max_listed : int, default k + 50
            Rows to list for each query. The others share a line, so the weights still add up.
        without : ID or list of IDs, optional
            Training rows to strike out, so that the next nearest take their place. If the model
            has no `id`, their positions from 0.
        changes : dict, optional
            Values by column, to ask what if the rows had these in place of their own.

        Returns
        -------
        Explanation
            It prints as sentences, and has the tables `neighbors`, `adjustments`, `checks` and
            `what_if`.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> model = KNNRegressor(3, weights="distance", scale="none")
        >>> why = model.fit([[0.1], [0.2], [0.4]], [200, 20, 21]).explain([[0.0]])
        >>> why.neighbors["weight"].round(2).to_list()
        [0.57, 0.29, 0.14]
        >>> why.checks["dominated"].to_list(), why.checks["influential_row"].to_list()
        ([True], [0])
        """
        return self._model.explain(X, rows, target, max_listed, without=without, changes=changes)

    def sheet(
        self,
        path: str | os.PathLike[str],
        X: Any = None,
        *,
        rows: Any = None,
        target: str | None = None,
        level: float = 0.9,
        without: Any = None,
        changes: Any = None,
        labels: Any = None,
    ) -> None:
        """Write a page for each case, with its estimate, its comparables and the three checks.

        Parameters
        ----------
        path : str or path
            The file to write, whose name ends in .html or .xlsx.
        X : array or table of shape (n_rows, n_features), optional
            By default the training table, with each row left out of its own prediction.
        rows : int, list of int, or boolean array of shape (n_rows,), optional
            Which rows, by position from 0. By default all, up to 200.
        target : str, optional
            With several targets, which one. By default each.
        without : ID or list of IDs, optional
            Training rows to strike out, as for `explain`.
        changes : dict, optional
            Values by column, to ask what if the rows had these in place of their own.
        labels : dict, optional
            The words to show for a column's name or a code: `{"kind": "Home", "kind:h": "house"}`.
        """
        from nearwise.io.files import check_outputs, replacing
        from nearwise.report.sheet import sheet_bytes, sheet_kind

        check_outputs([path], [])
        asked = {"rows": rows, "target": target, "without": without, "changes": changes}
        content = sheet_bytes(self._model, X, sheet_kind(path), level=level, labels=labels, **asked)
        with replacing(path) as file:
            file.write(content)

    def audit(self, *, target: str | None = None) -> "Audit":
        """Look through the training table for doubtful outcomes and predictor outliers.

        It changes neither the table nor the model. docs/trust.md explains the scores and flags.

        Returns
        -------
        Audit
            It prints as sentences, and has the tables `rows`, `columns`, `duplicates` and `review`.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X, y = [[x] for x in range(40)], [10 + x % 3 for x in range(40)]
        >>> y[7] = 20
        >>> review = KNNRegressor(5).fit(X, y).audit().review
        >>> review.select("row", "problem").rows()
        [(7, 'extreme response')]
        """
        return self._model.audit(target)

    def drift(
        self, X: Any, y: Any = None, *, target: str | None = None, ignore: Any = ()
    ) -> "DriftReport":
        """Find the columns of new rows that have shifted, frozen, changed units or gained gaps.

        With outcomes, it also gives the bias, the coverage, and the score beside the expected one.

        Parameters
        ----------
        target : str, optional
            With several targets, the only one whose outcomes to judge. By default each.
        ignore : column name or list of them, optional
            Columns that are expected to change, such as a month's name.

        Returns
        -------
        DriftReport
            It prints as sentences, and has `drifted`, the table `columns`, and `outcomes`.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X = np.random.default_rng(0).normal(size=(400, 2))
        >>> found = KNNRegressor(5).fit(X[:200], X[:200, 1]).drift(X[200:] * [1, 1000])
        >>> found.columns.select("column", "shifted", "kind").rows()
        [('x1', True, 'units'), ('x0', False, '')]
        """
        return self._model.drift([X], y, target, [ignore] if isinstance(ignore, str) else ignore)

    def data_value(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        target: str | None = None,
        depth: int | str = "auto",
    ) -> Any:
        """Find each training row's KNN-Shapley value. A row with a negative one does harm.

        Parameters
        ----------
        X : array or table of shape (n_rows, n_features), optional
            The rows whose predictions count. By default each training row, from the others.
        depth : int, "all" or "auto", default "auto"
            How many of each row's nearest neighbours are valued. "all" is exact; "auto" is too,
            up to 25 million pairs of rows.

        Returns
        -------
        table
            In training order: `row`, `id` (if any), `outcome` and `value`.

        References
        ----------
        Jia et al. (2019), Efficient task-specific data valuation for nearest neighbor algorithms.

        Examples
        --------
        >>> from nearwise import KNNClassifier
        >>> model = KNNClassifier(1).fit([[1], [2], [3]], ["a", "b", "a"])
        >>> model.data_value([[0]], ["a"])["value"].round(3).to_list()
        [0.833, -0.167, 0.333]
        """
        return self._model.data_value(X, y, sample_weight, target, depth)

    def relativities(self, target: str | None = None) -> Any:
        """Tabulate each column's effect: how the average prediction changes with its value.

        Returns
        -------
        table
            A line for each `column` and `value`. `effect` compares it with the column's commonest
            value, and `effect_is` a factor, a difference or an odds ratio. `average` is the mean
            prediction when rows are given that value, and `rows` and `exposure` are its size.
        """
        return self._model.relativities(target)

    def permutation_importance(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        target: str | None = None,
        repeats: int | str = "auto",
        max_rows: int = 3_000,
    ) -> Any:
        """Measure how much the model's loss rises when each column is shuffled.

        Parameters
        ----------
        X : array or table of shape (n_rows, n_features), optional
            The rows to score. By default the training rows, out of fold.
        repeats : int or "auto", default "auto"
            Shuffles of each column. "auto" is as many as make 3,000 shuffled rows, up to 5.
        max_rows : int, default 3000
            A larger table is sampled.

        Returns
        -------
        table
            The most important first: `column`, `importance`, its `standard_error`, and `relative`,
            the importance over the loss without shuffling.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> KNNRegressor(5).fit(X, X[:, 1]).permutation_importance()["column"].to_list()
        ['x1', 'x0']
        """
        return self._model.permutation_importance(
            X, y, sample_weight, target, repeats=repeats, max_rows=max_rows
        )

    def stress_test(
        self,
        *,
        target: str | None = None,
        levels: Sequence[float] = (0.0, 0.05, 0.1, 0.2),
        max_rows: int = 5_000,
        relearn: bool = True,
    ) -> Any:
        """Score the model, and textbook rules, as noise is added to a copy of the training table.

        Parameters
        ----------
        levels : list of float, default (0, 0.05, 0.1, 0.2)
            The shares of the rows to give a wrong label, an extreme outcome or an extreme cell.
            "labels" swaps in another class or row's amount, "responses" adds 5 to 15 quartile
            spreads, and "predictors" adds 50 to 150 to one cell.
        max_rows : int, default 5000
            A larger table is sampled.
        relearn : bool, default True
            Whether to fit this model afresh on each spoiled table, up to 65 times in all. Without,
            only the textbook rules are scored.

        Returns
        -------
        table
            A row per `problem`, `level`, `scale`, `k`, `weights` and `summary`, with `rase` and
            `mae`, or `misclassification` and `brier`. This model's rows have the scale "model".

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X = np.random.default_rng(0).normal(size=(100, 2))
        >>> table = KNNRegressor(5).fit(X, X[:, 1]).stress_test(levels=[0.1])
        >>> table.filter(scale="model")["problem"].to_list()
        ['labels', 'responses', 'predictors']
        """
        return self._model.stress_test(target, levels=levels, max_rows=max_rows, relearn=relearn)

    def profile(self, case: Any = None, *, target: str | None = None, level: float = 0.9) -> Any:
        """Predict one case as each column moves in turn, with the others held still.

        Parameters
        ----------
        case : dict, or table or array of one row, optional
            A column that it lacks gets its median or its commonest level.

        Returns
        -------
        table
            A row per `column` and `value`: the `prediction`, its `lower` and `upper` bounds or
            each class's probability, and whether real rows are near enough (`supported`).

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X = np.random.default_rng(0).integers(0, 3, size=(200, 2))
        >>> table = KNNRegressor(5).fit(X, X[:, 0] * X[:, 1]).profile({"x1": 2})
        >>> table.filter(column="x0").select("value", "prediction").rows()
        [(0.0, 0.0), (1.0, 2.0), (2.0, 4.0)]
        """
        return self._model.profile(case, target, level)

    def optimize(
        self,
        goal: Any = None,
        fixed: Any = None,
        *,
        lower: float | None = None,
        upper: float | None = None,
        of: Any = None,
        target: str | None = None,
        count: int = 5,
        level: float = 0.9,
        page: str | os.PathLike[str] | None = None,
    ) -> Any:
        """Find the best settings, among those that the data support.

        Parameters
        ----------
        goal : "max", "min", a number or a class, default "max"
            The highest, the lowest or a wanted prediction, or the best chance of a class.
        fixed : dict, optional
            The values of the columns that may not move.
        lower : float, optional
            In place of a goal, a lower limit to have the least chance of missing.
        upper : float, optional
            Likewise an upper limit. Give either or both.
        of : class, optional
            Whose probability the goal is about. Of two classes, by default the positive one.
        count : int, default 5
            The most answers to give. Each differs clearly from those before it.
        page : str or path, optional
            An HTML file to write as well, which shows a colleague the answers and what backs them.

        Returns
        -------
        table
            The best first: each column's setting, and then what `profile` gives for them.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X = np.random.default_rng(0).integers(0, 5, size=(500, 2))
        >>> model = KNNRegressor(5).fit(X, abs(X[:, 0] - X[:, 1]))
        >>> model.optimize("min", fixed={"x1": 3}).select("x0", "x1", "prediction").row(0)
        (3.0, 3.0, 0.0)
        """
        asked = {"goal": goal, "fixed": fixed, "lower": lower, "upper": upper, "of": of}
        asked |= {"target": target, "count": count, "level": level}
        best = self._model.optimize(**asked)
        if page is not None:
            from nearwise.report.settings import write_settings

            write_settings(self._model, best, asked, page)
        return best

    def report(
        self,
        path: str | os.PathLike[str],
        rows: bool = True,
        *,
        current: Any = None,
        segments: Any = (),
    ) -> None:
        """Write one HTML page about the model, which works offline and prints well.

        Parameters
        ----------
        path : str or path
            The file to write.
        rows : bool, default True
            If False, the page shows no individual record: no flagged row, no neighbour, and no dot
            that stands for a single row.
        current : column name or array of shape (n_samples,), optional
            For a regression, another model's predictions of the training table's rows. It is
            compared only on rows marked as test rows, which neither model may have learned from.
        segments : column name, array of shape (n_samples,), table, or a list of those, optional
            For a regression, columns by which to set actual against expected totals.
        """
        from nearwise.io.files import check_outputs
        from nearwise.report import write_report

        check_outputs([path], [])
        if not isinstance(segments, list | tuple) or len(segments) == self._model.n_rows:
            segments = [segments]
        named = [(f"segment {n}", each) for n, each in enumerate(segments, 1) if each is not None]
        if (current is not None or named) and self._task != "regression":
            raise InputError("current and segments compare amounts, but this model classifies.")
        write_report(self._model, path, rows, current, named)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `nearwise.load` opens. It holds the training rows.

        Intervals or sets are calibrated first, unless they have been, so that they are quick later.

        Parameters
        ----------
        path : str or path
            The file to write; a folder for a model that was fitted on Dask.
        """
        self._model.save(path)

    @property
    def n_neighbors_(self) -> Any:
        ks = self._predictor.n_neighbors
        return ks[0] if len(set(ks)) == 1 else np.array(ks)

    @property
    def scores_(self) -> Any:
        return self._predictor.scores_by_k()

    @property
    def training_predictions_(self) -> np.ndarray:
        return self._model.training_predictions()

    @property
    def n_features_in_(self) -> int:
        return self._predictor.n_inputs

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self._predictor.input_names) is None:
            raise AttributeError("The training table had no column names.")
        return np.array(names, dtype=object)

    @property
    def _model(self) -> TableModel:
        model = self._predictor
        return model.dense if isinstance(model, SparseModel) else model

    @property
    def _predictor(self) -> TableModel | SparseModel:
        """The model, for whatever a wide sparse matrix need not be made dense for."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model file, which later releases open, and no inner class."""
        state = dict(vars(self))
        if self.__sklearn_is_fitted__():
            state["_fitted"] = self._fitted.dumps()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self.__sklearn_is_fitted__():
            kind = SparseModel if "sparse" in state["_fitted"] else TableModel
            self._fitted = kind.loads(state["_fitted"])

    def __dir__(self) -> list[str]:
        """scikit-learn's diagram reads every attribute that is listed, so the costly are not."""
        names = (name for name in object.__dir__(self) if name not in _COMPUTED_ON_USE)
        return [name for name in names if hasattr(self, name)]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """What a notebook shows: scikit-learn's diagram, under a summary once fitted."""
        bundle = super()._repr_mimebundle_(**options)
        model = vars(self).get("_fitted")
        if "text/html" in bundle and isinstance(model, TableModel) and not model.is_partitioned:
            from nearwise.report.notebook import display

            bundle["text/html"] = display(model, type(self).__name__) + bundle["text/html"]
        return bundle

    def _repr_html_(self) -> str | None:
        return self._repr_mimebundle_().get("text/html")


@methods_documented
@dataclass(repr=False, eq=False, kw_only=True)
class BaseRegressor(RegressorMixin, BaseKNN):
    """What the two regressors add."""

    _task = "regression"

    summary: str = DEFAULT
    power: float = DEFAULT
    exposure: str | int | None = DEFAULT
    offset: str | int | None = DEFAULT
    credibility: float | str = DEFAULT
    cap: float | None = DEFAULT

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score `predict(X)` as scikit-learn does, even if X has training rows.

        Parameters
        ----------
        sample_weight : array of shape (n_rows,), or the name of a column of X, optional
            Each row's weight. By default all count the same.

        Returns
        -------
        float
            R², over the rows that have an outcome.
        """
        actual, predicted, weights = self._predictor.truths_and_predictions(X, y, sample_weight)
        return float(r2_score(actual, predicted, sample_weight=weights))

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Give each row conformal bounds that hold its outcome with probability about `level`.

        They are narrow where the neighbours' outcomes agree, and lopsided where those are skewed.
        The first call calibrates them on out-of-fold predictions, which refits up to five times.

        Returns
        -------
        array of shape (n_rows, 2) or (n_rows, n_targets, 2)
            Lower and upper bounds. With too few training rows for the level they are infinite.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> random = np.random.default_rng(0)
        >>> X = random.uniform(size=(2000, 1))
        >>> y = random.normal(scale=X[:, 0])
        >>> quiet, noisy = np.diff(KNNRegressor(30).fit(X, y).predict_interval([[0.1], [0.9]]))
        >>> bool(noisy[0] > 5 * quiet[0])
        True
        """
        return self._model.predict_interval(X, level)

    def predict_quantile(self, X: Any, q: Any) -> np.ndarray:
        """Give each row the amount that its outcome stays under with probability about `q`.

        Parameters
        ----------
        q : float between 0 and 1, or a list of them
            Quantiles never cross, and 0.05 and 0.95 give the 90% interval.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, len(q))
            With several targets, their axis comes second.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X = np.arange(200.0)[:, None]
        >>> KNNRegressor(5).fit(X, X[:, 0] % 7).predict_quantile(X[:3], [0.1, 0.5, 0.9]).shape
        (3, 3)
        """
        return self._model.predict_quantile(X, q)

    def predict_out_of_spec(
        self, X: Any, lower: float | None = None, upper: float | None = None
    ) -> np.ndarray:
        """Give each row the calibrated probability of an outcome past a specification limit.

        Parameters
        ----------
        lower : float, optional
            The lower limit. An outcome exactly on a limit is within specification.
        upper : float, optional
            The upper limit. Give either or both.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_targets)

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> X = np.linspace(0, 10, 500)[:, None]
        >>> y = np.random.default_rng(0).normal(X[:, 0])
        >>> KNNRegressor(25).fit(X, y).predict_out_of_spec([[1], [9]], lower=5).round(1)
        array([1., 0.])
        """
        return self._model.predict_out_of_spec(X, lower, upper)

    def actual_over_expected(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        by: Any = None,
        target: str | None = None,
    ) -> Any:
        """Set the actual totals against the predicted ones, band by band.

        Parameters
        ----------
        X : array or table of shape (n_rows, n_features), optional
            The rows to judge. By default those of `evaluate`.
        by : column name or array of shape (n_rows,), optional
            Any column, predictor or not. By default, deciles of the predicted rate.

        Returns
        -------
        table
            A row per band: `rows`, `exposure`, `actual`, `expected`, `actual_over_expected` and its
            `standard_error`.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> model = KNNRegressor(1).fit([[0], [1], [5], [6]], [1, 3, 10, 10])
        >>> table = model.actual_over_expected(by=["a", "b", "b", "b"])
        >>> table["actual_over_expected"].round(2).to_list()
        [0.33, 1.1]
        """
        return self._model.actual_over_expected(X, y, sample_weight, by, target)

    def compare(
        self,
        current: Any,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        target: str | None = None,
    ) -> tuple[dict[str, float], Any]:
        """Score another model on the rows that `evaluate` uses, and set it against this one.

        The rows must be new to both models: those of a new X, or those marked as test rows. On
        training rows the figures flatter a model that was fitted on them, and a notice says so.

        Parameters
        ----------
        current : column name or array of shape (n_rows,)
            The other model's predictions of the target or, with an exposure, of its rate.
        X : array or table of shape (n_rows, n_features), optional
            The rows to judge. By default those of `evaluate`.

        Returns
        -------
        scores : dict
            The other model's, named as `evaluate` names this one's. `excess_loss` is its mean loss
            less this one's, and `excess_loss_se` the paired standard error of that.
        double_lift : table
            Both models' totals by decile of this one's prediction over the other's.
        """
        return self._model.compare(current, X, y, sample_weight, target)


@methods_documented
@dataclass(repr=False, eq=False, kw_only=True)
class BaseClassifier(ClassifierMixin, BaseKNN):
    """What the two classifiers add."""

    _task = "classification"

    class_weight: Any = DEFAULT
    costs: Any = DEFAULT
    threshold: float | None = DEFAULT
    positive: Any = DEFAULT
    order: Any = DEFAULT

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score `predict(X)` as scikit-learn does, even if X has training rows.

        Parameters
        ----------
        sample_weight : array of shape (n_rows,), or the name of a column of X, optional
            Each row's weight. By default all count the same.

        Returns
        -------
        float
            Of the rows that have an outcome, the share with every target right.
        """
        actual, predicted, weights = self._predictor.truths_and_predictions(X, y, sample_weight)
        return float(np.average((actual == predicted).all(axis=1), weights=weights))

    def predict_proba(self, X: Any) -> Any:
        """Give each row the probability of each class.

        Returns
        -------
        array of shape (n_rows, n_classes)
            Ordered as `classes_`; a list of such arrays for several targets.
        """
        return _one_or_all(self._predictor.predict_proba(X))

    def predict_set(self, X: Any, level: float = 0.9) -> Any:
        """Give each row a conformal set that holds its class with probability `level` or more.

        A set always holds the prediction, covers each class that has enough rows, and has no gap in
        an order. The first call calibrates them on out-of-fold predictions.

        Returns
        -------
        boolean array of shape (n_rows, n_classes)
            Ordered as `classes_`; a list of such arrays for several targets.

        Examples
        --------
        >>> from nearwise import KNNClassifier
        >>> X = np.linspace(-3, 3, 1000)[:, None]
        >>> y = np.where(np.random.default_rng(0).normal(X[:, 0]) > 0, "pass", "fail")
        >>> KNNClassifier(50).fit(X, y).predict_set([[-3], [0], [3]], level=0.97).tolist()
        [[True, False], [True, True], [False, True]]
        """
        return _one_or_all(self._model.predict_set(X, level))

    @property
    def classes_(self) -> Any:
        return _one_or_all([np.array(response.classes) for response in self._predictor.responses])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Automatic(BaseKNN):
    """What the two automatic models add."""

    _automatic = True

    monotonic_cst: Any = DEFAULT

    @property
    def feature_importances_(self) -> np.ndarray:
        return self._model.distance_shares()


def _one_or_all(results: list[Any]) -> Any:
    return results if len(results) > 1 else results[0]


def _refuse_absent(names: Iterable[str]) -> None:
    for name in names:
        if reason := _ONLY_IN_SCIKIT_LEARN.get(name):
            raise InputError(
                f"nearwise has no setting {name!r}: {reason}. "
                "Remove it, from any parameter grid too."
            )
