"""scikit-learn's `KNNImputer`, on nearwise's search."""

from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn import impute
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import FLOAT_DTYPES, check_is_fitted, validate_data

from nearwise.errors import InputError
from nearwise.unsupervised.filled_tables import TableImputer, side_by_side
from nearwise.unsupervised.imputing import Imputer
from nearwise.unsupervised.metrics import unsupported
from nearwise.unsupervised.tables import collected, read_mixed


class KNNImputer(impute.KNNImputer):
    """Fill each gap from the nearest rows that have a value there.

    Rows are compared on the columns that both have. A table of numbers is not scaled, and comes
    back as an array. A dataframe with text, categories or dates is standardised for the search, and
    comes back as a dataframe: a category gets the neighbours' vote, and a date their median.

    Parameters
    ----------
    missing_values : number or None, default np.nan
        What stands for a gap. In a mixed dataframe, blanks always do.
    n_neighbors : int, default 5
    weights : {"uniform", "distance"} or callable, default "uniform"
        A function maps an array of distances to an array of weights.
    metric : {"nan_euclidean"}
    copy : bool, default True
        With False an array of floats is filled in place.
    add_indicator : bool, default False
        Add a column that marks the gaps, for each column that had any in training.
    keep_empty_features : bool, default False
        Fill a column that was empty in training with 0, and do not drop it.

    Attributes
    ----------
    indicator_, n_features_in_, feature_names_in_
        As in scikit-learn.

    References
    ----------
    Troyanskaya et al. (2001), Missing value estimation methods for DNA microarrays.

    Examples
    --------
    >>> import polars as pl
    >>> table = pl.DataFrame({"size": [1, 2, 8, None], "kind": ["a", None, "b", "b"]})
    >>> KNNImputer(n_neighbors=1).fit_transform(table).rows()
    [(1.0, 'a'), (2.0, 'a'), (8.0, 'b'), (8.0, 'b')]
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from an array or a table. `y` is ignored."""
        self._validate_params()
        if callable(self.metric):
            raise unsupported(self.metric, "'nan_euclidean'")
        X, self._table_imputer = collected(X), None
        if (mixed := read_mixed(X, self._code)) is None:
            values = self._with_gaps(self._numbers(X, reset=True))
            self._imputer = Imputer(values, self.n_neighbors, self.weights)
        else:
            validate_data(self, X, skip_check_array=True)
            columns, values = mixed
            self._table_imputer = TableImputer(X, columns, values, self.n_neighbors, self.weights)
        gaps = np.isnan(values)
        self._valid_mask = ~gaps.all(axis=0) | self.keep_empty_features
        self._fit_indicator(gaps)
        return self

    def transform(self, X: Any) -> Any:
        """Fill the gaps in X.

        Returns
        -------
        array or table of shape (n_rows, n_output_features)
            Without the columns that were empty in training, and with any indicators last.
        """
        check_is_fitted(self, "_valid_mask")
        X = collected(X)
        if self._table_imputer is not None:
            return self._filled_table(self._table_imputer, X)
        X = self._numbers(X, reset=False)
        values = self._with_gaps(X)
        gaps = np.isnan(values)
        X[gaps] = self._imputer.fill(values)[gaps]
        X[:, self._imputer.counts == 0] = 0
        X = X if self._valid_mask.all() else X[:, self._valid_mask]
        return self._concatenate_indicator(X, self._transform_indicator(gaps))

    @property
    def _code(self) -> Any:
        """What stands for a gap, unless that is a blank."""
        code = self.missing_values
        return code if isinstance(code, str | int | float | np.number) and code == code else None

    def _numbers(self, X: Any, reset: bool) -> np.ndarray:
        if isinstance(self._code, str):
            raise InputError(f"missing_values is {self._code!r}, but X holds only numbers.")
        return validate_data(
            self,
            X,
            dtype=FLOAT_DTYPES,
            ensure_all_finite="allow-nan" if self._code is None else True,
            force_writeable=not reset,
            copy=self.copy and not reset,
            reset=reset,
        )

    def _with_gaps(self, X: np.ndarray) -> np.ndarray:
        return X if self._code is None else np.where(self._code == X, np.nan, X)

    def _filled_table(self, imputer: TableImputer, X: Any) -> Any:
        by_name, gaps = imputer.fill(X)
        columns = [
            series if count else np.zeros(len(gaps))
            for series, count in zip(by_name.values(), imputer.imputer.counts, strict=True)
            if count or self.keep_empty_features
        ]
        if self.add_indicator:  # `set_config` may make the indicators a dataframe.
            columns += list(np.asarray(self._transform_indicator(gaps)).T)
        table = side_by_side(dict(zip(self.get_feature_names_out(), columns, strict=True)), X)
        # Between libraries scikit-learn would convert through an array, which loses the types.
        wanted = _get_output_config("transform", self)["dense"]
        if wanted == "default":
            return table
        frame = nw.from_native(table)
        return frame.to_pandas() if wanted == "pandas" else frame.to_polars()
