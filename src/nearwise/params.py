"""Every setting, with its default, its description and its check, for all interfaces.

It imports nothing heavy, so that `--help` is quick.
"""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from nearwise.errors import InputError, listed, option

PRICING_SCORES = (
    "actual_over_expected",
    "gini",
    "poisson_deviance",
    "tweedie_deviance",
    "gamma_deviance",
)

Task = Literal["regression", "classification"]
Label = bool | int | float | str

WEIGHTS = (
    "uniform",
    "distance",
    "triangular",
    "epanechnikov",
    "gaussian",
    "optimal",
    "exponential",
)
ROBUST = ("median", "trimmed", "huber")
SUMMARIES = ("mean", *ROBUST, "linear")
TIES = ("share", "all", "random")
SCALES = ("standard", "robust", "range", "rank", "none")
DEVIANCES = {"poisson": 1.0, "tweedie": None, "gamma": 2.0}  # with the variance power
LOSSES = {  # by task and setting: what to call it, and the reported score that it amounts to
    "regression": {
        "squared": ("squared error", "rase"),
        "absolute": ("absolute error", "mae"),
        "huber": ("Huber loss", "loss"),
        **{name: (f"{name.capitalize()} deviance", "loss") for name in DEVIANCES},
    },
    "classification": {
        "error": ("misclassification rate", "misclassification"),
        "brier": ("Brier score", "brier"),
        "log_loss": ("log loss", "log_loss"),
    },
}
ROLES = ("id", "by", "weight", "group", "time", "split", "exposure", "offset")
TASK_ONLY = {
    "regression": ("summary", "power", "exposure", "offset", "credibility", "cap"),
    "classification": ("class_weight", "costs", "threshold", "positive", "order"),
}
BY_COLUMN = ("feature_weights", "monotonic_cst")  # a number for each column, or for some by name
TEXTBOOK_MAX_NEIGHBORS = 30
_LEARNED = ("max_neighbors", "weights", "summary", "scale")  # by the automatic models
_METRIC_SYNONYMS = {"l1": "manhattan", "cityblock": "manhattan", "l2": "euclidean"}


