"""What the four estimators share. Dataclasses write the constructors that scikit-learn inspects."""

import os
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_dask_dataframe
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from nearwise.errors import InputError, unknown_name
from nearwise.estimators import arguments, distributed
from nearwise.fitting.layout import Layout
from nearwise.fitting.responses import Decision
from nearwise.fitting.table import fit_table
from nearwise.model import file
from nearwise.model.cases import Response
from nearwise.model.fitset import FitSet, Queries
from nearwise.model.nearest import nearest_rows
from nearwise.model.settings import Settings, Task, is_whole, settings_from
from nearwise.scoring import evaluation
from nearwise.scoring.metrics import measure
from nearwise.scoring.new_rows import NewRows
from nearwise.scoring.scores import score_table
from nearwise.space.frame import Frame, result_table


@dataclass(repr=False, eq=False)
class NeighborModel(BaseEstimator):
    """Settings in, a `FitSet` out, and the methods that read it."""

    _task: ClassVar[Task]
    _automatic: ClassVar[bool] = False

    n_neighbors: int | str = "auto"
    _: KW_ONLY
    max_neighbors: int | str = 30
    weights: Any = "uniform"
    scale: str = "standard"
    metric: str = "euclidean"
    p: float = 2
    feature_weights: Any = None
    features: Any = None
    categorical: Any = None
    id: Any = None
    by: str | int | None = None
    time: Any = None
    ties: str = "share"
    validation: Any = "loo"
    refit: bool = False
    copies: str = "auto"
    random_state: Any = 0
    n_jobs: int | None = None
    device: str = "cpu"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : array, or pandas, polars or Arrow table, of shape (rows, columns)
            Numbers, text, booleans and dates, any of which may be missing. A Dask dataframe
            stays on its cluster, as docs/scale.md describes.
        y : (rows,) or (rows, responses), or the name or names of columns of X
            Each response gets its own k. Rows where it is missing are left out.
        sample_weight : (rows,), or the name of a column of X, optional
            Weights each row's vote and its part in every score. A row of weight 0 is absent.
        groups : (rows,), or the name of a column of X, optional
            In validation, a row's neighbours never come from its own group.
        """
        roles = {"weight": sample_weight, "group": groups}
        roles |= {r: getattr(self, r, None) for r in ("id", "by", "time", "exposure", "offset")}
        layout = Layout(self.features, None, self.categorical, self.feature_weights, roles)
        decision = Decision(**{f.name: getattr(self, f.name, None) for f in fields(Decision)})
        if is_dask_dataframe(X):
            fitted = distributed.fit(X, y, self._settings(), layout, self.validation, decision)
            return self._adopt(fitted.fits, "pandas", fitted)
        frame = Frame(X)
        targets, flat = arguments.targets(frame, y)
        validation = arguments.validation(self.validation, frame, X, y, groups)
        if validation is None:
            roles["split"] = self.validation
        fits = fit_table(frame, targets, self._settings(), layout, validation, decision)
        # scikit-learn's classifiers flatten a single column.
        fits.flat = flat or (self._task == "classification" and len(targets) == 1)
        return self._adopt(fits, frame.library)

    def predict(self, X: Any) -> np.ndarray:
        """A prediction for every row of X: (rows,), or (rows, responses).

        Columns are matched by name where both tables have names, and by position otherwise.
        A Dask dataframe gives a lazy Dask series.
        """
        fits = self._predictor
        if is_dask_dataframe(X):
            return distributed.predict(self._partitioned or fits, X)
        queries = self._queries(X)
        return self._side_by_side([fits.predict(r, queries) for r in fits.responses])

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        target: str | None = None,
    ) -> Any:
        """Exactly k neighbours of each row, ordered by (distance, row).

        Parameters
        ----------
        X : table, optional
            By default the training table, where no row is its own neighbour.
        n_neighbors : int, default `n_neighbors_`
        return_distance : bool, default True
        target : str, optional
            With several responses, whose model to ask. By default the first.

        Returns
        -------
        distances : (rows, k) float, if `return_distance`
        rows : (rows, k) int, positions in the training table
        """
        queries = None if X is None else self._queries(X)
        distances, rows = nearest_rows(self._fits, self._response(target), queries, n_neighbors)
        return (distances, rows) if return_distance else rows

    def evaluate(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> dict[str, Any]:
        """Honest scores, by name; with several responses, one such dict by response.

        Without arguments, they come from the test rows if any were marked, and otherwise from
        training rows that took no part in choosing k or learning the distance. With X and y (or
        an X that holds the target), they come from those rows.
        """
        fits = self._predictor
        if X is None and (y is not None or sample_weight is not None):
            raise InputError("y and sample_weight describe the rows of X. Pass X as well.")
        if X is None and self._partitioned:
            results = [self._partitioned.held_out]
        elif X is None:
            results = [evaluation.honest(fits, response) for response in fits.responses]
        else:
            results = self._on_new_rows(Frame(X), y, sample_weight)
        scores = {
            f.cases.response.name: measure(r, f) for r, f in zip(results, fits.overall, strict=True)
        }
        return scores if len(scores) > 1 else scores.popitem()[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `nearwise.load` opens. It holds the training rows."""
        if self.__sklearn_is_fitted__() and self._partitioned:
            distributed.save(self._partitioned, path)
            return
        file.save(self._fits, path)

    @property
    def n_neighbors_(self) -> Any:
        """The k in use; an array by response if they differ in it."""
        ks = [fit.recipe.rule.k for fit in self._predictor.overall]
        return int(ks[0]) if len(set(ks)) == 1 else np.array(ks)

    @property
    def scores_(self) -> Any:
        """A table with a row per k and split. The training split is scored by leave-one-out."""
        fits, partitioned = self._predictor, self._partitioned
        return self._table(partitioned.score_table() if partitioned else score_table(fits))

    @property
    def training_predictions_(self) -> np.ndarray:
        """Each training row predicted from the other rows."""
        fits = self._fits
        columns = [r.decide(evaluation.training_estimates(fits, r)) for r in fits.responses]
        return self._side_by_side(
            [r.restore(c) for r, c in zip(fits.responses, columns, strict=True)]
        )

    @property
    def n_features_in_(self) -> int:
        return len(self._predictor.inputs)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._predictor.named:
            raise AttributeError("The training table had no column names.")
        return np.array(self._predictor.inputs, dtype=object)

    @property
    def _fits(self) -> FitSet:
        """The fits, with all the training rows."""
        if self.__sklearn_is_fitted__() and self._partitioned:
            raise distributed.needs_all_rows()
        return self._predictor

    @property
    def _predictor(self) -> FitSet:
        """The fits, only to predict with: those of a partitioned model hold just a sample."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def _adopt(self, fits: FitSet, library: str, partitioned: Any = None) -> Self:
        self._fitted, self._library, self._partitioned = fits, library, partitioned
        return self

    def _settings(self) -> Settings:
        given = self.get_params(deep=False)
        if not is_whole(self.random_state):
            given["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        return settings_from({**given, "task": self._task, "automatic": self._automatic})

    def _on_new_rows(self, frame: Frame, y: Any, sample_weight: Any) -> list[evaluation.Predicted]:
        fits = self._predictor
        new_rows = NewRows(fits)
        targets = arguments.true_outcomes(fits, frame, y)
        results = new_rows.predict(frame, targets, arguments.weights(fits, frame, sample_weight))
        new_rows.finish()
        return results

    def _queries(self, X: Any) -> Queries:
        return self._predictor.queries(Frame(X))

    def _response(self, target: str | None) -> Response:
        responses = {response.name: response for response in self._fits.responses}
        if target is not None and target not in responses:
            raise unknown_name("target", target, responses)
        return responses[target] if target is not None else self._fits.responses[0]

    def _side_by_side(self, columns: list[np.ndarray]) -> np.ndarray:
        if self._predictor.flat:
            return columns[0]
        mixed = len({column.dtype.kind for column in columns}) > 1
        return np.column_stack([column.astype(object) if mixed else column for column in columns])

    def _table(self, content: dict[str, Any]) -> Any:
        return result_table(content, self._library)
