"""What regression and classification each add to the shared estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from narwhals.dependencies import is_dask_dataframe
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from nearwise.estimators import arguments
from nearwise.estimators.diagnosing import Diagnosing
from nearwise.estimators.pricing import Pricing
from nearwise.estimators.reporting import Reporting
from nearwise.estimators.uncertainty import Intervals, Sets


@dataclass(repr=False, eq=False, kw_only=True)
class Regressor(RegressorMixin, Pricing, Intervals, Diagnosing, Reporting):
    _task = "regression"

    summary: str = "mean"
    loss: str = "squared"
    power: float = 1.5
    exposure: str | int | None = None
    offset: str | int | None = None
    credibility: float | str = "auto"
    cap: float | None = None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of `predict(X)`. As in `fit`, y and the weights may be names of columns of X."""
        return super().score(X, *arguments.as_values(X, y, sample_weight))


@dataclass(repr=False, eq=False, kw_only=True)
class Classifier(ClassifierMixin, Sets, Diagnosing, Reporting):
    _task = "classification"

    loss: str = "error"
    class_weight: Any = None
    costs: Any = None
    threshold: float | None = None
    positive: Any = None
    order: Any = None

    def predict_proba(self, X: Any) -> Any:
        """(rows, classes) probabilities, ordered as `classes_`; a list for several responses."""
        fits = self._predictor
        if is_dask_dataframe(X):
            from nearwise.cluster import lazy

            return self._each(lazy.predict_proba(self._partitioned or fits, X))
        queries = self._queries(X)
        return self._each([fits.estimate(r, queries) for r in fits.responses])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy of `predict(X)`. As in `fit`, y and the weights may be names of columns of X."""
        return super().score(X, *arguments.as_values(X, y, sample_weight))

    @property
    def classes_(self) -> Any:
        """The sorted labels; a list of them for several responses."""
        return self._each([np.array(response.classes) for response in self._predictor.responses])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