class Params(Struct, frozen=True, kw_only=True):
    """How to learn and predict.

    The estimators' docstrings and the commands' help are made from the entries below. An entry's
    first paragraph holds for both, and any other for Python only. The defaults are the textbook
    regressor's, and `defaults` has the others'. The types are those of a fitted model's settings,
    in which columns and classes have their own names, and nothing has a value per row.

    Parameters
    ----------
    n_neighbors : int or "auto"
        The number of neighbours, k. By default validation chooses it.
    max_neighbors : int or "auto"
        The largest k to try: by default 30, or 4,096 for an automatic model.
    weights : str or callable
        How distance weights a neighbour: uniform, distance (1/d), triangular, epanechnikov,
        gaussian, optimal or exponential. An automatic model chooses between kriging and exponential
        weights, and their bandwidth.

        A function maps an array of distances to an array of weights.
    summary : str
        How the neighbours' outcomes are combined: mean, median, trimmed, huber or linear. Only
        mean and linear estimate an expected value, such as a cost. Unless this is given, an
        automatic model chooses one to suit the loss, and adjusts each outcome by a trend.
    scale : str
        How each number column is scaled: standard, robust, range, rank or none. By default a
        textbook model standardises, unless the table is sparse or the metric is cosine, and an
        automatic model learns each column's shape.
    metric : str
        euclidean, manhattan, chebyshev, minkowski, cosine or mahalanobis. The neighbors command
        also has haversine, for km between places.
    p : float
        The Minkowski power. Any but 2 makes the default metric minkowski.
    feature_weights : mapping or array of shape (n_features,)
        Multiplies each column after scaling. A column of weight 0 is not used.
    monotonic_cst : mapping or array of shape (n_features,)
        1 for a column with which predictions may only rise, -1 for only fall, and 0 for neither.
        For two classes, it holds of the positive one's probability. Such a column acts through the
        trend alone, and takes no part in the distance.
    features : list of names or positions
        The predictors. By default, every column that has no other role and is not an identifier.
    exclude : list of names or positions
        Columns to leave out.
    categorical : list of names or positions
        Number columns that are codes for categories, beyond those found, such as store_id.
    free_text : list of names or positions
        Columns to compare by their words. The automatic models also find such columns themselves.
    as_number : list of names or positions
        Number columns that are quantities, though they look like codes or identifiers.
    location : pair of names or positions, or list of pairs
        A latitude and a longitude in degrees, which make one predictor: a place on the globe. An
        automatic model finds such pairs by their names.
    missing : number or list of numbers
        Numbers that stand for a missing value, such as -999, in any column and in new rows. One
        that repeats far outside the rest in several columns is found by default.
    not_missing : number or list of numbers
        Numbers that are real, though they look like such a code.
    id : column name or array of shape (n_samples,)
        A column that names the rows in explanations.
    by : column name
        Fit a model for each value of this column.
    weight : column name or array of shape (n_samples,)
        A column that weights each row's vote and its part in every score. A row of weight 0 is
        absent.
    group : column name or array of shape (n_samples,)
        In validation, a row's neighbours never share its value of this column.
    time : column name, "row" or array of shape (n_samples,)
        In validation, a row's neighbours come only from earlier in this column, or with "row" from
        earlier in the table. The column stays a predictor unless it is excluded.
    within : mapping
        Limits on a row's neighbours, such as {"km": 2, "days": 365}: how far from its place, and
        how long before its date. Where too few rows qualify, they are widened and the row flagged.
    ties : {"share", "all", "random"}
        Rows tied at the k-th place share the places left (share), get one each (all), or draw for
        them (random).
    validation : str, int, float, splitter or array of shape (n_samples,)
        loo (leave-one-out), a number of folds, a holdout share such as 0.25, or a column of train,
        validation and test marks.

        Also a scikit-learn splitter, or pairs of training and validation positions.
    refit : bool
        After a holdout has chosen k, use its rows as neighbours too.
    copies : {"auto", "exclude", "count"}
        Whether copies of a row are kept out of its validation: exclude, count, or auto to tell
        from the table.
    loss : str
        What to minimise. For amounts: squared, absolute, huber, poisson, gamma or tweedie, of which
        absolute and huber estimate a typical outcome and the others a mean. For classes: error,
        brier or log_loss; an automatic model reports this, but learns by log loss.
    power : float
        The variance power of the tweedie loss, between 1 and 2.
    exposure : column name
        A column of time at risk. The neighbours' total outcome over their total exposure is the
        rate, which the row's own exposure multiplies.
    offset : column name
        A column with an existing model's prediction, for the neighbours to adjust.
    credibility : float or "auto"
        How many rows the overall mean, or an automatic model's trend, counts as among the
        neighbours. By default validation chooses it, but a textbook model with no exposure or
        offset has none.
    cap : float
        Cap each outcome at this amount, and spread the excess over all rows.
    class_weight : mapping or "balanced"
        Multiplies each class's votes, and its part in the loss.
    costs : array of shape (n_classes, n_classes), or mapping
        Predict the class with the lowest expected cost. A mistake with no given cost has 1, or its
        steps if the classes are ordered.

        A matrix is (actual, predicted) in the order of `classes_`, and a mapping has such pairs.
    threshold : float
        Of two classes, predict the positive one from this probability up.
    positive : label
        Which of two classes is the positive one. By default the second in sorted order.
    order : list of labels
        The classes from lowest to highest, to predict the median one and score by steps.

        An ordered categorical target gives this itself.
    random_state : int
        The seed of folds, holdouts, samples and random ties.
    n_jobs : int
        Threads. By default, every core that the process is allowed.
    device : str
        Where to search: cpu or cuda.
    """

    task: Task
    automatic: bool = False
    n_neighbors: int | Literal["auto"] = "auto"
    max_neighbors: int | Literal["auto"] = TEXTBOOK_MAX_NEIGHBORS
    weights: Any = "uniform"
    summary: str = "mean"
    scale: str = "auto"
    metric: str = "euclidean"
    p: float | Literal["inf"] = 2
    feature_weights: dict[str, float] = {}
    monotonic_cst: dict[str, int] = {}
    features: list[str] | None = None
    exclude: list[str] | None = None
    categorical: list[str] | None = None
    free_text: list[str] | None = None
    as_number: list[str] | None = None
    location: list[str] | None = None  # each latitude, then its longitude
    missing: list[float] | None = None
    not_missing: list[float] | None = None
    id: str | None = None
    by: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    within: dict[str, float] | None = None
    ties: str = "share"
    validation: str | int | float = "loo"
    refit: bool = False
    copies: str = "auto"
    loss: str = "squared"
    power: float = 1.5
    exposure: str | None = None
    offset: str | None = None
    credibility: float | Literal["auto"] = "auto"
    cap: float | None = None
    class_weight: dict[str, float] | Literal["balanced"] | None = None
    costs: list[list[float]] | None = None
    threshold: float | None = None
    positive: Label | None = None
    order: list[Label] | None = None
    random_state: int = 0
    n_jobs: int | None = None
    device: str = "cpu"
    sparse: bool = False  # whether X was a sparse matrix

    @classmethod
    def defaults(cls, task: Task, automatic: bool) -> "Params":
        """The settings of one of the four models, if its user gives none."""
        changed: dict[str, Any] = dict.fromkeys(_LEARNED, "auto") if automatic else {}
        if task == "classification":
            changed["loss"] = "brier" if automatic else "error"
        return cls(task=task, automatic=automatic, **changed)

    @classmethod
    def given(cls, task: Task, automatic: bool, values: Mapping[str, Any]) -> "Params":
        """The defaults, changed by these values, and checked."""
        changed = {name: _plain(value) for name, value in values.items()}
        for name in BY_COLUMN:
            if changed.get(name) is None:
                changed[name] = {}
        if isinstance(p := changed.get("p"), float) and p == math.inf:
            changed["p"] = "inf"  # which JSON can hold
        if isinstance(metric := changed.get("metric", "euclidean"), str):
            metric = _METRIC_SYNONYMS.get(metric, metric)
            # As in scikit-learn, p alone sets the distance.
            by_power = metric == "euclidean" and changed.get("p", 2) != 2
            changed["metric"] = "minkowski" if by_power else metric
        if hasattr(changed.get("class_weight"), "items"):
            changed["class_weight"] = dict(changed["class_weight"].items())
        if changed.get("location") is not None:
            changed["location"] = _flat(changed["location"])
        if isinstance(within := changed.get("within"), Mapping):
            changed["within"] = {u: _plain(v) for u, v in within.items() if v is not None} or None
        changed["refit"] = bool(changed.get("refit"))
        params = replace(cls.defaults(task, automatic), **changed)
        params.check()
        return params

    def as_textbook(self) -> "Params":
        """The same request, of the textbook model with its defaults."""
        plain = Params.defaults(self.task, automatic=False)
        loss = plain.loss if self.loss == "brier" else self.loss
        chosen = {name: getattr(plain, name) for name in ("n_neighbors", *_LEARNED)}
        return replace(self, automatic=False, loss=loss, monotonic_cst={}, **chosen).resolved(
            self.sparse
        )

    def changed(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        usual = asdict(Params.defaults(self.task, self.automatic)) | {"sparse": self.sparse}
        usual["scale"] = "auto" if self.automatic else self.default_scale
        return {name: value for name, value in asdict(self).items() if value != usual[name]}

    @property
    def default_scale(self) -> str:
        """What "auto" means for the textbook model.

        Sparse columns, such as TF-IDF's, are weighted already, and standardising magnifies the
        rarest. It also moves the origin, from which cosine measures its angles.
        """
        return "none" if self.sparse or self.metric == "cosine" else "standard"

    @property
    def keeps_constants(self) -> bool:
        """Whether rows are vectors, whose lengths count a column that is constant in training."""
        return self.scale == self.default_scale == "none"

    def resolved(self, sparse: bool) -> "Params":
        """The settings for a sparse or dense X, with "auto" left only if the scale is learned.

        The automatic model learns it, which evens out units, unless the rows are plainly vectors.
        """
        params = replace(self, sparse=sparse)
        are_vectors = sparse and self.metric == "cosine"
        if self.scale != "auto" or (self.automatic and not are_vectors):
            return params
        return replace(params, scale=params.default_scale)

    @property
    def roles(self) -> dict[str, Any]:
        """The column, by name or by its values, of each role that was given one."""
        given = {role: getattr(self, role) for role in ROLES if role != "split"}
        return {role: column for role, column in given.items() if column is not None}

    @property
    def largest_k(self) -> int:
        """The largest k that the textbook model tries."""
        return TEXTBOOK_MAX_NEIGHBORS if self.max_neighbors == "auto" else self.max_neighbors

    @property
    def robust(self) -> bool:
        """Whether the user wants a typical response, and not the expected one."""
        return self.loss in ("absolute", "huber")

    @property
    def variance_power(self) -> float | None:
        """The Tweedie power of a deviance loss; None for any other loss."""
        return (DEVIANCES[self.loss] or self.power) if self.loss in DEVIANCES else None

    def check(self) -> None:
        """Raise InputError for whatever can be refused before any row is read."""
        from nearwise.search import METRICS

        learned = ("auto",) if self.automatic else ()
        for name in ("n_neighbors", "max_neighbors"):
            value = getattr(self, name)
            if value != "auto" and not (is_whole(value) and 1 <= value < 2**31):
                raise invalid(name, value, "a whole number from 1 to two billion, or 'auto'")
        if not callable(self.weights):
            one_of("weights", self.weights, (*learned, *WEIGHTS))
        summaries = SUMMARIES if self.task == "regression" else ("mean",)
        one_of("summary", self.summary, (*learned, *summaries))
        one_of("scale", self.scale, ("auto", *SCALES))
        one_of("metric", self.metric, METRICS)
        if len(self.location or ()) % 2:
            raise invalid("location", self.location, "two columns: a latitude, then a longitude")
        within = {} if self.within is None else self.within
        if not (isinstance(within, dict) and within.keys() <= {"km", "days"}):
            raise invalid("within", within, "km, days or both, as in {'km': 2, 'days': 365}")
        for unit, limit in within.items():
            if not (is_number(limit) and limit > 0):
                raise invalid(f"within_{unit}", limit, "a positive number")
        one_of("ties", self.ties, TIES)
        one_of("loss", self.loss, list(LOSSES[self.task]))
        one_of("copies", self.copies, ("auto", "exclude", "count"))
        if self.p != "inf":
            _at_least("p", self.p, 1, "a number from 1 up")
        if not (is_number(self.power) and 1 < self.power < 2):
            raise invalid("power", self.power, "a number between 1 and 2")
        if self.credibility != "auto":
            _at_least("credibility", self.credibility, 0, "'auto' or a number from 0 up")
        if self.cap is not None and not (is_number(self.cap) and self.cap > 0):
            raise invalid("cap", self.cap, "a positive amount")
        if not (is_whole(self.random_state) and 0 <= self.random_state < 2**63):
            raise invalid("random_state", self.random_state, "a whole number from 0 up")
        if self.class_weight not in (None, "balanced") and not isinstance(self.class_weight, dict):
            raise invalid("class_weight", self.class_weight, "'balanced' or a weight by class")
        for name in ("feature_weights", "class_weight"):
            if isinstance(weights := getattr(self, name), Mapping):
                for weight in weights.values():
                    _at_least(name, weight, 0, "made of numbers from 0 up")
        if self.exposure is not None and (self.robust or self.summary in ROBUST):
            raise InputError(
                f"With {option('exposure')}, a rate is total claims over total exposure, which a "
                f"robust loss or summary would understate. Leave that out, and use {option('cap')} "
                "against large losses."
            )


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def invalid(name: str, value: object, wanted: str) -> InputError:
    """The error for a setting's unusable value."""
    return InputError(f"{option(name)} must be {wanted}, but it is {value!r}.")


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise invalid(name, value, f"one of {listed(choices, 12)}")


def _at_least(name: str, value: Any, low: float, wanted: str) -> None:
    if not (is_number(value) and value >= low):
        raise invalid(name, value, wanted)


def _flat(columns: Any) -> list[Any]:
    """A column, a pair or a list of pairs as one list."""
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [columns]
    return [column for item in columns for column in _flat(item)]


def _plain(value: Any) -> Any:
    """A NumPy scalar as the Python one, which a model file can hold."""
    return value.item() if getattr(value, "shape", None) == () else value
