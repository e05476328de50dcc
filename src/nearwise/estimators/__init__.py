"""The four scikit-learn estimators. This is the only package that imports scikit-learn.

Pickles name these classes by this module, so they must stay in it.
"""

import os
from dataclasses import fields
from typing import Any, TypeVar, overload

from nearwise.errors import InputError
from nearwise.estimators.base import Automatic, BaseClassifier, BaseKNN, BaseRegressor
from nearwise.estimators.documenting import estimator
from nearwise.model import TableModel
from nearwise.params import BY_COLUMN

Path = str | os.PathLike[str]
Kind = TypeVar("Kind", bound=BaseKNN)


@estimator
class KNNRegressor(BaseRegressor):
    """Predict a number from the k most similar rows, exactly as the settings say.

    See Also
    --------
    AutoKNNRegressor : Also learns which rows are similar, and is usually more accurate.

    Examples
    --------
    >>> model = KNNRegressor(n_neighbors=3, summary="median")
    >>> model.fit([[0.1], [0.2], [0.9]], [20, 21, 200]).predict([[0.3]])
    array([21.])
    """


@estimator
class KNNClassifier(BaseClassifier):
    """Predict a class by a vote of the k most similar rows, exactly as the settings say.

    See Also
    --------
    AutoKNNClassifier : Also learns which rows are similar, and is usually more accurate.

    References
    ----------
    Cover and Hart (1967), Nearest neighbor pattern classification.

    Examples
    --------
    >>> model = KNNClassifier(n_neighbors=3).fit([[0.1], [0.2], [0.3]], ["C", "D", "C"])
    >>> model.predict([[0.1]]).tolist(), model.predict_proba([[0.1]]).round(2).tolist()
    (['C'], [[0.67, 0.33]])
    """


@estimator
class AutoKNNRegressor(BaseRegressor, Automatic):
    """Predict a number from the most similar rows, under a metric learned from the outcomes.

    Each neighbour's outcome is adjusted by a generalised additive trend for how it differs from the
    row. Whatever is left as "auto" is chosen by cross-validation, and all else stays as given.

    See Also
    --------
    KNNRegressor : The textbook method.

    References
    ----------
    Weinberger and Tesauro (2007), Metric learning for kernel regression.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> model = AutoKNNRegressor().fit(X, 10 * np.abs(X[:, 1]))
    >>> int(model.feature_importances_.argmax())
    1
    >>> model.predict([[0.0, -1.5, 0.0]]).round()
    array([15.])
    """


@estimator
class AutoKNNClassifier(BaseClassifier, Automatic):
    """Predict a class from the most similar rows, under a metric learned from the labels.

    The vote is calibrated out of fold, together with an additive trend and the chance of a wrong
    label, so no probability is 0 or 1. Whatever is left as "auto" is chosen by cross-validation.

    See Also
    --------
    KNNClassifier : The textbook method.

    References
    ----------
    Goldberger, Roweis, Hinton and Salakhutdinov (2004), Neighbourhood components analysis.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> model = AutoKNNClassifier().fit(X, np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite"))
    >>> model.predict([[1.0, 1.0, 0.0], [1.0, -1.0, 0.0]]).tolist()
    ['same', 'opposite']
    """


Estimator = KNNRegressor | KNNClassifier | AutoKNNRegressor | AutoKNNClassifier


@overload
def load(path: Path, n_jobs: int | None = None, device: str = "cpu") -> Estimator: ...
@overload
def load(
    path: Path, n_jobs: int | None = None, device: str = "cpu", *, kind: type[Kind]
) -> Kind: ...
def load(path: Path, n_jobs: int | None = None, device: str = "cpu", *, kind: Any = BaseKNN) -> Any:
    """Open a file that `save` or ``nearwise fit --model`` wrote. No code in it is run.

    Parameters
    ----------
    path : str or path
        A file, or the folder of a model that was fitted on Dask, which the workers then read.
    n_jobs : int, optional
        Threads. By default, every core that the process is allowed.
    device : str, default "cpu"
        Where to search: cpu or cuda.
    kind : class, optional
        The estimator to expect. Any other is refused, so type checkers can rely on it.

    Returns
    -------
    KNNRegressor, KNNClassifier, AutoKNNRegressor or AutoKNNClassifier
        The fitted estimator, of the class that was saved. Its result tables are polars frames.
    """
    model = TableModel.load(path, n_jobs, device)
    params, classes = (
        model.params,
        (KNNRegressor, KNNClassifier, AutoKNNRegressor, AutoKNNClassifier),
    )
    saved = next(c for c in classes if (c._task, c._automatic) == (params.task, params.automatic))
    if not issubclass(saved, kind):
        wanted = getattr(kind, "__name__", kind)
        raise InputError(f"{path} holds a model of the kind {saved.__name__}, not {wanted}.")
    given = {field.name: getattr(params, field.name) for field in fields(saved)}
    given |= {name: given[name] or None for name in BY_COLUMN if name in given}
    given["p"] = float(params.p)
    if isinstance(params.class_weight, dict):  # which the file keys by each label's text
        response = model.responses[0]
        labels = dict(zip(response.field.levels, response.classes, strict=True))
        given["class_weight"] = {labels.get(k, k): v for k, v in params.class_weight.items()}
    loaded = saved(**given)
    loaded._fitted = model
    return loaded
